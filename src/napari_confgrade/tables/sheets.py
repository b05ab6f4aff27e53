"""The cells of a CSV, TSV or XLSX file, as text."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.writing import unguard

MAX_BYTES = 100_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 1_000
MAX_CELLS = 5_000_000
MAX_LINE = 1_000_000
MAX_WORKBOOK_TAGS = 2_000_000  # about four to a cell; openpyxl's time and memory follow this count
MAX_STYLE_TAGS = 300_000

_SEPARATORS = "\t;|,"  # in order of preference: a comma may be a decimal one
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\x1a\xad\u200b\u200e\u200f\u2060\ufeff]")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')
_RESAVE = "save it as CSV UTF-8 or XLSX"


@dataclass(frozen=True)
class Sheet:
    """One place where the table may be: a worksheet, or a text file cut at one separator."""

    rows: Callable[[], Iterator[list[str]]]
    name: str | None = None  # a worksheet's


@dataclass(frozen=True)
class Frame:
    """A table from memory, which stands where a file's path would. Its rows count from 0."""

    name: str
    header: list[str]
    rows: list[list[str]]

    def is_dir(self) -> bool:
        return False


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Sheet]]:
    """The file's sheets, told by its content and not its extension.

    Raises ConfgradeError for a file that is missing, damaged, no table, or past the limits.
    """
    try:
        if not path.is_file():
            raise ConfgradeError(f"There is no file {path}: give a CSV, TSV or XLSX table.")
        if path.stat().st_size > MAX_BYTES:
            raise too_large(path, f"{MAX_BYTES // 10**6} MB")
        data = path.read_bytes()
    except OSError as error:
        raise ConfgradeError(
            f"Cannot read {path} ({error.strerror}): close it elsewhere, or check its permissions."
        ) from error
    if data.startswith(b"PK\x03\x04"):
        with _workbook(path, data) as sheets:
            yield sheets
    elif data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ConfgradeError(
            f"{path.name} is an old XLS workbook or has a password: {_RESAVE}, without one."
        )
    else:
        yield _text_sheets(path, data)


def too_large(path: Path | Frame, limit: str) -> ConfgradeError:
    return ConfgradeError(
        f"{path.name} is past the limit of {limit} for a table: "
        "keep only the rows and columns that are needed, and save them as CSV."
    )


def clean(cell: str) -> str:
    """A cell as its author sees it: no padding, invisible characters or formula guards."""
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell).replace("\xa0", " "))
    cell = cell.strip()
    if cell.startswith("=") and (quoted := _EXCEL_TEXT.fullmatch(cell)):
        return quoted[1]
    return unguard(cell).strip()


def _text_sheets(path: Path, data: bytes) -> list[Sheet]:
    text = _decode(path, data)
    if len(re.findall("[\0-\x08\x0e-\x19]", text[:4096].rstrip("\0"))) > 8:
        raise ConfgradeError(f"{path.name} is neither UTF-8 text nor a workbook: {_RESAVE}.")
    if max(text.count("\n"), text.count("\r")) > 2**21:  # twice a full sheet of empty rows
        raise too_large(path, f"{MAX_ROWS:,} rows")
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE):
        separators = [declared[1]] if declared[1] != '"' else [","]
    else:
        separators = [mark for mark in _SEPARATORS if mark in text] or [" "]
    return [Sheet(partial(_text_rows, path, text, mark)) for mark in separators]


def _decode(path: Path, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfgradeError.of(
            "not_utf8",
            "{file} is neither UTF-8 text nor a workbook (see line {line}): {remedy}.",
            file=path.name,
            line=error.object.count(b"\n", 0, error.start) + 1,
            remedy=_RESAVE,
        ) from error


def _text_rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    record: list[str] = []

    def lines() -> Iterator[str]:
        size = 0
        for line in re.finditer(r"[^\r\n]*(?:\r\r\n|\r\n?|\n|\Z)", text):
            size = line.end() - line.start() + (size if record else 0)
            if size > MAX_LINE:
                raise too_large(path, f"{MAX_LINE:,} characters in a row")
            record.append(line[0])
            yield line[0]

    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for row in parse(lines()):
            if len(record) > 1:  # a stray quote must not swallow the rows below it
                list(parse(record, strict=True))
            record.clear()
            yield row
            number += 1
    except csv.Error as error:
        raise ConfgradeError(
            f"Row {number} of {path.name} has a quotation mark that is never closed, "
            "or an overlong cell: correct it."
        ) from error


@contextmanager
def _damaged_workbook(path: Path) -> Iterator[None]:
    try:
        yield
    except ConfgradeError:
        raise
    except Exception as error:  # zip, zlib, XML and openpyxl each fail in their own ways
        raise ConfgradeError(f"{path.name} is damaged or no XLSX workbook: {_RESAVE}.") from error


@contextmanager
def _workbook(path: Path, data: bytes) -> Iterator[list[Sheet]]:
    import openpyxl

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles, which play no part
        with _damaged_workbook(path):
            _check_unpacked_size(path, data)
            book = openpyxl.load_workbook(
                io.BytesIO(data), read_only=True, data_only=True, keep_links=False
            )
        with closing(book):
            yield [
                Sheet(partial(_worksheet_rows, path, sheet), sheet.title)
                for sheet in book.worksheets
                if sheet.sheet_state == "visible"
            ]


def _check_unpacked_size(path: Path, data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        if sum(part.file_size for part in parts) > MAX_BYTES:
            raise too_large(path, f"{MAX_BYTES // 10**6} MB unpacked")
        tags = styles = 0
        for part in parts:
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile("other methods unpack without bound")
            with archive.open(part) as file:
                count = sum(block.count(b"<") for block in iter(partial(file.read, 2**20), b""))
            tags += count
            styles += count * part.filename.endswith(("styles.xml", "workbook.xml"))
        if tags > MAX_WORKBOOK_TAGS or styles > MAX_STYLE_TAGS:
            raise too_large(path, f"{MAX_WORKBOOK_TAGS:,} XML tags ({MAX_STYLE_TAGS:,} in styles)")


def _worksheet_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # exports declare too few cells, and stray formatting far too many
    with _damaged_workbook(path):
        for row in sheet.iter_rows():
            yield ["" if cell.value is None else _shown(cell) for cell in row]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and re.fullmatch("0{2,30}", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # 7, shown as 007
    return str(value)
