"""The bag: a slide as one vector for each tile, whichever way those were made."""

from dataclasses import dataclass, replace

import numpy as np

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
