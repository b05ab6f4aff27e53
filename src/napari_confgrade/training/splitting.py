"""Whether a cohort can train a model, and how it is split for that."""

from dataclasses import replace

import numpy as np

from napari_confgrade.cohorts.given_splits import TEST
from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.cohorts.splits import patient_folds, site_groups, whole_groups
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Job, Notice
from napari_confgrade.records import changed
from napari_confgrade.training.recipes import ImageRecipe, Plan
from napari_confgrade.wording import counted, listed, quoted

MIN_PATIENTS, MIN_PER_GRADE, ENOUGH_PER_GRADE = 10, 2, 10
_MIN_IN_TRAINING = MIN_PATIENTS // 2
_MOST_FOLDS = 20


def split_groups(labelled: Labelled, plan: Plan) -> np.ndarray:
    """Each slide's group for splitting: its patient, site or given fold. Raises ConfgradeError."""
    if plan.split_by == "patient":
        return np.array(labelled.patients)
    if plan.split_by == "given folds":
        return _given_folds(labelled)
    if not labelled.sites:
        raise ConfgradeError(
            f'{labelled.name} has no column of hospitals to hold out: head one "hospital", name '
            "it with --site-column, or set --split-by to patient.",
            code="no_sites",
        )
    groups = site_groups(labelled.patients, labelled.sites)
    lacking = [item.case.slide for item in labelled.only(groups == "").items]
    if lacking:
        raise ConfgradeError(
            f"{labelled.name} has no site for {listed(map(quoted, lacking))}: fill in every row, "
            "or set --split-by to patient.",
            code="no_sites",
        )
    if len(set(groups)) < 2:
        several = len(set(labelled.sites) - {""}) > 1
        cause = "has patients who link all its sites" if several else "leaves only one site"
        raise ConfgradeError(
            f"{labelled.name} {cause}, so none can be held out: add slides of another site, or "
            "set --split-by to patient.",
            code="too_few_sites",
        )
    return groups


def _given_folds(labelled: Labelled) -> np.ndarray:
    if lacking := [item.case.slide for item in labelled.items if not item.case.fold]:
        raise ConfgradeError(
            f"The corrections add {listed(map(quoted, lacking))}, which no fold holds: add them to "
            f"{labelled.name}, or drop --fold-column.",
            code="bad_split",
        )
    count = len(set(labelled.folds))
    if not 2 <= count <= _MOST_FOLDS:
        raise ConfgradeError(
            f"{labelled.name} gives {counted(count, 'fold')}, and training takes 2 to "
            f"{_MOST_FOLDS}: check --fold-column.",
            code="bad_split",
        )
    return np.array(labelled.folds)


def set_aside(labelled: Labelled, plan: Plan) -> tuple[Labelled, Labelled]:
    """Split a cohort into the slides to train on and the hold-out, which may be empty."""
    held = np.array(labelled.folds) == TEST
    share = 0 if held.any() else plan.recipe.holdout
    if share and plan.split_by == "site":
        groups = split_groups(labelled, plan)
        if len(set(groups)) < 3:
            raise ConfgradeError(
                "A hold-out by site needs three sites: set --holdout to 0, or add a site.",
                code="too_few_sites",
            )
        held = whole_groups(groups, share, seed=plan.seed, leaving=2)
    elif share:
        parts = min(20, len(set(labelled.patients)))
        folds = patient_folds(labelled.patients, labelled.truth, folds=parts, seed=plan.seed)
        held = folds < max(round(share * parts), 1)
    training = labelled.only(~held, "slides set aside as the test set")
    split_groups(training, plan)  # refuses a split that cannot be made
    tested = labelled.only(held, "slides used to develop the model")
    return training, replace(tested, name="the hold-out", notes=())


def adjust_folds(labelled: Labelled, plan: Plan) -> Job[Plan]:
    """The plan with as many folds as the label table gives, or no more folds than sites.

    Raises ConfgradeError if holding out a fold would leave too little to learn from.
    """
    if plan.split_by == "patient":
        return plan
    groups, patients = split_groups(labelled, plan), np.array(labelled.patients)
    count = len(set(groups))
    remedy, code = "add slides of other sites, or set --split-by to patient", "too_few_sites"
    if plan.split_by == "given folds":
        # With as many folds as groups, each group is a fold.
        plan = replace(plan, recipe=changed(plan.recipe, folds=count))
        remedy, code = "even out the folds, or drop --fold-column", "bad_split"
    elif count < plan.recipe.folds:
        yield Notice(
            f"Only {count} sites or groups of sites share no patient, so there are {count} folds.",
            code="fewer_folds",
        )
        plan = replace(plan, recipe=changed(plan.recipe, folds=count))
    folds = patient_folds(groups, labelled.truth, folds=plan.recipe.folds, seed=plan.seed)
    for fold in range(plan.recipe.folds):
        left, grades = set(patients[folds != fold]), set(labelled.truth[folds != fold])
        if len(left) < _MIN_IN_TRAINING or len(grades) < 2:
            sites = listed(map(quoted, np.unique(groups[folds == fold]).tolist()))
            raise ConfgradeError(
                f"Without {sites}, {labelled.name} has only {counted(len(left), 'patient')} and "
                f"{counted(len(grades), 'grade')} to learn from: {remedy}.",
                code=code,
            )
    return plan


def fold_names(labelled: Labelled, folds: np.ndarray | None, plan: Plan) -> list[str]:
    """The name of the fold that each validation slide was held out in."""
    if plan.split_by == "given folds":
        return labelled.folds
    if folds is None or isinstance(plan.recipe, ImageRecipe):
        return ["validation"] * len(labelled.items)
    return [str(fold + 1) for fold in folds]


def check_size(labelled: Labelled, plan: Plan) -> list[Notice]:
    """Refuse a cohort that cannot train a model, and return warnings for a thin one."""
    patients = np.array(labelled.patients)
    count, needed = len(set(patients)), max(MIN_PATIENTS, 2 * plan.recipe.folds)
    if count < needed:
        raise ConfgradeError(
            f"{labelled.name} has usable slides of {counted(count, 'patient')}, and training "
            f"needs at least {needed}: add slides of more patients.",
            code="too_few_patients",
        )
    counts = {
        plan.scale.grades[grade]: len(set(patients[labelled.truth == grade]))
        for grade in np.unique(labelled.truth)
    }
    if len(counts) < 2:
        raise ConfgradeError(
            f"Every usable slide of {labelled.name} has the grade {next(iter(counts))}: add "
            "slides of another.",
            code="too_few_of_grade",
        )

    def below(limit: int) -> str:
        few = {grade: count for grade, count in counts.items() if count < limit}
        return ", ".join(f"{counted(count, 'patient')} with {g}" for g, count in few.items())

    if lacking := below(MIN_PER_GRADE):
        raise ConfgradeError(
            f"{labelled.name} has {lacking}, and a grade needs at least {MIN_PER_GRADE} to be "
            "learned: add such slides, or leave that one out.",
            code="too_few_of_grade",
        )
    thin = below(ENOUGH_PER_GRADE)
    warning = f"The cohort has only {thin}, so the figures will be rough."
    return [Notice(warning, code="thin_cohort")] if thin else []
