"""Fitting one member of the lesion head, which learns from single tiles."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from napari_confgrade.models.heads.lesion import LesionHead
from napari_confgrade.models.losses import LOSSES, LOSSES_AT_MOST
from napari_confgrade.results.support import SUPPORT, leads_or_worse
from napari_confgrade.training.bag_store import UNKNOWN
from napari_confgrade.training.mil.member import WIDE, Fitter, Steps

_TILES_EACH, _MOST_EACH = 8, 64  # from each part in a step; more while there are many candidates
_FEWEST_STEPS = 8  # in an epoch, or a small cohort would hardly be learned
_WARM_UP_STEPS = 10
# A part's weight is its tile count to this power: a large slide shows more, but is one patient.
_BY_SIZE = 0.6
_BALANCE = 0.25  # of the way to equal grades; more finds lesions in most benign slides
_CANDIDATES_PER_ROOT = 1.5  # times the root of a part's tiles, once the search has narrowed
_NARROWING = 0.15, 0.4  # shares of the steps, between which the search narrows from all tiles
_JITTER_EACH = 128  # rows for each part in a step; made once, as that takes longer than a step
_SCORED_AT_ONCE = 1024  # tiles
# Vectors, their grades, and whether each has exactly that grade or only none worse.
_Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class _Part:
    """A slide's tiles that share a label. If `sure` all have the `grade`; otherwise only some."""

    slide: int
    grade: int
    tiles: np.ndarray
    views: np.ndarray  # the view that each tile is from
    weight: float
    sure: bool


class LesionFitter(Fitter):
    """Fits a classifier of tiles from slide labels and any outlines.

    Outlined tiles have the outline's grade, and all tiles of a mildest-grade slide have that grade.
    In other slides, the most suspicious tiles take the slide's grade, and the rest are no worse.
    """

    def _steps(self, head: LesionHead, train: np.ndarray, stop: np.ndarray) -> Steps:
        recipe, mildest = self.recipe, self.truth[train].min()
        parts = [part for slide in train for part in self._parts(slide, mildest)]
        weights = np.array([part.weight for part in parts])
        grades, searched = np.array([p.grade for p in parts]), np.array([not p.sure for p in parts])
        # If most lesions have no outline, mine the benign slides for suspicious tiles too.
        # Otherwise odd-looking benign tissue would only ever be sampled as another slide's lesion.
        if 2 * searched.sum() > (grades > grades.min()).sum():
            searched |= grades == grades.min()
        if recipe.balanced:
            weights /= np.bincount(grades, weights)[grades] ** _BALANCE
        weights /= weights.sum()
        jitter, costs = self._jitter(_JITTER_EACH * recipe.batch), self._tensor(self.scale.costs)
        # Fewer features add up to less, so each must move further.
        rate = recipe.learning_rate * max(WIDE / len(self.mean), 1) ** 0.5
        per_epoch = max(2 * len(train) // recipe.batch, _FEWEST_STEPS)
        steps = per_epoch * recipe.epochs
        for step in range(steps):
            chosen = self.rng.choice(len(parts), recipe.batch, p=weights)
            batches = [self._any_tiles(parts[number]) for number in chosen[~searched[chosen]]]
            if to_search := [parts[number] for number in chosen[searched[chosen]]]:
                narrowed = float(np.interp((step + 1) / steps, _NARROWING, [0, 1]))
                batches.append(self._suspicious_tiles(head, to_search, narrowed))
            vectors, truth, exact = map(np.concatenate, zip(*batches, strict=True))
            start = self.rng.integers(len(jitter) - len(vectors))
            rows = self._standardised(vectors).add_(jitter[start : start + len(vectors)])
            given = head(rows, self.noise)[0], self._tensor(truth), costs
            losses = LOSSES[recipe.loss](*given), LOSSES_AT_MOST[recipe.loss](*given)
            share = min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
            yield step // per_epoch, share * rate, torch.where(self._tensor(exact), *losses).mean()

    def _parts(self, slide: int, mildest: int) -> list[_Part]:
        by_view, grade = self.store.labels(slide), self.truth[slide]
        views = np.repeat(np.arange(len(by_view)), list(map(len, by_view)))
        labels, parts = np.concatenate(by_view), []
        if grade == mildest:
            labels = np.where(labels == UNKNOWN, grade, labels)
        for label in np.unique(labels).tolist():
            tiles, sure = np.flatnonzero(labels == label), label != UNKNOWN
            if sure or grade not in labels:
                weight = (len(tiles) / len(by_view)) ** _BY_SIZE
                parts.append(
                    _Part(slide, label if sure else grade, tiles, views[tiles], weight, sure)
                )
        return parts

    def _any_tiles(self, part: _Part) -> _Batch:
        tiles = part.tiles[self.rng.integers(len(part.tiles), size=_TILES_EACH)]
        vectors = self.store.rows(part.slide, tiles)
        return vectors, np.full(_TILES_EACH, part.grade), np.ones(_TILES_EACH, bool)

    def _bag_of(self, part: _Part) -> np.ndarray:
        """The part's vectors in one random view, subsampled to the recipe's `max_tiles`."""
        tiles = part.tiles[part.views == part.views[self.rng.integers(len(part.views))]]
        if 0 < self.recipe.max_tiles < len(tiles):
            tiles = self.rng.choice(tiles, self.recipe.max_tiles, replace=False)
        return self.store.rows(part.slide, tiles)

    def _suspicious_tiles(self, head: LesionHead, parts: list[_Part], narrowed: float) -> _Batch:
        """From each part, tiles that the head suspects of its grade, and a few taken at random."""
        bags = [self._bag_of(part) for part in parts]
        vectors, sizes = np.concatenate(bags), np.array(list(map(len, bags)))
        grades = np.repeat([part.grade for part in parts], sizes)
        sure = np.repeat([part.sure for part in parts], sizes)
        with torch.no_grad():
            blocks = np.array_split(vectors, math.ceil(len(vectors) / _SCORED_AT_ONCE))
            risks = torch.cat([head(self._standardised(block))[0] for block in blocks])
        leads = leads_or_worse(risks.cpu().numpy())[np.arange(len(vectors)), (grades - 1).clip(0)]
        suspects = sample_suspects(leads, sure, sizes, narrowed, self.rng)
        ends = sizes.cumsum()
        others = self.rng.integers(ends - sizes, ends, (_TILES_EACH // 2, len(parts))).ravel()
        rows = np.append(suspects, others)
        exact = np.append(np.ones(len(suspects), bool), sure[others])
        return vectors[rows], grades[rows], exact


def sample_suspects(
    leads: np.ndarray,
    sure: np.ndarray,
    sizes: np.ndarray,
    narrowed: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample tile indices from bags of these `sizes`, laid end to end, favouring high `leads`.

    With `narrowed` 0 every tile is a candidate, as an untrained head's guesses would only
    reinforce themselves. With 1, only a bag's few highest are, each as likely as the head finds
    its grade; candidates whose label is `sure` are equally likely.
    """
    bags = np.repeat(np.arange(len(sizes)), sizes)
    fewest = np.minimum(_CANDIDATES_PER_ROOT * sizes**0.5, SUPPORT)
    counts = np.minimum(narrowed * fewest + (1 - narrowed) * sizes, sizes).astype(int).clip(1)
    ranks = np.arange(len(leads)) - (sizes.cumsum() - sizes)[bags]
    candidates = np.lexsort((-leads, bags))[ranks < counts[bags]]
    chances = expit(leads[candidates].astype(float)).clip(1e-6) ** narrowed
    running = np.append(0, np.where(sure[candidates], 1, chances).cumsum())
    # Each sample is a random point on its own bag's stretch of the running total.
    ends, samples = counts.cumsum(), counts.clip(_TILES_EACH, _MOST_EACH)
    first, last = (ends - counts).repeat(samples), ends.repeat(samples) - 1
    points = running[first] + rng.random(len(first)) * (running[last + 1] - running[first])
    return candidates[(running.searchsorted(points, side="right") - 1).clip(first, last)]
