"""Going through a labelled cohort slide by slide, and grading it with a model."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_confgrade.cohorts.duplicates import check_distinct
from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.cohorts.sources import Source
from napari_confgrade.errors import ConfgradeError, Refusal, SlideError
from napari_confgrade.evaluation.runs import Run, RunInfo, gather_cohort, in_words
from napari_confgrade.evaluation.study import Study, read_training
from napari_confgrade.grading.batch import failing_alone
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Job, Notice, T, as_part
from napari_confgrade.records import changed
from napari_confgrade.slides.fingerprint import fingerprint_code
from napari_confgrade.tables.table import patient_key
from napari_confgrade.wording import counted, listed

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Grader

_SUSPECT_FROM = 20  # slides, from which a perfect score suggests that the labels were copied
_MOST_NAMED = 50
_FAILURES = {
    "missing": "whose file was missing",
    "unreadable": "that could not be read",
    "no_mpp": "with no pixel size",
    "too_coarse": "scanned too coarsely",
    "too_large": "that were too large",
    "not_brightfield": "that were not brightfield",
    "no_tissue": "with no tissue",
    "mismatch": "whose features or outlines did not fit",
}


@dataclass(frozen=True)
class GradedCohort:
    """A model's run over the slides that it could grade, which `labelled` lists."""

    run: Run
    labelled: Labelled
    failed: int


def for_each_slide(
    labelled: Labelled,
    stage: str,
    work: Callable[[LabelledSlide], Job[T]],
    keep: Callable[[T], Any] = lambda result: result,
) -> Job[tuple[Labelled, list[Any]]]:
    """Run `work` on each slide. Returns the slides that succeeded, and `keep` of each result.

    Slides that fail are left out, with one Notice for each cause. `stage` names the progress.
    Raises ConfgradeError if most slides have no pixel size, since --mpp would mend them all.
    """
    results, failures = [], defaultdict(list)
    by_status: dict[Refusal, list[Source]] = defaultdict(list)
    for done, item in enumerate(labelled.items):
        name = item.source.name
        try:
            job = as_part(failing_alone(work(item), name), stage, done, len(labelled.items), name)
            results.append(keep((yield from job)))
        except SlideError as error:
            cause = error.status, error.code, error.message.replace(name, "", 1)
            failures[cause].append((name, error.message))
            by_status[error.status].append(item.source)
    if len(by_status["no_mpp"]) > len(labelled.items) / 2:
        raise ConfgradeError(
            f"{labelled.name} has no believable pixel size for {len(by_status['no_mpp']):,} of "
            f"{counted(len(labelled.items), 'slide')}: give the true µm/px with --mpp, or in an "
            "mpp column (about 0.25 for a 40× scan, 0.5 for 20×).",
            code="no_mpp",
        )
    for (_, code, _), ((_, message), *others) in failures.items():
        names = listed((name for name, _ in others), most=_MOST_NAMED)
        more = f" The same holds for {len(others):,} more: {names}." if others else ""
        yield Notice(message + more, code=code)
    for status, sources in by_status.items():
        failed = set(sources)
        kept = [item.source not in failed for item in labelled.items]
        labelled = labelled.only(kept, f"slides {_FAILURES.get(status, 'that failed')}")
    return labelled, results


def grade_labelled(model: "Grader", labelled: Labelled) -> Job[GradedCohort]:
    """Grade every slide of a cohort. Those that cannot be graded are named and left out."""
    model.check_takes(labelled.items[0].source)
    yield from labelled.notes
    yield from check_distinct(labelled)
    usable, results = yield from for_each_slide(
        labelled,
        "Grading",
        # Thresholds are fitted to these outputs, and apply to slides that were encoded in full.
        lambda item: model.steps(item.source, changed(item.settings, every_tile=True)),
        lambda result: ((result.outputs, result.observations), result.provenance.fingerprint),
    )
    if not results:
        raise ConfgradeError(f"No slide of {labelled.name} could be graded: see the reasons above.")
    graded, fingerprints = zip(*results, strict=True)
    info, codes = model.info, np.array(list(map(fingerprint_code, fingerprints)))
    cohort = replace(gather_cohort(info.scale, graded, usable.truth, usable.patients), codes=codes)
    perfect = None
    if len(cohort) >= _SUSPECT_FROM and (cohort.outputs.grades == cohort.truth).all():
        perfect = Notice(
            f"Every label in {labelled.name} equals the model's grade: if they were copied from "
            "its results, the figures mean nothing.",
            code="truth_is_prediction",
        )
        yield perfect
    failed = len(labelled.items) - len(usable.items)
    about = RunInfo.of(
        info,
        f"{info.name} on {labelled.name}",
        uncertifiable=in_words(labelled.uncertifiable),
        notes=tuple(in_words(n) for n in (*labelled.notes, failure_note(failed), perfect) if n),
        study=Study.of(info, usable.flow, read_training(model.folder)[0]),
    )
    return GradedCohort(Run(about, cohort, **usable.names()), usable, failed)


def without_leakage(
    model: ModelFolder, graded: GradedCohort, *, certifying: bool = False
) -> Job[GradedCohort]:
    """The cohort without the patients that the model was trained on, and with a note on them.

    With `certifying`, patients who set its thresholds or were audited are left out too. Raises
    ConfgradeError if no patient is left.
    """
    run, known, whose = graded.run, _trained_on(model, graded.run), "that the model was trained on"
    if certifying:
        known = np.array(model.learned_from(run.owners, or_graded=True))
        whose = "that the model has already seen"
    if not known.any():
        return graded
    by_id = "If new patients only share their ids, give the new ids a prefix."
    if known.all():
        raise ConfgradeError(
            f"{graded.labelled.name} has only patients {whose}, as their files or ids show, so "
            f"any figure would flatter it: use other patients. {by_id}",
            code="trained_on_cohort",
        )
    patients = counted(len(set(np.array(run.patients)[known])), "patient")
    note = (
        f"Left out {counted(int(known.sum()), 'slide')} of {patients} {whose}, as their files or "
        f"ids show. {by_id}"
    )
    yield Notice(note, code="training_patients_left_out")
    new = graded.labelled.only(~known, f"slides of patients {whose}")
    study = run.info.study and changed(run.info.study, flow=new.flow)
    info = changed(run.info, study=study, notes=(note, *run.info.notes))
    return GradedCohort(
        Run(info, run.cohort[np.flatnonzero(~known)], **new.names()), new, graded.failed
    )


def _trained_on(model: ModelFolder, run: Run) -> np.ndarray:
    """A mask of the slides whose patient trained the model, known by any file or by their id."""
    codes, patients = [code for code, _ in run.owners], np.array(run.patients)
    standing, trained = model.record.standing(), set(model.arrays("training")["slides"].tolist())

    def patients_with(known: set[int]) -> np.ndarray:
        return np.isin(patients, patients[np.isin(codes, list(known))])

    by_id = np.array([patient_key(patient) in standing.patients for patient in patients])
    # The record also has the ids of patients who only set thresholds. Tell those by their files.
    tuned = patients_with((standing.learned | model.known_slides()) - trained)
    return patients_with(trained) | (by_id & ~tuned)


def failure_note(failed: int) -> str:
    """A sentence on how many slides failed, or "" if none did."""
    return f"{counted(failed, 'slide')} could not be graded and took no part." if failed else ""
