"""A copy of a model with thresholds fitted to a lab's own cohort."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.fitting import check_enough_patients, fit_policy, refitting_slides
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.summary import Summary, summarise
from napari_confgrade.confidence.thresholds import Certified, Target
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.familiarising import familiarise, is_another_lab
from napari_confgrade.evaluation.graded import grade_labelled
from napari_confgrade.evaluation.runs import Run, check_writable, gather_cohort, write_names
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.folder import ModelFolder, check_vacant, copy_model
from napari_confgrade.progress import Job, Notice, as_part
from napari_confgrade.records import changed
from napari_confgrade.wording import counted


@dataclass(frozen=True)
class Calibrated:
    model: ModelFolder
    summary: Summary
    failed: int


def calibrate(model: Grader, labelled: Labelled, out: Path, target: Target) -> Job[Calibrated]:
    """Write the new model into `out`. Raises ConfgradeError if the target is out of reach."""
    check_vacant(out)
    check_writable(out)
    if isinstance(target, Certified) and labelled.uncertifiable:
        raise ConfgradeError(labelled.uncertifiable)
    if isinstance(target, Certified):
        check_enough_patients(len(set(labelled.patients)), target)
    graded = yield from grade_labelled(model, labelled)
    if graded.seen.all():
        raise ConfgradeError(
            f"The model was trained on every patient in {labelled.name}: "
            "calibrate it on other patients."
        )
    if graded.seen.any():
        slides = counted(int(graded.seen.sum()), "slide")
        yield Notice.of("left_out", "The {count} of those are left out.", count=slides)
    labelled, old = graded.labelled.only(~graded.seen), model.info.policy
    cohort, weights = graded.run.cohort[np.flatnonzero(~graded.seen)], None
    teaching = refitting_slides(cohort, target)
    if teaching.any() and is_another_lab(cohort[teaching], old):
        yield Notice.of(
            "another_lab",
            "{share:.0%} of these slides were unfamiliar to the model. Slides like them will "
            "no longer be flagged for that, and other unfamiliar tissue still will.",
            share=score(cohort, old).unfamiliar.mean(),
        )
        familiarity = yield from familiarise(model, labelled.only(teaching).items)
        weights = model.folder.weights_with(familiarity=familiarity.to_arrays())
        cohort = yield from _observed_again(model, familiarity, labelled, cohort)
    policy = fit_policy(cohort, target, start=old)
    if policy.thresholds.basis.certified and model.encoder and model.encoder.info.int8:
        basis = changed(policy.thresholds.basis, integers=model.runtime.precision == "int8")
        policy = policy.with_thresholds(changed(policy.thresholds, basis=basis))
    written = copy_model(
        model.folder, out, policy, cohort, caveats=labelled.anonymous_notes, weights=weights
    )
    info = changed(graded.run.info, policy=policy, model_id=written.info.id)
    write_names(written, Run(info, cohort, **labelled.names()), model.folder)
    return Calibrated(written, summarise(score(cohort, policy)), graded.failed)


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
