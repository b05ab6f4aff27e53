"""Fitting one member of the ensemble."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ModelError
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.members import Members
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.models.losses import LOSSES
from napari_confgrade.progress import Job, Progress
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.recipes import Recipe

_STOPPING_BATCH = 8
_FEWEST_STEPS = 4  # in an epoch, or a small cohort would hardly be learned
_WARM_UP_STEPS = 5
WIDE = 768  # narrower vectors repeat themselves less, and so bear less jitter
_MAX_COPIES = 20  # of a milder slide in a mixed bag


@dataclass(frozen=True)
class Fitter:
    """Fits heads to slides in a store, with vectors standardised by `mean` and `std`."""

    store: BagStore
    truth: np.ndarray
    scale: Scale
    recipe: Recipe
    mean: Tensor
    std: Tensor

    def fit(self, train: np.ndarray, stop: np.ndarray, seed: int) -> Job[dict[str, np.ndarray]]:
        """Learn from the slides `train`, and keep the epoch that does best on the slides `stop`.

        With no such slides, the learning rate falls to nothing and the last epoch is kept.
        """
        recipe, device = self.recipe, self.mean.device
        rng, noise = np.random.default_rng(seed), torch.Generator(device).manual_seed(seed)
        head_class = HEADS[recipe.member_head].load_class()
        head = head_class(len(self.mean), len(self.scale), dropout=recipe.dropout).to(device)
        optimiser = self._optimiser(head.randomise(noise))
        best, least, waited, steps = head.state_dict(), np.inf, 0, 0
        for epoch in range(recipe.epochs):
            for slides in self._batches(train, rng):
                steps += 1
                if not len(stop):
                    share = min(steps / _WARM_UP_STEPS, 1 - epoch / recipe.epochs)
                    optimiser.param_groups[0]["lr"] = share * recipe.learning_rate
                optimiser.zero_grad()
                self._training_loss(head, slides, rng, noise).backward()
                optimiser.step()
                yield Progress("Epoch", epoch + 1, recipe.epochs)
            if not len(stop):
                continue
            if (loss := self._stopping_loss(head, stop)) < least:
                best = {name: value.clone() for name, value in head.state_dict().items()}
                least, waited = loss, 0
            elif (waited := waited + 1) >= recipe.patience:
                break
        head.load_state_dict(best)
        return self._stored(head)

    def _stored(self, head: Members) -> dict[str, np.ndarray]:
        head.absorb(self.mean, self.std)
        arrays = head.to_arrays()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ModelError("Training gave weights that are not finite: check the features.")
        return arrays

    def _optimiser(self, head: Members) -> torch.optim.Optimizer:
        rate, decay = self.recipe.learning_rate, self.recipe.weight_decay
        if self.recipe.optimiser == "rmsprop":
            return torch.optim.RMSprop(head.parameters(), rate, momentum=0.5, weight_decay=decay)
        return torch.optim.AdamW(head.parameters(), rate, weight_decay=decay, fused=True)

    def _batches(self, train: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        if self.recipe.balanced:
            order = rng.choice(train, len(train), p=self.recipe.weights(self.truth[train]))
        else:
            order = rng.permutation(train)
        count = max(-(-len(train) // self.recipe.batch), min(_FEWEST_STEPS, len(train)))
        yield from np.array_split(order, count)

    def _training_loss(
        self, head: MilHead, slides: np.ndarray, rng: np.random.Generator, noise: torch.Generator
    ) -> Tensor:
        bags = [self.store.draw(slide, rng, self.recipe.max_tiles) for slide in slides]
        truth, alone, share = self.truth[slides], np.eye(len(slides)), self.recipe.mixing
        if not share:
            return self._losses(head, bags, alone, truth, noise).mean()
        copies = np.vstack([alone, mix_bags(truth, rng)])
        plain, mixed = self._losses(head, bags, copies, np.tile(truth, 2), noise).chunk(2)
        return (1 - share) * plain.mean() + share * mixed.mean()

    @torch.no_grad()
    def _stopping_loss(self, head: MilHead, stop: np.ndarray) -> float:
        losses = []
        for slides in np.array_split(stop, -(-len(stop) // _STOPPING_BATCH)):
            bags = [self.store.bag(slide).vectors for slide in slides]
            losses.append(self._losses(head, bags, np.eye(len(bags)), self.truth[slides], None))
        return float(torch.cat(losses).cpu().numpy() @ self.recipe.weights(self.truth[stop]))

    def _losses(
        self,
        head: MilHead,
        bags: list[np.ndarray],
        copies: np.ndarray,
        truth: np.ndarray,
        noise: torch.Generator | None,
    ) -> Tensor:
        """A loss for each row of `copies`, which says how often it holds each of the `bags`."""
        vectors, tensor = self._standardised(np.concatenate(bags)), self._tensor
        if noise is not None and self.recipe.jitter:
            vectors.add_(self._jitter(torch.empty_like(vectors), noise))
        counts = copies.astype(np.float32).repeat([len(bag) for bag in bags], axis=1)
        (risks,) = head(head.embed(vectors), tensor(counts), noise)
        return LOSSES[self.recipe.loss](risks, tensor(truth), tensor(self.scale.costs))

    def _jitter(self, into: Tensor, noise: torch.Generator) -> Tensor:
        spread = self.recipe.jitter * min(len(self.mean) / WIDE, 1)
        return into.normal_(std=spread, generator=noise)

    def _standardised(self, vectors: np.ndarray) -> Tensor:
        return (self._tensor(vectors) - self.mean).float().div_(self.std)

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self.mean.device)


def mix_bags(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each slide among many copies of some milder ones, as a square matrix of copies.

    A slide has the grade of its worst part, so its label holds, and the head learns that a
    small lesion outweighs a lot of milder tissue. The mildest slides join their equals.
    """
    count = len(truth)
    milder = truth < np.maximum(truth, 1)[:, None]
    chosen = rng.random((count, count)) < rng.random((count, 1))
    copies = milder * chosen * _MAX_COPIES ** rng.random((count, 1))
    np.fill_diagonal(copies, 1)
    return copies
