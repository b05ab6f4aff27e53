"""The reviewers' decisions in a folder of results, as labels to learn from."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.cohorts.labels import LabelRow
from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.grading.batch import stored_settings, with_reviewer_settings
from napari_confgrade.lab.decisions import Decision, DecisionLog
from napari_confgrade.progress import Notice
from napari_confgrade.records import changed
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file
from napari_confgrade.wording import counted, listed, quoted

_NOT_BLIND = Notice(
    "Some of these grades were given, changed or left open with the model's answer in view, so "
    "they may lean towards it and can certify nothing: read in blind mode, or settle for an "
    "estimate.",
    code="not_blind",
)


def decided_labels(folder: Path, scale: Scale, features: Path | None, given: Settings) -> Labelled:
    """The readers' current grades in a results folder, as labelled slides.

    Slides without one agreed grade are left out, with a note. Raises ConfgradeError for a grade
    that is not on the scale.
    """
    store, log = ResultStore(folder), DecisionLog(folder)
    entries, patients = store.entries(), log.patients()
    items, left_out = [], defaultdict(list)
    for name, decision in log.latest_decisions().items():
        if not decision.verdict:
            continue
        path = store.locate(entries[name]) if name in entries else decision.path
        if reason := _why_no_label(decision, path):
            left_out[reason].append(name)
            continue
        grade = decision.grade
        if grade not in scale.grades:
            raise ConfgradeError(
                f"{name} was graded {quoted(str(grade))}, which is not among the model's "
                f"{listed(scale.grades)}: choose a --model with the readers' scale.",
                code="unknown_grades",
            )
        case = LabelRow(name, patients.get(name, name), scale.grades.index(grade), None, (), 0)
        source = source_of(path, features, name=name)
        items.append(LabelledSlide(case, source, settings_as_read(store, source, given)))
    notes = []
    for reason, names in left_out.items():
        said = f"Left out {counted(len(names), 'slide')} {reason}: {listed(names)}."
        notes.append(Notice(said, code="left_out"))
    return Labelled(f"the decisions in {folder.name}", items, tuple(notes), scale=scale)


def decided_cohort(folder: Path, scale: Scale, features: Path | None, given: Settings) -> Labelled:
    """The readers' grades as a test cohort, marked as unable to certify unless all were blind."""
    labelled = decided_labels(folder, scale, features, given)
    if not labelled.items:
        raise ConfgradeError(
            f"No slide in {folder} has a reader's grade yet: decide on some in the worklist, or "
            "give a label table.",
            code="no_decisions",
        )
    # Excluding a region after seeing the grade must not turn an error into an agreement.
    whole = (replace(item, settings=changed(item.settings, shapes=())) for item in labelled.items)
    labelled = replace(labelled, items=list(whole))
    history, entries = DecisionLog(folder).history(), ResultStore(folder).entries()
    saw_model_grade = any(each.withdraws or (each.verdict and not each.blind) for each in history)
    graded_anew = any(
        event.model_grade not in (None, entries[event.slide].row.get("grade"))
        for event in history
        if event.verdict and event.slide in entries
        if event.model_id == entries[event.slide].model_id
    )
    # A slide that was left out may be one on which the model was seen to differ.
    if labelled.notes or saw_model_grade or graded_anew:
        notes = *labelled.notes, _NOT_BLIND
        return replace(labelled, notes=notes, uncertifiable=_NOT_BLIND.stage)
    return labelled


def settings_as_read(store: ResultStore, source: Source, given: Settings) -> Settings:
    """The settings that a slide was last graded with. A `given` pixel size acts as in `grade`."""
    last = stored_settings(store, source)
    if not (given.mpp or given.override_mpp):
        return last
    return with_reviewer_settings(store, source, changed(given, sensitivity=last.sensitivity))


def _why_no_label(decision: Decision, path: str) -> str:
    if decision.disputed:
        return "on which the readers disagree"
    if decision.verdict == "second_opinion":
        return "waiting for a second opinion"
    if decision.grade is None:
        return "marked as another diagnosis, or as not gradable"
    if is_other_file(fingerprint_if_there(path), decision.fingerprint):
        return "whose file has changed since the decision"
    return ""
