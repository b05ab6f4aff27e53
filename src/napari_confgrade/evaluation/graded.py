"""Going through a labelled cohort slide by slide, and grading it with a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.cohorts.screening import check_distinct
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.evaluation.runs import Run, RunInfo, gather_cohort, in_words
from napari_confgrade.grading.batch import isolated
from napari_confgrade.progress import Job, Notice, T, as_part
from napari_confgrade.slides.fingerprint import fingerprint_code
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Grader

_SUSPECT_FROM = 20  # slides; a good model often gets fewer all right


@dataclass(frozen=True)
class GradedCohort:
    """A model's run over the slides that it could grade, which `labelled` lists.

    `trained_on` is a mask of the slides whose patients were in the model's training data.
    """

    run: Run
    labelled: Labelled
    trained_on: np.ndarray
    failed: int


def for_each_slide(
    labelled: Labelled,
    stage: str,
    work: Callable[[LabelledSlide], Job[T]],
    keep: Callable[[T], Any] = lambda result: result,
) -> Job[tuple[Labelled, list[Any]]]:
    """Run `work` on each slide. Returns the slides that succeeded, and `keep` of each result.

    A slide that fails is named in a Notice and left out. `stage` names the progress.
    """
    results, succeeded = [], np.ones(len(labelled.items), bool)
    for done, item in enumerate(labelled.items):
        name = item.source.name
        try:
            job = as_part(isolated(work(item), name), stage, done, len(succeeded), name)
            results.append(keep((yield from job)))
        except SlideError as error:
            succeeded[done] = False
            yield Notice(error.message, code=error.code)
    return labelled.only(succeeded), results


def grade_labelled(model: "Grader", labelled: Labelled) -> Job[GradedCohort]:
    """Grade every slide of a cohort. Those that cannot be graded are named and left out."""
    model.check_takes(labelled.items[0].source)
    yield from labelled.notes
    yield from check_distinct(labelled)
    usable, results = yield from for_each_slide(
        labelled,
        "Grading",
        lambda item: model.steps(item.source, item.settings),
        lambda result: ((result.outputs, result.observations), result.provenance.fingerprint),
    )
    if not results:
        raise ConfgradeError(f"No slide of {labelled.name} could be graded: see the reasons above.")
    graded, fingerprints = zip(*results, strict=True)
    info, patients = model.info, np.array(usable.patients)
    codes = np.array(list(map(fingerprint_code, fingerprints)))
    cohort = replace(gather_cohort(info.scale, graded, usable.truth, patients), codes=codes)

    known = np.unique(patients[np.isin(codes, model.folder.arrays("training")["slides"])])
    overlap = perfect = None
    if len(known):
        overlap = Notice(
            f"The model was trained on slides of {counted(len(known), 'patient')} in this cohort, "
            "so the figures flatter it and certify nothing: leave those patients out.",
            code="trained_on_cohort",
        )
    if len(cohort) >= _SUSPECT_FROM and (cohort.outputs.grades == cohort.truth).all():
        perfect = Notice(
            f"Every label in {labelled.name} equals the model's grade: if they were copied from "
            "its results, the figures mean nothing.",
            code="truth_is_prediction",
        )
    yield from filter(None, [overlap, perfect])
    failed = len(labelled.items) - len(usable.items)
    notes = overlap, *labelled.notes, failure_note(failed), perfect
    about = RunInfo.of(
        info,
        f"{info.name} on {labelled.name}",
        uncertifiable=in_words(overlap or labelled.uncertifiable),
        notes=tuple(in_words(note) for note in notes if note),
    )
    run = Run(about, cohort, **usable.names())
    return GradedCohort(run, usable, np.isin(patients, known), failed)


def failure_note(failed: int) -> str:
    """A sentence on how many slides failed, or "" if none did."""
    return f"{counted(failed, 'slide')} could not be graded and took no part." if failed else ""
