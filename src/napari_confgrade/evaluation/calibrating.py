"""A copy of a model with thresholds fitted to a lab's own cohort."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.confidence import fitting
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.flags import overrides
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.sequential import is_excess
from napari_confgrade.confidence.summary import FlagSummary, summarise
from napari_confgrade.confidence.thresholds import Certified, Target, check_suits
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.graded import grade_labelled, without_leakage
from napari_confgrade.evaluation.runs import gather_cohort, write_names
from napari_confgrade.grading.batch import failing_alone
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.models.writing import check_new_model, new_copy
from napari_confgrade.progress import Job, Notice, T, as_part
from napari_confgrade.records import changed

_SAMPLE_TILES, _FEWEST_EACH = 1024, 4


@dataclass(frozen=True)
class Calibrated:
    """The new model, how it flags the cohort, and the number of slides that failed."""

    model: ModelFolder
    summary: FlagSummary
    failed: int


def calibrate(
    model: Grader, labelled: Labelled, out: Path, target: Target, stated_by: str = ""
) -> Job[Calibrated]:
    """Write into `out` a copy of the model whose thresholds reach the target on this cohort.

    `stated_by` names who vouches that the labels were read blind. Raises ConfgradeError if the
    target is out of reach.
    """
    check_new_model(out)
    check_suits(target, model.info.scale)
    if certifying := isinstance(target, Certified):
        if labelled.uncertifiable:
            raise ConfgradeError(labelled.uncertifiable)
        fitting.check_enough_patients(len(set(labelled.patients)), target)
    graded = yield from grade_labelled(model, labelled)
    graded = yield from without_leakage(model.folder, graded, certifying=certifying)
    labelled, cohort, old, weights = graded.labelled, graded.run.cohort, model.info.policy, None
    refitting = fitting.refitting_slides(cohort, target)
    if refitting.any() and _is_another_lab(cohort[refitting], old):
        yield Notice(
            f"{score(cohort, old).unfamiliar.mean():.0%} of these slides were unfamiliar to the "
            "model. Slides like them will no longer be flagged for that, and other unfamiliar "
            "tissue still will.",
            code="another_lab",
        )
        weights, cohort = yield from _make_familiar(model, labelled, cohort, refitting)
    policy = fitting.fit_policy(cohort, target, start=old)
    caveats = labelled.anonymous_notes
    with new_copy(model.folder, out, policy, cohort, caveats=caveats, weights=weights) as copy:
        basis = policy.thresholds.basis
        if basis.certified:
            basis = changed(basis, stated_by=stated_by)
            if model.encoder and model.encoder.info.int8:
                basis = changed(basis, integers=model.runtime.precision == "int8")
            copy = copy.certified_by(basis, score(cohort[~refitting].one_per_patient(), policy))
        write_names(copy, cohort, labelled)
    return Calibrated(
        open_model(out), summarise(score(cohort, policy.without_standing())), graded.failed
    )


def map_bags(
    model: Grader, labelled: Labelled, stage: str, use: Callable[[int, Bag], T]
) -> Job[list[T]]:
    """`use(index, bag)` for each slide, with only one bag in memory at a time."""
    results = []
    for index, item in enumerate(labelled.items):
        job = failing_alone(model.bag_of(item.source, item.settings), item.source.name)
        bag = yield from as_part(job, stage, index, len(labelled.items), item.source.name)
        results.append(use(index, bag))
    return results


def sample_tiles(bag: Bag, slides: int, rng: np.random.Generator) -> np.ndarray:
    """Random vectors of a bag, so many that `slides` such bags give about 1,024 in all."""
    return bag.vectors[rng.permutation(len(bag))[: max(_SAMPLE_TILES // slides, _FEWEST_EACH)]]


def _is_another_lab(cohort: Cohort, policy: Policy) -> bool:
    """Whether far more patients are unfamiliar than false alarms explain: a binomial test."""
    single = cohort.one_per_patient()
    count = overrides(single.outputs.risks, single.observations, policy).unfamiliar.sum()
    return is_excess(count, len(single), fitting.ALL_FALSE_ALARMS)


def _make_familiar(
    model: Grader, labelled: Labelled, cohort: Cohort, refitting: np.ndarray
) -> Job[tuple[bytes, Cohort]]:
    """Add the `refitting` slides to the novelty detector: new weights, and the cohort rescored."""
    assert model.familiarity, "no slide is unfamiliar to a model that cannot tell"
    rng, some = np.random.default_rng(0), labelled.only(refitting)
    samples = yield from map_bags(
        model, some, "Sampling tiles", lambda _, bag: sample_tiles(bag, len(some.items), rng)
    )
    cut = model.info.policy.novelty_cuts[0]
    familiarity = model.familiarity.with_lab(samples, np.array(some.patients), cut)

    def grade(_: int, bag: Bag) -> tuple:
        prediction = model.prediction_of(bag, familiarity)
        return prediction.outputs, prediction.observations

    graded = yield from map_bags(model, labelled, "Grading again", grade)
    again = gather_cohort(cohort.scale, graded, cohort.truth, cohort.patients)
    weights = model.folder.weights_with(familiarity=familiarity.to_arrays())
    return weights, replace(cohort, observations=again.observations)
