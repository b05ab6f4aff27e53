"""Linking a label table's rows to slides: by name, by name prefix, or through a slide table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from napari_confgrade.cohorts.columns import (
    ROLES,
    Columns,
    check_ids,
    find,
    find_ids,
    headed,
    read_with_roles,
)
from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.cohorts.spelling import grade_key, is_ungraded
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import Table, heading_key, is_missing, patient_key
from napari_confgrade.wording import counted, listed, quoted


@dataclass(frozen=True)
class Ids:
    """A table's slide and patient columns. `shared` is true if rows were copied to many slides."""

    slide: int
    patient: int | None
    shared: bool = False


def link_rows(table: Table, columns: Columns, files: Mapping[str, str] | None) -> Ids:
    """Change the table to have one row for each slide, and return its id columns.

    `files` maps the slides' names to their files. Rows with no file are left out with a note.
    Raises ConfgradeError if that is all of them.
    """
    if columns.slide_table is not None:
        slides = read_with_roles(columns.slide_table, replace(columns, sheet=None))
        ids = _join(table, slides, columns)
    else:
        slide, patient = find_ids(table, columns)
        slide = patient if slide is None else slide
        if slide is None:
            raise table.ask("no slide column", "slide_column", table.besides(()))
        ids = Ids(slide, patient)
    if files is None:
        unnamed = [not name for name in table.cells(ids.slide)]
        table.leave_out(unnamed, f"nothing in {table.headings([ids.slide])}", cause="no slide")
        return ids

    index = SourceIndex(files)
    is_chosen = columns.slide is not None or columns.slide_table is not None
    for candidate in [ids] if is_chosen else _id_candidates(table, ids):
        matches = _matches(table, candidate, index)
        if any(matches):
            ids = candidate
            break
    if not is_chosen:
        _check_not_row_numbers(table, ids, matches, index)
    _leave_out_unmatched(table, ids.slide, matches, index)
    pairs = list(zip(table.cells(ids.slide), filter(None, matches), strict=True))
    begun = [(cell, names) for cell, names in pairs if names != [cell]]
    if not begun:
        return ids
    has_several = any(len(names) > 1 for _, names in pairs)
    is_patient = _are_patients(table, ids) or (ids.patient is None and has_several)
    table.note(
        f"Matched {counted(len(dict(pairs)), 'id')} in {table.headings([ids.slide])} of "
        f"{table.name} to slides by how their names begin, as {quoted(begun[0][0])} begins "
        f"{quoted(begun[0][1][0])}. Each slide has its row's grade"
        f"{', and the slides of one id are one patient' if is_patient else ''}.",
        "matched_by_beginning",
    )
    table.take([row for row, (_, names) in enumerate(pairs) for _ in names])
    slide = table.add_column("", (name for _, names in pairs for name in names))
    return Ids(slide, ids.slide if is_patient else ids.patient, shared=True)


def _id_candidates(table: Table, ids: Ids) -> Iterator[Ids]:
    """The columns that may name the files, the likeliest first. Registries have several ids."""
    yield ids
    if ids.patient not in (None, ids.slide):
        pairs = zip(table.cells(ids.patient), table.cells(ids.slide), strict=True)
        both = [f"{patient}_{slide}" if patient and slide else "" for patient, slide in pairs]
        yield Ids(table.add_column("patient and slide", both), ids.patient)
        yield Ids(ids.patient, ids.patient)
    for column in headed(table, *ROLES["patient"]):
        yield Ids(column, column if ids.patient is None else ids.patient)


def _are_patients(table: Table, ids: Ids) -> bool:
    """Whether the column that names the files holds patients' ids."""
    is_case = ids.patient is None and ids.slide in headed(table, *ROLES["patient"])
    return is_case or ids.slide == ids.patient


def _matches(table: Table, ids: Ids, index: SourceIndex) -> list[list[str]]:
    """The slides that each row stands for: the one its id names, or those with it as a prefix."""
    cells, are_patients = table.cells(ids.slide), _are_patients(table, ids)
    whole = [[cell] if cell and index.find(cell) else [] for cell in cells]
    begun = index.beginning_with(cells, are_patients=are_patients)
    gained = sum(bool(names) and not own for names, own in zip(begun, whole, strict=True))
    # Where most slide ids name a file, the rest are missing slides, and take no look-alike.
    if not are_patients and gained < max(1, sum(map(bool, whole))):
        return whole
    rows = zip(cells, begun, whole, strict=True)
    return [own if names in ([], index.find(cell)) else names for cell, names, own in rows]


def _check_not_row_numbers(
    table: Table, ids: Ids, matches: list[list[str]], index: SourceIndex
) -> None:
    """Refuse a table if the "ID" and patient columns match the files differently."""
    if ids.patient is None or ids.slide not in headed(table, "id"):
        return
    patients = table.cells(ids.patient)
    others = index.beginning_with(patients, are_patients=True)
    is_rival = len(set(patients)) == len(patients) and others != matches
    if is_rival and sum(map(bool, others)) >= sum(map(bool, matches)) > 0:
        problem = "two columns that match the files' names, and give them different rows"
        raise table.ask(problem, "slide_column", [ids.slide, ids.patient], "several_columns")


def _leave_out_unmatched(
    table: Table, column: int, matches: list[list[str]], index: SourceIndex
) -> None:
    rows = zip(table.cells(column), table.numbers, matches, strict=True)
    lost = [(cell, row) for cell, row, names in rows if not names]
    taken = {"", *(found for names in matches for name in names for found in index.find(name))}
    # An id that only lost its zeros in the table is an error, since its file is there.
    renumbered = [(cell, row) for cell, row in lost if index.hint(cell) not in taken]
    if renumbered or not any(matches):
        opening = "" if any(matches) else f"No row of {table.name} names a slide here. "
        raise ConfgradeError(opening + index.complaint(renumbered or lost), code="unmatched_slides")
    names = listed(dict.fromkeys(quoted(cell) for cell, _ in lost if cell))
    reason = f"no file ({names})" if names else f"nothing in {table.headings([column])}"
    table.leave_out([not names for names in matches], reason, "rows_unmatched", cause="no file")


def _join(table: Table, slides: Table, columns: Columns) -> Ids:
    """Give a table of patients a row for each slide, with the columns of their slide table."""
    slide = find(slides, "slide", columns.slide)
    check_ids(slides, [slide])
    patient, owner = _shared_ids(table, slides, columns.patient)
    if slide is None or slide == owner:
        raise slides.ask("no slide column", "slide_column", slides.besides({owner}))
    slides.leave_out([is_missing(cell) for cell in slides.cells(slide)], "no slide")
    shared = set(_keys(table, patient)) & set(_keys(slides, owner)) - {""}
    for one, column, other in (slides, owner, table), (table, patient, slides):
        alone = [key not in shared for key in _keys(one, column)]
        reason = f"a patient who is not in {other.name}"
        one.leave_out(alone, reason, "rows_unmatched", cause="no slide")
    rows = defaultdict(list)
    for row, key in enumerate(_keys(slides, owner)):
        rows[key].append(row)
    pairs = [(row, match) for row, key in enumerate(_keys(table, patient)) for match in rows[key]]
    table.take([row for row, _ in pairs])
    slides.take([match for _, match in pairs])
    owners: dict[str, str] = {}
    named = enumerate(zip(slides.cells(slide), _keys(slides, owner), strict=True))
    twice = [(row, slide) for row, (name, key) in named if owners.setdefault(name, key) != key]
    slides.refuse(twice, "duplicate_slides", "slides with a second patient", "keep one row each")

    own = {heading_key(name): column for column, name in enumerate(table.header)}
    for column in slides.besides({slide, owner}):
        key, cells = heading_key(slides.header[column]), slides.cells(column)
        if key not in own:
            table.add_column(slides.header[column], cells)
        elif column in headed(slides, *ROLES["grade"], heading_key(columns.grade or "")):
            expected = list(map(grade_key, table.cells(own[key])))
            graded = (row for row, cell in enumerate(cells) if not is_ungraded(cell))
            wrong = [(row, column) for row in graded if grade_key(cells[row]) != expected[row]]
            cause = f"grades that differ from their patients' in {table.name}"
            slides.refuse(wrong, "several_columns", cause, "give it alone, or remove them")
    table.notes += slides.notes
    note = f"Gave each slide in {slides.name} its patient's grade from {table.name}."
    table.note(note, "tables_joined")
    return Ids(table.add_column(slides.header[slide], slides.cells(slide)), patient, shared=True)


def _shared_ids(table: Table, slides: Table, given: str | None) -> tuple[int, int]:
    """The patient column of each table: the first pair of candidates with an id in common."""

    def candidates(each: Table) -> list[int]:
        known = [column for group in (*ROLES["patient"], "id") for column in headed(each, group)]
        return headed(each, heading_key(given or "")) or known

    for patient, owner in product(candidates(table), candidates(slides)):
        check_ids(table, [patient])
        check_ids(slides, [owner])
        if set(_keys(table, patient)) & set(_keys(slides, owner)) - {""}:
            return patient, owner
    problem = f"no patient id that {slides.name} has too"
    raise table.ask(problem, "patient_column", table.besides(()), "no_shared_patients")


def _keys(table: Table, column: int) -> list[str]:
    return ["" if is_missing(cell) else patient_key(cell) for cell in table.cells(column)]
