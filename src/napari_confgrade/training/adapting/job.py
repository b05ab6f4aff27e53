"""Writing a taught model to a new folder, with its accuracy cross-validated by patient."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.cohorts.duplicates import check_distinct
from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.calibration import best_temperature
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.fitting import DEFAULT_TARGET, fit_policy
from napari_confgrade.confidence.policy import CLEAR_CONFIDENCE, Basis, Policy
from napari_confgrade.confidence.scoring import score
from napari_confgrade.evaluation.calibrating import map_bags
from napari_confgrade.evaluation.runs import gather_cohort, write_names
from napari_confgrade.models.description import Adaptation
from napari_confgrade.models.examples import ExampleTiles
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.models.kept import KeptExamples
from napari_confgrade.models.writing import check_new_model, new_copy
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import changed
from napari_confgrade.training.adapting.answers import UNGRADED, Answers
from napari_confgrade.training.adapting.familiar import familiar_with
from napari_confgrade.training.adapting.fitting import training_rows
from napari_confgrade.training.adapting.teacher import FittedLessons, Teacher, code_of

_FOLDS = 5
_FEWEST_TO_TEST = 5  # graded slides; fewer say nothing on accuracy, and cannot set thresholds
# With at least so many labels, a lower kappa after teaching suggests that they are arbitrary.
_FEWEST_TO_DOUBT, _KAPPA = 15, 0.2
_KEPT_OF_LAB = 32  # for each grade
_NO_EXAMPLES = Notice(
    "This model keeps no examples of its grades, so nothing guards those that your lessons lack: "
    "teach it every grade.",
    code="no_examples",
)


def adapt(
    teacher: Teacher, answers: Answers, out: Path, follows: ModelFolder
) -> Job[tuple[ModelFolder, FittedLessons]]:
    """Teach a model, and write the successor into `out`. Raises ConfgradeError."""
    check_new_model(out)
    yield from answers.slides.notes
    yield from check_distinct(answers.slides)
    fitted = yield from teacher.teach(answers)
    return (yield from write_successor(teacher, fitted, out, follows, counting=True)), fitted


def write_successor(
    teacher: Teacher,
    fitted: FittedLessons,
    out: Path,
    follows: ModelFolder,
    *,
    counting: bool = False,
) -> Job[ModelFolder]:
    """Write the taught model into `out`, on probation.

    It inherits the standing record of the model that it `follows`: the teacher's, or one that was
    taught from it. With `counting`, it starts a count towards a certificate.
    """
    model, info, slides = teacher.model, teacher.model.info, fitted.slides
    graded, kept = slides.truth != UNGRADED, teacher.fitter.kept
    yield Progress("Updating what is familiar")
    familiarity, start = yield from familiar_with(model, fitted)
    before, after = yield from _cross_validate(teacher, fitted)
    # A reader sees an outline's effect at once. Wrong slide grades show only in cross-validation.
    refused = not fitted.outlines and _should_refuse(before, after, harms=bool(fitted.harm))
    tested = before if refused else after
    if fitted.harm and not refused:
        yield Notice(fitted.harm, code="harmful_lessons")
    shown = {lesson.grade for each in fitted.lessons for lesson in each}
    absent = [name for grade, name in enumerate(info.scale.grades) if grade not in shown]
    if absent and not (info.blank or len(kept)):
        yield _NO_EXAMPLES
    taught = model if refused else model.taught(fitted.correction)

    def example_tiles(slide: int, bag: Bag) -> ExampleTiles:
        item, risks = labelled.items[slide], taught.output_of(bag, sampling=False).tile_risks
        named = item.as_example(labelled.scale)
        return ExampleTiles.of_slide(bag, risks, item.case.grade, len(labelled.items), named)

    labelled, examples = slides.only(graded), []
    if model.encoder and tested:
        examples = yield from map_bags(model, labelled, "Choosing example tiles", example_tiles)
    unmet = info.adaptation.unmet if info.adaptation else info.scale.grades
    adaptation = Adaptation(
        parent="" if info.blank else info.name,
        parent_id="" if info.blank else info.id,
        change="none" if refused else "tiles",
        slides=int(graded.sum()),
        outlines=fitted.outlines,
        patients=len(set(slides.patients)),
        right_before=int(_right(before).sum()) if before else None,
        right_after=int(_right(tested).sum()) if tested else None,
        unmet=tuple(name for name in unmet if name in absent),
    )
    codes = [code_of(item) for item in slides.items]
    weights = model.folder.weights_with(
        teaching=vars(taught.teaching) if taught.teaching else {},
        familiarity=familiarity.to_arrays() if familiarity else {},
        training={"slides": np.array(sorted({*model.folder.known_slides(), *codes}))},
    )
    with new_copy(
        follows,
        out,
        _probation_policy(tested, start),
        tested,
        caveats=labelled.anonymous_notes if tested else (),
        weights=weights,
        how="adapted",
        files=(kept if refused else _with_lessons(kept, fitted)).to_files(),
        counting=counting,
        adaptation=adaptation,
    ) as copy:
        if tested:
            write_names(copy, tested, labelled, *examples)
        copy.note_learned(list(zip(codes, slides.patients, strict=True)))
    return open_model(out)


def _cross_validate(
    teacher: Teacher, fitted: FittedLessons
) -> Job[tuple[Cohort | None, Cohort | None]]:
    """The graded slides' outputs before teaching, and after teaching by the other folds' patients.

    Both are None if there are too few slides, and the first is None for a blank model.
    """
    model, graded = teacher.model, fitted.slides.truth != UNGRADED
    slides, patients = fitted.slides.only(graded), np.array(fitted.slides.patients)
    count = min(_FOLDS, len(set(slides.patients)))
    if len(slides.items) < _FEWEST_TO_TEST or count < 2:
        return None, None
    folds = patient_folds(patients[graded], slides.truth, folds=count, seed=0)
    models = []
    for fold in range(count):
        yield Progress("Cross-validating", fold, count)
        others = np.flatnonzero(~np.isin(patients, patients[graded][folds == fold])).tolist()
        lessons = [lesson for slide in others for lesson in fitted.lessons[slide]]
        models.append(model.taught(teacher.fitter.fit(lessons)))

    def grade(slide: int, bag: Bag) -> list[tuple]:
        raw = model.run_head(bag)
        both = (each.prediction_of(bag, raw=raw) for each in (model, models[folds[slide]]))
        return [(each.outputs, each.observations) for each in both]

    # Without novelty scores, since these slides are about to become familiar.
    predicted = yield from map_bags(model, slides, "Grading", grade)
    codes = np.array([code_of(item) for item in slides.items])
    before, after = (
        replace(gather_cohort(slides.scale, each, slides.truth, slides.patients), codes=codes)
        for each in zip(*predicted, strict=True)
    )
    return None if model.info.blank else before, after


def _right(cohort: Cohort) -> np.ndarray:
    return cohort.outputs.grades == cohort.truth


def _should_refuse(before: Cohort | None, after: Cohort | None, *, harms: bool) -> bool:
    """Whether to discard the correction, from the out-of-fold grades before and after teaching.

    True if it is clearly worse, or is not clearly better and `harms` a grade or is near chance.
    """
    if before is None or after is None:
        return False
    given, truth = after.outputs.grades, after.truth
    was_right, right = _right(before), _right(after)
    gain, noise = right.sum() - was_right.sum(), np.sqrt((right != was_right).sum())
    chance = (given[:, None] == truth).mean()
    arbitrary = len(truth) >= _FEWEST_TO_DOUBT and right.mean() - chance < _KAPPA * (1 - chance)
    return bool(gain < -2 * noise or (gain <= noise and (harms or arbitrary)))


def _with_lessons(kept: KeptExamples, fitted: FittedLessons) -> KeptExamples:
    """The kept examples plus lesson tiles now graded right, which later teaching must also fit."""
    rows = training_rows([lesson for each in fitted.lessons for lesson in each], fitted.correction)
    learned = rows.exact & (fitted.correction(rows.risks, rows.vectors).argmin(1) == rows.grades)
    own = KeptExamples.summarising(rows.vectors[learned], rows.grades[learned], _KEPT_OF_LAB)
    return kept.joined_to(own)


def _probation_policy(cohort: Cohort | None, old: Policy) -> Policy:
    """The taught model's temperature and thresholds, without the old limit of detection."""
    start = changed(old, detection=Detection(tile_mm2=old.detection.tile_mm2))
    if cohort is None:
        thresholds = old.thresholds
        if thresholds.confidence > 1:
            thresholds = thresholds.moved(confidence=CLEAR_CONFIDENCE)
        # The old ranges' coverage was the untaught model's.
        unranged = start.model_copy(update={"range_cut": None, "range_patients": 0})
        return unranged.with_thresholds(changed(thresholds, basis=Basis()))
    # So few slides may soften the probabilities, but cannot show that they should be sharper.
    temperature = max(old.temperature, best_temperature(cohort.outputs.risks, cohort.truth))
    start = changed(start, temperature=temperature)
    policy = fit_policy(cohort, start=start, fit_temperature=False)
    thresholds, scored = policy.thresholds, score(cohort, policy)
    if not thresholds.basis.reached:  # too few slides for a bound; the audit will test it
        confidence = scored.measures["confidence"]
        clear = confidence >= CLEAR_CONFIDENCE
        all_will_do = scored.wrong[clear].sum() <= DEFAULT_TARGET.alpha * clear.sum()
        least = CLEAR_CONFIDENCE if all_will_do else max(np.median(confidence), CLEAR_CONFIDENCE)
        thresholds = thresholds.moved(confidence=float(least))
    return policy.with_thresholds(changed(thresholds, basis=Basis(patients=cohort.patient_count)))
