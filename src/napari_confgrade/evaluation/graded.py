"""A model run over a labelled cohort."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.cohorts.screening import check_distinct
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.evaluation.runs import Run, RunInfo, gather_cohort, in_words
from napari_confgrade.grading.batch import isolated
from napari_confgrade.progress import Job, Notice, as_part
from napari_confgrade.slides.fingerprint import fingerprint_code
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Grader

_SUSPECT_FROM = 20  # slides; a good model often gets fewer all right


@dataclass(frozen=True)
class GradedCohort:
    """`seen` marks the slides whose patients the model was trained on."""

    run: Run
    labelled: Labelled
    seen: np.ndarray
    failed: int


def grade_labelled(model: "Grader", labelled: Labelled) -> Job[GradedCohort]:
    """Grade every case. Those that cannot be graded are named and left out."""
    model.check_takes(labelled.items[0].source)
    yield from labelled.notes
    yield from check_distinct(labelled)
    trained_on = set(model.folder.arrays("training")["slides"].tolist())
    graded, given, codes, kept, seen = [], [], [], [], set()
    for done, item in enumerate(labelled.items):
        job = isolated(model.steps(item.source, item.settings), item.source.name)
        try:
            result = yield from as_part(job, "Grading", done, len(labelled.items), item.source.name)
        except SlideError as error:
            kept.append(False)
            yield Notice(error.message, code=error.code)
            continue
        kept.append(True)
        graded.append((result.outputs, result.observations))
        given.append(result.assessment.grade)
        codes.append(fingerprint_code(result.provenance.fingerprint))
        if codes[-1] in trained_on:
            seen.add(item.case.patient)
    if not graded:
        raise ConfgradeError(f"No slide of {labelled.name} could be graded: see the reasons above.")

    labelled, failed, info = labelled.only(kept), kept.count(False), model.info
    overlap = None
    if seen:
        overlap = Notice(
            f"The model was trained on slides of {counted(len(seen), 'patient')} in this cohort, "
            "so the figures flatter it and certify nothing: leave those patients out.",
            code="trained_on_cohort",
        )
        yield overlap
    cohort = gather_cohort(info.scale, graded, labelled.truth, labelled.patients)
    cohort = replace(cohort, codes=np.array(codes))
    notes: list[Notice | str | None] = [overlap, *labelled.notes, failure_note(failed)]
    if len(given) >= _SUSPECT_FROM and given == labelled.truth.tolist():
        perfect = Notice(
            f"Every label in {labelled.name} equals the model's grade: if they were copied from "
            "its results, the figures mean nothing.",
            code="truth_is_prediction",
        )
        notes.append(perfect)
        yield perfect
    about = RunInfo(
        title=f"{info.name} on {labelled.name}",
        scale=info.scale,
        policy=info.policy,
        model_id=info.id,
        uncertifiable=in_words(overlap or labelled.uncertifiable),
        notes=tuple(in_words(note) for note in notes if note),
    )
    was_seen = np.array([patient in seen for patient in labelled.patients])
    return GradedCohort(Run(about, cohort, **labelled.names()), labelled, was_seen, failed)


def failure_note(failed: int) -> str:
    return f"{counted(failed, 'slide')} could not be graded and took no part." if failed else ""
