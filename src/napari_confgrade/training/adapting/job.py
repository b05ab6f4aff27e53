"""Adapting a model to a lab's labelled slides, from their cached vectors."""

from dataclasses import dataclass, replace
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
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.evaluation.familiarising import sample_size
from napari_confgrade.evaluation.runs import Run, RunInfo, write_names
from napari_confgrade.grading.batch import isolated
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.correction import Correction, attention
from napari_confgrade.models.description import Adaptation
from napari_confgrade.models.examples import ExampleTiles
from napari_confgrade.models.folder import ModelFolder, check_new_model, new_copy, open_model
from napari_confgrade.progress import Job, Notice, Progress, as_part
from napari_confgrade.records import changed
from napari_confgrade.slides.fingerprint import fingerprint_code, fingerprint_if_there
from napari_confgrade.training.adapting.blank import first_familiarity
from napari_confgrade.training.adapting.fitting import Examples, fit_correction
from napari_confgrade.wording import counted

MIN_SLIDES, MIN_PATIENTS = 5, 2


@dataclass(frozen=True, eq=False)
class _Read:
    """What adapting keeps of a slide, so that only one bag is in memory at a time."""

    members: np.ndarray
    pooled: np.ndarray
    tile_risks: np.ndarray
    sample: np.ndarray


def adapt(model: Grader, labelled: Labelled, out: Path) -> Job[tuple[ModelFolder, int]]:
    """Write the adapted model, on probation, and say how many slides failed.

    It keeps the old grades unless others were clearly better. Raises ConfgradeError.
    """
    check_new_model(out)
    yield from labelled.notes
    wanted = yield from _new_to_model(model.folder, labelled)
    labelled, read = yield from _read_all(model, wanted)
    _check_size(labelled, blank=model.info.blank)
    info, truth, patients = model.info, labelled.truth, np.array(labelled.patients)
    samples = [slide.sample for slide in read]
    members, pooled = np.vstack([s.members for s in read]), np.array([s.pooled for s in read])
    before = Outputs(members)
    familiarity = None if info.blank else model.familiarity
    spread = familiarity.std if familiarity else standardisation(np.vstack(samples))[1]
    examples = Examples.of(before.risks, info.policy.temperature, truth, patients, pooled, spread)
    fitted = yield from fit_correction(examples, must_change=info.blank)
    after = Outputs(
        np.array([c(m, v) for c, m, v in zip(fitted.unseen, members, pooled, strict=True)], "f4")
    )

    yield Progress("Learning the lab's look")
    seen = replace(
        CohortObservations.none(len(read)), tiles=np.array([len(s.tile_risks) for s in read])
    )
    if info.blank:
        bags = (_bag(model, item) for item in labelled.items)
        familiarity, seen = yield from first_familiarity(bags, samples, examples, seen)
    elif familiarity:
        familiarity = familiarity.with_lab(samples, patients, info.policy.novelty_cuts[0])
    codes = np.array([_code(item) for item in labelled.items])
    owners = np.unique(patients, return_inverse=True)[1]
    cohort = Cohort(info.scale, after, truth, owners, None, seen, codes)
    shown = yield from _example_tiles(model, labelled, read, fitted.correction)
    policy = _policy_to_test(cohort, info.policy, blank=info.blank)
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
    with new_copy(
        model.folder,
        out,
        policy,
        cohort,
        caveats=labelled.anonymous_notes,
        weights=_weights(model, fitted.correction, familiarity, codes),
        how="adapted",
        adaptation=adaptation,
    ) as copy:
        about = RunInfo(
            title=out.name, scale=info.scale, policy=copy.info.policy, model_id=copy.info.id
        )
        write_names(copy, Run(about, cohort, **labelled.names()), shown)
    return open_model(out), len(wanted.items) - len(labelled.items)


def _code(item: LabelledSlide) -> int:
    return fingerprint_code(fingerprint_if_there(item.source.path) or "0")


def _new_to_model(model: ModelFolder, labelled: Labelled) -> Job[Labelled]:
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


def _bag(model: Grader, item: LabelledSlide) -> Job[Bag]:
    return isolated(model.bag_of(item.source, item.settings), item.source.name)


def _read_all(model: Grader, labelled: Labelled) -> Job[tuple[Labelled, list[_Read]]]:
    rng, count = np.random.default_rng(0), len(labelled.items)
    read, kept = [], []
    for done, item in enumerate(labelled.items):
        yield Progress("Reading", done, count, item.source.name)
        try:
            bag = yield from as_part(_bag(model, item), "Reading", done, count, item.source.name)
            reading = model.read(bag, sampling=False)
            outputs = reading.outputs(np.arange(len(bag)), folds=model.info.head.folds)
        except SlideError as error:
            kept.append(False)
            yield Notice(error.message, code=error.code)
            continue
        kept.append(True)
        sample = bag.vectors[rng.permutation(len(bag))[: sample_size(count)]]
        pooled = attention(reading.scores) @ bag.vectors
        read.append(_Read(outputs.members, pooled, reading.tile_risks, sample))
    return labelled.only(kept), read


def _example_tiles(
    model: Grader, labelled: Labelled, read: list[_Read], correction: Correction
) -> Job[ExampleTiles]:
    parts, count = [], len(read)
    for done, item in enumerate(labelled.items if model.encoder else ()):
        bag = yield from as_part(_bag(model, item), "Choosing example tiles", done, count, "")
        risks, named = (
            correction(read[done].tile_risks, bag.vectors),
            item.as_example(labelled.scale),
        )
        parts.append(ExampleTiles.of_slide(bag, risks, item.case.grade, count, named))
    return ExampleTiles.joined(parts)


def _policy_to_test(cohort: Cohort, old: Policy, *, blank: bool) -> Policy:
    """Thresholds for the count to test. The parent's limit of detection no longer holds."""
    # So few slides may soften the probabilities, but cannot show that they should be sharper.
    temperature = max(old.temperature, best_temperature(cohort.outputs.risks, cohort.truth))
    start = changed(
        Policy() if blank else old,
        temperature=temperature,
        detection=Detection(tile_mm2=old.detection.tile_mm2),
    )
    policy = fit_policy(cohort, start=start, fit_temperature=False)
    thresholds, scored = policy.thresholds, score(cohort, policy)
    if not thresholds.basis.reached:  # so few slides bound nothing, and the count is the test
        confidence = scored.measures["confidence"]
        clear = confidence >= CLEAR_CONFIDENCE
        all_will_do = scored.wrong[clear].sum() <= DEFAULT_TARGET.alpha * clear.sum()
        least = CLEAR_CONFIDENCE if all_will_do else max(np.median(confidence), CLEAR_CONFIDENCE)
        thresholds = thresholds.moved(confidence=float(least))
    return policy.with_thresholds(changed(thresholds, basis=Basis(patients=cohort.patient_count)))


def _weights(
    model: Grader, correction: Correction, familiarity: Familiarity | None, codes: np.ndarray
) -> bytes:
    if model.correction:
        correction = correction.after(model.correction)
    return model.folder.weights_with(
        correction=vars(correction),
        familiarity=familiarity.to_arrays() if familiarity else {},
        training={"slides": np.array(sorted({*model.folder.known_slides(), *codes.tolist()}))},
    )
