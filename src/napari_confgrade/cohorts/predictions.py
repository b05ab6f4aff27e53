"""Any model's table of predictions, as risks and true grades."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from napari_confgrade.cohorts.columns import (
    Columns,
    ask_for,
    find,
    find_ids,
    is_ours,
    read_patients,
    read_sites,
    read_with_roles,
)
from napari_confgrade.cohorts.grades import (
    add_grade_column,
    find_raters,
    leave_out_ungraded,
    read_grades,
    truth_candidates,
)
from napari_confgrade.cohorts.scores import Kind, Scores, find_scores, read_risks, stem_columns
from napari_confgrade.cohorts.single import Single, find_single, scale_of_single, single_risks
from napari_confgrade.cohorts.spelling import grade_key, grades_named, inline
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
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
    notes: tuple[Notice, ...]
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
        raise ConfgradeError(
            f"There is no kind {kind}: give --kind {listed(get_args(Kind))}.", code="bad_kind"
        )
    truth = truth or columns.grade
    if columns.slide_table is not None:
        raise ConfgradeError(
            "--slide-table goes with labels, and predictions need none: leave it out.",
            code="conflicting_settings",
        )
    table = read_with_roles(path, columns, truth, *scores)
    slide, patient = find_ids(table, columns)
    grade = find(
        table, "grade", truth, among=truth_candidates(table), meaning=grade_key, keyword="truth"
    )
    if truth is None and (named_after := stem_columns(table)):
        grade = table.only(named_after + ([] if grade is None else [grade]), "truth", grade_key)
    found = _find(table, scores, scale, kind, grade, {slide, patient, grade})
    chosen = scale is not None or bool(scores)
    own = [found.column] if isinstance(found, Single) else found.family.columns
    scale, taken = found.scale, {slide, patient, *own}
    if grade is None:
        grade = add_grade_column(table, scale, table.besides(taken))
    if grade is None:
        raise ask_for(table, "column of true grades", "truth", taken)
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
        raise ConfgradeError(
            f"The numbers in {table.headings([truth])} of {table.name} may count its columns or "
            f"its grades: write the grades' names, or give --scale {inline(found.scale.grades)} "
            "if they count in that order.",
            code="unnamed_numbers",
        )


def _note_perfection(table: Table, truth: int, is_top_score: bool) -> None:
    # Costs can move our own grade away from the top score.
    ours = table.optional("grade") if is_ours(table) else None
    if is_top_score or ours == table.cells(truth):
        table.note(
            f"{table.headings([truth])} in {table.name} equals the model's grade in every "
            "row: if it is the prediction, the figures mean nothing, so name the true grades "
            "with --truth.",
            "truth_is_prediction",
        )


def _check_distinct(table: Table, patients: list[str]) -> None:
    owners: dict[str, tuple[str, int]] = {}
    prints = table.optional("fingerprint") or ()
    for fingerprint, patient, row in zip(prints, patients, table.numbers, strict=False):
        owner, first = owners.setdefault(fingerprint, (patient, row))
        if owner != patient and not is_missing(fingerprint):
            raise ConfgradeError(
                f"Rows {first} and {row} of {table.name} are the same file, and would count as "
                "two patients: delete one, or give both the same patient.",
                code="duplicate_slides",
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
        table.note(
            f"{table.name} has duplicates of {listed(repeats, most=5)}: each row counts as a "
            "slide.",
            "repeated_slides",
        )
    return slides
