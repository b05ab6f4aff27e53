"""Writing CSV files that are safe from formula injection, and reading them back."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from napari_confgrade.files import write_atomically

# Where the list separator is a semicolon, Excel starts a new cell after each one.
_FORMULA = r"""(?=['"\s]{0,255}[=+\-@＝＋－＠])"""  # noqa: RUF001
_UNGUARDED = re.compile(rf"(^|;){_FORMULA}")
_GUARDED = re.compile(rf"(^|;)'{_FORMULA}")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?")


def write_table(
    path: str | Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str]
) -> None:
    """Write a UTF-8 CSV file atomically. None, NaN and absent keys become empty cells.

    Text that a spreadsheet would run gets an apostrophe. Raises ConfgradeError if it cannot write.
    """
    lines = [[_cell(name) for name in columns]]
    lines += [[_cell(row.get(name)) for name in columns] for row in rows]
    text = io.StringIO()
    csv.writer(text).writerows(lines)
    # No byte-order mark: to many scripts it is a part of the first heading.
    write_atomically(Path(path), text.getvalue().encode(errors="backslashreplace"))


def read_rows(path: Path) -> list[dict[str, str]]:
    """The rows of a file from `write_table`. Raises ValueError if it is no such file."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *lines = ([*map(unguard, line)] for line in csv.reader(file))
    except csv.Error as error:
        raise ValueError(error) from error
    return [dict(zip(header, line, strict=True)) for line in lines]


def unguard(cell: str) -> str:
    """A cell's text without the apostrophes that `write_table` adds."""
    return _GUARDED.sub(r"\1", cell) if "'" in cell else cell


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
        return ""
    text = str(value)
    if isinstance(value, int | float | np.number) or _NEGATIVE.fullmatch(text):
        return text
    return _UNGUARDED.sub(r"\1'", text)
