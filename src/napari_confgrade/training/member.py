"""Fitting one member of the ensemble."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ModelError
from napari_confgrade.models.head import Head
from napari_confgrade.models.losses import LOSSES
from napari_confgrade.progress import Job, Progress
from napari_confgrade.training.recipes import Recipe
from napari_confgrade.training.shelf import Shelf

_STOPPING_BATCH = 8


@dataclass(frozen=True)
class Fitter:
    """Fits heads to slides on a shelf, with vectors standardised by `mean` and `std`."""

    shelf: Shelf
    truth: np.ndarray
    scale: Scale
    recipe: Recipe
    mean: Tensor
    std: Tensor

    def fit(self, train: np.ndarray, stop: np.ndarray, seed: int) -> Job[dict[str, np.ndarray]]:
        """Learn from the slides `train`, and keep the epoch that does best on the slides `stop`."""
        recipe, device = self.recipe, self.mean.device
        rng, noise = np.random.default_rng(seed), torch.Generator(device).manual_seed(seed)
        head = Head(len(self.mean), len(self.scale), dropout=recipe.dropout).to(device)
        optimiser = self._optimiser(head.randomise(noise))
        best, least, waited = {}, np.inf, 0
        for epoch in range(recipe.epochs):
            order = rng.permutation(train)
            if recipe.balanced:
                order = rng.choice(train, len(train), p=self._weights(train))
            for start in range(0, len(order), recipe.batch):
                slides = order[start : start + recipe.batch]
                bags = [self._draw(slide, train, rng) for slide in slides]
                optimiser.zero_grad()
                self._losses(head, bags, slides, noise).mean().backward()
                optimiser.step()
                yield Progress("Epoch", epoch + 1, recipe.epochs)
            loss = self._stopping_loss(head, stop)
            if loss < least:
                best = {name: value.clone() for name, value in head.state_dict().items()}
                least, waited = loss, 0
            elif (waited := waited + 1) >= recipe.patience:
                break
        if not best:
            raise ModelError("Training gave a loss that is not finite: check the features.")
        head.load_state_dict(best)
        head.absorb(self.mean, self.std)
        return head.to_arrays()

    def _optimiser(self, head: Head) -> torch.optim.Optimizer:
        rate, decay = self.recipe.learning_rate, self.recipe.weight_decay
        if self.recipe.optimiser == "rmsprop":
            return torch.optim.RMSprop(head.parameters(), rate, momentum=0.5, weight_decay=decay)
        return torch.optim.AdamW(head.parameters(), rate, weight_decay=decay, fused=True)

    def _weights(self, slides: np.ndarray) -> np.ndarray:
        """Weights that sum to 1, and give each grade the same share if the recipe is balanced."""
        truth = self.truth[slides]
        weights = 1 / np.bincount(truth)[truth] if self.recipe.balanced else np.ones(len(truth))
        return weights / weights.sum()

    def _draw(self, slide: int, train: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A slide's tiles, at times among those of slides that are no worse.

        A slide has the grade of its worst part, so the label holds, and the head learns
        that a small lesion outweighs a lot of milder tissue.
        """
        limit = self.recipe.max_tiles
        own = self.shelf.draw(slide, rng, limit)
        if rng.random() >= self.recipe.mixing:
            return own
        milder = train[self.truth[train] < max(self.truth[slide], 1)]
        others = rng.choice(milder, rng.integers(1, 5)) if len(milder) else []
        return np.concatenate([own, *(self.shelf.draw(o, rng, -(-limit // 4)) for o in others)])

    def _losses(
        self, head: Head, bags: list[np.ndarray], slides: np.ndarray, noise: torch.Generator | None
    ) -> Tensor:
        def tensor(values: object) -> Tensor:
            return torch.as_tensor(values, device=self.mean.device)

        vectors = (tensor(np.concatenate(bags)).float() - self.mean) / self.std
        membership = np.eye(len(bags), dtype=bool).repeat([len(bag) for bag in bags], axis=1)
        (risks,) = head(head.embed(vectors), tensor(membership), noise)
        return LOSSES[self.recipe.loss](risks, tensor(self.truth[slides]), tensor(self.scale.costs))

    @torch.no_grad()
    def _stopping_loss(self, head: Head, stop: np.ndarray) -> float:
        losses = [
            self._losses(head, [self.shelf.bag(slide).vectors for slide in slides], slides, None)
            for slides in np.array_split(stop, -(-len(stop) // _STOPPING_BATCH))
        ]
        return float(torch.cat(losses).cpu().numpy() @ self._weights(stop))
