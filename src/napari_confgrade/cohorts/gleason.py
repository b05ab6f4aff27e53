"""ISUP grade groups from two columns of Gleason patterns."""

import re
from collections.abc import Iterable

from napari_confgrade.cohorts.spelling import grade_key, is_ungraded
from napari_confgrade.confidence.scale import PRESETS, Scale
from napari_confgrade.messages import Message
from napari_confgrade.tables.table import Table, heading_key, rows_named

_ROLES = "primary|major|first|prim|1", "secondary|minor|second|sec|2"
_WORDS = "(gleason|pattern|grade|score)"


def is_isup(scale: Scale) -> bool:
    return scale.grades == PRESETS["isup"].grades


def is_gleason(table: Table, column: int) -> bool:
    return re.search("gleason(?!(grade)?group)", heading_key(table.header[column])) is not None


def is_sum(table: Table, column: int) -> bool:
    """Whether it holds Gleason sums, whose 7 may be either of two grade groups."""
    return is_gleason(table, column) and "7" in map(grade_key, set(table.cells(column)))


def is_one_pattern(table: Table, column: int) -> bool:
    """Whether it holds single Gleason patterns, which look like grade groups and are none."""
    keys = {grade_key(cell) for cell in set(table.cells(column)) if not is_ungraded(cell)} - {"0"}
    return is_gleason(table, column) and bool(keys) and keys <= {"3", "4", "5"}


def pattern_columns(table: Table, free: Iterable[int]) -> tuple[int, int] | None:
    """The columns of the primary and the secondary pattern, if the table has one of each."""
    keys = {column: heading_key(table.header[column]) for column in free}
    keys = {column: key for column, key in keys.items() if re.search("gleason|pattern", key)}
    primary, secondary = (
        [c for c, key in keys.items() if re.fullmatch(f"{_WORDS}*({role}){_WORDS}*", key)]
        for role in _ROLES
    )
    return (primary[0], secondary[0]) if len(primary) == len(secondary) == 1 else None


def from_patterns(table: Table, columns: tuple[int, int]) -> list[str]:
    """Each row's two patterns as "3+4", or nothing where one is missing."""
    patterns = [
        ["" if is_ungraded(cell) else grade_key(cell).removeprefix("pattern") for cell in cells]
        for cells in map(table.cells, columns)
    ]
    pairs = list(zip(*patterns, strict=True))
    template = "The ISUP grades come from the Gleason patterns in {columns} of {table}."
    table.notes.append(
        Message("gleason_patterns", template, columns=table.headings(columns), table=table.name)
    )
    for column in table.besides(columns):
        if is_sum(table, column):
            _note_wrong_sums(table, column, pairs)
    return ["+".join(pair) if all(pair) else "" for pair in pairs]


def _note_wrong_sums(table: Table, column: int, pairs: list[tuple[str, ...]]) -> None:
    sums = map(grade_key, table.cells(column))
    if wrong := [
        row
        for row, total, pair in zip(table.numbers, sums, pairs, strict=True)
        if all(map(str.isdecimal, (total, *pair))) and int(total) != sum(map(int, pair))
    ]:
        table.notes.append(
            Message(
                "gleason_sums",
                "In {rows} of {table}, the patterns do not add up to {column}: check them.",
                rows=rows_named(wrong),
                table=table.name,
                column=table.headings([column]),
            )
        )
