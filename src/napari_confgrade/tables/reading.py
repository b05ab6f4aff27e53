"""Reading a table from a file, leaving out the titles, units and totals around it."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import islice, pairwise, takewhile
from pathlib import Path

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables import limits
from napari_confgrade.tables.sheets import Frame, Sheet, clean, no_workbook, open_sheets
from napari_confgrade.tables.table import Table, heading_key, number, rows_named
from napari_confgrade.wording import listed, quoted

HEADER_ROWS = 100
_TOTALS = {"total", "totals", "grandtotal", "sum", "mean", "average", "summe", "gesamt"}
_UNIT = re.compile(r"(\(.*\)|\[.*\]|[-:]+)?")
_REGISTRY_CODE = re.compile(r"(cde_id:.*)?", re.IGNORECASE)


def read_table(
    source: str | Path | Frame,
    spellings: Iterable[str],
    given: Iterable[str | None],
    sheet: str | None = None,
    *,
    ragged: bool = False,
) -> Table:
    """Read a text file, workbook or Frame as a Table.

    The header is the row with the most expected headings: `spellings` are space-separated
    `heading_key`s, and `given` are headings that the user typed. The best sheet is read unless
    `sheet` names one. Raises ConfgradeError if there are no rows, or the file is damaged or too
    large. In a `ragged` table the columns differ in length, so a lone cell is no footnote.
    """
    known = dict.fromkeys(" ".join(spellings).split(), 1)
    known |= dict.fromkeys({heading_key(name) for name in given if name} - {""}, 2)
    if not isinstance(source, Frame):
        table = _read_file(Path(source), known, sheet)
    elif sheet is None:
        rows = Sheet(lambda: iter([source.header, *source.rows]))
        table = _read_below(source.name, rows, header_row=-1, first_row=-1)
    else:
        raise no_workbook(source.name)
    _drop_subheaders(table, known)
    if not ragged:
        _drop_footer(table)
    if not table.rows:
        raise ConfgradeError(
            f"{table.name} is empty or has only a header: add a row for each slide."
        )
    return table


def _read_file(path: Path, known: Mapping[str, int], title: str | None) -> Table:
    found = open_sheets(path, title)
    fits, header_rows = zip(*(_find_header(sheet, known) for sheet in found), strict=True)
    best = fits.index(max(fits))
    table = _read_below(path.name, found[best], header_rows[best])
    rivals = [
        sheet.name
        for sheet, fit in zip(found, fits, strict=True)
        if sheet.name and sheet is not found[best] and (fit >= 1 or 0 < fit <= max(fits) < 1)
    ]
    if rivals:
        table.note(
            f"Read only the sheet {quoted(found[best].name or '')} of {path.name}, not "
            f"{listed(map(quoted, rivals))}: --sheet chooses another.",
            "other_sheets",
        )
    return table


def _find_header(sheet: Sheet, known: Mapping[str, int]) -> tuple[float, int]:
    """The likeliest header row's score and row number. `known` gives each heading's weight."""
    top: list[list[str]] = []
    try:
        for row in islice(sheet.rows(), HEADER_ROWS):
            top.append([clean(cell[:200]) for cell in row[: limits.MAX_COLUMNS] if cell.strip()])
    except ConfgradeError as error:
        if sheet.name:  # a text file may only fail for this separator; a real fault recurs later
            raise ConfgradeError(
                f"{error.message} The fault is in the sheet {quoted(sheet.name)}; --sheet chooses "
                "another.",
                code=error.code,
            ) from error
    best = (0.0, 0)
    for row_number, (cells, below) in enumerate(pairwise([*top, []]), start=1):
        hits = sum(known.get(key, 0) for key in set(map(heading_key, cells)))
        # One cell alone is a title, and cBioPortal describes its columns in a block of comments.
        if len(cells) < 2 or (_is_comment(cells) and _is_comment(below)):
            hits = 0
        fit = hits + len(cells) / (limits.MAX_COLUMNS + 1)  # the number of cells only breaks ties
        if fit > best[0]:
            best = (fit, row_number)
    return best


def _is_comment(row: list[str]) -> bool:
    return bool(row) and row[0].startswith("#") and row[0] != "#"


def _read_below(name: str, sheet: Sheet, header_row: int, first_row: int = 1) -> Table:
    """Read the header at `header_row` and the rows below. Rows are numbered from `first_row`."""
    table = Table(name, [], unformatted=sheet.unformatted)
    cells = width = 0
    comments = []
    for row_number, raw in enumerate(sheet.rows(), start=first_row):
        cells += len(raw) or 1
        limits.check(name, cells=cells, rows=len(table.rows))
        if row_number < header_row and _is_comment(raw) and any(raw[1:]):
            comments.append(row_number)
        if row_number < header_row or not any(raw):
            continue
        if any(raw[limits.MAX_COLUMNS :]):
            limits.check(name, columns=len(raw))
        row = list(map(clean, raw[: limits.MAX_COLUMNS]))
        if row_number == header_row:
            table.header, width = row, len(row)
        elif sheet.name is None and any(row[width:]):
            raise ConfgradeError(
                f"Row {row_number} of {name} has {len(row)} cells under {width} headings: "
                "give each column a heading, and put quotes around cells that hold the separator."
            )
        elif any(row[:width]) and row != table.header:
            table.rows.append(row)
            table.numbers.append(row_number)
    _join_second_header(table)
    while table.header and not table.header[-1]:
        table.header.pop()
    limits.check(name, cells=len(table.header) * len(table.rows), rows=len(table.rows))
    if comments:
        table.note(
            f"Left out {rows_named(comments)} of {name}, with comments above the header.",
            "rows_left_out",
        )
    return table


def _join_second_header(table: Table) -> None:
    """Join a two-row header: "Gleason" merged over "primary" becomes "Gleason primary"."""
    header = table.header
    below = table.rows[0][: len(header)] if table.rows[1:] else []
    spanned = {c for c in range(1, len(header)) if not header[c] and any(header[:c])}
    filled = {column for column, cell in enumerate(below) if cell not in ("", header[column])}
    is_data = any(number(below[c]) is not None or not {c, c + 1} & spanned for c in filled)
    if filled & spanned and not is_data:
        for column in sorted(filled, reverse=True):
            header[column] = f"{next(filter(None, header[column::-1]), '')} {below[column]}"
        table.leave_out([not index for index in range(len(table.rows))], "the rest of the headings")


def _drop_subheaders(table: Table, known: Collection[str]) -> None:
    """Leave out the rows of units, other names or codes that follow the header."""
    keys = list(map(heading_key, table.header))

    def is_subheader(row: list[str]) -> bool:
        if all(map(_UNIT.fullmatch, row)) or all(map(_REGISTRY_CODE.fullmatch, row)):
            return True
        # Short headings, such as y and case, may well be values too, and so may "slide (1)".
        words = {c: heading_key(text) for c, text in enumerate(row) if not re.search(r"\d", text)}
        usual = {c: key for c, key in words.items() if c < len(keys) and key in known and key[4:]}
        is_echo = len(usual) > 1 or any(keys[column] == key for column, key in usual.items())
        return is_echo and all(number(cell) is None for cell in row)

    count = len(list(takewhile(is_subheader, table.rows[:-1])))
    unwanted = [index < count for index in range(len(table.rows))]
    table.leave_out(unwanted, "more headings or units and no data")


def _drop_footer(table: Table) -> None:
    """Leave out totals and footnotes below the data."""
    footer = [False] * len(table.rows)
    for index in range(len(table.rows) - 1, 0, -1):
        first, *others = filter(None, table.rows[index])
        if heading_key(first) not in _TOTALS and (others or len(table.header) < 3):
            break
        footer[index] = True
    table.leave_out(footer, "totals or a single cell")
