"""Any model's table of predictions, as risks and true grades."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from napari_confgrade.cohorts.columns import (
    GRADE,
    PATIENT,
    SLIDE,
    TRUTH,
    Columns,
    find_ids,
    find_raters,
    read_patients,
)
from napari_confgrade.cohorts.grades import add_grade_column, leave_out_ungraded, read_grades
from napari_confgrade.cohorts.order import inline
from napari_confgrade.cohorts.scores import Kind, Scores, find_scores, read_risks, stem_columns
from napari_confgrade.cohorts.single import Single, find_single, scale_of_single, single_risks
from napari_confgrade.cohorts.sites import read_sites
from napari_confgrade.cohorts.spelling import grades_named
from napari_confgrade.cohorts.truth import find_true_grades, is_ours
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.tables.reading import read_table
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, is_missing, rows_named
from napari_confgrade.wording import listed, quoted


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """`risks` is (N, K), `truth` is (N,), and `ratings` is (N, R) with -1 where one is missing."""

    scale: Scale
    risks: np.ndarray
    truth: np.ndarray
    slides: tuple[str, ...]
    patients: tuple[str, ...]
    ratings: np.ndarray | None
    notes: tuple[Message, ...]
    sites: tuple[str, ...] = ()


def read_predictions(
    path: str | Path | Frame,
    *,
    scale: Scale | None = None,
    truth: str | None = None,
    scores: Sequence[str] = (),
    kind: Kind | None = None,
    columns: Columns = Columns(),  # noqa: B008
) -> PredictionTable:
    """Read a table with a true grade in each row, and one score per grade or one in all.

    Raises ConfgradeError, naming the rows or the option, for whatever is wrong or ambiguous.
    """
    if kind not in (None, *get_args(Kind)):
        raise ConfgradeError.of(
            "bad_kind",
            "There is no kind {given}: give {kind} {kinds}.",
            given=kind,
            kinds=listed(get_args(Kind)),
        )
    truth = truth or columns.grade
    if columns.slide_table is not None:
        template = "{slide_table} goes with labels, and predictions need none: leave it out."
        raise ConfgradeError.of("conflicting_settings", template)
    given = [*columns.given(), truth, *scores]
    table = read_table(path, [*SLIDE, *PATIENT, TRUTH, *GRADE], given, columns.sheet)
    slide, patient = find_ids(table, columns)
    grade = find_true_grades(table, truth, stem_columns(table))
    found = _find(table, scores, scale, kind, grade, {slide, patient, grade})
    chosen = scale is not None or bool(scores)
    own = [found.column] if isinstance(found, Single) else found.family.columns
    scale, taken = found.scale, {slide, patient, *own}
    if grade is None:
        grade = add_grade_column(table, scale, table.besides(taken))
    if grade is None:
        raise ConfgradeError.of(
            "no_column",
            '{table} has no column of true grades: add one headed "truth", or give '
            "{truth} one of {columns}.",
            table=table.name,
            columns=table.headings(table.besides(taken)) or "its columns",
        )
    leave_out_ungraded(table, grade, scale)
    if isinstance(found, Single):
        raters = find_raters(table, columns, scale, grade, taken)
        grades = read_grades(table, [grade, *raters], scale)
        risks = single_risks(table, found, kind, grades[:, 0])
    else:
        risks = read_risks(table, found.family, kind)
        raters = find_raters(table, columns, scale, grade, taken)
        grades = read_grades(table, [grade, *raters], scale, counted=found.counted)
        if not chosen:
            _check_numbering(table, grade, found)
    _note_perfection(table, grade, (risks.argmin(1) == grades[:, 0]).all())
    slides = _read_slides(table, slide)
    patients = read_patients(table, patient, slides)
    _check_distinct(table, patients)
    sites = read_sites(table, columns.site, {*taken, grade, *raters})
    return PredictionTable(
        scale=scale,
        risks=risks,
        truth=grades[:, 0],
        slides=tuple(slides),
        patients=tuple(patients),
        ratings=grades[:, 1:] if raters else None,
        notes=tuple(table.notes),
        sites=tuple(sites) if any(sites) else (),
    )


def _find(
    table: Table,
    given: Sequence[str],
    scale: Scale | None,
    kind: Kind | None,
    truth: int | None,
    taken: Collection[int | None],
) -> Scores | Single:
    """A column of scores for each grade, or else one for them all."""
    if len(named := table.all_named(given, "scores")) == 1:
        return Single(named[0], scale_of_single(table, truth, scale))
    try:
        return find_scores(table, given, scale=scale, kind=kind, truth=truth)
    except ConfgradeError as error:
        if error.code != "no_scores" or (column := find_single(table, taken)) is None:
            raise
    return Single(column, scale_of_single(table, truth, scale))


def _check_numbering(table: Table, truth: int, found: Scores) -> None:
    """Beside p_high and p_low, a 0 may be the first column or the mildest grade."""
    columns = list(found.family.columns)
    if (
        columns != sorted(columns)
        and not found.counted
        and not grades_named(table.cells(truth), found.scale)
    ):
        raise ConfgradeError.of(
            "unnamed_numbers",
            "The numbers in {column} of {table} may count its columns or its grades: write the "
            "grades' names, or give {scale} {grades} if they count in that order.",
            column=table.headings([truth]),
            table=table.name,
            grades=inline(found.scale.grades),
        )


def _note_perfection(table: Table, truth: int, is_top_score: bool) -> None:
    # Costs can move our own grade away from the top score.
    ours = table.optional("grade") if is_ours(table) else None
    if is_top_score or ours == table.cells(truth):
        table.notes.append(
            Message(
                "truth_is_prediction",
                "{column} in {table} equals the model's grade in every row: if it is the "
                "prediction, the figures mean nothing, so name the true grades with {truth}.",
                column=table.headings([truth]),
                table=table.name,
            )
        )


def _check_distinct(table: Table, patients: list[str]) -> None:
    owners: dict[str, tuple[str, int]] = {}
    prints = table.optional("fingerprint") or ()
    for fingerprint, patient, row in zip(prints, patients, table.numbers, strict=False):
        owner, first = owners.setdefault(fingerprint, (patient, row))
        if owner != patient and not is_missing(fingerprint):
            raise ConfgradeError.of(
                "duplicate_slides",
                "Rows {first} and {row} of {table} are the same file, and would count as two "
                "patients: delete one, or give both the same patient.",
                first=first,
                row=row,
                table=table.name,
            )


def _read_slides(table: Table, column: int | None) -> list[str]:
    cells = [""] * len(table.rows) if column is None else table.cells(column)
    slides = [cell or f"row {row}" for cell, row in zip(cells, table.numbers, strict=True)]
    places = defaultdict(list)
    for slide, row in zip(slides, table.numbers, strict=True):
        places[slide].append(row)
    if repeats := [
        f"{quoted(name)} in {rows_named(rows)}" for name, rows in places.items() if rows[1:]
    ]:
        table.notes.append(
            Message(
                "repeated_slides",
                "{table} has duplicates of {repeats}: each row counts as a slide.",
                table=table.name,
                repeats=listed(repeats, most=5),
            )
        )
    return slides
