"""Grades as people write them: names, numbers, or one column to a grade."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from napari_confgrade.cohorts.gleason import from_patterns, is_isup, pattern_columns
from napari_confgrade.cohorts.order import inline, plain_order
from napari_confgrade.cohorts.spelling import grade_key, grades_named, is_numbered, is_ungraded
from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, PRESETS, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.tables.table import Table, fold
from napari_confgrade.wording import listed, quoted

_GAP = re.compile(r"[ _.:=(\[-]+|(?<=[^\W\d_])(?=\d+$)")
_TICKS = dict.fromkeys(["1", "true", "yes", "x"], True) | dict.fromkeys(
    ["0", "false", "no", ""], False
)


@dataclass(frozen=True)
class Family:
    """Columns whose headings differ only in a label, as p_benign and p_carcinoma do."""

    stem: str
    labels: tuple[str, ...]
    columns: tuple[int, ...]

    def only(self, labels: Collection[str]) -> "Family":
        kept = [index for index, label in enumerate(self.labels) if label in labels]
        return self._take(kept)

    def numbered(self) -> "Family":
        """The columns whose labels are whole numbers, in rising order."""
        kept = [
            index for index, label in enumerate(self.labels) if re.fullmatch("[0-9]{1,4}", label)
        ]
        return self._take(sorted(kept, key=lambda index: int(self.labels[index])))

    def covering(self, scale: Scale) -> "Family | None":
        """One column for each grade, in the scale's order, or None if the labels do not say."""
        named = grades_named(self.labels, scale)
        kept = [index for index, label in enumerate(self.labels) if label in named]
        kept.sort(key=lambda index: named[self.labels[index]])
        numbered = self.numbered()
        if [named[self.labels[index]] for index in kept] == list(range(len(scale))):
            return self._take(kept) if named.keys() >= set(numbered.labels) else None
        values = [int(label) for label in numbered.labels]
        counts = [list(range(first, first + len(scale))) for first in (0, 1)]
        return numbered if values in counts and not is_numbered(scale) else None

    def _take(self, kept: Sequence[int]) -> "Family":
        labels, columns = [self.labels[i] for i in kept], [self.columns[i] for i in kept]
        return Family(self.stem, tuple(labels), tuple(columns))


def families(table: Table, columns: Iterable[int]) -> list[Family]:
    """Every way to group two or more of these columns by a shared start or end, or by none."""
    members: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for column in columns:
        heading = table.header[column][:200]
        members["", ""][column] = heading
        for gap in islice(_GAP.finditer(heading), 8):
            start, end = heading[: gap.start()], heading[gap.end() :]
            if start and end:
                members[fold(start), ""][column] = end.rstrip(")]") if gap[0][-1:] in "([" else end
                members["", fold(end)][column] = start
    return [
        Family(start or end, tuple(map(_label, labels.values())), tuple(labels))
        for (start, end), labels in members.items()
        if len(labels) > 1
    ]


def _label(text: str) -> str:
    key = grade_key(text)
    return key if key.isdecimal() else text


def _tick(cell: str) -> bool | None:
    """Whether a one-hot cell is set, or None if it is something else."""
    return _TICKS.get(grade_key(cell))


def add_grade_column(table: Table, scale: Scale, free: Iterable[int]) -> int | None:
    """Add a column of grades made from one-hot columns or from two Gleason patterns, if any."""
    free = list(free)
    ticked = {
        found.columns: found
        for family in families(table, free)
        if (found := family.covering(scale)) and _mostly_ticks(table, found)
    }
    if len(ticked) == 1:
        return table.add_column("grade", _from_one_hot(table, scale, *ticked.values()))
    if is_isup(scale) and (patterns := pattern_columns(table, free)):
        return table.add_column("Gleason patterns", from_patterns(table, patterns))
    return None


def _mostly_ticks(table: Table, family: Family) -> bool:
    cells = [cell for column in family.columns for cell in table.cells(column)[:100]]
    return sum(_tick(cell) is not None for cell in cells) > 0.8 * len(cells)


def _from_one_hot(table: Table, scale: Scale, family: Family) -> list[str]:
    ticks = [[_tick(cell) for cell in table.cells(column)] for column in family.columns]
    wrong = [
        (index, column)
        for index, row in enumerate(zip(*ticks, strict=True))
        for column, value in zip(family.columns, row, strict=True)
        if value is None or (value and row.count(True) > 1)
    ]
    table.refuse(
        wrong,
        "bad_one_hot",
        "rows that do not mark one grade",
        "write one 1 in each row, and 0 elsewhere",
    )
    if scale is DEFAULT_SCALE and not grades_named(family.labels, scale):
        raise _unnamed_numbers(table, family.columns, family.labels)
    note_positions(table, scale, family)
    return [scale.grades[row.index(True)] if any(row) else "" for row in zip(*ticks, strict=True)]


def note_positions(table: Table, scale: Scale, family: Family) -> None:
    """Say which grade each column was taken for, unless its heading already does."""
    if len(grades_named(family.labels, scale)) < len(scale):
        pairs = zip(family.columns, scale.grades, strict=True)
        meanings = (f"{quoted(table.header[column])} as {grade}" for column, grade in pairs)
        table.notes.append(
            Message(
                "columns_in_order",
                "Read the columns of {table} in order: {meanings}.",
                table=table.name,
                meanings=listed(meanings),
            )
        )


def read_grades(
    table: Table, columns: Sequence[int], scale: Scale, *, counted: Collection[str] = ()
) -> np.ndarray:
    """The columns' grades as (rows, columns), with -1 for none. Raises ConfgradeError otherwise.

    Numbers stand for positions on a scale of names once they, or `counted`, show where they start.
    """
    cells = {column: table.cells(column) for column in columns}
    texts = {text for column in cells.values() for text in column}
    named = grades_named(texts, scale)
    blank = {text: -1 for text in texts if text not in named and is_ungraded(text)}
    positions = _positions(table, cells, scale, named, counted) if not is_numbered(scale) else {}
    lookup = named | blank | positions
    if not texts <= lookup.keys():
        unknown = (
            (index, column)
            for column in columns
            for index, text in enumerate(cells[column])
            if text not in lookup
        )
        cause = f"grades that are not on the scale {listed(scale.grades, most=MAX_GRADES)}"
        table.refuse(
            unknown,
            "unknown_grades",
            cause,
            Message(
                "other_scale",
                "correct them, or give {other}",
                other=_fitting_scale(texts - {*blank}),
            ),
        )
    return np.array([[lookup[text] for text in cells[column]] for column in columns]).T


def fits(table: Table, column: int, scale: Scale) -> bool:
    """Whether most of the column's cells could be grades of the scale. Some may be misspelt."""
    cells = Counter(table.cells(column))
    named = set(grades_named(cells, scale))
    if not named and not is_numbered(scale):
        places = {text: key for text in cells if (key := grade_key(text)).isdecimal()}
        highest = max(map(int, places.values()), default=0)
        if highest > 1 or len(scale) == 2:  # or they mean no and yes
            named = {text for text, key in places.items() if int(key) <= len(scale)}
    filled = sum(count for text, count in cells.items() if text in named or not is_ungraded(text))
    return sum(cells[text] for text in named) > filled / 2


def _positions(
    table: Table,
    cells: dict[int, list[str]],
    scale: Scale,
    named: Collection[str],
    counted: Collection[str],
) -> dict[str, int]:
    """The grades that numbers stand for, in the columns that hold no grade's name."""
    texts = {
        text for column in map(set, cells.values()) if column.isdisjoint(named) for text in column
    }
    values = {
        text: int(key) for text in texts if re.fullmatch("[0-9]{1,2}", key := grade_key(text))
    }
    if not values:
        return {}
    seen = {*values.values(), *map(int, counted)}
    if scale is DEFAULT_SCALE:
        raise _unnamed_numbers(table, cells, [str(value) for value in sorted(seen)])
    first = int(0 not in seen)
    # 0 and 1 alone more often mean no and yes than the two mildest grades.
    if (first and max(seen) < len(scale)) or (max(seen) < 2 < len(scale)):
        raise ConfgradeError.of(
            "unnamed_numbers",
            "The grades in {columns} of {table} are only the numbers {numbers}, which do not "
            "show which is which of {grades}: write the grades' names, or give {scale} {own}.",
            own=inline(map(str, sorted(seen))),
            columns=table.headings(cells),
            table=table.name,
            numbers=listed(sorted(seen)),
            grades=listed(scale.grades),
        )
    meanings = (f"{first + index} as {grade}" for index, grade in enumerate(scale.grades))
    table.notes.append(
        Message(
            "grades_numbered",
            "Read the grades in {table} as numbered: {meanings}.",
            table=table.name,
            meanings=listed(meanings),
        )
    )
    return {text: value - first for text, value in values.items() if value - first < len(scale)}


def _unnamed_numbers(
    table: Table, columns: Iterable[int], numbers: Sequence[str]
) -> ConfgradeError:
    return ConfgradeError.of(
        "unnamed_numbers",
        "The grades in {columns} of {table} are numbers: say what they stand for, "
        "with {scale} {numbers} to keep them, or with their names, mildest first.",
        columns=table.headings(columns),
        table=table.name,
        numbers=inline(numbers),
    )


def _fitting_scale(texts: Collection[str]) -> Message:
    for name, preset in PRESETS.items():
        if all(grades_named([text], preset) for text in texts):
            return Message("other_scale", "{scale} {name} if that is the scale", name=name)
    names = {grade_key(text): text[:80] for text in sorted(texts)}.values()
    return Message(
        "other_scale",
        "your grades, mildest first, in the form {scale} {names}",
        names=inline(plain_order(names) or ["mild", "moderate", "severe"]),
    )


def leave_out_ungraded(table: Table, column: int, scale: Scale) -> None:
    """Drop the rows with no grade, with a note. "None" is a grade where the scale has it."""
    cells = table.cells(column)
    blank = {cell for cell in set(cells) if is_ungraded(cell)}
    blank -= grades_named(blank, scale).keys()
    reason = f"no grade in {table.headings([column])}"
    if placeholders := Counter(cell for cell in cells if cell and cell in blank):
        tally = (f"{quoted(text)} × {count:,}" for text, count in placeholders.most_common())
        reason += f" ({listed(tally)})"
    table.leave_out([cell in blank for cell in cells], reason)
