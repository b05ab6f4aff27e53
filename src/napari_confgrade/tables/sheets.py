"""The cells of a text file or a workbook, as text."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import webencodings

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables import limits
from napari_confgrade.tables.workbooks import SIGNATURES, Workbook
from napari_confgrade.tables.writing import unguard
from napari_confgrade.wording import listed, quoted

MAX_SHEETS = 30

_SEPARATORS = "\t;|,"  # in order of preference: a comma may be a decimal one
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\x1a\xad\u200b\u200e\u200f\u2060\ufeff]")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')
_RESAVE = "save it as CSV UTF-8 or XLSX"


@dataclass(frozen=True)
class Sheet:
    """A candidate for the table: one worksheet, or a text file split at one separator."""

    rows: Callable[[], Iterator[list[str]]]
    name: str | None = None  # the worksheet's title, or None for a text file
    unformatted: Collection[str] = ()  # see Table.unformatted; filled as the rows are read


@dataclass(frozen=True)
class Frame:
    """An in-memory table, such as a DataFrame's cells, that is accepted in place of a path."""

    name: str
    header: list[str]
    rows: list[list[str]]

    def is_dir(self) -> bool:
        return False


def open_sheets(path: Path, title: str | None = None) -> list[Sheet]:
    """A workbook's visible sheets or the one named `title`; for text, a Sheet per separator.

    The format is detected from the content. Raises ConfgradeError for a file that is missing,
    damaged, not a table, or too large.
    """
    try:
        if not path.is_file():
            raise ConfgradeError(f"There is no file {path}: give a CSV or TSV table or a workbook.")
        if path.stat().st_size > limits.MAX_BYTES:
            raise limits.too_large(path.name, f"{limits.MAX_BYTES // 10**6} MB")
        data = path.read_bytes()
    except OSError as error:
        raise ConfgradeError(
            f"Cannot read {path} ({error.strerror}): close it elsewhere, or check its permissions."
        ) from error
    if not data.startswith(SIGNATURES):
        if title is not None:
            raise no_workbook(path.name)
        return _text_sheets(path, data)
    book = Workbook(path.name, data)
    titles = book.visible[:MAX_SHEETS] if title is None else [_titled(path, book.titles, title)]
    if not titles:
        raise ConfgradeError(f"{path.name} has no visible sheet: unhide the table.")
    return [Sheet(partial(book.rows, name), name, book.unformatted) for name in titles]


def no_workbook(name: str) -> ConfgradeError:
    """The error for a --sheet that was given with something other than a workbook."""
    return ConfgradeError(f"{name} is no workbook: leave --sheet out.", code="no_sheet")


def _titled(path: Path, titles: list[str], wanted: str) -> str:
    alike = [title for title in titles if clean(title).casefold() == clean(wanted).casefold()]
    if not alike:
        raise ConfgradeError(
            f"{path.name} has no sheet {quoted(wanted)}: give --sheet one of "
            f"{listed(map(quoted, titles), most=MAX_SHEETS)}.",
            code="no_sheet",
        )
    return wanted if wanted in alike else alike[0]


@lru_cache(2**14)  # equal cells then share one string
def clean(cell: str) -> str:
    """A cell's text without padding, invisible characters, or escapes such as ="007" and '=1."""
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell).replace("\xa0", " "))
    cell = cell.strip()
    if cell.startswith("=") and _EXCEL_TEXT.fullmatch(cell):
        return cell[2:-1]
    return unguard(cell).strip()


def _text_sheets(path: Path, data: bytes) -> list[Sheet]:
    text = _decode(path, data)
    if len(re.findall("[\0-\x08\x0e-\x19]", text[:4096].rstrip("\0"))) > 8:
        raise ConfgradeError(f"{path.name} is neither UTF-8 text nor a workbook: {_RESAVE}.")
    if max(text.count("\n"), text.count("\r")) > 2**21:  # twice a full sheet of empty rows
        raise limits.too_large(path.name, f"{limits.MAX_ROWS:,} rows")
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE):
        separators = [declared[1]] if declared[1] != '"' else [","]
    else:
        separators = [mark for mark in _SEPARATORS if mark in text] or [" "]
    return [Sheet(partial(_text_rows, path, text, mark)) for mark in separators]


def _decode(path: Path, data: bytes) -> str:
    try:
        return webencodings.decode(data, "utf-8", "strict")[0]  # a byte-order mark goes first
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfgradeError(
            f"{path.name} is neither UTF-8 text nor a workbook (see line {line}): {_RESAVE}.",
            code="not_utf8",
        ) from error


def _text_rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    record: list[str] = []
    limits.check(path.name, cells=text.count(separator))

    def lines() -> Iterator[str]:
        size = 0
        for line in re.finditer(r"[^\r\n]*(?:\r\r\n|\r\n?|\n|\Z)", text):
            size = line.end() - line.start() + (size if record else 0)
            if size > limits.MAX_LINE:
                raise limits.too_large(path.name, f"{limits.MAX_LINE:,} characters in a row")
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
