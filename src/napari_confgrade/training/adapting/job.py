"""Adapting a model to a lab's labelled slides, from their cached vectors."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_confgrade.bags.cache import Bag
from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.cohorts.screening import check_distinct
from napari_confgrade.confidence.calibration import best_temperature
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.familiarity import Familiarity, standardisation
from napari_confgrade.confidence.fitting import DEFAULT_TARGET, fit_policy
from napari_confgrade.confidence.flags import CohortObservations
from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.policy import CLEAR_CONFIDENCE, Basis, Policy
from napari_confgrade.confidence.scoring import score
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.calibrating import map_bags, sample_tiles
from napari_confgrade.evaluation.graded import for_each_slide
from napari_confgrade.evaluation.runs import write_names
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.correction import attention
from napari_confgrade.models.description import Adaptation
from napari_confgrade.models.examples import ExampleTiles
from napari_confgrade.models.folder import ModelFolder, check_new_model, new_copy, open_model
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import changed
from napari_confgrade.results.regions import regional_novelty
from napari_confgrade.slides.fingerprint import fingerprint_code, fingerprint_if_there
from napari_confgrade.training.adapting.fitting import Examples, fit_correction
from napari_confgrade.wording import counted

MIN_SLIDES, MIN_PATIENTS = 5, 2
_NOVELTY_FOLDS = 5


def adapt(model: Grader, labelled: Labelled, out: Path) -> Job[tuple[ModelFolder, int]]:
    """Write an adapted model, on probation, into `out`. Returns it and how many slides failed.

    It keeps the old grades unless a correction is clearly better. Raises ConfgradeError.
    """
    check_new_model(out)
    yield from labelled.notes
    wanted = yield from _new_to_model(model.folder, labelled)
    info, rng = model.info, np.random.default_rng(0)

    def summarise(item: LabelledSlide) -> Job[tuple]:
        """All that is kept of a slide, so that only one bag is in memory at a time."""
        yield Progress("Opening")
        bag = yield from model.bag_of(item.source, item.settings)
        output = model.read(bag, sampling=False)
        members = output.outputs(np.arange(len(bag)), folds=info.head.folds).members
        sample = sample_tiles(bag, len(wanted.items), rng)
        return members, attention(output.scores) @ bag.vectors, output.tile_risks, sample

    labelled, summaries = yield from for_each_slide(wanted, "Grading", summarise)
    _check_size(labelled, blank=info.blank)
    members, vectors, tile_risks, samples = map(list, zip(*summaries, strict=True))
    before, pooled = Outputs(np.vstack(members)), np.array(vectors)
    truth, patients = labelled.truth, np.array(labelled.patients)
    familiarity = None if info.blank else model.familiarity
    spread = familiarity.std if familiarity else standardisation(np.vstack(samples))[1]
    examples = Examples(before.risks, info.policy.temperature, truth, patients, pooled, spread)
    fitted = yield from fit_correction(examples, must_change=info.blank)
    each = zip(fitted.unseen, before.members, pooled, strict=True)
    after = Outputs(np.array([correct(risks, vector) for correct, risks, vector in each], "f4"))

    yield Progress("Updating what is familiar")
    observed = replace(CohortObservations.none(len(truth)), tiles=np.array([*map(len, tile_risks)]))
    if info.blank:
        familiarity = Familiarity.fit(np.vstack(samples))
        observed = replace(observed, **(yield from _novelty(model, labelled, samples, examples)))
    elif familiarity:
        familiarity = familiarity.with_lab(samples, patients, info.policy.novelty_cuts[0])
    codes = np.array([_code(item) for item in labelled.items])
    owners = np.unique(patients, return_inverse=True)[1]
    cohort = Cohort(info.scale, after, truth, owners, None, observed, codes)

    def example_tiles(slide: int, bag: Bag) -> ExampleTiles:
        risks, item = fitted.correction(tile_risks[slide], bag.vectors), labelled.items[slide]
        named = item.as_example(labelled.scale)
        return ExampleTiles.of_slide(bag, risks, item.case.grade, len(truth), named)

    shown = []
    if model.encoder:
        shown = yield from map_bags(model, labelled, "Choosing example tiles", example_tiles)
    unmet = info.adaptation.unmet if info.adaptation else info.scale.grades
    adaptation = Adaptation(
        parent="" if info.blank else info.name,
        parent_id="" if info.blank else info.id,
        change="none" if fitted.reach is None else "linear" if fitted.reach else "bias",
        slides=len(truth),
        patients=cohort.patient_count,
        right_before=None if info.blank else int((before.grades == truth).sum()),
        right_after=int((after.grades == truth).sum()),
        unmet=tuple(name for name in unmet if info.scale.grades.index(name) not in truth),
    )
    earlier = model.correction
    weights = model.folder.weights_with(
        correction=vars(fitted.correction.after(earlier) if earlier else fitted.correction),
        familiarity=familiarity.to_arrays() if familiarity else {},
        training={"slides": np.array(sorted({*model.folder.known_slides(), *codes.tolist()}))},
    )
    with new_copy(
        model.folder,
        out,
        _policy_to_test(cohort, info.policy, blank=info.blank),
        cohort,
        caveats=labelled.anonymous_notes,
        weights=weights,
        how="adapted",
        adaptation=adaptation,
    ) as copy:
        write_names(copy, cohort, labelled, *shown)
    return open_model(out), len(wanted.items) - len(labelled.items)


def _code(item: LabelledSlide) -> int:
    return fingerprint_code(fingerprint_if_there(item.source.path) or "0")


def _new_to_model(model: ModelFolder, labelled: Labelled) -> Job[Labelled]:
    """The slides of patients that the model has not learned from. Too few are refused."""
    old = model.learned_from([(_code(item), item.case.patient) for item in labelled.items])
    new = labelled.only(np.logical_not(old))
    if any(old):
        slides = counted(len(labelled.items) - len(new.items), "slide")
        yield Notice(
            f"Left out {slides}, of patients that the model has learned from already.",
            code="trained_on_cohort",
        )
    _check_size(new, blank=model.info.blank)
    yield from check_distinct(new)
    return new


def _check_size(labelled: Labelled, *, blank: bool) -> None:
    slides, patients = len(labelled.items), len(set(labelled.patients))
    if slides < MIN_SLIDES or patients < MIN_PATIENTS:
        raise ConfgradeError(
            f"Adapting takes at least {MIN_SLIDES} new slides of {MIN_PATIENTS} patients, and "
            f"{labelled.name} gives {slides} of {patients}: read more. About 20 are a good start.",
            code="too_few_labels",
        )
    if blank and len(set(labelled.truth)) < 2:
        raise ConfgradeError(
            f"Every label is {labelled.scale.grades[labelled.truth[0]]}, and a first model needs "
            "two grades: read more slides.",
            code="one_grade",
        )


def _novelty(
    model: Grader, labelled: Labelled, samples: list[np.ndarray], examples: Examples
) -> Job[dict[str, np.ndarray]]:
    """Each slide's three novelty scores, measured against the tile `samples` of other patients."""
    slides, unseen = np.arange(len(samples)), dict[int, Familiarity]()
    for held in examples.parts(slides, _NOVELTY_FOLDS):
        others = Familiarity.fit(np.vstack([samples[s] for s in np.setdiff1d(slides, held)]))
        unseen |= dict.fromkeys(held.tolist(), others)

    def measure(slide: int, bag: Bag) -> tuple:
        novelty = unseen[slide].novelty(bag.vectors, bag.shares)
        # The tiles that will decide are not known here, so allow for the odder ones.
        deciding = np.quantile(novelty, 0.9)
        return np.median(novelty), deciding, regional_novelty(bag.tiles, novelty).max()

    scores = yield from map_bags(model, labelled, "Measuring novelty", measure)
    median, deciding, region = np.array(scores, float).T
    return {"novelty": median, "deciding_novelty": deciding, "region_novelty": region}


def _policy_to_test(cohort: Cohort, old: Policy, *, blank: bool) -> Policy:
    """The policy that the audit will test. It drops the old model's limit of detection."""
    # So few slides may soften the probabilities, but cannot show that they should be sharper.
    temperature = max(old.temperature, best_temperature(cohort.outputs.risks, cohort.truth))
    start = changed(
        Policy() if blank else old,
        temperature=temperature,
        detection=Detection(tile_mm2=old.detection.tile_mm2),
    )
    policy = fit_policy(cohort, start=start, fit_temperature=False)
    thresholds, scored = policy.thresholds, score(cohort, policy)
    if not thresholds.basis.reached:  # so few slides bound nothing, and the audit is the test
        confidence = scored.measures["confidence"]
        clear = confidence >= CLEAR_CONFIDENCE
        all_will_do = scored.wrong[clear].sum() <= DEFAULT_TARGET.alpha * clear.sum()
        least = CLEAR_CONFIDENCE if all_will_do else max(np.median(confidence), CLEAR_CONFIDENCE)
        thresholds = thresholds.moved(confidence=float(least))
    return policy.with_thresholds(changed(thresholds, basis=Basis(patients=cohort.patient_count)))
