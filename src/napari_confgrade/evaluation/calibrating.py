"""A copy of a model with thresholds fitted to a lab's own cohort."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.fitting import check_enough_patients, fit_policy, refitting_slides
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.summary import FlagSummary, summarise
from napari_confgrade.confidence.thresholds import Certified, Target
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.familiarising import familiarise, is_another_lab
from napari_confgrade.evaluation.graded import grade_labelled
from napari_confgrade.evaluation.runs import Run, gather_cohort, write_names
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.folder import ModelFolder, check_new_model, new_copy, open_model
from napari_confgrade.progress import Job, Notice, as_part
from napari_confgrade.records import changed
from napari_confgrade.wording import counted


@dataclass(frozen=True)
class Calibrated:
    model: ModelFolder
    summary: FlagSummary
    failed: int


def calibrate(
    model: Grader, labelled: Labelled, out: Path, target: Target, stated_by: str = ""
) -> Job[Calibrated]:
    """Write the new model into `out`. Raises ConfgradeError if the target is out of reach."""
    check_new_model(out)
    if isinstance(target, Certified) and labelled.uncertifiable:
        raise ConfgradeError(labelled.uncertifiable)
    if isinstance(target, Certified):
        check_enough_patients(len(set(labelled.patients)), target)
    graded = yield from grade_labelled(model, labelled)
    known = graded.seen
    if isinstance(target, Certified):
        known = np.array(model.folder.learned_from(graded.run.owners, or_graded=True))
    if known.all():
        raise ConfgradeError(
            f"The model was trained on, or has met, every patient in {labelled.name}: "
            "calibrate it on other patients."
        )
    if known.any():
        yield Notice(
            f"Left out {counted(int(known.sum()), 'slide')}, of patients whom the model has met.",
            code="left_out",
        )
    labelled, old = graded.labelled.only(~known), model.info.policy
    cohort, weights = graded.run.cohort[np.flatnonzero(~known)], None
    teaching = refitting_slides(cohort, target)
    if teaching.any() and is_another_lab(cohort[teaching], old):
        yield Notice(
            f"{score(cohort, old).unfamiliar.mean():.0%} of these slides were unfamiliar to the "
            "model. Slides like them will no longer be flagged for that, and other unfamiliar "
            "tissue still will.",
            code="another_lab",
        )
        familiarity = yield from familiarise(model, labelled.only(teaching).items)
        weights = model.folder.weights_with(familiarity=familiarity.to_arrays())
        cohort = yield from _observed_again(model, familiarity, labelled, cohort)
    policy = fit_policy(cohort, target, start=old)
    caveats = labelled.anonymous_notes
    with new_copy(model.folder, out, policy, cohort, caveats=caveats, weights=weights) as copy:
        basis = policy.thresholds.basis
        if basis.certified:
            basis = changed(basis, stated_by=stated_by)
            if model.encoder and model.encoder.info.int8:
                basis = changed(basis, integers=model.runtime.precision == "int8")
            copy = copy.certified_by(basis, score(cohort[~teaching].one_per_patient(), policy))
        info = changed(graded.run.info, policy=copy.info.policy, model_id=copy.info.id)
        write_names(copy, Run(info, cohort, **labelled.names()))
    return Calibrated(open_model(out), summarise(score(cohort, policy.anywhere())), graded.failed)


def _observed_again(
    model: Grader, familiarity: Familiarity, labelled: Labelled, cohort: Cohort
) -> Job[Cohort]:
    graded = []
    for done, item in enumerate(labelled.items):
        job = model.bag_of(item.source, item.settings)
        bag = yield from as_part(job, "Grading again", done, len(cohort), item.source.name)
        prediction = model.prediction_of(bag, familiarity)
        graded.append((prediction.outputs, prediction.observations))
    again = gather_cohort(cohort.scale, graded, cohort.truth, cohort.patients)
    return replace(cohort, observations=again.observations)
