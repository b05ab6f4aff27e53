"""A label table's rows linked to files: by their names, or by how their names begin."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from napari_confgrade.cohorts.columns import (
    PATIENT,
    Columns,
    find_ids,
    patient_columns,
)
from napari_confgrade.cohorts.joining import join_slide_table
from napari_confgrade.cohorts.matching import SourceIndex, stem_of
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.tables.table import Table, fold, heading_key, is_missing, patient_key
from napari_confgrade.wording import counted, listed, quoted

_BREAK = re.compile(r"[\s._,;:#()\[\]/\\\u2010-\u2014-]+")
_PATIENT_HEADINGS = " ".join(PATIENT).split()

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Ids:
    """The slide column and the patient column. With `shared`, a row stood for all of a patient."""

    slide: int
    patient: int | None
    shared: bool = False


def link_rows(table: Table, columns: Columns, files: Mapping[str, str] | None) -> Ids:
    """Make the table one row for each slide. `files` maps the slides' names to their files.

    Rows with no file are left out with a note. Raises ConfgradeError if that is all of them.
    """
    if columns.slide_table is not None:
        slide, patient = join_slide_table(table, columns.slide_table, columns)
        ids = Ids(slide, patient, shared=True)
    else:
        ids = _id_columns(table, columns)
    if files is None:
        unnamed = [not name for name in table.cells(ids.slide)]
        table.leave_out(unnamed, f"nothing in {table.headings([ids.slide])}")
        return ids

    is_case = ids.patient is None and heading_key(table.header[ids.slide]) in _PATIENT_HEADINGS
    matches, begun = _matches(table, ids.slide, files, is_case or ids.slide == ids.patient)
    is_chosen = columns.slide is not None or columns.slide_table is not None
    if not is_chosen and any(matches):
        _check_no_row_numbers(table, ids, matches, files)
    elif not is_chosen:
        for other in _other_ids(table, ids):
            found, by_beginning = _matches(table, other.slide, files, other.slide == other.patient)
            if any(found):
                matches, begun, ids, is_case = found, by_beginning, other, False
                break
    _leave_out_unmatched(table, ids.slide, matches, files)
    matches = list(filter(None, matches))
    if not begun:
        table.rows = [
            [*row[: ids.slide], name, *row[ids.slide + 1 :]]
            for row, (name,) in zip(table.rows, matches, strict=True)
        ]
        return ids

    owner = ids.patient
    if is_case or (owner is None and any(names[1:] for names in matches)):
        owner = ids.slide
    table.notes.append(_begun_note(table, ids.slide, matches, owner == ids.slide))
    table.take([index for index, names in enumerate(matches) for _ in names])
    slide = table.add_column("", (name for names in matches for name in names))
    return Ids(slide, owner, shared=True)


def _id_columns(table: Table, columns: Columns) -> Ids:
    slide, patient = find_ids(table, columns)
    if slide is not None:
        return Ids(slide, patient)
    if patient is not None:
        return Ids(patient, patient)
    raise ConfgradeError.of(
        "no_column",
        '{table} has no slide column: head one "slide", or give {slide_column} one of '
        "{columns}. For labels by patient, give {patient_column} one of them.",
        table=table.name,
        columns=table.headings(),
    )


def _other_ids(table: Table, ids: Ids) -> Iterator[Ids]:
    """Registries have several ids, and only one of them names the files."""
    if ids.patient is not None and ids.patient != ids.slide:
        pairs = zip(table.cells(ids.patient), table.cells(ids.slide), strict=True)
        heading = f"{table.header[ids.patient]} and {table.header[ids.slide]}"
        both = table.add_column(heading, [f"{a}_{b}" if a and b else "" for a, b in pairs])
        yield Ids(both, ids.patient)
        table.header.pop()
        yield Ids(ids.patient, ids.patient)
    for column in patient_columns(table):
        if column not in (ids.slide, ids.patient):
            yield Ids(column, column if ids.patient is None else ids.patient)


def _check_no_row_numbers(
    table: Table, ids: Ids, matches: list[list[str]], files: Mapping[str, str]
) -> None:
    """An "ID" may only count the rows, where the files are named by the patients' numbers."""
    if ids.patient is None or heading_key(table.header[ids.slide]) != "id":
        return
    if len(set(patients := table.cells(ids.patient))) < len(patients):
        return
    others = _beginning_with(patients, files, is_patient=True)
    owners = {stem_of(name): row for row, names in enumerate(others) for name in names}
    clash = any(
        owners.get(stem_of(name), row) != row for row, names in enumerate(matches) for name in names
    )
    if clash and sum(map(bool, others)) >= sum(map(bool, matches)):
        raise ConfgradeError.of(
            "several_columns",
            "Both {columns} in {table} match the files' names, and give them different rows: "
            "name the right one with {slide_column}.",
            columns=table.headings([ids.slide, ids.patient]),
            table=table.name,
        )


def _matches(
    table: Table, column: int, files: Mapping[str, str], is_patient: bool
) -> tuple[list[list[str]], bool]:
    """Each row's slides, and whether ids were taken for the beginnings of their names."""
    cells, index = table.cells(column), SourceIndex(files)
    whole = [[cell] if cell and index.find(cell) else [] for cell in cells]
    begun = _beginning_with(cells, files, is_patient)
    gained = sum(bool(names) and not own for names, own in zip(begun, whole, strict=True))
    if is_patient or gained >= max(1, sum(map(bool, whole))):
        found = [names or own for names, own in zip(begun, whole, strict=True)]
        rows = zip(found, whole, cells, strict=True)
        if any(names not in (own, index.find(cell)) for names, own, cell in rows):
            return found, True
    if table.sheet is None:
        return whole, False
    return _with_zeros(table, cells, whole, index), False


def _beginning_with(
    ids: Sequence[str], files: Mapping[str, str], is_patient: bool
) -> list[list[str]]:
    """A file goes to the longest id that is whole parts of its name, from the start."""

    def parts(text: str) -> Parts:
        first, *rest = _BREAK.split(fold(text).strip())
        return (patient_key(first) if is_patient else first, *filter(None, rest))

    spellings = map(patient_key, ids) if is_patient else ids
    keys = [() if is_missing(text) else parts(text) for text in spellings]
    known = set(keys)
    # Among slides, an id that begins another is their patient's summary, and owns no other file.
    summaries = set() if is_patient else {key[:size] for key in known for size in range(len(key))}
    owned: dict[Parts, list[str]] = defaultdict(list)
    for name in files:
        own = parts(stem_of(name))
        starts = (own[:size] for size in range(len(own), 0, -1))
        key = next((start for start in starts if start in known), None)
        if key and (key == own or key not in summaries):
            owned[key].append(name)
    return [owned.get(key, []) for key in keys]


def _with_zeros(
    table: Table, cells: list[str], matches: list[list[str]], index: SourceIndex
) -> list[list[str]]:
    """A workbook that shows 007 may hold the number 7."""
    written = set(cells)
    padded = {
        cell: name
        for cell in cells
        if cell.isdecimal() and (name := index.hint(cell)).isdecimal() and name not in written
    }
    if padded:
        table.notes.append(
            Message(
                "zeros_restored",
                "Took {pairs} in {table}, as a workbook's numbers have no leading zeros.",
                pairs=listed(
                    (f"{cell} for {quoted(name)}" for cell, name in padded.items()), most=3
                ),
                table=table.name,
            )
        )
    return [
        [padded[cell]] if cell in padded else names
        for cell, names in zip(cells, matches, strict=True)
    ]


def _leave_out_unmatched(
    table: Table, column: int, matches: list[list[str]], files: Mapping[str, str]
) -> None:
    index, cells = SourceIndex(files), table.cells(column)
    lost = [
        (cell, row)
        for cell, row, names in zip(cells, table.numbers, matches, strict=True)
        if not names
    ]
    taken = {"", *(found for names in matches for name in names for found in index.find(name))}
    # A file that is there, and only lost its zeros in the table, is a fault to correct.
    renumbered = [(cell, row) for cell, row in lost if index.hint(cell) not in taken]
    if renumbered or not any(matches):
        template = "{rows}" if any(matches) else "No row of {table} names a slide here. {rows}"
        rows = index.complaint(renumbered or lost)
        raise ConfgradeError.of("unmatched_slides", template, table=table.name, rows=rows)
    names = listed(dict.fromkeys(quoted(cell) for cell, _ in lost if cell))
    reason = f"no file ({names})" if names else f"nothing in {table.headings([column])}"
    table.leave_out([not names for names in matches], reason, code="rows_unmatched")


def _begun_note(table: Table, column: int, matches: list[list[str]], is_patient: bool) -> Message:
    pairs = list(zip(table.cells(column), matches, strict=True))
    example, (name, *_) = next((pair for pair in pairs if pair[0] != pair[1][0]), pairs[0])
    return Message(
        "matched_by_beginning",
        "Matched {ids} in {column} of {table} to {slides} by how their names begin, as {example} "
        "begins {name}. Each slide has its row's grade{patients}.",
        ids=counted(len(dict(pairs)), "id"),
        column=table.headings([column]),
        table=table.name,
        slides=counted(len({name for names in matches for name in names}), "slide"),
        example=quoted(example),
        name=quoted(name),
        patients=", and the slides of one id are one patient" if is_patient else "",
    )
