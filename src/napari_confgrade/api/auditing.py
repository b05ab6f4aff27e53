"""Counting blind readings towards a certificate, and watching a certified model."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from napari_confgrade.api.arguments import (
    ModelLike,
    NewPath,
    Paths,
    Share,
    Table,
    checked,
    conflict,
    missing,
)
from napari_confgrade.api.inputs import folder_of, results_in, stated_by
from napari_confgrade.api.reporting import as_text
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import check_output
from napari_confgrade.progress import Job, Notice, OnProgress, Progress, Summary, finish, ignore
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from napari_confgrade.lab.audit import Audit


@checked
def audit(
    folders: Paths,
    *,
    labels: Table | None = None,
    blind: bool = False,
    reviewer: str | None = None,
    max_error: Annotated[float, Field(ge=0.001, le=0.3)] | None = None,
    benign_first: bool = False,
    out: NewPath | None = None,
    report: NewPath | None = None,
    model: ModelLike | None = None,
    spot_share: Annotated[float, Field(gt=0, le=1)] | None = None,
    restart: bool = False,
    confidence: Share | None = None,
    slide_table: Table | None = None,
    sheet: str | None = None,
    slide_column: str | None = None,
    grade_column: str | None = None,
    patient_column: str | None = None,
    as_json: bool = False,
    on_progress: OnProgress = ignore,
) -> "Audit":
    """Count blind readings towards certifying a model's error rate, and monitor it afterwards.

    Returns its `state`, the readings `checked`, `wrong` and `needed`, the `ladder` of targets, and
    `forecasts` of what a certificate will take. An alarm puts the model on probation.

    Args:
        folders: Folders of results.
        labels: A table of grades that were read blind, beside any decisions in the folders.
        blind: State that the table's readers saw no model's grade, as a certificate requires.
        reviewer: Who states that. By default, the login name.
        max_error: The share of errors to certify. By default the running count's, or 0.05.
            Readings count for every target, so it may change until there is a certificate.
        benign_first: Certify the mildest grade's slides on their own, and then all. It must be
            chosen before the first reading.
        out: A folder for a copy of the model, once it is certified.
        report: An HTML file for the validation report.
        model: By default, the one that graded the folders.
        spot_share: The share of accepted slides that are still read blind. By default, 0.1.
        restart: Put the model on probation, and count from nothing.
        confidence: The confidence threshold for that new count.
        slide_table: A table of each patient's slides, where the labels are by patient.
        sheet: The workbook's sheet. By default, the one that fits best.
        slide_column: The heading of the slides' names, if it is unusual.
        grade_column: The heading of the true grades.
        patient_column: The heading of the patients' ids.
        as_json: The command prints JSON.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.exports.validation import write_validation
    from napari_confgrade.lab import audit as auditing
    from napari_confgrade.lab.readings import AuditInput
    from napari_confgrade.models.writing import copy_model

    if confidence is not None and not restart:
        raise conflict("Another --confidence starts a new count: add --restart.")
    from_table = labels is not None
    target: dict[str, Any] = {"max_error": max_error}
    target["stated_by"] = stated_by(blind, reviewer) if from_table else ""
    _check_destinations(out, report)
    results = list(dict.fromkeys(results_in(Path(each)).resolve() for each in folders))
    if not results:
        raise missing("folders")
    audited = (folder_of(model) if model else auditing.audited_model(results)).reopened()
    if benign_first and not audited.info.scale.ordered:
        raise conflict(
            "This model's classes have no order, so none is mildest: drop --benign-first."
        )
    target["first_grade"] = audited.info.scale.grades[0] if benign_first else None
    columns = Columns(
        slide_column, grade_column, patient_column, sheet=sheet, slide_table=slide_table
    )

    def gather() -> AuditInput:
        on_progress(Progress("Counting"))
        inputs = AuditInput(results, audited)
        for note in inputs.add_labels(labels, columns) if labels else ():
            on_progress(note)
        return inputs

    if restart:
        audited = auditing.start_count(audited, gather(), confidence=confidence, **target)
    found = auditing.audit(audited, gather(), spot_share=spot_share, **target)
    finish(_flag_again(found, results), on_progress)
    facts = {"State": found.state, "Readings": found.describe(), "Attempt": found.attempt}
    if found.state == "collecting":
        facts |= {"Targets": found.describe_ladder(), "Forecast": found.describe_forecast()}
    if found.due and not found.alarm:
        facts["Read next"] = f"{found.due.name}, blind, in {found.due.folder}"
    for notice in _warnings(found, from_table):
        on_progress(notice)
    if out and found.state == "certified":
        copy_model(found.model, out)
        facts["Model"] = out
    elif out:
        said = "No model is written, as there is no certificate."
        on_progress(Notice(said, code="not_certified"))
    if report:
        finish(write_validation(report, found), on_progress)
        facts["Report"] = report
    names = "state", "checked", "wrong", "needed", "max_error", "attempt"
    figures = {name: getattr(found, name) for name in names}
    figures["ladder"], figures["only_grade"] = found.ladder, found.tally.scope or None
    figures["forecasts"] = [asdict(each) for each in found.forecasts]
    figures["next"] = found.due and found.due.name
    on_progress(Summary(json.dumps(figures, indent=2) if as_json else as_text(facts)))
    return found


def _check_destinations(out: Path | None, report: Path | None) -> None:
    from napari_confgrade.models.writing import check_new_model

    if out:
        check_new_model(out)
    if not report:
        return
    if report.suffix.lower() not in (".html", ".htm") or report.is_dir():
        said = f"The --report is a file whose name ends in .html, and {report} is none."
        raise ConfgradeError(said, code="not_html")
    if out and report.resolve().is_relative_to(out.resolve()):
        raise conflict("The --report names slides, and a model never does: put it outside --out.")
    try:
        check_output(report.parent, [report.name])
    except ConfgradeError as error:
        raise ConfgradeError(error.message.replace("--out", "--report"), code=error.code) from error


def _warnings(found: "Audit", from_table: bool) -> Iterator[Notice]:
    """Notices on what blocks certification, and on patients who may be counted wrongly."""
    if found.state == "collecting" and found.hindrance:
        yield found.hindrance
    elif found.state == "collecting" and found.due and from_table:
        said = f"{found.due.name} was sampled and has no label, so no later one counts: add it."
        yield Notice(said, code="drawn_unread")
    if found.unknown_patients > 1 and not from_table:  # a table has said so already
        yield Notice(
            f"No patient is named for {counted(found.unknown_patients, 'counted slide')}, so each "
            "counts as another patient. If some share one, the count is too high: name them.",
            code="no_patients",
        )
    if found.model.info.adaptation and not found.standing.patients:
        yield Notice(
            f"Without {found.model.private.name}, the model cannot tell which patients it learned "
            "from, and their other slides may count: put that folder back.",
            code="patients_lost",
        )


def _flag_again(found: "Audit", folders: list[Path]) -> Job[None]:
    """Rewrite the flags in each of the model's results folders, if its policy has changed."""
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
                store.set_last_model(found.model.address)
                yield from write_results_table(store, info)
        except ConfgradeError as error:
            yield Notice(
                f"{store.folder} keeps its old flags, which no longer hold. {error.message}",
                code="stale_flags",
            )
