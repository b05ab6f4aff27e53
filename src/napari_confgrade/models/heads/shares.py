"""Grading a slide by the mean of its tiles' probabilities, for imported classes with no order."""

import numpy as np

from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.models.heads.tiles import TileHead, TileOutput


class ShareHead(TileHead):
    """The head of an imported classifier where no class is worse than another."""

    def run(self, vectors: np.ndarray, passes: int = 0) -> TileOutput:
        return ShareOutput(super().run(vectors).tile_risks)


class ShareOutput(TileOutput):
    """A HeadOutput in which every tile counts alike, except those with NaN risks."""

    def __init__(self, risks: np.ndarray) -> None:
        super().__init__(risks, lambda tiles: risks[None, None, tiles])
        self.scores[0, self._graded] = 0

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        shares = probabilities(self.tile_risks[self._gradable(tiles)]).mean(axis=0)
        return -np.log(shares, dtype=np.float32)

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        return Outputs(self.risks(tiles)[None, None, None])
