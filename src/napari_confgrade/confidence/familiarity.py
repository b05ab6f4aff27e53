"""How unlike the training tiles a slide's tiles are."""

from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_AXES = 256
MAX_SCORED_TILES = 2000


@dataclass(frozen=True, eq=False)
class Familiarity:
    """The training vectors' principal axes. Unfamiliar tissue also varies in other directions."""

    mean: np.ndarray
    std: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self:
        mean, std = standardisation(vectors)
        z = (vectors - mean) / std
        count = min(MAX_AXES, min(z.shape) // 4)  # most directions must be left over
        axes = np.linalg.eigh(z.T @ z).eigenvectors.T[::-1][:count]
        return cls(mean, std, axes.astype(np.float16))

    def novelty(self, vectors: np.ndarray) -> float:
        """What the axes leave unexplained of the median tile, so it does not grow with a bag."""
        z = (vectors[:: len(vectors) // MAX_SCORED_TILES + 1] - self.mean) / self.std
        axes = self.axes.astype(np.float32)
        return float(np.median(((z - z @ axes.T @ axes) ** 2).mean(axis=1)))


def standardisation(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and spread. The floor keeps a nearly dead feature from blowing up."""
    vectors = vectors.astype(np.float32)
    std = vectors.std(axis=0)
    return vectors.mean(axis=0), np.maximum(std, max(0.05 * float(std.mean()), 1e-4))
