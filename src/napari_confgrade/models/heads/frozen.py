"""A trained lesion head in numpy, so that grading on a CPU need not import torch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_confgrade.models.heads.protocol import HIDDEN, TILES_AT_ONCE, HeadShape, check_finite
from napari_confgrade.models.heads.tiles import TileOutput


@dataclass(frozen=True, eq=False)
class FrozenLesionHead:
    """The parameters of a `LesionHead`, in fp32 and under the same names."""

    arrays: dict[str, np.ndarray]
    dropout: float

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], shape: HeadShape) -> Self:
        width, grades, members, dropout = shape
        expected = {
            "reduce.weight": (members, width, HIDDEN),
            "reduce.bias": (members, 1, HIDDEN),
            "output.weight": (members, HIDDEN, grades),
            "output.bias": (members, 1, grades),
        }
        if {name: array.shape for name, array in arrays.items()} != expected:
            raise RuntimeError("the weights do not fit the head")
        return cls({name: array.astype(np.float32) for name, array in arrays.items()}, dropout)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.arrays

    def run(self, vectors: np.ndarray, passes: int = 0) -> TileOutput:
        blocks = np.array_split(vectors, -(-len(vectors) // TILES_AT_ONCE))
        with np.errstate(all="ignore"):  # reported below
            risks = np.concatenate([self._risks(self._embed(b)).mean(axis=0) for b in blocks])
        check_finite(risks)
        members = len(self.arrays["output.bias"])
        each = max(2, -(-passes // members)) if passes and self.dropout else 0

        def sample(tiles: np.ndarray) -> np.ndarray:
            hidden = self._embed(vectors[tiles])
            kept = _seeded_uniform(each, *hidden.shape) >= self.dropout
            return self._risks(np.concatenate([hidden[None], hidden * kept / (1 - self.dropout)]))

        return TileOutput(risks, sample)

    def _embed(self, vectors: np.ndarray) -> np.ndarray:
        hidden = vectors.astype(np.float32, copy=False) @ self.arrays["reduce.weight"]
        return np.maximum(hidden + self.arrays["reduce.bias"], 0)

    def _risks(self, hidden: np.ndarray) -> np.ndarray:
        return hidden @ self.arrays["output.weight"] + self.arrays["output.bias"]


def _seeded_uniform(*shape: int) -> np.ndarray:
    """The numbers of `torch.rand` under seed 0, with which models' thresholds were set."""
    bits = np.random.RandomState(0).randint(2**32, size=shape, dtype=np.uint32)
    return (bits % 2**24).astype(np.float32) / 2**24
