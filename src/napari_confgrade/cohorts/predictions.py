"""Any model's table of predictions, as risks and true grades."""

import re
from collections import defaultdict
from collections.abc import Sequence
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
from napari_confgrade.cohorts.scores import Kind, find_scores, read_risks
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.tables.table import Table, heading_key, read_table, rows_named
from napari_confgrade.wording import listed, quoted

# Beside scores, "grade" is no surer a heading than "label": either may be the prediction.
_TRUTH = (TRUTH, f"{GRADE[0]} {GRADE[1]}", GRADE[2])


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


def read_predictions(
    path: str | Path,
    *,
    scale: Scale | None = None,
    truth: str | None = None,
    scores: Sequence[str] = (),
    kind: Kind | None = None,
    columns: Columns = Columns(),  # noqa: B008
) -> PredictionTable:
    """Read a CSV, TSV or XLSX table with a true grade and one score per grade in each row.

    Raises ConfgradeError, naming the rows or the option, for whatever is wrong or ambiguous.
    """
    if kind not in (None, *get_args(Kind)):
        raise ConfgradeError(
            Message(
                "bad_kind",
                "There is no kind {given}: give {kind} {kinds}.",
                given=kind,
                kinds=listed(get_args(Kind)),
            )
        )
    truth = truth or columns.grade
    table = read_table(path, [*SLIDE, *PATIENT, *_TRUTH], [*columns.given(), truth, *scores])
    slide, patient = find_ids(table, columns)
    grade = _find_truth(table, truth)
    found = find_scores(table, scores, scale=scale, kind=kind, truth=grade)
    scale, taken = found.scale, {slide, patient, *found.family.columns}
    if grade is None:
        grade = add_grade_column(table, scale, table.besides(taken))
    if grade is None:
        raise ConfgradeError(
            Message(
                "no_column",
                '{table} has no column of true grades: add one headed "truth", or give '
                "{truth} one of {columns}.",
                table=table.name,
                columns=table.headings(table.besides(taken)) or "its columns",
            )
        )
    leave_out_ungraded(table, grade, scale)
    risks = read_risks(table, found.family, kind)
    raters = find_raters(table, columns, scale, grade, taken)
    grades = read_grades(table, [grade, *raters], scale, counted=found.counted)
    if truth is None and len(risks) >= 20 and (risks.argmin(1) == grades[:, 0]).all():
        table.notes.append(
            Message(
                "truth_is_prediction",
                "{column} in {table} equals the model's grade in every row: if it is the "
                "prediction, name the true grades with {truth}.",
                column=table.headings([grade]),
                table=table.name,
            )
        )
    slides = _read_slides(table, slide)
    patients = read_patients(table, patient, slides)
    return PredictionTable(
        scale=scale,
        risks=risks,
        truth=grades[:, 0],
        slides=tuple(slides),
        patients=tuple(patients),
        ratings=grades[:, 1:] if raters else None,
        notes=tuple(table.notes),
    )


def _find_truth(table: Table, given: str | None) -> int | None:
    # In this product's own tables, "grade" is the prediction.
    ours = "runnerup" in map(heading_key, table.header)
    spellings = [re.sub(r"^grade ", "", group) if ours else group for group in _TRUTH]
    return table.find(given, spellings, "truth")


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
