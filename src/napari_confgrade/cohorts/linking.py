"""A label table's rows linked to files: by name, by how the names begin, or by a slide table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from napari_confgrade.cohorts.columns import (
    ROLES,
    Columns,
    ask_for,
    find_ids,
    headed,
    read_with_roles,
)
from napari_confgrade.cohorts.matching import SourceIndex, stem_of
from napari_confgrade.cohorts.spelling import grade_key, is_ungraded
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, fold, heading_key, is_missing, patient_key
from napari_confgrade.wording import counted, listed, quoted

_BREAK = re.compile(r"[\s._,;:#()\[\]/\\\u2010-\u2014-]+")


@dataclass(frozen=True)
class Ids:
    """The slide column and the patient column. With `shared`, a row stood for several slides."""

    slide: int
    patient: int | None
    shared: bool = False


def link_rows(table: Table, columns: Columns, files: Mapping[str, str] | None) -> Ids:
    """Make the table one row for each slide. `files` maps the slides' names to their files.

    Rows with no file are left out with a note. Raises ConfgradeError if that is all of them.
    """
    if columns.slide_table is not None:
        ids = _join(table, columns.slide_table, columns)
    else:
        slide, patient = find_ids(table, columns)
        slide = patient if slide is None else slide
        if slide is None:
            raise ask_for(table, "slide column", "slide_column", ())
        ids = Ids(slide, patient)
    if files is None:
        unnamed = [not name for name in table.cells(ids.slide)]
        table.leave_out(unnamed, f"nothing in {table.headings([ids.slide])}")
        return ids

    is_chosen = columns.slide is not None or columns.slide_table is not None
    tried = ((each, _matches(table, each, files)) for each in _naming_ids(table, ids, is_chosen))
    ids, matches = next(
        (pair for pair in tried if any(pair[1])), (ids, [list[str]()] * len(table.rows))
    )
    if not is_chosen:
        _check_no_row_numbers(table, ids, matches, files)
    _leave_out_unmatched(table, ids.slide, matches, files)
    pairs = list(zip(table.cells(ids.slide), filter(None, matches), strict=True))
    begun = [(cell, names) for cell, names in pairs if names != [cell]]
    if not begun:
        return ids
    is_patient = _is_patient(table, ids) or (ids.patient is None and any(n[1:] for _, n in pairs))
    table.note(
        f"Matched {counted(len(dict(pairs)), 'id')} in {table.headings([ids.slide])} of "
        f"{table.name} to slides by how their names begin, as {quoted(begun[0][0])} begins "
        f"{quoted(begun[0][1][0])}. Each slide has its row's grade"
        f"{', and the slides of one id are one patient' * is_patient}.",
        "matched_by_beginning",
    )
    table.take([index for index, (_, names) in enumerate(pairs) for _ in names])
    slide = table.add_column("", (name for _, names in pairs for name in names))
    return Ids(slide, ids.slide if is_patient else ids.patient, shared=True)


def _naming_ids(table: Table, ids: Ids, is_chosen: bool) -> Iterator[Ids]:
    """The columns that may name the files, the likeliest first. Registries have several ids."""
    yield ids
    if is_chosen:
        return
    if ids.patient not in (None, ids.slide):
        pairs = zip(table.cells(ids.patient), table.cells(ids.slide), strict=True)
        both = [f"{patient}_{slide}" if patient and slide else "" for patient, slide in pairs]
        yield Ids(table.add_column("patient and slide", both), ids.patient)
        yield Ids(ids.patient, ids.patient)
    for column in headed(table, *ROLES["patient"]):
        yield Ids(column, column if ids.patient is None else ids.patient)


def _is_patient(table: Table, ids: Ids) -> bool:
    """Whether the ids that name the files are patients'."""
    is_case = ids.patient is None and ids.slide in headed(table, *ROLES["patient"])
    return is_case or ids.slide == ids.patient


def _matches(table: Table, ids: Ids, files: Mapping[str, str]) -> list[list[str]]:
    """Each row's slides: the one that its id names, or those whose names it begins."""
    cells, index, is_patient = table.cells(ids.slide), SourceIndex(files), _is_patient(table, ids)
    whole = [[cell] if cell and index.find(cell) else [] for cell in cells]
    begun = _beginning_with(cells, files, is_patient)
    gained = sum(bool(names) and not own for names, own in zip(begun, whole, strict=True))
    if not is_patient and gained < max(1, sum(map(bool, whole))):
        return whole
    rows = zip(cells, begun, whole, strict=True)
    return [own if names in ([], index.find(cell)) else names for cell, names, own in rows]


def _beginning_with(
    ids: Sequence[str], files: Mapping[str, str], is_patient: bool
) -> list[list[str]]:
    """A file goes to the longest id that is whole parts of its name, from the start."""

    def parts(text: str) -> tuple[str, ...]:
        first, *rest = _BREAK.split(fold(text).strip())
        return (patient_key(first) if is_patient else first, *filter(None, rest))

    spellings = map(patient_key, ids) if is_patient else ids
    keys = [() if is_missing(text) else parts(text) for text in spellings]
    known = set(keys)
    # Among slides, an id that begins another is their patient's summary, and owns no other file.
    summaries = set() if is_patient else {key[:size] for key in known for size in range(len(key))}
    owned = defaultdict(list)
    for name in files:
        own = parts(stem_of(name))
        starts = (own[:size] for size in range(len(own), 0, -1))
        key = next((start for start in starts if start in known), None)
        if key and (key == own or key not in summaries):
            owned[key].append(name)
    return [owned.get(key, []) for key in keys]


def _check_no_row_numbers(
    table: Table, ids: Ids, matches: list[list[str]], files: Mapping[str, str]
) -> None:
    """An "ID" may only count the rows, where the files are named by the patients' numbers."""
    if ids.patient is None or ids.slide not in headed(table, "id"):
        return
    patients = table.cells(ids.patient)
    others = _beginning_with(patients, files, is_patient=True)
    is_rival = len(set(patients)) == len(patients) and others != matches
    if is_rival and sum(map(bool, others)) >= sum(map(bool, matches)) > 0:
        raise ConfgradeError(
            f"Both {table.headings([ids.slide, ids.patient])} in {table.name} match the files' "
            "names, and give them different rows: name the right one with --slide-column.",
            code="several_columns",
        )


def _leave_out_unmatched(
    table: Table, column: int, matches: list[list[str]], files: Mapping[str, str]
) -> None:
    index, rows = SourceIndex(files), zip(table.cells(column), table.numbers, matches, strict=True)
    lost = [(cell, row) for cell, row, names in rows if not names]
    taken = {"", *(found for names in matches for name in names for found in index.find(name))}
    # A file that is there, and only lost its zeros in the table, is a fault to correct.
    renumbered = [(cell, row) for cell, row in lost if index.hint(cell) not in taken]
    if renumbered or not any(matches):
        opening = "" if any(matches) else f"No row of {table.name} names a slide here. "
        raise ConfgradeError(opening + index.complaint(renumbered or lost), code="unmatched_slides")
    names = listed(dict.fromkeys(quoted(cell) for cell, _ in lost if cell))
    reason = f"no file ({names})" if names else f"nothing in {table.headings([column])}"
    table.leave_out([not names for names in matches], reason, code="rows_unmatched")


def _join(table: Table, source: Path | Frame, columns: Columns) -> Ids:
    """Give a table of patients a row for each slide, with the columns of their slide table."""
    slides = read_with_roles(source, replace(columns, sheet=None))
    slide, _ = find_ids(slides, Columns(slide=columns.slide))
    patient, owner = _shared_ids(table, slides, columns.patient)
    if slide is None or slide == owner:
        raise ask_for(slides, "slide column", "slide_column", {owner})
    slides.leave_out([is_missing(cell) for cell in slides.cells(slide)], "no slide")
    for one, column, other, theirs in (
        (slides, owner, table, patient),
        (table, patient, slides, owner),
    ):
        known = set(_keys(other, theirs)) - {""}
        alone = [key not in known for key in _keys(one, column)]
        one.leave_out(alone, f"a patient who is not in {other.name}", code="rows_unmatched")
    rows = defaultdict(list)
    for row, key in enumerate(_keys(slides, owner)):
        rows[key].append(row)
    pairs = [(row, match) for row, key in enumerate(_keys(table, patient)) for match in rows[key]]
    table.take([row for row, _ in pairs])
    slides.take([match for _, match in pairs])
    owners: dict[str, str] = {}
    named = enumerate(zip(slides.cells(slide), _keys(slides, owner), strict=True))
    shared = [(row, slide) for row, (name, key) in named if owners.setdefault(name, key) != key]
    slides.refuse(shared, "duplicate_slides", "slides with a second patient", "keep one row each")

    own = {heading_key(name): column for column, name in enumerate(table.header)}
    for column in slides.besides({slide, owner}):
        key, cells = heading_key(slides.header[column]), slides.cells(column)
        if key not in own:
            table.add_column(slides.header[column], cells)
        elif column in headed(slides, *ROLES["grade"], heading_key(columns.grade or "")):
            both = enumerate(zip(cells, map(grade_key, table.cells(own[key])), strict=True))
            differing = (
                (r, column) for r, (a, b) in both if not is_ungraded(a) and grade_key(a) != b
            )
            cause = f"grades that differ from their patients' in {table.name}"
            slides.refuse(differing, "several_columns", cause, "give it alone, or remove them")
    table.notes += slides.notes
    said = f"Gave each slide in {slides.name} its patient's grade from {table.name}."
    table.note(said, "tables_joined")
    return Ids(table.add_column(slides.header[slide], slides.cells(slide)), patient, shared=True)


def _shared_ids(table: Table, slides: Table, given: str | None) -> tuple[int, int]:
    """A column of each table, with patients' ids that both have. `given` may head either."""

    def candidates(each: Table) -> list[int]:
        if named := headed(each, heading_key(given or "")):
            return named
        return [c for group in (*ROLES["patient"], "id") for c in headed(each, group)]

    find_ids(table, Columns())
    for patient, owner in product(candidates(table), candidates(slides)):
        if set(_keys(table, patient)) & set(_keys(slides, owner)) - {""}:
            return patient, owner
    raise ConfgradeError(
        f"{table.name} and {slides.name} share no patient: write the ids alike, or give "
        f"--patient-column one of {table.headings()}.",
        code="no_shared_patients",
    )


def _keys(table: Table, column: int) -> list[str]:
    return ["" if is_missing(cell) else patient_key(cell) for cell in table.cells(column)]
