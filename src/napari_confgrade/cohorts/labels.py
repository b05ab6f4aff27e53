"""Label tables: which slide has which grade, and whose it is."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted

from napari_confgrade.cohorts.columns import (
    Columns,
    ask_for,
    find,
    headed,
    is_ours,
    read_patients,
    read_sites,
    read_with_roles,
)
from napari_confgrade.cohorts.grades import (
    add_grade_column,
    find_labels,
    find_raters,
    leave_out_ungraded,
    read_grades,
)
from napari_confgrade.cohorts.linking import link_rows
from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.cohorts.spelling import grade_key, grades_named, is_ungraded, scale_of_labels
from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
from napari_confgrade.slides.pixel_size import MAX_MPP, MIN_MPP
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, fold, is_missing, number, rows_named
from napari_confgrade.wording import listed, quoted

_YES = ("yes", "y", "true", "1")
_MICRONS = re.compile(r" ?(mpp|([uμ]m|microns?)( ?/ ?(px|pixel))?)$")


@dataclass(frozen=True)
class LabelRow:
    """One row. Grades are positions on the scale, `mpp` is in µm/px, and `row` counts from 1."""

    slide: str
    patient: str
    grade: int
    mpp: float | None
    ratings: tuple[int | None, ...]
    row: int
    overrides: bool = False  # whether `mpp` goes before a plausible one in the file
    fingerprint: str = ""  # of the file that was graded, if the table says
    site: str = ""


@dataclass(frozen=True)
class Labels:
    """A table's cases, the headings of its raters' columns, and warnings to show.

    `blind` is false if a column of that name shows that a reader saw the model's grade.
    `scale` is the labels' own if they were read with the default one and do not fit it.
    """

    cases: tuple[LabelRow, ...]
    raters: tuple[str, ...]
    notes: tuple[Notice, ...]
    blind: bool
    scale: Scale


def read_labels(
    path: str | Path | Frame,
    scale: Scale,
    columns: Columns = Columns(),  # noqa: B008
    files: Mapping[str, str] | None = None,
) -> Labels:
    """Read a table of grades by slide or by patient. `files` maps slides' names to their files.

    Rows with no grade or no file get a note. Raises ConfgradeError, naming the rows and the cause,
    for whatever is wrong or ambiguous.
    """
    table = read_with_roles(path, columns)
    # Leaving a slide without a grade, with the model in view, also sways the cohort.
    saw_model_grade = any(fold(cell) not in ("", *_YES) for cell in table.optional("blind") or ())
    ids = link_rows(table, columns, files)
    slide, patient = ids.slide, ids.patient
    grade = find_labels(table, columns.grade, scale)
    if grade is None:
        grade = add_grade_column(table, scale, table.besides({slide, patient}))
    if grade is None:
        raise ask_for(table, "single grade column", "grade_column", {slide, patient})
    _check_not_a_models(table, grade, is_chosen=columns.grade is not None)
    mpp = find(table, "mpp", columns.mpp)
    scale, assumed = scale_of_labels(table.cells(grade), scale, table.name)
    table.notes += assumed
    leave_out_ungraded(table, grade, scale)
    slides = table.cells(slide)
    raters = find_raters(table, columns, scale, grade, {slide, patient, mpp})
    grades = read_grades(table, [grade, *raters], scale).tolist()
    patients, sizes = read_patients(table, patient, slides), pixel_sizes(table, mpp)
    overrides, prints = (
        table.optional(heading) or [""] * len(slides) for heading in ("overridempp", "fingerprint")
    )
    sites = read_sites(table, columns.site, {slide, patient, grade, mpp, *raters})
    cases = tuple(
        LabelRow(name, owner, truth, size, _given(ratings), row, fold(override) in _YES, code, site)
        for name, owner, (truth, *ratings), size, row, override, code, site in zip(
            slides, patients, grades, sizes, table.numbers, overrides, prints, sites, strict=True
        )
    )
    if ids.shared:  # registries repeat a patient's row for each treatment
        cases = tuple({(case.slide, case.grade): case for case in cases}.values())
    blind = not saw_model_grade and all(table.optional("blind") or ())
    panel = tuple(table.header[column] for column in raters)
    return Labels(cases, panel, tuple(table.notes), blind, scale)


def unordered_grades(path: Path | Frame, columns: Columns) -> list[str]:
    """A table's own grades, if all that keeps them from being read is their unknown order."""
    if isinstance(path, Path) and path.is_dir():
        cells = [child.name for child in path.iterdir() if child.is_dir() and child.name[0] != "."]
    else:
        table = read_with_roles(path, columns)
        column = find(table, "grade", columns.grade)
        cells = [] if column is None else table.cells(column)
    names = list({grade_key(cell): cell for cell in cells if not is_ungraded(cell)}.values())
    is_known = scale_of_labels(names, DEFAULT_SCALE, "")[1] or grades_named(
        names, DEFAULT_SCALE
    ).keys() >= {*names}
    return natsorted(names) if 2 <= len(names) <= MAX_GRADES and not is_known else []


def match_cases(cases: Sequence[LabelRow], sources: Mapping[str, str]) -> list[str]:
    """Each case's file, from slide names and their files.

    Raises one ConfgradeError for all the rows that match no file, several, or another row's.
    """
    index = SourceIndex(sources)
    matches = [index.find(case.slide) for case in cases]
    unmatched, ambiguous = [], []
    claims: dict[str, list[int]] = defaultdict(list)
    for case, names in zip(cases, matches, strict=True):
        if not names:
            unmatched.append((case.slide, case.row))
        if len(names) > 1:
            choices = listed(map(quoted, names), most=4, separator=" or ")
            ambiguous.append(f"{quoted(case.slide)} in row {case.row} ({choices})")
        claims[names[0] if len(names) == 1 else case.slide].append(case.row)
    repeated = [
        f"{quoted(name)} in {rows_named(rows)}" for name, rows in claims.items() if rows[1:]
    ]
    problems = [index.complaint(unmatched)] if unmatched else []
    problems += [
        f"{cause} {listed(places, most=50)}: {remedy}."
        for places, cause, remedy in [
            (ambiguous, "Several files match", "add the folder or the extension"),
            (repeated, "The table has duplicates of", "keep one row for each slide"),
        ]
        if places
    ]
    if problems:
        raise ConfgradeError("\n".join(problems), code="unmatched_slides")
    return [sources[names[0]] for names in matches]


def _check_not_a_models(table: Table, column: int, *, is_chosen: bool) -> None:
    """A model's own grades are taken for labels only if the user names them."""
    scores = [name for name in table.header if re.match("(p|prob|risk)_", fold(name))]
    if column in headed(table, "grade") and (is_ours(table) or len(scores) > 1):
        doubt = (
            f"{table.name} holds a model's results, so its {table.headings([column])} may be the "
            "model's own: name the column of true grades with --grade-column."
        )
        if not is_chosen:
            raise ConfgradeError(doubt, code="truth_is_prediction")
        table.note(doubt, "truth_is_prediction")


def _given(ratings: list[int]) -> tuple[int | None, ...]:
    return tuple(None if rating < 0 else rating for rating in ratings)


def pixel_sizes(table: Table, column: int | None) -> list[float | None]:
    if column is None:
        return [None] * len(table.rows)
    cells = table.cells(column)
    sizes = [number(_MICRONS.sub("", fold(cell))) for cell in cells]
    wrong = [
        (index, column)
        for index, (cell, size) in enumerate(zip(cells, sizes, strict=True))
        if not is_missing(cell) and (size is None or not MIN_MPP <= size <= MAX_MPP)
    ]
    remedy = f"write µm/px from {MIN_MPP:g} to {MAX_MPP:g}, or leave them empty"
    table.refuse(wrong, "bad_mpp", "pixel sizes that cannot be right", remedy)
    return sizes
