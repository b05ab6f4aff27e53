"""All that grading asks of a head."""

from typing import Protocol, Self

import numpy as np

from napari_confgrade.confidence.outputs import Outputs


class HeadOutput(Protocol):
    """A head's reading of one bag. `tiles` are indices into that bag."""

    @property
    def tile_risks(self) -> np.ndarray:
        """Each tile's risks as a bag of one: (tiles, grades)."""

    @property
    def scores(self) -> np.ndarray:
        """Each member's attention before the softmax: (members, tiles)."""

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        """The mean risks (grades,) of these tiles as a bag of their own."""

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        """Every member's risks for these tiles, and their seeded MC passes."""


class Head(Protocol):
    """Tile vectors in, risks out."""

    @classmethod
    def load(
        cls, arrays: dict[str, np.ndarray], *, width: int, grades: int, members: int, dropout: float
    ) -> Self:
        """A frozen head from what `to_arrays` gave. Raises RuntimeError if they do not fit."""

    def to_arrays(self) -> dict[str, np.ndarray]: ...

    def read(self, vectors: np.ndarray, passes: int = 0) -> HeadOutput:
        """Its outputs will have at least so many MC passes in all."""
