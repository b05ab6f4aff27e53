"""A table's header, columns and rows."""

import re
import unicodedata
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

Spellings = Sequence[str]
"""Headings that mean one thing, as `heading_key` gives them: the surest group comes first."""


def fold(text: str) -> str:
    """Text without differences of letter case, character width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def heading_key(text: str) -> str:
    """A heading's letters and digits, without accents or a remark in brackets."""
    text = re.sub(r"(?<=.)(\([^()]*\)|\[[^][]*\])$", "", fold(text)).replace("μ", "u")
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFD", text))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or a placeholder, which registries put in square brackets."""
    return _MISSING.fullmatch(cell.casefold().strip("[]'")) is not None


def number(cell: str) -> float | None:
    """The cell's value, with a decimal point or comma, or None if it is no number."""
    text = fold(cell).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def rows_named(numbers: Sequence[int]) -> str:
    numbers = list(dict.fromkeys(numbers))  # a patient's row may stand for several slides
    return f"{'row' if len(numbers) == 1 else 'rows'} {listed(numbers)}"


@dataclass
class Table:
    """Cells as text, under a header. `numbers` count the rows as a spreadsheet does."""

    name: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    notes: list[Notice] = field(default_factory=list)
    sheet: str | None = None  # its title, in a workbook
    unformatted: Collection[str] = ()  # a workbook's fractions, which it may show with more zeros

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def add_column(self, heading: str, cells: Iterable[str]) -> int:
        width = len(self.header)
        self.header = [*self.header, heading]
        self.rows = [
            [*row[:width], *[""] * (width - len(row)), cell]
            for row, cell in zip(self.rows, cells, strict=True)
        ]
        return width

    def take(self, indices: Sequence[int]) -> None:
        """Keep these rows, each as often as it is named."""
        self.rows = [self.rows[index] for index in indices]
        self.numbers = [self.numbers[index] for index in indices]

    def besides(self, taken: Collection[int | None]) -> list[int]:
        return [column for column in range(len(self.header)) if column not in taken]

    def headings(self, columns: Iterable[int] | None = None) -> str:
        names = self.header if columns is None else [self.header[column] for column in columns]
        return listed([quoted(name) for name in names if name], most=20)

    def optional(self, heading: str) -> list[str] | None:
        """The cells of a column that is known by one heading only, if the table has it."""
        found = [i for i, name in enumerate(self.header) if heading_key(name) == heading]
        if len({tuple(self.cells(column)) for column in found}) > 1:
            raise ConfgradeError(
                f"{self.name} has the columns {self.headings(found)}: keep one.",
                code="several_columns",
            )
        return self.cells(found[0]) if found else None

    def named(self, name: str, keyword: str) -> int:
        """The column of this name, spelt as nearly as the header has it."""
        for spell in (clean, fold, lambda text: re.sub(r"[\s_.-]", "", fold(text)), heading_key):
            wanted = spell(name)
            found = [i for i, heading in enumerate(self.header) if spell(heading) == wanted]
            if found and (wanted or not name):
                return self.only(found, keyword)
        raise ConfgradeError(
            f"{self.name} has no column {quoted(name)}: give {option(keyword)} one of "
            f"{self.headings()}.",
            code="no_column",
        )

    def all_named(self, names: Sequence[str], keyword: str) -> list[int]:
        """The columns of these names, in which * stands for any text."""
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

    def leave_out(self, unwanted: Sequence[bool], reason: str, code: str = "rows_left_out") -> None:
        """Drop these rows, with a note. Raises ConfgradeError if no row is left."""
        if not any(unwanted):
            return
        if all(unwanted):
            raise ConfgradeError(f"Every row of {self.name} has {reason}: fill the table in.")
        gone = [row for row, drop in zip(self.numbers, unwanted, strict=True) if drop]
        count = len(set(gone))
        in_all = f": {counted(count, 'row')} in all" if count > 1 else ""
        self.notes.append(
            Notice(
                f"Left out {rows_named(gone)} of {self.name}, with {reason}{in_all}.",
                code=code,
            )
        )
        self.take([index for index, drop in enumerate(unwanted) if not drop])

    def refuse(self, cells: Iterable[tuple[int, int]], code: str, cause: str, remedy: str) -> None:
        """Raise ConfgradeError naming these cells, given as (index, column), if there are any."""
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
        """The one of these columns that is meant. Raises ConfgradeError if filled ones differ."""
        filled = [column for column in columns if not all(map(is_missing, self.cells(column)))]
        if len({tuple(map(meaning, self.cells(column))) for column in filled}) > 1:
            raise ConfgradeError(
                f"{self.name} has several columns that could be meant ({self.headings(filled)}): "
                f"name one with {option(keyword)}, or rename the others.",
                code="several_columns",
            )
        return (filled or columns)[0]

    def note(self, text: str, code: str) -> None:
        """Tell the user how the table was read."""
        self.notes.append(Notice(text, code=code))


def patient_key(patient: str) -> str:
    """What the spellings of one id share. Spreadsheets turn 007 into 7, and pandas 7 into 7.0."""
    whole = re.fullmatch(r"([0-9]+)([.,]00?)?", key := fold(patient))
    return (whole[1].lstrip("0") or "0") if whole else key
