"""Reading any model's table of predictions as risks and true grades."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_confgrade.cohorts.columns import (
    Columns,
    find,
    find_ids,
    is_ours,
    read_patients,
    read_sites,
    read_with_roles,
)
from napari_confgrade.cohorts.flow import Flow, table_flow
from napari_confgrade.cohorts.grades import (
    add_grade_column,
    find_raters,
    leave_out_ungraded,
    read_grades,
    truth_candidates,
)
from napari_confgrade.cohorts.scores import Kind, find_scores, read_risks, truths_named_in_scores
from napari_confgrade.cohorts.spelling import as_option, grade_key, grades_named
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, duplicates, is_missing
from napari_confgrade.wording import listed


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """A model's predictions for N slides on K grades, with their true grades.

    `risks` is (N, K), `truth` is (N,), and `ratings` is (N, raters) with -1 for a missing one.
    """

    scale: Scale
    risks: np.ndarray
    truth: np.ndarray
    slides: tuple[str, ...]
    patients: tuple[str, ...]
    ratings: np.ndarray | None
    notes: tuple[Notice, ...]
    sites: tuple[str, ...] = ()
    flow: Flow = ()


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
    if columns.slide_table is not None:
        problem = "--slide-table goes with labels, and predictions need none: leave it out."
        raise ConfgradeError(problem, code="conflicting_settings")
    truth = truth or columns.grade
    table = read_with_roles(path, columns, truth, *scores)
    slide, patient = find_ids(table, columns)
    grade = _find_truth(table, truth)
    found = find_scores(table, scores, scale, kind, grade, table.besides({slide, patient, grade}))
    free = table.besides({slide, patient, *found.labels})
    if grade is None:
        grade = add_grade_column(table, found.scale, free)
    if grade is None:
        raise table.ask("no column of true grades", "truth", free)
    leave_out_ungraded(table, grade, found.scale)
    raters = find_raters(table, columns.raters, found.scale, grade, free)
    grades = read_grades(table, [grade, *raters], found.scale, counted=found.counted)
    risks = read_risks(table, found, kind, grades[:, 0])

    # Beside p_high and p_low, a true grade of 0 may be the first column or the mildest grade.
    is_reordered = list(found.labels) != (table.all_named(scores, "scores") or sorted(found.labels))
    is_named = found.counted or grades_named(table.cells(grade), found.scale)
    if scale is None and is_reordered and not is_named:
        raise ConfgradeError(
            f"The numbers in {table.headings([grade])} of {table.name} may count its columns or "
            f"its grades: write the grades' names, or give {as_option(found.scale.grades)} "
            "if they count in that order.",
            code="unnamed_numbers",
        )
    # Costs can move our own grade away from the top score.
    our_grades = table.optional("grade") if is_ours(table) else None
    if (risks.argmin(axis=1) == grades[:, 0]).all() or our_grades == table.cells(grade):
        table.note(
            f"{table.headings([grade])} in {table.name} equals the model's grade in every row: if "
            "it is the prediction, the figures mean nothing, so name the true grades with --truth.",
            "truth_is_prediction",
        )

    slides = [cell or f"row {n}" for cell, n in zip(table.cells(slide), table.numbers, strict=True)]
    if repeated := duplicates(slides, table.numbers):
        repeats = f"{table.name} has duplicates of {listed(repeated, most=5)}"
        table.note(f"{repeats}: each row counts as a slide.", "repeated_slides")
    patients = read_patients(table, patient, slides)
    _check_fingerprints(table, patients)
    sites = read_sites(table, columns.site, {slide, patient, grade, *found.labels, *raters})
    return PredictionTable(
        scale=found.scale,
        risks=risks,
        truth=grades[:, 0],
        slides=tuple(slides),
        patients=tuple(patients),
        ratings=grades[:, 1:] if raters else None,
        notes=tuple(table.notes),
        sites=tuple(sites) if any(sites) else (),
        flow=table_flow(table),
    )


def _find_truth(table: Table, given: str | None) -> int | None:
    candidates = truth_candidates(table)
    column = find(table, "grade", given, among=candidates, meaning=grade_key, keyword="truth")
    others = truths_named_in_scores(table) if given is None else []
    if not others:
        return column
    return table.only(others if column is None else [*others, column], "truth", grade_key)


def _check_fingerprints(table: Table, patients: list[str]) -> None:
    """Raise ConfgradeError if one file's fingerprint is listed for two patients."""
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
