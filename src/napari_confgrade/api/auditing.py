"""The audit job."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from napari_confgrade.api import groups
from napari_confgrade.api.calling import Outcome, as_text, python_function
from napari_confgrade.api.exporting import results_in
from napari_confgrade.api.loading import folder_of
from napari_confgrade.api.settings import (
    JobSettings,
    Location,
    ModelLike,
    Several,
    TableLike,
    about,
    conflict,
)
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.progress import Job, Notice, Progress, finish
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from napari_confgrade.adaptation.audit import Audit
    from napari_confgrade.adaptation.readings import Evidence
    from napari_confgrade.models.folder import ModelFolder


class AuditSettings(JobSettings):
    """Count blind readings towards a certificate, and watch a model that has one."""

    folders: Annotated[
        Several, about("Results", "Folders of results.", "DIR...", argument=True, min_length=1)
    ] = Field(kw_only=False)
    labels: Annotated[
        TableLike | None,
        about("Labels", "Grades that were read blind, beside any decisions.", "TABLE"),
    ] = None
    blind: groups.ReadBlind = False
    reviewer: groups.StatedBy = None
    max_error: Annotated[
        float | None,
        about(
            "Most errors",
            "The share of errors to certify; the count's, or 0.05.",
            "A",
            ge=0.001,
            le=0.3,
        ),
    ] = None
    out: Annotated[
        Location | None,
        about("Certified model", "A folder for a copy, once it is certified.", "MODEL"),
    ] = None
    report: Annotated[
        Location | None, about("Report", "Write the validation report, as HTML.", "FILE")
    ] = None
    model: Annotated[
        ModelLike | None, about("Model", "By default, the one that graded the folders.", "M")
    ] = None
    spot_share: Annotated[
        float | None,
        about("Spot checks", "Accepted slides to read blind; 0.1.", "SHARE", gt=0, le=1),
    ] = None
    restart: Annotated[
        bool, about("New count", "Put the model on probation, and count from nothing.")
    ] = False
    confidence: Annotated[
        float | None, about("Confidence", "The threshold for a new count.", "X", ge=0, le=1)
    ] = None
    slide_table: groups.SlideTable = None
    sheet: groups.Sheet = None
    slide_column: groups.SlideColumn = None
    grade_column: groups.GradeColumn = None
    patient_column: groups.PatientColumn = None
    as_json: Annotated[bool, about("JSON", "Print JSON.", flag="--json")] = False


def audit_job(settings: AuditSettings) -> Job[Outcome["Audit"]]:
    """Returns an Audit, with `state`, `checked`, `wrong` and `needed`.

    `folders` may be Results, and `labels` a DataFrame. An alarm puts the model on probation.
    """
    from napari_confgrade.adaptation.audit import audit, audited_model, start_count
    from napari_confgrade.exports.validation import write_validation
    from napari_confgrade.models.folder import copy_model

    if settings.confidence is not None and not settings.restart:
        raise conflict("Another {confidence} starts a new count: add {restart}.")
    from_table = settings.labels is not None
    stated_by = groups.stated_by(settings.blind, settings.reviewer) if from_table else ""
    _check_destinations(settings)
    folders = list(dict.fromkeys(results_in(Path(each)).resolve() for each in settings.folders))
    model = audited_model(folders, folder_of(settings.model) if settings.model else None).now()
    evidence = yield from _evidence(settings, folders, model)
    target: dict[str, Any] = {"max_error": settings.max_error, "stated_by": stated_by}
    if settings.restart:
        model = start_count(model, evidence, confidence=settings.confidence, **target)
        evidence = finish(_evidence(settings, folders, model))  # other slides may pass now
    found = audit(model, evidence, spot_share=settings.spot_share, **target)
    yield from _flag_again(found, folders)
    facts = {"State": found.state, "Readings": found.describe(), "Attempt": found.attempt}
    if found.due and not found.alarm:
        facts["Read next"] = f"{found.due.name}, blind, in {found.due.folder}"
    yield from map(Notice, [*_hindrances(found, from_table), *_doubts(found, from_table)])
    if settings.out and found.state == "certified":
        copy_model(found.model, settings.out)
        facts["Model"] = settings.out
    elif settings.out:
        yield Notice.of("not_certified", "No model is written, as there is no certificate.")
    if settings.report:
        yield from write_validation(settings.report, found)
        facts["Report"] = settings.report
    if not settings.as_json:
        return Outcome(found, as_text(facts))
    figures = {name: getattr(found, name) for name in ("state", "checked", "wrong", "needed")}
    figures |= {"max_error": found.max_error, "attempt": found.attempt}
    return Outcome(found, json.dumps(figures | {"next": found.due and found.due.name}, indent=2))


def _check_destinations(settings: AuditSettings) -> None:
    from napari_confgrade.files import check_output
    from napari_confgrade.models.folder import check_new_model

    out, report = settings.out, settings.report
    if out:
        check_new_model(out)
    if not report:
        return
    if report.suffix.lower() not in (".html", ".htm") or report.is_dir():
        template = "The {report} is a file whose name ends in .html, and {path} is none."
        raise ConfgradeError.of("not_html", template, path=report)
    if out and report.resolve().is_relative_to(out.resolve()):
        raise conflict("The {report} names slides, and a model never does: put it outside {out}.")
    try:
        check_output(report.parent, [report.name])
    except ConfgradeError as error:
        if error.code != "unwritable":
            raise
        template = "Cannot write {path}: put the {report} in a folder that you may write to."
        raise ConfgradeError.of("unwritable", template, path=report) from error


def _evidence(
    settings: AuditSettings, folders: list[Path], model: "ModelFolder"
) -> Job["Evidence"]:
    from napari_confgrade.adaptation.readings import Evidence
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.cohorts.labels import read_labels

    yield Progress("Counting")
    evidence = Evidence(folders, model)
    if not evidence.slides and model.record.standing().folders.keys().isdisjoint(folders):
        template = "{name} has graded none of these slides: grade them with it first."
        raise ConfgradeError.of("not_graded", template, name=model.info.name)
    if settings.labels is None:
        return evidence
    joined = settings.slide_table
    columns = Columns(
        settings.slide_column,
        settings.grade_column,
        settings.patient_column,
        sheet=settings.sheet,
        slide_table=None if joined is None else groups.as_table(joined, "slide table"),
    )
    table = groups.as_table(settings.labels, "labels")
    labels = read_labels(table, model.info.scale, columns, evidence.files())
    yield from map(Notice, labels.notes)
    evidence.add_labels(labels)
    return evidence


def _hindrances(found: "Audit", from_table: bool) -> list[Message]:
    """Why a count stands still."""
    if found.state != "collecting":
        return []
    if not any(slide.passes for slide in found.slides):
        template = "None of these slides passes the thresholds: adapt the model to them first."
        return [Message("none_passes", template)]
    if found.due is None:
        template = "No further slide here is new and passes the thresholds: grade more slides."
        return [Message("no_slide_due", template)]
    if found.was_seen(found.due):
        template = (
            "{name} was drawn, but was not read blind, so the count waits. Another reader can "
            "read it blind, or {restart} begins a new count, for slides that nobody has seen."
        )
        return [Message("not_blind", template, name=found.due.name)]
    if from_table:
        template = "{name} was drawn and has no label, so no later reading counts yet: add it."
        return [Message("drawn_unread", template, name=found.due.name)]
    return []


def _doubts(found: "Audit", from_table: bool) -> list[Message]:
    """Where a patient may count who should not."""
    doubts, model = [], found.model
    if found.unknown_patients > 1 and not from_table:  # a table has said so already
        template = (
            "No patient is named for {slides}, so each counts as another patient. If some share "
            "one, the count is too high: name the patients."
        )
        slides = counted(found.unknown_patients, "counted slide")
        doubts.append(Message("no_patients", template, slides=slides))
    if model.info.adaptation and not found.standing.patients:
        template = (
            "Without {path}, the model cannot tell which patients it learned from, and "
            "their other slides may count: put that folder back."
        )
        doubts.append(Message("patients_lost", template, path=model.private.name))
    return doubts


def _flag_again(found: "Audit", folders: list[Path]) -> Job[None]:
    """Every folder that the record knows, where its flags are of an earlier standing."""
    from napari_confgrade.grading.batch import write_results_table
    from napari_confgrade.records import digest
    from napari_confgrade.results.store import ResultStore

    info, now = found.model.info, digest(found.model.info.policy)
    for store in map(ResultStore, dict.fromkeys([*folders, *found.standing.folders])):
        try:
            if any(
                e.model_id == info.id and e.key and e.policy_id != now
                for e in store.entries().values()
            ):
                store.remember(found.model.address)
                yield from write_results_table(store, info)
        except ConfgradeError as error:
            template = "{folder} keeps its old flags, which no longer hold. {cause}"
            yield Notice.of("stale_flags", template, folder=store.folder, cause=error.message)


audit = python_function("audit", AuditSettings, audit_job)
