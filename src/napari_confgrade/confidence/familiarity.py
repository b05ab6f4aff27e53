"""Out-of-distribution detection: a novelty score for tiles unlike the training tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import compress
from typing import Self

import numpy as np

MAX_AXES = 256
_EDGE = 0.5
_TILES_AT_ONCE = 1024
_LAB_AXES, _LAB_FOLDS = 128, 5
_LAB_SHARE = 0.9  # the share of a lab's held-out slides and tiles that its limits let pass
_LAB_MARGIN = 1.1  # widens those limits, since a few dozen slides place them only roughly
_LAB_SLACK = 1.75  # caps the residual limit, in model cuts, so that outliers cannot inflate it
_LAB_UNEXPLAINED = 0.8  # caps the limit on the share of a residual that is left unexplained


@dataclass(frozen=True, eq=False)
class Lab:
    """What another lab's tiles look like, so that a model can treat them as familiar.

    A tile must be near two PCA subspaces, each stored as its mean and then its axes: `whole`, of
    the lab's standardised features, and `rest`, of their residuals off the training axes. A third
    limit, which older models lack, is on the share of the residual that `rest` leaves unexplained.
    `scales` rescale the distances so that each limit falls at the model's novelty cut.
    """

    whole: np.ndarray
    rest: np.ndarray
    scales: np.ndarray

    def distances(self, whole: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Each tile's distance for each limit, (limits, tiles), from features and residuals."""
        left = _distance(rest, self.rest)
        share = left / np.square(rest).mean(axis=1).clip(1e-12)
        return np.stack([_distance(whole, self.whole), left, share])[: len(self.scales)]

    def novelty(self, whole: np.ndarray, rest: np.ndarray) -> np.ndarray:
        distances = self.distances(whole, rest)
        scores = self.scales * distances
        scores[2:] = scores[2:].clip(max=distances[1])  # no share matters if little is left
        return scores.max(axis=0)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """A PCA of the training tiles' features, which scores a tile's novelty by its residual.

    A tile with little tissue has noisy features, so its novelty is multiplied by its share of
    tissue to the power of `edge`, which is 0 in models of formats 1 and 2.
    """

    mean: np.ndarray
    std: np.ndarray
    axes: np.ndarray
    labs: tuple[Lab, ...] = ()
    edge: float = 0.0

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self:
        mean, std = standardisation(vectors)
        z = (vectors - mean) / std
        count = min(MAX_AXES, min(z.shape) // 4)  # most directions must be left over
        if len(z) < z.shape[1]:
            axes = principal_subspace(z, count)[1:]
        else:
            axes = np.linalg.eigh(z.T @ z).eigenvectors.T[::-1][:count]
        return cls(mean, std, axes.astype(np.float16), edge=_EDGE)

    def novelty(self, vectors: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
        """Each tile's mean squared PCA residual, or its distance from a known lab if less.

        `shares` holds the share of each tile that is tissue.
        """
        parts, weights = [], np.ones(len(vectors)) if shares is None else shares**self.edge
        for start in range(0, len(vectors), _TILES_AT_ONCE):
            block = slice(start, start + _TILES_AT_ONCE)
            whole, rest = self._project(vectors[block])
            scores = [lab.novelty(whole, rest) for lab in self.labs]
            parts.append(np.min([np.square(rest).mean(axis=1) * weights[block], *scores], axis=0))
        return np.concatenate(parts).astype(np.float32)

    def with_lab(self, bags: Sequence[np.ndarray], patients: np.ndarray, cut: float) -> Self:
        """A copy that also treats tiles like those in `bags`, another lab's slides, as familiar.

        Its limits are cross-validated by patient, so it takes two patients or more. `cut` is the
        model's novelty cut.
        """
        projected = [self._project(bag) for bag in bags]

        def fitted(among: np.ndarray, scales: np.ndarray) -> Lab:
            parts = zip(*compress(projected, among), strict=True)
            whole, rest = (principal_subspace(np.vstack(part)) for part in parts)
            return Lab(whole, rest, scales)

        folds = np.unique(patients, return_inverse=True)[1] % _LAB_FOLDS
        unseen = []
        for fold in np.unique(folds):
            lab = fitted(folds != fold, np.ones((3, 1)))
            unseen += [lab.distances(*slide) for slide in compress(projected, folds == fold)]
        distances = np.concatenate([tiles[0] for tiles in unseen])
        whole = _LAB_MARGIN * np.quantile(distances, _LAB_SHARE)
        medians = [np.median(tiles[1:], axis=1) for tiles in unseen]
        rest, share = _LAB_MARGIN * np.quantile(medians, _LAB_SHARE, axis=0)
        capped = whole, min(rest, _LAB_SLACK * cut), min(share, _LAB_UNEXPLAINED)
        limits = np.array(capped)[:, None].clip(1e-6 * cut)
        return replace(self, labs=(*self.labs, fitted(folds >= 0, cut / limits)))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"mean": self.mean, "std": self.std, "axes": self.axes}
        arrays["edge"] = np.array([self.edge])
        for number, lab in enumerate(self.labs):
            arrays |= {f"lab{number}.{name}": array for name, array in vars(lab).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        labs: list[Lab] = []
        while f"lab{len(labs)}.scales" in arrays:
            labs.append(Lab(*(arrays[f"lab{len(labs)}.{field.name}"] for field in fields(Lab))))
        edge = arrays["edge"].item() if "edge" in arrays else 0.0
        return cls(arrays["mean"], arrays["std"], arrays["axes"], tuple(labs), edge)

    def _project(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, axes = (vectors - self.mean) / self.std, self.axes.astype(np.float32)
        return z, z - z @ axes.T @ axes


def standardisation(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation, with a floor for nearly constant features."""
    vectors = vectors.astype(np.float32)
    std = vectors.std(axis=0)
    return vectors.mean(axis=0), np.maximum(std, max(0.05 * float(std.mean()), 1e-4))


def principal_subspace(vectors: np.ndarray, most: int = _LAB_AXES) -> np.ndarray:
    """The vectors' mean, and then at most `most` of their principal axes, a row each."""
    mean = vectors.mean(axis=0, dtype=float)
    centred = vectors - mean
    # By the tiles' Gram matrix, which is far quicker than an SVD of wide vectors.
    spread, mixtures = np.linalg.eigh(centred @ centred.T)
    used = np.flatnonzero(spread > 1e-9 * spread[-1])[::-1][: min(most, len(mean) // 4)]
    axes = (mixtures[:, used] / np.sqrt(spread[used])).T @ centred
    return np.vstack([mean, axes]).astype(np.float32)


def _distance(vectors: np.ndarray, subspace: np.ndarray) -> np.ndarray:
    centred, axes = vectors - subspace[0], subspace[1:]
    return np.square(centred - centred @ axes.T @ axes).mean(axis=1)
