"""The cells of an XLSX, XLS or ODS workbook, as text."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables import limits

_ZIP = b"PK\x03\x04"
SIGNATURES = _ZIP, b"\xd0\xcf\x11\xe0"  # the first bytes of XLSX and ODS, and of XLS
# Real workbooks unpack to 10 to 300 times their size, and a run of one byte to 1,000 times.
MAX_GROWTH = 500
FREELY_UNPACKED = 100_000_000
MAX_UNPACKED = 4_000_000_000
_MAX_FORMATTED_CELLS = 500_000  # reading formats is slow
_SHORT = re.compile(r"\d+\.\d{1,3}")


class Workbook:
    """An open XLSX, XLS or ODS file. Raises ConfgradeError if damaged, locked or too large."""

    def __init__(self, name: str, data: bytes) -> None:
        self._name, self._data = name, data
        self.unformatted: set[str] = set()
        self._loaded: CalamineSheet | None = None
        self._shown: dict[tuple[int, int], str] | None = None
        with self._reading():
            if data.startswith(_ZIP):
                self._check_unpacked_size(data)
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [s for s in self._book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        self.titles = [sheet.name for sheet in sheets]
        self.visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]

    def rows(self, title: str) -> Iterator[list[str]]:
        """Every row from the first, without the empty columns at the left.

        A cell that is merged down a column is repeated in each of its rows.
        """
        if self._loaded is None or self._loaded.name != title:
            with self._reading():
                tells_merges = b"META-INF/manifest.xml" not in self._data  # ODS cannot
                self._loaded = self._book.get_sheet_by_name(title, load_merged_cells=tells_merges)
                self._shown = self._zeros_shown(self._loaded)
        sheet = self._loaded
        if sheet.start is None or sheet.end is None:
            return
        limits.check(self._name, columns=sheet.width, cells=(sheet.end[0] + 1) * sheet.width)
        left, above = sheet.start[1], list[str]()
        merged: dict[int, list[int]] = defaultdict(list)
        for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
            for number in range(top + 1, min(bottom, sheet.end[0]) + 1):
                if 0 <= column - left < sheet.width:
                    merged[number].append(column - left)
        for number, values in enumerate(sheet.iter_rows()):
            row = list(map(_remembered_text, values))
            if self._shown is None:
                fractions = zip(row, values, strict=True)
                self.unformatted.update(t for t, v in fractions if v != t and _SHORT.fullmatch(t))
            elif self._shown:
                row = [self._shown.get((number, c), text) for c, text in enumerate(row, left)]
            for column in merged[number]:
                row[column] = above[column]
            above = row
            yield row

    def _zeros_shown(self, sheet: CalamineSheet) -> dict[tuple[int, int], str] | None:
        """The displayed text of zero-padded numbers (007, 7.10), by cell. None if unavailable."""
        if b"xl/workbook" not in self._data or sheet.height * sheet.width > _MAX_FORMATTED_CELLS:
            return None
        import openpyxl  # calamine reads no number formats

        shown = {}
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it drops
            book = openpyxl.load_workbook(io.BytesIO(self._data), read_only=True, data_only=True)
            cells = book[sheet.name]
            cells.reset_dimensions()
            for cell in chain.from_iterable(cells.iter_rows()):
                zeros = re.fullmatch(r"0+(?:\.(0+))?", cell.number_format or "")
                if zeros and type(cell.value) in (int, float):
                    text = f"{cell.value:0{len(zeros[0])}.{len(zeros[1] or '')}f}"
                    if float(text) == cell.value:
                        shown[cell.row - 1, cell.column - 1] = text
        return shown

    def _check_unpacked_size(self, data: bytes) -> None:
        most = min(FREELY_UNPACKED + MAX_GROWTH * len(data), MAX_UNPACKED)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(part.file_size for part in archive.infolist()) > most:
                raise limits.too_large(self._name, f"{most // 10**6:,} MB unpacked")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ConfgradeError, KeyboardInterrupt, SystemExit):
            raise
        except PasswordError as error:
            raise ConfgradeError(f"{self._name} has a password: save it without one.") from error
        except BaseException as error:  # a panic in Rust is no Exception
            if "limit exceeded" in str(error):
                raise limits.too_large(self._name, f"{limits.MAX_CELLS:,} cells") from error
            raise ConfgradeError(
                f"{self._name} is damaged, or no workbook of a size that can be read: "
                "save it as CSV UTF-8 or XLSX."
            ) from error


def cell_text(value: object) -> str:
    """A cell's value as text, with "7" for the 7.0 that workbooks and pandas make of 7."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return "" if value is None else str(value)


# Equal cells then share one string, which a large table needs to fit in memory.
_remembered_text = lru_cache(2**14, typed=True)(cell_text)
