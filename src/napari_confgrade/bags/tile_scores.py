"""Reading a table with a position and class scores for each tile, such as WSInfer writes."""

import re
from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

from napari_confgrade.bags.bag import ForeignFeatures, grid_step
from napari_confgrade.encoders.description import FeaturesInfo
from napari_confgrade.encoders.scores import are_probabilities, log_probabilities
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.reading import read_table
from napari_confgrade.tables.table import Table, fold, heading_key, number

TABLE_SUFFIXES = (".csv", ".tsv")
_PEEK_BYTES = 8192
# The headings that a column may have, as `heading_key` spells them. # stands for x or y.
_CORNER, _CENTRE = "min# #min # #0 tile# coord# #coord", "centroid# centre# center# #center c#"
_POSITION = " ".join(f"{key} {key}px {key}um" for key in f"{_CORNER} {_CENTRE}".split())
_X, _Y = _POSITION.replace("#", "x"), _POSITION.replace("#", "y")
_WIDTH, _RIGHT = "width w size tilesize patchsize widthpx widthum", "maxx xmax x1"
_HEIGHT, _BOTTOM = "height h heightpx heightum", "maxy ymax y1"
_NO_SCORES = {"", "slide", "slideid", "file", "filename", "index", "id", "tile", "tileid", "level"}
_KIND, _GAP = "(?P<kind>prob|probability|p|score|logit)", "[ _:.-]+"
_SCORES = f"{_KIND}{_GAP}(?P<name>.+)", f"(?P<name>.+){_GAP}{_KIND}", f"{_KIND}(?P<name>)"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,](?!000)\d{3}")
UNNAMED = "the class"  # stands for the class of a lone column that is headed just "probability"


def is_tile_table(path: Path) -> bool:
    """Whether the file is a CSV or TSV with headings for x and y, unlike a table of labels."""
    if path.suffix.lower() not in TABLE_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_PEEK_BYTES).decode("ascii", "ignore").replace("\0", "")
    keys = set(map(heading_key, re.split(r"[,;\t|\r\n]", start)))
    return all(keys & set(spellings.split()) for spellings in (_X, _Y))


def read_tile_scores(path: Path) -> ForeignFeatures:
    """Read a table as features: a tile's vector is the log-probability of each class.

    Raises ConfgradeError if the positions or scores are missing or ambiguous.
    """
    table = read_table(path, [_X, _Y, _WIDTH, _HEIGHT], [])
    places = [_column(table, names) for names in (_X, _Y, _WIDTH, _RIGHT, _HEIGHT, _BOTTOM)]
    x, y, width, right, *_ = places
    if x is None or y is None:
        raise ConfgradeError(
            f"{table.name} has no tile positions among {table.headings()}: head them x and y."
        )
    classes, probabilities = _scores(table, table.besides(places))
    _check_no_thousands(table, [x, y])
    xy = _numbers(table, [x, y])
    if len(np.unique(xy, axis=0)) < len(xy):
        raise ConfgradeError(
            f"{table.name} has the same tile more than once: give one table for each slide."
        )
    if np.diff(np.unique(xy[:, 0])).max(initial=0) == 1 and not _in_um(table, x):
        raise ConfgradeError(
            f"In {table.name}, {table.headings([x, y])} count tiles: give their level-0 pixels."
        )
    size: float | None = None
    if width is not None and _in_um(table, width) == _in_um(table, x):
        size = float(np.median(_numbers(table, [width])))
    elif right is not None:
        size = float(np.median(np.diff(_numbers(table, [x, right]))))
    size = size if size and size > 0 else grid_step(xy)
    if size and heading_key(table.header[x]).startswith(tuple(_CENTRE.replace("#", "x").split())):
        xy = xy - size / 2
    names = tuple(sorted(classes))  # so that tables agree whatever the order of their columns
    info = FeaturesInfo(tool="scores", encoder=", ".join(names), width=len(names))
    vectors = log_probabilities(probabilities[:, [classes.index(name) for name in names]])
    return ForeignFeatures(vectors, info, xy, size, _in_um(table, x), names)


def _column(table: Table, headings: str) -> int | None:
    found = [c for c, name in enumerate(table.header) if heading_key(name) in headings.split()]
    return table.only(found, "features") if found else None


def _in_um(table: Table, column: int) -> bool:
    return bool(re.search(r"[uμ]m\b|micron", fold(table.header[column])))


def _marked(table: Table, columns: list[int]) -> dict[int, re.Match[str]]:
    """The columns with a heading such as prob_tumour, each with its kind of score and class."""
    for style in _SCORES:
        matches = {column: re.fullmatch(style, fold(table.header[column])) for column in columns}
        if any(matches.values()):
            return {column: match for column, match in matches.items() if match}
    return {}


def _scores(table: Table, columns: list[int]) -> tuple[list[str], np.ndarray]:
    """The class names, and each tile's probabilities. A lone column gives two classes."""
    marked = _marked(table, columns)
    numeric = [c for c in columns if any(number(cell) is not None for cell in table.cells(c))]
    others = {c for c in columns if heading_key(table.header[c]) not in _NO_SCORES} - {*marked}
    # Beside a predicted class, a bare "probability" is that of whichever class it is.
    if others and not any(found["name"] for found in marked.values()):
        marked = {}
    columns = [*marked] or [c for c in numeric if c in others]
    classes = [(marked[c]["name"] or UNNAMED) if marked else fold(table.header[c]) for c in columns]
    is_vague = not marked and len(others) > len(columns) == 1
    if not columns or is_vague or len(set(classes)) < len(classes):
        raise ConfgradeError(
            f"{table.name} needs one column of scores for each class, headed prob_ and its name."
        )
    scores = _numbers(table, columns)
    if {found["kind"] for found in marked.values()} == {"logit"}:
        scores = softmax(scores, axis=1) if len(columns) > 1 else expit(scores)
    if not are_probabilities(scores):
        raise ConfgradeError(
            f"In {table.name}, {table.headings(columns)} are no probabilities that sum to 1: "
            "head each class's column prob_ and its name, or logit_ and its name."
        )
    if len(columns) == 1:
        return [f"not {classes[0]}", classes[0]], np.hstack([1 - scores, scores])
    return classes, scores


def _check_no_thousands(table: Table, columns: list[int]) -> None:
    """Refuse positions such as 1,344, where the separator may mark thousands or decimals."""
    cells = {(row, c): cell for c in columns for row, cell in enumerate(table.cells(c))}
    if not any(re.match(r"\d{4}", cell) for cell in cells.values()):
        grouped = (at for at, cell in cells.items() if _THOUSANDS.fullmatch(cell))
        remedy = "write whole pixels, with no separator for thousands"
        table.refuse(grouped, "bad_number", "positions that can be read in two ways", remedy)


def _numbers(table: Table, columns: list[int]) -> np.ndarray:
    values = np.array([list(map(number, table.cells(column))) for column in columns], float).T
    bad = ((row, columns[place]) for row, place in np.argwhere(~np.isfinite(values)).tolist())
    table.refuse(bad, "bad_number", "cells that are no numbers", "correct them, or remove the rows")
    return values
