"""A table's header, columns and rows, found among whatever else its file holds."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message, setting
from napari_confgrade.tables import sheets
from napari_confgrade.tables.sheets import Frame, Sheet, clean, too_large
from napari_confgrade.wording import listed, quoted

HEADER_ROWS = 100
MAX_SHEETS = 30
_MISSING = {"", "-", "–", "—", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none"}
_TOTALS = {"total", "totals", "grandtotal", "sum", "mean", "average", "summe", "gesamt"}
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
    return cell.casefold() in _MISSING


def number(cell: str) -> float | None:
    """The cell's value, with a decimal point or comma, or None if it is no number."""
    text = fold(cell).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def rows_named(numbers: Sequence[int]) -> str:
    return f"{'row' if len(numbers) == 1 else 'rows'} {listed(numbers)}"


@dataclass
class Table:
    """Cells as text, under a header. `numbers` count the rows as a spreadsheet does."""

    name: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def besides(self, taken: Collection[int | None]) -> list[int]:
        return [column for column in range(len(self.header)) if column not in taken]

    def headings(self, columns: Iterable[int] | None = None) -> str:
        names = self.header if columns is None else [self.header[column] for column in columns]
        return listed([quoted(name) for name in names if name], most=20)

    def find(self, given: str | None, spellings: Spellings, option: str) -> int | None:
        """The column that the user named, else the one with a usual heading, else None.

        `option` is the setting that names the column.
        """
        if given is not None:
            return self.named(given, option)
        keys = [heading_key(name) for name in self.header]
        for group in spellings:
            if found := [column for column, key in enumerate(keys) if key in group.split()]:
                return self._only(found, option)
        return None

    def optional(self, heading: str) -> list[str] | None:
        """The cells of a column that is known by one heading only, if the table has it."""
        found = [i for i, name in enumerate(self.header) if heading_key(name) == heading]
        if len({tuple(self.cells(column)) for column in found}) > 1:
            raise ConfgradeError.of(
                "several_columns",
                "{table} has the columns {columns}: keep one.",
                table=self.name,
                columns=self.headings(found),
            )
        return self.cells(found[0]) if found else None

    def named(self, name: str, option: str) -> int:
        """The column of this name, spelt as nearly as the header has it."""
        for spell in (clean, fold, lambda text: re.sub(r"[\s_.-]", "", fold(text)), heading_key):
            wanted = spell(name)
            found = [i for i, heading in enumerate(self.header) if spell(heading) == wanted]
            if found and (wanted or not name):
                return self._only(found, option)
        raise ConfgradeError.of(
            "no_column",
            "{table} has no column {name}: give {option} one of {columns}.",
            table=self.name,
            name=quoted(name),
            option=setting(option),
            columns=self.headings(),
        )

    def all_named(self, names: Sequence[str], option: str) -> list[int]:
        """The columns of these names, in which * stands for any text."""
        columns: list[int] = []
        for name in names:
            pattern = fold(name).replace("[", "[[]")
            found = [
                i for i, heading in enumerate(self.header) if fnmatchcase(fold(heading), pattern)
            ]
            columns += found if "*" in name and found else [self.named(name, option)]
        if len(set(columns)) < len(columns):
            raise ConfgradeError.of(
                "column_twice",
                "{option} names a column twice: give each one once.",
                option=setting(option),
            )
        return columns

    def leave_out(self, unwanted: Sequence[bool], reason: str) -> None:
        """Drop these rows, with a note. Raises ConfgradeError if no row is left."""
        if not any(unwanted):
            return
        if all(unwanted):
            raise ConfgradeError(f"Every row of {self.name} has {reason}: fill the table in.")
        gone = [row for row, drop in zip(self.numbers, unwanted, strict=True) if drop]
        self.notes.append(
            Message(
                "rows_left_out",
                "Left out {rows} of {table}, with {reason}.",
                rows=rows_named(gone),
                table=self.name,
                reason=reason,
            )
        )
        kept = [index for index, drop in enumerate(unwanted) if not drop]
        self.rows, self.numbers = [self.rows[i] for i in kept], [self.numbers[i] for i in kept]

    def refuse(self, cells: Iterable[tuple[int, int]], code: str, cause: str, remedy: str) -> None:
        """Raise ConfgradeError naming these cells, given as (index, column), if there are any."""
        places: dict[tuple[str, int], list[int]] = {}
        for index, column in islice(cells, sheets.MAX_ROWS):
            row = self.rows[index]
            value = row[column] if column < len(row) else ""
            places.setdefault((value, column), []).append(self.numbers[index])
        if places:
            named = (
                f"{quoted(value) if value else 'an empty cell'} in {rows_named(rows)} "
                f"of column {quoted(self.header[column])}"
                for (value, column), rows in places.items()
            )
            raise ConfgradeError.of(
                code,
                "{table} has {cause} ({cells}): {remedy}.",
                table=self.name,
                cause=cause,
                cells=listed(named, separator="; "),
                remedy=remedy,
            )

    def _only(self, columns: list[int], option: str) -> int:
        if len({tuple(self.cells(column)) for column in columns}) > 1:
            raise ConfgradeError.of(
                "several_columns",
                "{table} has several columns that could be meant ({columns}): name one with "
                "{option}, or rename the others.",
                table=self.name,
                columns=self.headings(columns),
                option=setting(option),
            )
        return columns[0]


def read_table(
    source: str | Path | Frame, spellings: Spellings, given: Iterable[str | None]
) -> Table:
    """The table whose header has the most of these usual or given headings.

    Raises ConfgradeError if the file holds no rows, or is damaged or past the limits.
    """
    if isinstance(source, Frame):
        sheet = Sheet(lambda: iter([source.header, *source.rows]))
        table = _read_below(source, sheet, header_row=-1, first_row=-1)
    else:
        table = _read_file(Path(source), spellings, given)
    _drop_decoration(table)
    if not table.rows:
        raise ConfgradeError(
            f"{table.name} is empty or has only a header: add a row for each slide."
        )
    return table


def _read_file(path: Path, spellings: Spellings, given: Iterable[str | None]) -> Table:
    known = {*" ".join(spellings).split(), *(heading_key(name) for name in given if name)} - {""}
    with sheets.open_sheets(path) as found:
        found = found[:MAX_SHEETS]
        if not found:
            raise ConfgradeError(f"{path.name} has no visible sheet: unhide the table.")
        fits, header_rows = zip(*(_find_header(sheet, known) for sheet in found), strict=True)
        best = fits.index(max(fits))
        table = _read_below(path, found[best], header_rows[best])
    rivals = [
        sheet.name
        for sheet, fit in zip(found, fits, strict=True)
        if sheet.name and sheet is not found[best] and fit >= 1
    ]
    if rivals:
        table.notes.append(
            Message(
                "other_sheets",
                "Read only the sheet {sheet} of {file}, not {others}: to use another, save it "
                "as a file of its own.",
                sheet=quoted(found[best].name or ""),
                file=path.name,
                others=listed(map(quoted, rivals)),
            )
        )
    return table


def _find_header(sheet: Sheet, known: Collection[str]) -> tuple[float, int]:
    """How well the sheet's likeliest header fits, and its row number."""
    best = (0.0, 0)
    with suppress(ConfgradeError):  # the wrong separator may fail; the right one fails again later
        for row_number, row in enumerate(islice(sheet.rows(), HEADER_ROWS), start=1):
            cells = [clean(cell[:200]) for cell in row[: sheets.MAX_COLUMNS] if cell.strip()]
            hits = len({key for cell in cells if (key := heading_key(cell)) in known})
            # The number of cells only breaks ties, and one cell alone is a title.
            fit = hits * (len(cells) > 1) + len(cells) / (sheets.MAX_COLUMNS + 1)
            if fit > best[0]:
                best = (fit, row_number)
    return best


def _read_below(path: Path | Frame, sheet: Sheet, header_row: int, first_row: int = 1) -> Table:
    table = Table(path.name, [])
    cells = width = 0
    for row_number, raw in enumerate(sheet.rows(), start=first_row):
        cells += len(raw) or 1
        if cells > sheets.MAX_CELLS:
            raise too_large(path, f"{sheets.MAX_CELLS:,} cells")
        if row_number < header_row or not any(raw):
            continue
        if any(raw[sheets.MAX_COLUMNS :]):
            raise too_large(path, f"{sheets.MAX_COLUMNS:,} columns")
        row = [clean(cell) for cell in raw[: sheets.MAX_COLUMNS]]
        if row_number == header_row:
            table.header, width = row, len(row)
        elif sheet.name is None and any(row[width:]):
            raise ConfgradeError(
                f"Row {row_number} of {path.name} has {len(row)} cells under {width} headings: "
                "give each column a heading, and put quotes around cells that hold the separator."
            )
        elif any(row[:width]) and row != table.header:
            table.rows.append(row)
            table.numbers.append(row_number)
            if len(table.rows) > sheets.MAX_ROWS:
                raise too_large(path, f"{sheets.MAX_ROWS:,} rows")
    while table.header and not table.header[-1]:
        table.header.pop()
    if len(table.header) * len(table.rows) > sheets.MAX_CELLS:
        raise too_large(path, f"{sheets.MAX_CELLS:,} cells")
    return table


def _drop_decoration(table: Table) -> None:
    """Leave out a row of units below the header, and totals and footnotes below the data."""
    if len(table.rows) < 2:
        return
    units = all(re.fullmatch(r"(\(.*\)|\[.*\]|[-:]+)?", cell) for cell in table.rows[0])
    table.leave_out([units] + [False] * (len(table.rows) - 1), "units and no data")
    footer = [False] * len(table.rows)
    for index in range(len(table.rows) - 1, 0, -1):
        first, *others = filter(None, table.rows[index])
        if heading_key(first) not in _TOTALS and (others or len(table.header) < 3):
            break
        footer[index] = True
    table.leave_out(footer, "totals or a single cell")
