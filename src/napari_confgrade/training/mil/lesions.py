"""Fitting one member of the lesion head, which learns from single tiles."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from napari_confgrade.models.heads.lesion import LesionHead
from napari_confgrade.models.losses import LOSSES, LOSSES_AT_MOST
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.support import SUPPORT, leads_or_worse
from napari_confgrade.training.bag_store import UNKNOWN
from napari_confgrade.training.mil.member import WIDE, Fitter

_TILES_EACH, _MOST_EACH = 8, 64  # from each part in a step; more while there are many witnesses
_FEWEST_STEPS = 8  # in an epoch, or a small cohort would hardly be learned
_WARM_UP_STEPS = 10
# A part weighs as its tiles to this power: a whole slide shows more than a field, but one patient.
_BY_SIZE = 0.6
_BALANCE = 0.25  # of the way to equal grades; more finds lesions in most benign slides
_WITNESSES_PER_ROOT = 1.5
_NARROWING = 0.15, 0.4  # shares of the steps, between which witnesses go from all tiles to so many
# Rows for each part in a step. They are drawn once, as that takes longer than a step.
_NOISE_EACH = 128


@dataclass(frozen=True, eq=False)
class _Part:
    """A slide's tiles of one grade, as rows of (view, tile). If not `sure`, only some have it."""

    slide: int
    grade: int
    tiles: np.ndarray
    views: int
    sure: bool
    searched: bool = False  # for its most suspicious tiles


@dataclass(frozen=True)
class LesionFitter(Fitter):
    """Labels are constraints on tiles.

    An outline grades those in it, and a slide of the mildest grade all of its own. Any other slide
    says that no tile is worse than its grade, and that its most suspicious ones have it.
    """

    def fit(self, train: np.ndarray, stop: np.ndarray, seed: int) -> Job[dict[str, np.ndarray]]:
        recipe, device = self.recipe, self.mean.device
        rng, noise = np.random.default_rng(seed), torch.Generator(device).manual_seed(seed)
        head = LesionHead(len(self.mean), len(self.scale), dropout=recipe.dropout).to(device)
        optimiser = self._optimiser(head.randomise(noise))
        parts = [part for slide in train for part in self._parts(slide, self.truth[train].min())]
        parts = _evenly_searched(parts)
        weights = self._weights(parts)
        jitter = self._jitter(
            torch.empty(_NOISE_EACH * recipe.batch, len(self.mean), device=device), noise
        )
        # Fewer features add up to less, so each must move further.
        rate = recipe.learning_rate * max(WIDE / len(self.mean), 1) ** 0.5
        each = max(2 * len(train) // recipe.batch, _FEWEST_STEPS)
        for step in range(steps := each * recipe.epochs):
            share = min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
            optimiser.param_groups[0]["lr"] = share * rate
            early = float(np.interp((step + 1) / steps, _NARROWING, [1, 0]))
            chosen = rng.choice(len(parts), recipe.batch, p=weights)
            drawn = [self._draw(head, parts[number], early, rng) for number in chosen]
            vectors, grades, exact = map(np.concatenate, zip(*drawn, strict=True))
            start = rng.integers(len(jitter) - len(vectors))
            rows = self._standardised(vectors).add_(jitter[start : start + len(vectors)])
            (risks,) = head(rows, noise)
            optimiser.zero_grad()
            self._loss(risks, self._tensor(grades), self._tensor(exact)).backward()
            optimiser.step()
            yield Progress("Epoch", step // each + 1, recipe.epochs)
        return self._stored(head)

    def _parts(self, slide: int, mildest: int) -> list[_Part]:
        views, grade = self.store.labels(slide), self.truth[slide]
        tiles = np.array([(v, tile) for v, each in enumerate(views) for tile in range(len(each))])
        labels = np.concatenate(views)
        if grade == mildest:
            labels = np.where(labels == UNKNOWN, grade, labels)
        parts = [
            _Part(slide, label, tiles[labels == label], len(views), sure=True)
            for label in np.setdiff1d(labels, UNKNOWN).tolist()
        ]
        if grade not in labels and UNKNOWN in labels:
            parts.append(_Part(slide, grade, tiles[labels == UNKNOWN], len(views), sure=False))
        return parts

    def _weights(self, parts: list[_Part]) -> np.ndarray:
        weights = np.array([len(part.tiles) / part.views for part in parts]) ** _BY_SIZE
        if self.recipe.balanced:
            grades = [part.grade for part in parts]
            weights /= np.bincount(grades, weights)[grades] ** _BALANCE
        return weights / weights.sum()

    def _draw(
        self, head: LesionHead, part: _Part, early: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Vectors, their grade, and whether each has exactly that grade or only no worse."""
        if part.sure and not part.searched:
            vectors = self.store.rows(part.slide, rng.choice(part.tiles, _TILES_EACH))
            return vectors, np.full(_TILES_EACH, part.grade), np.ones(_TILES_EACH, bool)
        of_view = part.tiles[part.tiles[:, 0] == rng.choice(part.tiles[:, 0])]
        chosen = rng.permutation(of_view)[: self.recipe.max_tiles or None]
        vectors = self.store.rows(part.slide, chosen)
        with torch.no_grad():
            suspicion = leads_or_worse(head(self._standardised(vectors))[0].cpu().numpy())
        own = suspicion[:, max(part.grade - 1, 0)]
        # At first any tile may be the lesion: an untrained head's suspicions would only harden.
        fewest = min(_WITNESSES_PER_ROOT * len(vectors) ** 0.5, SUPPORT)
        witnesses = np.argsort(-own)[: int(np.interp(early, [0, 1], [fewest, len(vectors)]))]
        chances = expit(own[witnesses].astype(float)).clip(1 if part.sure else 1e-6) ** (1 - early)
        count = int(np.clip(len(witnesses), _TILES_EACH, _MOST_EACH))
        rows = rng.choice(witnesses, count, p=chances / chances.sum())
        rows = np.append(rows, rng.integers(len(vectors), size=_TILES_EACH // 2))
        exact = part.sure | (np.arange(len(rows)) < count)
        return vectors[rows], np.full(len(rows), part.grade), exact

    def _loss(self, risks: Tensor, grades: Tensor, exact: Tensor) -> Tensor:
        given = risks, grades, self._tensor(self.scale.costs)
        name = self.recipe.loss
        return torch.where(exact, LOSSES[name](*given), LOSSES_AT_MOST[name](*given)).mean()


def _evenly_searched(parts: list[_Part]) -> list[_Part]:
    """Where most lesions must be searched for, so are the benign slides, or their odd tiles would
    only ever be met as some other slide's lesion."""
    mildest = min(part.grade for part in parts)
    if 2 * sum(not part.sure for part in parts) <= sum(part.grade > mildest for part in parts):
        return parts
    return [replace(part, searched=part.grade == mildest) for part in parts]
