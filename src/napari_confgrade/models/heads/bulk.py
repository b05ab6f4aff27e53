"""Attention MIL plus a linear model of the whole bag, for grades that most of the tissue shows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.models.heads.attention import AttentionHead
from napari_confgrade.models.heads.members import stack_members
from napari_confgrade.models.heads.mil import BagOutput, MilHead
from napari_confgrade.models.heads.protocol import HeadShape

_PREFIX = "bulk."
_USUAL_TILES = 2  # the weight, in tiles, of the prior that a bag's covariance shrinks towards
_TILES_AT_ONCE = 4096


def spread_of(places: np.ndarray, copies: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The matrix square root of each bag's covariance, shrunk towards `usual`.

    `places` is (tiles, axes), `copies` (bags, tiles) counts each tile in each bag, and the result
    is (bags, axes, axes). The root keeps one outlying tile from dominating.
    """
    counts = copies.sum(axis=1, dtype=float)[:, None, None]
    centred = places - places.mean(axis=0)
    sums = (copies @ centred)[:, None]
    scatter = np.stack([centred.T * row @ centred for row in copies]) - sums.mT * sums / counts
    values, vectors = np.linalg.eigh((scatter + _USUAL_TILES * usual) / (counts - 1 + _USUAL_TILES))
    return vectors * np.sqrt(values.clip(0))[:, None] @ vectors.mT


@dataclass(frozen=True)
class Bulk:
    """A linear model for each fold, from a bag's mean vector and covariance to a severity score."""

    own: np.ndarray  # (folds, width): weighs the mean vector
    axes: np.ndarray  # (folds, width, axes): those along which the spread is taken
    usual: np.ndarray  # (folds, axes, axes): the covariance within a usual bag
    spread: np.ndarray  # (folds, axes, axes): weighs the spread
    slopes: np.ndarray  # (folds, grades): the risks are offsets + slopes × score
    offsets: np.ndarray

    def risks(self, scores: np.ndarray) -> np.ndarray:
        """Convert severity scores (folds, bags) to risks (folds, bags, grades)."""
        risks = self.offsets[:, None] + self.slopes[:, None] * scores[..., None]
        return (risks - risks.mean(axis=-1, keepdims=True)).astype(np.float32)


@dataclass(frozen=True)
class BulkHead:
    """A head whose risks are the sum of an attention ensemble's and a `Bulk` model's."""

    attention: MilHead
    bulk: Bulk

    def run(self, vectors: np.ndarray, passes: int = 0) -> "BulkOutput":
        return BulkOutput(self.attention.run(vectors, passes), self.bulk, vectors)

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {_PREFIX + name: array.astype(np.float32) for name, array in vars(self.bulk).items()}
        return self.attention.to_arrays() | own

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], shape: HeadShape) -> Self:
        rest = dict(arrays)
        bulk = Bulk(*(rest.pop(_PREFIX + part.name).astype(float) for part in fields(Bulk)))
        folds, _, axes = bulk.axes.shape
        width, grades, members, _ = shape
        wanted = (width,), (width, axes), (axes, axes), (axes, axes), (grades,), (grades,)
        shapes = [array.shape for array in vars(bulk).values()]
        if not folds or members % folds or shapes != [(folds, *each) for each in wanted]:
            raise RuntimeError("the bulk score's weights have the wrong shapes")
        return cls(AttentionHead.load(rest, shape), bulk)

    @classmethod
    def join(cls, parts: Sequence[dict[str, np.ndarray]], *, dropout: float) -> Self:
        return cls.load(*stack_members(parts, dropout))


class BulkOutput:
    """The HeadOutput of a BulkHead for one bag."""

    def __init__(self, attended: BagOutput, bulk: Bulk, vectors: np.ndarray) -> None:
        self._attended, self._bulk, self.scores = attended, bulk, attended.scores
        blocks = np.array_split(vectors, -(-len(vectors) // _TILES_AT_ONCE))
        self._own = np.hstack([bulk.own @ block.T for block in blocks])
        self._places = np.hstack([block @ bulk.axes for block in blocks])
        alone = self._own + self._spread_scores(np.array([0]))
        self.tile_risks: np.ndarray = attended.tile_risks + bulk.risks(alone).mean(axis=0)

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        return self._attended.risks(tiles) + self._fold_risks(tiles).mean(axis=0)[0]

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        plain, added = self._attended.outputs(tiles, folds=folds), self._fold_risks(tiles)
        by_member = added.repeat(len(self.scores) // len(added), axis=0)
        passes = None if plain.passes is None else plain.passes + by_member
        return Outputs(plain.members + by_member.reshape(plain.members.shape), passes)

    def _fold_risks(self, tiles: np.ndarray) -> np.ndarray:
        means = self._own[:, tiles] @ np.ones((len(tiles), 1)) / len(tiles)
        return self._bulk.risks(means + self._spread_scores(tiles))

    def _spread_scores(self, tiles: np.ndarray) -> np.ndarray:
        copies = np.ones((1, len(tiles)))
        folds = zip(self._places, self._bulk.usual, self._bulk.spread, strict=True)
        terms = [spread_of(at[tiles], copies, usual) * weights for at, usual, weights in folds]
        return np.array([each.sum(axis=(1, 2)) for each in terms])
