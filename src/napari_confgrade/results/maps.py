"""Tile values as pictures: which maps there are, their colours, and where their pixels lie."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_confgrade.confidence.outputs import grade_sensitive, probabilities
from napari_confgrade.confidence.policy import CLEAR_CONFIDENCE
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.results.result import Result, TileMaps
from napari_confgrade.slides.tiling import Tiles

# H&E has none of these hues, and the worst is the brightest, also to the colour-blind.
SEVERITY = ((0, 70, 230), (0, 200, 220), (20, 150, 20), (255, 235, 0))
AMOUNT = ((68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37))  # viridis
RISK_SPAN = 6.0
MAX_RASTER_PX = 4096
_OFF_GRID_PIXELS = 8  # along a tile's side, if the tiles lie on no common grid


def ramp(anchors: tuple[tuple[int, int, int], ...], shares: np.ndarray) -> np.ndarray:
    """The uint8 RGB colours at positions from 0 to 1 on a gradient through `anchors`."""
    stops = np.linspace(0, 1, len(anchors))
    channels = [np.interp(shares, stops, channel) for channel in zip(*anchors, strict=True)]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


def grade_colours(scale: Scale) -> np.ndarray:
    return ramp(SEVERITY, np.linspace(0, 1, len(scale)))


@dataclass(frozen=True)
class MapKind:
    """One kind of heat map, with its texts. `ticks` label evenly spaced points on its legend."""

    shows: Literal["attention", "grade", "or_worse", "risk", "confidence", "unfamiliarity"]
    title: str
    meaning: str
    ticks: tuple[str, ...]
    grade: int = 0

    @property
    def anchors(self) -> tuple[tuple[int, int, int], ...]:
        return AMOUNT if self.shows in ("attention", "confidence", "unfamiliarity") else SEVERITY

    def shares(self, maps: TileMaps, temperature: float) -> np.ndarray:
        """Each tile's value in this map, scaled from 0 to 1 for its colours; NaN if it has none."""
        graded = ~np.isnan(maps.attention)
        risks = maps.risks[graded]
        shares = np.full(len(graded), np.nan)
        match self.shows:
            case "attention":  # by rank, since among thousands of tiles every weight is tiny
                weights = maps.attention[graded]
                shares[graded] = np.sort(weights).searchsorted(weights, "right") / len(weights)
            case "grade":
                shares[graded] = risks.argmin(axis=1) / (risks.shape[1] - 1)
            case "or_worse":
                shares[graded] = probabilities(risks, temperature)[:, self.grade :].sum(axis=1)
            case "risk":
                shares[graded] = (0.5 - risks[:, self.grade] / (2 * RISK_SPAN)).clip(0, 1)
            case "confidence":
                shares[graded] = grade_sensitive(probabilities(risks, temperature))
            case "unfamiliarity" if maps.novelty is not None:
                shares[graded] = (maps.novelty[graded] / maps.novelty_cut - 0.5).clip(0, 1)
        return shares


def map_kinds(scale: Scale) -> list[MapKind]:
    """Every heat map for a grading scale. The first is tile grade, and the second attention."""
    grades = list(enumerate(scale.grades))
    return [
        MapKind("grade", "Tile grade", "The grade of each tile, seen alone.", scale.grades),
        MapKind(
            "attention",
            "Attention",
            "Where the model looked, by rank; not what it saw there.",
            ("least", "most"),
        ),
        *(
            MapKind(
                "or_worse",
                f"Probability of {name}{' or worse' if k < len(scale) - 1 else ''}",
                "For each tile seen alone; it is not calibrated as a slide's is.",
                ("0%", "50%", "100%"),
                k,
            )
            for k, name in grades[1:]
            if scale.ordered
        ),
        *(
            MapKind(
                "risk",
                f"Likeness to {name}",
                f"How much a tile looks {name}. It is no percentage.",
                ("unlike", "like it"),
                k,
            )
            for k, name in grades
        ),
        MapKind(
            "confidence",
            "Tile confidence",
            "How clearly each tile's grade beats its runner-up.",
            ("torn", "sure"),
        ),
        MapKind(
            "unfamiliarity",
            "Unfamiliarity",
            "How unlike all that the model learned from a tile is. It cannot judge such tissue.",
            ("familiar", "borderline", "unfamiliar"),
        ),
    ]


@dataclass(frozen=True, eq=False)
class Raster:
    """An image of tile indices, with -1 for no tile. `corner` and `step` are in level-0 pixels."""

    tile_at: np.ndarray
    corner: np.ndarray
    step: float

    def tile(self, x: float, y: float) -> int | None:
        """The tile at a position in level-0 pixels."""
        column, row = np.floor((np.array([x, y]) - self.corner) / self.step).astype(int)
        inside = 0 <= row < self.tile_at.shape[0] and 0 <= column < self.tile_at.shape[1]
        return int(self.tile_at[row, column]) if inside and self.tile_at[row, column] >= 0 else None


def rasterise(tiles: Tiles) -> Raster:
    """A raster with one pixel for each tile, or finer pixels if the tiles lie on no grid."""
    corner = tiles.xy.min(axis=0)
    cells = (tiles.xy - corner) / tiles.size
    side = 1
    if abs(cells - cells.round()).max() > 0.01:
        side = int(np.clip(MAX_RASTER_PX // (cells.max() + 1), 1, _OFF_GRID_PIXELS))
    shrink = max(cells.max() / MAX_RASTER_PX, 1)  # only for positions that are absurdly far apart
    columns, rows = (cells * side / shrink).round().astype(int).T
    tile_at = np.full((rows.max() + side, columns.max() + side), -1, np.int32)
    for down, across in np.ndindex(side, side):
        tile_at[rows + down, columns + across] = np.arange(len(tiles))
    return Raster(tile_at, corner, tiles.size * shrink / side)


def supporting_tiles(result: Result, grade: int, count: int) -> np.ndarray:
    """The indices of the `count` tiles that best show a grade, by probability and attention."""
    maps = result.maps
    graded = np.flatnonzero(~np.isnan(maps.attention))
    graded = graded if maps.screened is None else graded[~maps.screened[graded]]
    support = probabilities(maps.risks[graded], result.policy.temperature)[:, grade]
    # Attention goes to the worst tissue, so it says nothing about grades below the slide's.
    own = result.outputs.grades[0]
    if grade == own or (grade > own and result.scale.ordered):
        support = support * maps.attention[graded]
    return graded[np.argsort(-support, kind="stable")[:count]]


def describe_tile(maps: TileMaps, tile: int, scale: Scale, temperature: float) -> str:
    """What a tile looks like, in a sentence. Empty if it was not graded."""
    if np.isnan(maps.attention[tile]):
        return ""
    p = probabilities(maps.risks[tile], temperature)
    first, second = (scale.grades[k] for k in np.argsort(-p, kind="stable")[:2])
    doubt = "" if grade_sensitive(p) >= CLEAR_CONFIDENCE else f", or perhaps {second}"
    if maps.screened is not None and maps.screened[tile]:
        return f"This tile was only screened. It looks like {first}{doubt}."
    return f"This tile looks like {first}{doubt}."
