"""An adapted model's correction of its head's risks. Slides, regions and tiles all get it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.models.heads.protocol import HeadOutput


@dataclass(frozen=True, eq=False)
class Correction:
    """risks × `factor` + pooled vector @ `weight` + `bias`."""

    factor: np.ndarray  # (1,)
    weight: np.ndarray  # (width, grades)
    bias: np.ndarray

    @classmethod
    def none(cls, width: int, grades: int) -> Self:
        return cls(np.ones(1), np.zeros((width, grades)), np.zeros(grades))

    def shift(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weight.astype(np.float32) + self.bias

    def __call__(self, risks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.factor * risks + self.shift(vectors)

    def after(self, earlier: "Correction") -> "Correction":
        """One correction that does both."""
        return Correction(
            self.factor * earlier.factor,
            self.factor * earlier.weight + self.weight,
            self.factor * earlier.bias + self.bias,
        )


def attention(scores: np.ndarray) -> np.ndarray:
    """Each tile's share of its bag, as the mean over members, from scores (members, tiles)."""
    return softmax(scores, axis=1).mean(axis=0)


class CorrectedOutput:
    def __init__(self, reading: HeadOutput, vectors: np.ndarray, correction: Correction) -> None:
        self._reading, self._factor = reading, correction.factor
        self._shifts = correction.shift(vectors)
        self.scores = reading.scores
        self.tile_risks = self._factor * reading.tile_risks + self._shifts

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        return self._factor * self._reading.risks(tiles) + self._shift(tiles)

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        plain, shift = self._reading.outputs(tiles, folds=folds), self._shift(tiles)
        members, passes = (
            None if risks is None else (self._factor * risks + shift).astype(np.float32)
            for risks in (plain.members, plain.passes)
        )
        assert members is not None
        return Outputs(members, passes, plain.aleatoric)

    def _shift(self, tiles: np.ndarray) -> np.ndarray:
        return attention(self.scores[:, tiles]) @ self._shifts[tiles]
