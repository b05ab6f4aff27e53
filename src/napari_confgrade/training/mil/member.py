"""Fitting one member of the ensemble: one head, from one seed, on one fold's training slides."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ModelError
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.models.losses import LOSSES
from napari_confgrade.progress import Job, Progress
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.recipes import Recipe

WIDE = 768  # features; narrower vectors are less redundant, so they get less noise added
_STOPPING_BATCH = 8
_FEWEST_STEPS = 4  # in an epoch, or a small cohort would hardly be learned
_WARM_UP_STEPS = 5
_MAX_COPIES = 20  # of a milder slide in a mixed bag
Steps = Iterator[tuple[int, float, Tensor]]  # each gradient step's epoch, learning rate and loss


@dataclass(frozen=True)
class Fitter:
    """Fits a head that pools tiles to slides in a store. `mean` and `std` standardise vectors."""

    store: BagStore
    truth: np.ndarray
    scale: Scale
    recipe: Recipe
    mean: Tensor
    std: Tensor
    rng: np.random.Generator
    noise: torch.Generator

    def fit(self, train: np.ndarray, stop: np.ndarray) -> Job[dict[str, np.ndarray]]:
        """The weights of a head that learned from the slides `train`.

        It stops early on the slides `stop`. If there are none, the learning rate falls to zero.
        """
        recipe, head_class = self.recipe, HEADS[self.recipe.member_head].load_class()
        head = head_class(len(self.mean), len(self.scale), dropout=recipe.dropout)
        parameters = head.to(self.mean.device).randomise(self.noise).parameters()
        optimiser: torch.optim.Optimizer = (
            torch.optim.RMSprop(parameters, momentum=0.5, weight_decay=recipe.weight_decay)
            if recipe.optimiser == "rmsprop"
            else torch.optim.AdamW(parameters, weight_decay=recipe.weight_decay, fused=True)
        )
        for epoch, rate, loss in self._steps(head, train, stop):
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            yield Progress("Epoch", epoch + 1, recipe.epochs)
        head.absorb(self.mean, self.std)
        arrays = head.to_arrays()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ModelError("Training gave weights that are not finite: check the features.")
        return arrays

    def _steps(self, head: Any, train: np.ndarray, stop: np.ndarray) -> Steps:
        recipe, weights = self.recipe, self.recipe.weights(self.truth[train])
        per_epoch = max(math.ceil(len(train) / recipe.batch), min(_FEWEST_STEPS, len(train)))
        best, least, best_epoch = head.state_dict(), np.inf, -1  # until copied, the live weights
        for epoch in range(recipe.epochs):
            if recipe.balanced:
                order = self.rng.choice(train, len(train), p=weights)
            else:
                order = self.rng.permutation(train)
            for step, slides in enumerate(np.array_split(order, per_epoch), epoch * per_epoch + 1):
                share = 1 if len(stop) else min(step / _WARM_UP_STEPS, 1 - epoch / recipe.epochs)
                yield epoch, share * recipe.learning_rate, self._training_loss(head, slides)
            if not len(stop):
                continue
            loss = self._stopping_loss(head, stop)
            if loss < least:
                best = {name: value.clone() for name, value in head.state_dict().items()}
                least, best_epoch = loss, epoch
            elif epoch - best_epoch >= recipe.patience:
                break
        head.load_state_dict(best)

    def _training_loss(self, head: MilHead, slides: np.ndarray) -> Tensor:
        bags = [self.store.random_view(slide, self.rng, self.recipe.max_tiles) for slide in slides]
        truth, alone, share = self.truth[slides], np.eye(len(slides)), self.recipe.mixing
        if not share:
            return self._losses(head, bags, alone, truth).mean()
        copies = np.vstack([alone, mix_bags(truth, self.rng)])
        plain, mixed = self._losses(head, bags, copies, np.tile(truth, 2)).chunk(2)
        return (1 - share) * plain.mean() + share * mixed.mean()

    @torch.no_grad()
    def _stopping_loss(self, head: MilHead, stop: np.ndarray) -> float:
        losses = []
        for slides in np.array_split(stop, math.ceil(len(stop) / _STOPPING_BATCH)):
            bags, truth = [self.store.bag(slide).vectors for slide in slides], self.truth[slides]
            losses.append(self._losses(head, bags, np.eye(len(bags)), truth, noisy=False))
        return float(torch.cat(losses).cpu().numpy() @ self.recipe.weights(self.truth[stop]))

    def _losses(
        self, head: MilHead, bags: list, copies: np.ndarray, truth: np.ndarray, noisy: bool = True
    ) -> Tensor:
        """The loss of each mixed bag, where mixed bag i holds `copies[i, j]` copies of bag j."""
        vectors, tensor = self._standardised(np.concatenate(bags)), self._tensor
        if noisy and self.recipe.jitter:
            vectors.add_(self._jitter(len(vectors)))
        counts = copies.astype(np.float32).repeat([len(bag) for bag in bags], axis=1)
        (risks,) = head(head.embed(vectors), tensor(counts), self.noise if noisy else None)
        return LOSSES[self.recipe.loss](risks, tensor(truth), tensor(self.scale.costs))

    def _jitter(self, rows: int) -> Tensor:
        spread = self.recipe.jitter * min(len(self.mean) / WIDE, 1)
        jitter = torch.empty(rows, len(self.mean), device=self.mean.device)
        return jitter.normal_(std=spread, generator=self.noise)

    def _standardised(self, vectors: np.ndarray) -> Tensor:
        return (self._tensor(vectors) - self.mean).float().div_(self.std)

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self.mean.device)


def mix_bags(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A square matrix of counts: row i mixes slide i with many copies of random milder slides.

    A slide has the grade of its worst part, so its label holds, and the head learns that a
    small lesion outweighs much milder tissue. Slides of the mildest grade mix with each other.
    """
    count = len(truth)
    milder = truth < np.maximum(truth, 1)[:, None]
    chosen = rng.random((count, count)) < rng.random((count, 1))
    copies = milder * chosen * _MAX_COPIES ** rng.random((count, 1))
    np.fill_diagonal(copies, 1)
    return copies
