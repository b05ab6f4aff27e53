"""A clinical table, with a row for each patient, joined to a table of their slides."""

from collections import defaultdict
from contextlib import suppress
from itertools import product
from pathlib import Path

from napari_confgrade.cohorts.columns import (
    GRADE,
    PATIENT,
    SLIDE,
    TRUTH,
    Columns,
    patient_columns,
)
from napari_confgrade.cohorts.spelling import grade_key, is_ungraded
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.tables.reading import read_table
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, heading_key, is_missing, patient_key
from napari_confgrade.wording import listed, quoted


def join_slide_table(table: Table, source: Path | Frame, columns: Columns) -> tuple[int, int]:
    """Give the table a row for each slide, with the columns that only the slide table has.

    Returns the slide column and the patient column. Raises ConfgradeError if no patient is in both.
    """
    slides = read_table(source, [*SLIDE, *PATIENT], [columns.slide, columns.patient])
    patient, owner = _patient_columns(table, slides, columns.patient)
    slide = slides.find(columns.slide, SLIDE, "slide_column")
    if slide is None or slide == owner:
        raise ConfgradeError.of(
            "no_column",
            '{table} has no slide column: head one "filename", or give {slide_column} one of '
            "{columns}.",
            table=slides.name,
            columns=slides.headings(),
        )
    slides.leave_out([is_missing(cell) for cell in slides.cells(slide)], "no slide")
    _check_one_owner(slides, slide, owner)
    if not set(_keys(table, patient)) & set(_keys(slides, owner)) - {""}:
        raise ConfgradeError.of(
            "no_shared_patients",
            "{table} and {slides} share no patient, as {one} and {other} show: write the ids "
            "alike, or name their column with {patient_column}.",
            table=table.name,
            slides=slides.name,
            one=quoted(table.cells(patient)[0]),
            other=quoted(slides.cells(owner)[0]),
        )
    _keep_shared(slides, owner, table, patient)
    _keep_shared(table, patient, slides, owner)
    table.notes += slides.notes

    places = defaultdict(list)
    for place, key in enumerate(_keys(slides, owner)):
        places[key].append(place)
    pairs = [(row, place) for row, key in enumerate(_keys(table, patient)) for place in places[key]]
    table.take([row for row, _ in pairs])
    _check_one_grade(table, slides, [place for _, place in pairs], columns.grade)
    headings = set(map(heading_key, table.header))
    added = [
        c for c in slides.besides({slide, owner}) if heading_key(slides.header[c]) not in headings
    ]
    for column in [*added, slide]:
        cells = slides.cells(column)
        table.add_column(slides.header[column], (cells[place] for _, place in pairs))
    template = "Gave each slide in {slides} its patient's grade from {table}."
    table.notes.append(Message("tables_joined", template, slides=slides.name, table=table.name))
    return len(table.header) - 1, patient


def _patient_columns(table: Table, slides: Table, given: str | None) -> tuple[int, int]:
    """The two tables may head their patients differently, and `given` may be either's heading."""
    named: list[int | None] = [None, None]
    for place, each in enumerate((table, slides) if given else ()):
        with suppress(ConfgradeError):
            named[place] = each.find(given, (), "patient_column")
    if given and named == [None, None]:
        table.named(given, "patient_column")
    found = []
    for each, column in zip((table, slides), named, strict=True):
        if column is None:
            column = each.find(None, [*PATIENT, "id"], "patient_column")
        if column is None:
            raise ConfgradeError.of(
                "no_column",
                '{table} has no patient column to join the tables by: head one "patient", or '
                "give {patient_column} one of {columns}.",
                table=each.name,
                columns=each.headings(),
            )
        found.append(column)
    # Registries have several ids, of which the slide table may use any.
    pairs = [found, *(() if given else product(patient_columns(table), patient_columns(slides)))]
    shared = (p for p in pairs if {*_keys(table, p[0])} & {*_keys(slides, p[1])} - {""})
    patient, owner = next(shared, found)
    return patient, owner


def _check_one_grade(table: Table, slides: Table, places: list[int], given: str | None) -> None:
    """`places` has the slide table's row for each of the table's."""
    graded = {*" ".join([TRUTH, *GRADE]).split()} if given is None else {heading_key(given)}
    for column, own in product(table.besides(()), slides.besides(())):
        key = heading_key(table.header[column])
        if key in graded and key == heading_key(slides.header[own]):
            cells = slides.cells(own)
            differing = (
                (place, own)
                for cell, place in zip(table.cells(column), places, strict=True)
                if not is_ungraded(cells[place]) and grade_key(cell) != grade_key(cells[place])
            )
            cause = f"grades that differ from their patients' in {table.name}"
            remedy = "give it alone as the labels, or remove that column"
            slides.refuse(differing, "several_columns", cause, remedy)


def _keys(table: Table, column: int) -> list[str]:
    return ["" if is_missing(cell) else patient_key(cell) for cell in table.cells(column)]


def _keep_shared(table: Table, column: int, other: Table, theirs: int) -> None:
    known = set(_keys(other, theirs)) - {""}
    alone = [key not in known for key in _keys(table, column)]
    ids = (quoted(cell) for cell, lost in zip(table.cells(column), alone, strict=True) if lost)
    reason = f"a patient who is not in {other.name} ({listed(dict.fromkeys(ids), most=5)})"
    table.leave_out(alone, reason, code="rows_unmatched")


def _check_one_owner(slides: Table, slide: int, owner: int) -> None:
    owners: dict[str, str] = {}
    rows = enumerate(zip(slides.cells(slide), _keys(slides, owner), strict=True))
    shared = [(row, slide) for row, (name, key) in rows if owners.setdefault(name, key) != key]
    slides.refuse(
        shared, "duplicate_slides", "slides with a second patient", "keep one row for each slide"
    )
