"""The linear correction that teaching adds to a head's risks."""

from dataclasses import dataclass

import numpy as np

from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.models.heads.protocol import HeadOutput


@dataclass(frozen=True, eq=False)
class Correction:
    """New risks = risks × `factor` + vector @ `weight` + `bias`. Teaching keeps the factor 1."""

    factor: np.ndarray  # (1,)
    weight: np.ndarray  # (width, grades)
    bias: np.ndarray

    def shift(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weight.astype(np.float32) + self.bias

    def __call__(self, risks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.factor * risks + self.shift(vectors)

    def after(self, earlier: "Correction") -> "Correction":
        """The single correction that equals applying `earlier` and then this one."""
        return Correction(
            self.factor * earlier.factor,
            self.factor * earlier.weight + self.weight,
            self.factor * earlier.bias + self.bias,
        )


def attention(scores: np.ndarray) -> np.ndarray:
    """Each tile's attention weight, averaged over members, from scores (members, tiles)."""
    return probabilities(-scores).mean(axis=0).astype(scores.dtype)


class CorrectedOutput:
    """A HeadOutput with a correction applied to the risks of its tiles and of any bag of them."""

    def __init__(self, output: HeadOutput, vectors: np.ndarray, correction: Correction) -> None:
        self._output, self._factor = output, correction.factor
        self._shifts = correction.shift(vectors)
        self.scores = output.scores
        self.tile_risks = self._factor * output.tile_risks + self._shifts

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        return self._factor * self._output.risks(tiles) + self._shift(tiles)

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        plain, shift = self._output.outputs(tiles, folds=folds), self._shift(tiles)
        members, passes = self._factor * plain.members + shift, plain.passes
        if passes is not None:
            passes = (self._factor * passes + shift).astype(np.float32)
        return Outputs(members.astype(np.float32), passes, plain.aleatoric)

    def _shift(self, tiles: np.ndarray) -> np.ndarray:
        return attention(self.scores[:, tiles]) @ self._shifts[tiles]
