"""Label tables: which slide has which grade, and whose it is."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted

from napari_confgrade.cohorts.columns import (
    GRADE,
    PATIENT,
    SLIDE,
    TRUTH,
    Columns,
    find_raters,
    read_patients,
)
from napari_confgrade.cohorts.grades import add_grade_column, leave_out_ungraded, read_grades
from napari_confgrade.cohorts.linking import link_rows
from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.cohorts.order import scale_of_labels
from napari_confgrade.cohorts.sites import read_sites
from napari_confgrade.cohorts.spelling import grade_key, grades_named, is_ungraded
from napari_confgrade.cohorts.truth import find_labels
from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.slides.pixel_size import MAX_MPP, MIN_MPP
from napari_confgrade.tables.reading import read_table
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, fold, is_missing, number, rows_named
from napari_confgrade.wording import listed, quoted

MPP = (
    "mpp",
    "pixelsize pixelsizeum umpx umpixel umperpx umperpixel micronsperpixel micronperpixel mppum",
    "mppx spacing pixelspacing",
)
_YES = ("yes", "y", "true", "1")
_MICRONS = re.compile(r" ?(mpp|([uμ]m|microns?)( ?/ ?(px|pixel))?)$")


@dataclass(frozen=True)
class Case:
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

    cases: tuple[Case, ...]
    raters: tuple[str, ...]
    notes: tuple[Message, ...]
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
    headings = [*SLIDE, *PATIENT, TRUTH, *GRADE, *MPP]
    table = read_table(path, headings, columns.given(), columns.sheet)
    # Leaving a slide without a grade, with the model in view, also sways the cohort.
    swayed = any(fold(cell) not in ("", *_YES) for cell in table.optional("blind") or ())
    ids = link_rows(table, columns, files)
    slide, patient = ids.slide, ids.patient
    grade = find_labels(table, columns.grade, scale)
    if grade is None:
        grade = add_grade_column(table, scale, table.besides({slide, patient}))
    if grade is None:
        raise ConfgradeError.of(
            "no_column",
            "{table} has no single grade column: give {grade_column} one of {columns}, "
            "with {scale} for its grades and {raters} for any pathologists' own columns.",
            table=table.name,
            columns=table.headings(table.besides({slide, patient})) or "its columns",
        )
    mpp = table.find(columns.mpp, MPP, "mpp_column")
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
        Case(name, owner, truth, size, _given(ratings), row, fold(override) in _YES, code, site)
        for name, owner, (truth, *ratings), size, row, override, code, site in zip(
            slides, patients, grades, sizes, table.numbers, overrides, prints, sites, strict=True
        )
    )
    if ids.shared:  # registries repeat a patient's row for each treatment
        cases = tuple({(case.slide, case.grade): case for case in cases}.values())
    blind = not swayed and all(table.optional("blind") or ())
    panel = tuple(table.header[column] for column in raters)
    return Labels(cases, panel, tuple(table.notes), blind, scale)


def unordered_grades(path: Path | Frame, columns: Columns) -> list[str]:
    """A table's own grades, if all that keeps them from being read is their unknown order."""
    if isinstance(path, Path) and path.is_dir():
        cells = [child.name for child in path.iterdir() if child.is_dir() and child.name[0] != "."]
    else:
        table = read_table(path, [*SLIDE, *PATIENT, TRUTH, *GRADE], columns.given(), columns.sheet)
        column = table.find(columns.grade, [TRUTH, *GRADE], "grade_column")
        cells = [] if column is None else table.cells(column)
    names = list({grade_key(cell): cell for cell in cells if not is_ungraded(cell)}.values())
    is_known = scale_of_labels(names, DEFAULT_SCALE, "")[1] or grades_named(
        names, DEFAULT_SCALE
    ).keys() >= {*names}
    return natsorted(names) if 2 <= len(names) <= MAX_GRADES and not is_known else []


def match_cases(cases: Sequence[Case], sources: Mapping[str, str]) -> list[str]:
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
        raise ConfgradeError.of("unmatched_slides", "{rows}", rows="\n".join(problems))
    return [sources[names[0]] for names in matches]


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
