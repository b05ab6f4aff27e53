"""A slide as one vector for each tile: the MIL bag, and features as another tool stored them."""

from dataclasses import dataclass, replace

import numpy as np

from napari_confgrade.encoders.description import FeaturesInfo
from napari_confgrade.slides.tiling import Tiles


@dataclass(frozen=True)
class Bag:
    """A slide as one feature vector for each tile. `tiles` is None if positions are unknown.

    `screened` marks the tiles whose vectors are only estimates. It is None if there are none.
    """

    vectors: np.ndarray
    tiles: Tiles | None
    lost: int = 0  # tiles that could not be read
    blurred: int = 0
    excluded_mm2: float = 0.0
    screened: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def shares(self) -> np.ndarray | None:
        """The fraction of each tile that is tissue, or None if positions are unknown."""
        return self.tiles.shares if self.tiles else None

    def only(self, tiles: np.ndarray) -> "Bag":
        """A bag with only the tiles at these indices."""
        screened = None if self.screened is None else self.screened[tiles]
        places = self.tiles and self.tiles[tiles]
        return replace(self, vectors=self.vectors[tiles], tiles=places, screened=screened)


@dataclass(frozen=True, eq=False)
class ForeignFeatures:
    """One slide's tile vectors as another tool stored them, before they are placed on the slide."""

    vectors: np.ndarray  # (tiles, width)
    info: FeaturesInfo
    xy: np.ndarray | None = None  # each tile's top-left corner
    size: float | None = None  # the tiles' side
    in_um: bool = False  # whether `xy` and `size` are in µm rather than level-0 pixels
    classes: tuple[str, ...] = ()  # for a table of scores, the class of each column of `vectors`


def grid_step(xy: np.ndarray) -> float | None:
    """The most common distance between neighbouring tiles in a row or column, or None.

    The smallest distance would be wrong, as CLAM starts a new grid for each piece of tissue.
    """
    gaps = []
    for points in (xy, xy[:, ::-1]):
        along, across = np.diff(points[np.lexsort(points.T)], axis=0).T
        gaps.append(along[(across == 0) & (along > 0)])
    steps, counts = np.unique(np.concatenate(gaps).round(2), return_counts=True)
    return float(steps[counts.argmax()]) if len(steps) else None
