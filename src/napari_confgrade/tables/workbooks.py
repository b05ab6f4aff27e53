"""The cells of an XLSX, XLS or ODS workbook, as text."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables import limits
from napari_confgrade.tables.limits import too_large

_ZIP, _COMPOUND = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Real workbooks unpack to 10 to 300 times their size, and a run of one byte to 1,000 times.
MAX_GROWTH = 500
FREELY_UNPACKED = 100_000_000
MAX_UNPACKED = 4_000_000_000


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP, _COMPOUND))


class Workbook:
    """Raises ConfgradeError for one that is damaged, locked or past the limits."""

    def __init__(self, name: str, data: bytes) -> None:
        self._name = name
        self._loaded: CalamineSheet | None = None
        with self._reading():
            if data.startswith(_ZIP):
                self._check_unpacked_size(data)
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [s for s in self._book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        self.titles = [sheet.name for sheet in sheets]
        self.visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]

    def rows(self, title: str) -> Iterator[list[str]]:
        """Every row from the first, without the empty columns at the left."""
        if self._loaded is None or self._loaded.name != title:
            with self._reading():
                self._loaded = self._book.get_sheet_by_name(title, load_merged_cells=False)
        sheet = self._loaded
        if sheet.end is None:
            return
        if sheet.width > limits.MAX_COLUMNS:
            raise too_large(self._name, f"{limits.MAX_COLUMNS:,} columns")
        if (sheet.end[0] + 1) * sheet.width > limits.MAX_CELLS:
            raise too_large(self._name, f"{limits.MAX_CELLS:,} cells")
        for row in sheet.iter_rows():
            yield list(map(_remembered_text, row))

    def _check_unpacked_size(self, data: bytes) -> None:
        most = min(FREELY_UNPACKED + MAX_GROWTH * len(data), MAX_UNPACKED)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(part.file_size for part in archive.infolist()) > most:
                raise too_large(self._name, f"{most // 10**6:,} MB unpacked")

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
                raise too_large(self._name, f"{limits.MAX_CELLS:,} cells") from error
            raise ConfgradeError(
                f"{self._name} is damaged, or no workbook of a size that can be read: "
                "save it as CSV UTF-8 or XLSX."
            ) from error


def cell_text(value: object) -> str:
    """Workbooks, and pandas in a column with a gap, turn 7 into 7.0, which is undone here."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return "" if value is None else str(value)


# Equal cells then share one string, which a large table needs to fit in memory.
_remembered_text = lru_cache(2**14, typed=True)(cell_text)
