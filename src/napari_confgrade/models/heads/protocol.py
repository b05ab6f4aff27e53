"""The interface that grading needs from a head."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.errors import SlideError

HIDDEN = 128
TILES_AT_ONCE = 512


class HeadShape(NamedTuple):
    width: int  # of a tile's vector
    grades: int
    members: int
    dropout: float


class HeadOutput(Protocol):
    """What a head computed for one bag. Its methods take indices of tiles in that bag."""

    @property
    def tile_risks(self) -> np.ndarray:
        """The risks of each tile graded alone: (tiles, grades)."""

    @property
    def scores(self) -> np.ndarray:
        """Each member's attention before the softmax: (members, tiles)."""

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        """The mean risks (grades,) of these tiles as a bag of their own."""

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        """Every member's risks for these tiles, and their seeded MC passes."""


class Head(Protocol):
    """The trained part of a model, which turns a bag's tile vectors into risks."""

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], shape: HeadShape) -> Self:
        """A frozen head from the arrays of `to_arrays`. It raises if they do not fit `shape`."""

    def to_arrays(self) -> dict[str, np.ndarray]: ...

    def run(self, vectors: np.ndarray, passes: int = 0) -> HeadOutput:
        """Run the head on a bag's vectors, with at least `passes` MC passes over all members."""


def check_finite(*arrays: np.ndarray) -> None:
    """Raise SlideError if a head has computed NaN or infinity."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise SlideError(
            "The model gave risks that are not finite: check the slide's features, "
            "or train the model again.",
            "failed",
        )
