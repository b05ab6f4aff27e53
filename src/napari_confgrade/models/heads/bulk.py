"""Attention, plus a linear reading of the whole bag, for cohorts in which the bulk decides."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.models.heads.attention import AttentionHead
from napari_confgrade.models.heads.members import stack_members
from napari_confgrade.models.heads.mil import BagOutput, MilHead

_PREFIX = "bulk."
_USUAL_TILES = 2  # a bag's covariance starts from that many tiles of the usual one
_TILES_AT_ONCE = 4096


def spread_of(places: np.ndarray, copies: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The square root of each bag's covariance: (bags, axes, axes).

    `places` is (tiles, axes), and `copies` (bags, tiles) counts each tile in each bag.
    The root grows as a standard deviation does, so one odd tile cannot swamp it.
    """
    counts = copies.sum(axis=1, dtype=float)[:, None, None]
    centred = places - places.mean(axis=0)
    sums = (copies @ centred)[:, None]
    scatter = np.stack([centred.T * row @ centred for row in copies]) - sums.mT * sums / counts
    values, vectors = np.linalg.eigh((scatter + _USUAL_TILES * usual) / (counts - 1 + _USUAL_TILES))
    return vectors * np.sqrt(values.clip(0))[:, None] @ vectors.mT


@dataclass(frozen=True)
class Bulk:
    """One score for each fold, linear in a bag's mean and spread, and cut into grades."""

    own: np.ndarray  # (folds, width): weighs the mean vector
    axes: np.ndarray  # (folds, width, axes): those along which the spread is taken
    usual: np.ndarray  # (folds, axes, axes): the covariance within a usual bag
    spread: np.ndarray  # (folds, axes, axes): weighs the spread
    slopes: np.ndarray  # (folds, grades): the risks are offsets + slopes × score
    offsets: np.ndarray

    def risks(self, scores: np.ndarray) -> np.ndarray:
        """(folds, bags) to (folds, bags, grades)."""
        risks = self.offsets[:, None] + self.slopes[:, None] * scores[..., None]
        return (risks - risks.mean(axis=-1, keepdims=True)).astype(np.float32)


@dataclass(frozen=True)
class BulkHead:
    """The risks of the two parts add up. Each fold's members share one bulk score."""

    attention: MilHead
    bulk: Bulk

    def read(self, vectors: np.ndarray, passes: int = 0) -> "BulkOutput":
        return BulkOutput(self.attention.read(vectors, passes), self.bulk, vectors)

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {_PREFIX + name: array.astype(np.float32) for name, array in vars(self.bulk).items()}
        return self.attention.to_arrays() | own

    @classmethod
    def load(
        cls, arrays: dict[str, np.ndarray], *, width: int, grades: int, members: int, dropout: float
    ) -> Self:
        rest = dict(arrays)
        try:
            bulk = Bulk(*(rest.pop(_PREFIX + part.name).astype(float) for part in fields(Bulk)))
            folds, _, axes = bulk.axes.shape
        except (KeyError, ValueError) as error:
            raise RuntimeError("the bulk score's weights are incomplete") from error
        wanted = (width,), (width, axes), (axes, axes), (axes, axes), (grades,), (grades,)
        shapes = [array.shape for array in vars(bulk).values()]
        if not folds or members % folds or shapes != [(folds, *shape) for shape in wanted]:
            raise RuntimeError("the bulk score's weights have the wrong shapes")
        size = {"width": width, "grades": grades, "members": members}
        return cls(AttentionHead.load(rest, **size, dropout=dropout), bulk)

    @classmethod
    def join(cls, parts: Sequence[dict[str, np.ndarray]], *, dropout: float) -> Self:
        arrays, size = stack_members(parts)
        return cls.load(arrays, **size, dropout=dropout)


class BulkOutput:
    def __init__(self, attended: BagOutput, bulk: Bulk, vectors: np.ndarray) -> None:
        self._attended, self._bulk = attended, bulk
        blocks = np.array_split(vectors, -(-len(vectors) // _TILES_AT_ONCE))
        self._own = np.hstack([bulk.own @ block.T for block in blocks])
        self._places = np.hstack([block @ bulk.axes for block in blocks])
        alone = self._own + self._spread_scores(np.array([0]), np.ones((1, 1)))
        self.tile_risks: np.ndarray = attended.tile_risks + bulk.risks(alone).mean(axis=0)

    @property
    def scores(self) -> np.ndarray:
        return self._attended.scores

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        return self._attended.risks(tiles) + self._fold_risks(tiles).mean(axis=0)[0]

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        plain, added = self._attended.outputs(tiles, folds=folds), self._fold_risks(tiles)
        by_member = added.repeat(len(self.scores) // len(added), axis=0)
        passes = None if plain.passes is None else plain.passes + by_member
        return Outputs(plain.members + by_member.reshape(plain.members.shape), passes)

    def _fold_risks(self, tiles: np.ndarray, copies: np.ndarray | None = None) -> np.ndarray:
        copies = np.ones((1, len(tiles))) if copies is None else copies
        means = self._own[:, tiles] @ copies.T / copies.sum(axis=1)
        return self._bulk.risks(means + self._spread_scores(tiles, copies))

    def _spread_scores(self, tiles: np.ndarray, copies: np.ndarray) -> np.ndarray:
        folds = zip(self._places, self._bulk.usual, self._bulk.spread, strict=True)
        return np.array(
            [
                (spread_of(places[tiles], copies, usual) * weights).sum(axis=(1, 2))
                for places, usual, weights in folds
            ]
        )
