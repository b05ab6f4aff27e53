"""Whether a cohort can train a model, and how it is split for that."""

from dataclasses import replace

import numpy as np

from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.cohorts.splits import patient_folds, site_groups, whole_groups
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.progress import Job, Notice
from napari_confgrade.records import changed
from napari_confgrade.training.recipes import Plan
from napari_confgrade.wording import counted, listed, quoted

MIN_PATIENTS, MIN_PER_GRADE, ENOUGH_PER_GRADE = 10, 2, 10
_MIN_IN_TRAINING = MIN_PATIENTS // 2


def split_groups(labelled: Labelled, plan: Plan) -> np.ndarray:
    """What no fold may cut through: each slide's patient, or its site. Raises ConfgradeError."""
    if plan.split_by == "patient":
        return np.array(labelled.patients)
    if not labelled.sites:
        raise ConfgradeError.of(
            "no_sites",
            '{table} has no column of hospitals to hold out: head one "hospital", name it with '
            "{site_column}, or set {split_by} to patient.",
            table=labelled.name,
        )
    groups = site_groups(labelled.patients, labelled.sites)
    if lacking := [i.case.slide for i, g in zip(labelled.items, groups, strict=True) if not g]:
        raise ConfgradeError.of(
            "no_sites",
            "{table} has no site for {slides}: fill in every row, or set {split_by} to patient.",
            table=labelled.name,
            slides=listed(map(quoted, lacking)),
        )
    if len(set(groups)) < 2:
        several = len(set(labelled.sites) - {""}) > 1
        raise ConfgradeError.of(
            "too_few_sites",
            "{table} {cause}, so none can be held out: add slides of another site, "
            "or set {split_by} to patient.",
            table=labelled.name,
            cause="has patients who link all its sites" if several else "leaves only one site",
        )
    return groups


def set_aside(labelled: Labelled, plan: Plan) -> tuple[Labelled, Labelled]:
    """The cohort to train on, and the hold-out."""
    held, groups = np.zeros(len(labelled.items), bool), split_groups(labelled, plan)
    if (share := plan.recipe.holdout) and plan.split_by == "site":
        if len(set(groups)) < 3:
            template = "A hold-out by site needs three sites: set {holdout} to 0, or add a site."
            raise ConfgradeError.of("too_few_sites", template)
        held = whole_groups(groups, share, seed=plan.seed, leaving=2)
    elif share:
        parts = min(20, len(set(groups)))
        folds = patient_folds(groups, labelled.truth, folds=parts, seed=plan.seed)
        held = folds < max(round(share * parts), 1)
    return labelled.only(~held), replace(labelled.only(held), name="the hold-out", notes=())


def fit_folds_to_sites(labelled: Labelled, plan: Plan) -> Job[Plan]:
    """The plan with no more folds than sites. Raises ConfgradeError if a fold cannot learn."""
    if plan.split_by == "patient":
        return plan
    groups, patients = split_groups(labelled, plan), np.array(labelled.patients)
    if (count := len(set(groups))) < plan.recipe.folds:
        yield Notice.of(
            "fewer_folds",
            "Only {count} sites or groups of sites share no patient, so there are {count} folds.",
            count=count,
        )
        plan = replace(plan, recipe=changed(plan.recipe, folds=count))
    folds = patient_folds(groups, labelled.truth, folds=plan.recipe.folds, seed=plan.seed)
    for fold in range(plan.recipe.folds):
        left, grades = set(patients[folds != fold]), set(labelled.truth[folds != fold])
        if len(left) < _MIN_IN_TRAINING or len(grades) < 2:
            raise ConfgradeError.of(
                "too_few_sites",
                "Without {sites}, {table} has only {patients} and {grades} to learn from: "
                "add slides of other sites, or set {split_by} to patient.",
                sites=listed(map(quoted, np.unique(groups[folds == fold]).tolist())),
                table=labelled.name,
                patients=counted(len(left), "patient"),
                grades=counted(len(grades), "grade"),
            )
    return plan


def check_size(labelled: Labelled, plan: Plan) -> list[Message]:
    """Refuse a cohort that cannot train a model, and return warnings for a thin one."""
    patients = np.array(labelled.patients)
    needed = max(MIN_PATIENTS, 2 * plan.recipe.folds)
    if (count := len(set(patients))) < needed:
        raise ConfgradeError.of(
            "too_few_patients",
            "{table} has usable slides of {patients}, and training needs at least "
            "{needed}: add slides of more patients.",
            table=labelled.name,
            patients=counted(count, "patient"),
            needed=needed,
        )
    counts = {
        plan.scale.grades[grade]: len(set(patients[labelled.truth == grade]))
        for grade in np.unique(labelled.truth)
    }
    if len(counts) < 2:
        raise ConfgradeError.of(
            "too_few_of_grade",
            "Every usable slide of {table} has the grade {grade}: add slides of another.",
            table=labelled.name,
            grade=next(iter(counts)),
        )

    def below(limit: int) -> str:
        few = {grade: count for grade, count in counts.items() if count < limit}
        return ", ".join(f"{counted(count, 'patient')} with {g}" for g, count in few.items())

    if lacking := below(MIN_PER_GRADE):
        raise ConfgradeError.of(
            "too_few_of_grade",
            "{table} has {lacking}, and a grade needs at least {least} to be learned: "
            "add such slides, or leave that one out.",
            table=labelled.name,
            lacking=lacking,
            least=MIN_PER_GRADE,
        )
    if thin := below(ENOUGH_PER_GRADE):
        template = "The cohort has only {thin}, so the figures will be rough."
        return [Message("thin_cohort", template, thin=thin)]
    return []
