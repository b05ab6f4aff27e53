"""A table of text cells, with helpers to compare cells and to report on rows and columns."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
from napari_confgrade.tables import limits
from napari_confgrade.tables.sheets import clean
from napari_confgrade.wording import counted, listed, option, quoted

_MISSING = re.compile(
    r"[-–—]{0,2}|\?|#?n/a|na|n\.a\.|<na>|nan|null|none"
    r"|unknown|missing|pending|discrepancy|redacted|unspecified|unavailable|no[ _]data|blank\(s\)"
    r"|not[ _-]?(available|applicable|reported|recorded|evaluated|specified|stated|known|done"
    r"|allowed to collect)"
)
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?")


def fold(text: str) -> str:
    """Text normalised for comparison: lower case, Unicode NFKC, and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def heading_key(text: str) -> str:
    """A heading normalised for matching: "Pixel size (µm)" becomes "pixelsize"."""
    text = re.sub(r"(?<=.)(\([^()]*\)|\[[^][]*\])$", "", fold(text)).replace("μ", "u")
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFD", text))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or a placeholder, such as NA, ? or [Not Available]."""
    return _MISSING.fullmatch(cell.casefold().strip("[]'")) is not None


def number(cell: str) -> float | None:
    """The cell's value, with a decimal point or comma, or None if it is no number."""
    text = fold(cell).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def rows_named(numbers: Sequence[int]) -> str:
    """Row numbers for a message, as in "rows 3, 4"."""
    numbers = list(dict.fromkeys(numbers))  # a patient's row may stand for several slides
    return f"{'row' if len(numbers) == 1 else 'rows'} {listed(numbers)}"


def duplicates(names: Sequence[str], numbers: Sequence[int]) -> list[str]:
    """Each name that occurs more than once, with its row numbers, for a message."""
    places = defaultdict(list)
    for name, row in zip(names, numbers, strict=True):
        places[name].append(row)
    return [f"{quoted(name)} in {rows_named(rows)}" for name, rows in places.items() if rows[1:]]


@dataclass
class Table:
    """Rows of text under a header, with notes for the user on how they were read.

    Columns are given by index. `numbers` holds each row's number as a spreadsheet shows it.
    """

    name: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    notes: list[Notice] = field(default_factory=list)
    unformatted: Collection[str] = ()  # workbook numbers such as 7.1 that may be shown as 7.10
    left_out: Counter[str] = field(default_factory=Counter)  # rows of data, by the cause

    def cells(self, column: int | None) -> list[str]:
        """A column's cells. They are all empty for None, a column that the table lacks."""
        return [
            row[column] if column is not None and column < len(row) else "" for row in self.rows
        ]

    def add_column(self, heading: str, cells: Iterable[str]) -> int:
        width = len(self.header)
        self.header = [*self.header, heading]
        self.rows = [
            [*row[:width], *[""] * (width - len(row)), cell]
            for row, cell in zip(self.rows, cells, strict=True)
        ]
        return width

    def take(self, indices: Sequence[int]) -> None:
        """Keep the rows at these indices, in this order. An index may be repeated."""
        self.rows = [self.rows[index] for index in indices]
        self.numbers = [self.numbers[index] for index in indices]

    def besides(self, taken: Collection[int | None]) -> list[int]:
        """The indices of all columns except those in `taken`."""
        return [column for column in range(len(self.header)) if column not in taken]

    def headings(self, columns: Iterable[int] | None = None) -> str:
        """These columns' headings, or all, quoted and listed for a message."""
        names = self.header if columns is None else [self.header[column] for column in columns]
        return listed([quoted(name) for name in names if name], most=20)

    def optional(self, heading: str) -> list[str] | None:
        """The cells of the column whose `heading_key` is `heading`, or None if there is none."""
        found = [i for i, name in enumerate(self.header) if heading_key(name) == heading]
        if len({tuple(self.cells(column)) for column in found}) > 1:
            problem = f"{self.name} has the columns {self.headings(found)}: keep one."
            raise ConfgradeError(problem, code="several_columns")
        return self.cells(found[0]) if found else None

    def named(self, name: str, keyword: str) -> int:
        """The index of the column that the user named in the option `keyword`, matched loosely."""
        for spell in (clean, fold, lambda text: re.sub(r"[\s_.-]", "", fold(text)), heading_key):
            wanted = spell(name)
            found = [i for i, heading in enumerate(self.header) if spell(heading) == wanted]
            if found and (wanted or not name):
                return self.only(found, keyword)
        raise self.ask(f"no column {quoted(name)}", keyword, self.besides(()))

    def all_named(self, names: Sequence[str], keyword: str) -> list[int]:
        """The columns that the user named in the option `keyword`. * is a wildcard."""
        columns: list[int] = []
        for name in names:
            pattern = fold(name).replace("[", "[[]")
            found = [
                i for i, heading in enumerate(self.header) if fnmatchcase(fold(heading), pattern)
            ]
            columns += found if "*" in name and found else [self.named(name, keyword)]
        if len(set(columns)) < len(columns):
            raise ConfgradeError(
                f"{option(keyword)} names a column twice: give each one once.", code="column_twice"
            )
        return columns

    def leave_out(
        self, unwanted: Sequence[bool], reason: str, code: str = "rows_left_out", *, cause: str = ""
    ) -> None:
        """Drop the `unwanted` rows, with a note of the `reason`. Raises ConfgradeError if all are.

        With a `cause`, a short reason that quotes no cell, they are also counted in `left_out`.
        """
        if not any(unwanted):
            return
        if all(unwanted):
            raise ConfgradeError(f"Every row of {self.name} has {reason}: fill the table in.")
        gone = [row for row, drop in zip(self.numbers, unwanted, strict=True) if drop]
        count = len(set(gone))
        in_all = f": {counted(count, 'row')} in all" if count > 1 else ""
        self.note(f"Left out {rows_named(gone)} of {self.name}, with {reason}{in_all}.", code)
        self.take([index for index, drop in enumerate(unwanted) if not drop])
        if cause:  # a patient's row remains as long as one of its slides does
            self.left_out += Counter({cause: len(set(gone) - set(self.numbers))})

    def refuse(self, cells: Iterable[tuple[int, int]], code: str, cause: str, remedy: str) -> None:
        """Raise ConfgradeError listing these bad cells, each (row index, column), if any."""
        places: dict[tuple[str, int], list[int]] = {}
        for index, column in islice(cells, limits.MAX_ROWS):
            row = self.rows[index]
            value = row[column] if column < len(row) else ""
            places.setdefault((value, column), []).append(self.numbers[index])
        if places:
            named = (
                f"{quoted(value) if value else 'an empty cell'} in {rows_named(rows)} "
                f"of column {quoted(self.header[column])}"
                for (value, column), rows in places.items()
            )
            raise ConfgradeError(
                f"{self.name} has {cause} ({listed(named, separator='; ')}): {remedy}.", code=code
            )

    def only(
        self, columns: list[int], keyword: str, meaning: Callable[[str], Hashable] = str
    ) -> int:
        """Choose among candidate columns: the first that is not empty.

        Raises ConfgradeError, asking for the option `keyword`, if their cells differ in `meaning`.
        """
        filled = [column for column in columns if not all(map(is_missing, self.cells(column)))]
        if len({tuple(map(meaning, self.cells(column))) for column in filled}) > 1:
            raise self.ask(
                "several columns that could be meant", keyword, filled, "several_columns"
            )
        return (filled or columns)[0]

    def ask(
        self, problem: str, keyword: str, candidates: Iterable[int], code: str = "no_column"
    ) -> ConfgradeError:
        """The error that asks the user to give one of these columns to the option `keyword`."""
        choice = f"give {option(keyword)} one of {self.headings(candidates) or 'its columns'}"
        return ConfgradeError(f"{self.name} has {problem}: {choice}.", code=code)

    def note(self, text: str, code: str) -> None:
        """Add a note for the user on how the table was read."""
        self.notes.append(Notice(text, code=code))


def patient_key(patient: str) -> str:
    """A patient id in normal form, so that P1 equals p1, and 007 equals 7 and 7.0."""
    key = fold(patient)
    whole = re.fullmatch(r"([0-9]+)([.,]00?)?", key)
    return (whole[1].lstrip("0") or "0") if whole else key
