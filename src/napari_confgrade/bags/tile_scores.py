"""Scores for each tile that another tool computed: WSInfer's tables, or any with x and y."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

from napari_confgrade.encoders.scores import are_probabilities, log_probabilities
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.reading import read_table
from napari_confgrade.tables.table import Table, fold, heading_key, number

TABLE_SUFFIXES = (".csv", ".tsv")
_PEEK_BYTES = 8192
_CORNER = {
    axis: f"min{axis} {axis}min {axis} {axis}0 tile{axis} coord{axis} {axis}coord" for axis in "xy"
}
_CENTRE = {axis: f"centroid{axis} centre{axis} center{axis} {axis}center c{axis}" for axis in "xy"}
_X, _Y = (
    [" ".join(f"{key} {key}px {key}um" for key in f"{_CORNER[a]} {_CENTRE[a]}".split())]
    for a in "xy"
)
_WIDTH, _HEIGHT = (
    ["width w size tilesize patchsize widthpx widthum"],
    ["height h heightpx heightum"],
)
_RIGHT, _BOTTOM = ["maxx xmax x1"], ["maxy ymax y1"]
_NO_SCORES = {"", "slide", "slideid", "file", "filename", "index", "id", "tile", "tileid", "level"}
_KIND, _GAP = "(?P<kind>prob|probability|p|score|logit)", "[ _:.-]+"
_SCORES = f"{_KIND}{_GAP}(?P<name>.+)", f"(?P<name>.+){_GAP}{_KIND}", f"{_KIND}(?P<name>)"
UNNAMED = "the class"  # of a lone column that is headed only as a probability


@dataclass(frozen=True, eq=False)
class TileScores:
    """`classes` are sorted, so that tables whose columns differ in order agree."""

    classes: tuple[str, ...]
    log_probabilities: np.ndarray
    xy: np.ndarray
    size: float | None
    centred: bool
    in_um: bool


def is_tile_table(path: Path) -> bool:
    """Whether a table has headings for x and y. Label tables lie in the same folders."""
    if path.suffix.lower() not in TABLE_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_PEEK_BYTES).decode("ascii", "ignore").replace("\0", "")
    keys = set(map(heading_key, re.split(r"[,;\t|\r\n]", start)))
    return all(keys & set(spellings[0].split()) for spellings in (_X, _Y))


def read_tile_scores(path: Path) -> TileScores:
    """Raises ConfgradeError."""
    table = read_table(path, [*_X, *_Y, *_WIDTH, *_HEIGHT], [])
    places = [_column(table, *names) for names in (_X, _Y, _WIDTH, _RIGHT, _HEIGHT, _BOTTOM)]
    x, y, width, right, *_ = places
    if x is None or y is None:
        raise ConfgradeError(
            f"{table.name} has no tile positions among {table.headings()}: head them x and y."
        )
    classes, probabilities = _scores(table, table.besides(places))
    _check_no_thousands(table, [x, y])
    order, xy = np.argsort(classes), _numbers(table, [x, y])
    if len(np.unique(xy, axis=0)) < len(xy):
        raise ConfgradeError(
            f"{table.name} has the same tile more than once: give one table for each slide."
        )
    if np.diff(np.unique(xy[:, 0])).max(initial=0) == 1 and not _in_um(table, x):
        raise ConfgradeError(
            f"In {table.name}, {table.headings([x, y])} count tiles: give their level-0 pixels."
        )
    size = None  # the grid's step stands in
    if width is not None and _in_um(table, width) == _in_um(table, x):
        size = float(np.median(_numbers(table, [width])))
    elif right is not None:
        size = float(np.median(np.diff(_numbers(table, [x, right]))))
    return TileScores(
        tuple(classes[k] for k in order),
        log_probabilities(probabilities[:, order]),
        xy,
        size=size if size and size > 0 else None,
        centred=heading_key(table.header[x]).startswith(tuple(_CENTRE["x"].split())),
        in_um=_in_um(table, x),
    )


def _column(table: Table, headings: str) -> int | None:
    found = [c for c, name in enumerate(table.header) if heading_key(name) in headings.split()]
    return table.only(found, "features") if found else None


def _in_um(table: Table, column: int) -> bool:
    return bool(re.search(r"[uμ]m\b|micron", fold(table.header[column])))


def _marked(table: Table, columns: list[int]) -> dict[int, re.Match[str]]:
    """The columns that are headed as scores, in the first style that any has."""
    for style in _SCORES:
        if found := {c: m for c in columns if (m := re.fullmatch(style, fold(table.header[c])))}:
            return found
    return {}


def _scores(table: Table, columns: list[int]) -> tuple[list[str], np.ndarray]:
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
    scores, kinds = _numbers(table, columns), {found["kind"] for found in marked.values()}
    # A lone score may be a logit in one slide's table, and look like a probability in the next.
    signed = len(columns) > 1 and scores.min() < 0
    if len(columns) > 1 and kinds != {"logit"} and are_probabilities(scores / 100):
        scores = scores / 100
    elif kinds == {"logit"} or (kinds == {"score"} and signed):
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
    """1,344 may be a position past a thousand, unless the table writes such ones in full."""
    cells = {(row, c): cell for c in columns for row, cell in enumerate(table.cells(c))}
    if not any(re.match(r"\d{4}", cell) for cell in cells.values()):
        grouped = (
            at for at, cell in cells.items() if re.fullmatch(r"[1-9]\d{0,2}[.,](?!000)\d{3}", cell)
        )
        remedy = "write whole pixels, with no separator for thousands"
        table.refuse(grouped, "bad_number", "positions that can be read in two ways", remedy)


def _numbers(table: Table, columns: list[int]) -> np.ndarray:
    values = np.array([list(map(number, table.cells(column))) for column in columns], float).T
    bad = ((row, columns[place]) for row, place in np.argwhere(~np.isfinite(values)).tolist())
    table.refuse(bad, "bad_number", "cells that are no numbers", "correct them, or remove the rows")
    return values
