"""Fitting an image head, and with it the backbone unless that is frozen."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.encoders.runtime import Runtime
from napari_confgrade.models.heads.image import ImageHead
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.training.augmenting import SHIFT_DRAWS, shift_and_scale
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.learner import Learner
from napari_confgrade.training.recipes import ImageRecipe

_DECAY, _DECAY_EPOCHS = 0.9, 50
_SAVING_MEMORY = "lower --tile-px, choose a smaller --encoder, or use --frozen"


def shifted(pixels: np.ndarray, rng: np.random.Generator, device: torch.device) -> Tensor:
    draws = rng.uniform(-1, 1, (len(pixels), SHIFT_DRAWS)).astype(np.float32)
    return shift_and_scale(*(torch.tensor(a, device=device) for a in (pixels, draws)))


class ImageFitter:
    """With a `network` to fine-tune, the store holds pixels; without one, vectors."""

    def __init__(
        self,
        store: BagStore,
        truth: np.ndarray,
        recipe: ImageRecipe,
        runtime: Runtime,
        network: nn.Module | None = None,
    ) -> None:
        self._store, self._truth, self._recipe = store, truth, recipe
        self._runtime, self._network = runtime, network

    def fit(
        self,
        head: ImageHead,
        train: np.ndarray,
        stop: np.ndarray,
        seed: int,
        checkpoint: Path | None = None,
    ) -> Job[None]:
        """Learn from the images `train`, and keep the epoch that does best on the images `stop`.

        Every draw follows from the seed and the step, so a resumed run is the same run.
        """
        recipe = self._recipe
        head.randomise(torch.Generator().manual_seed(seed)).to(self._runtime.device)
        whole = nn.ModuleList([head, self._network or nn.Identity()])
        learner = Learner(whole, self._runtime, checkpoint)
        per_epoch = math.ceil(len(train) / recipe.batch)
        notes = learner.notes = learner.notes or {"least": math.inf, "best_epoch": 0}
        if learner.steps:
            epoch = learner.steps // per_epoch
            yield Notice(f"Going on from epoch {epoch + 1}, as it was saved.", code="resuming")
        with learner.running(_SAVING_MEMORY):
            while learner.steps < per_epoch * min(
                recipe.epochs, notes["best_epoch"] + recipe.patience
            ):
                epoch, place = divmod(learner.steps, per_epoch)
                order = self._order(train, np.random.default_rng([seed, 0, epoch]))
                rng = np.random.default_rng([seed, 1, learner.steps])
                whole.train()
                loss = self._loss(head, order[place::per_epoch], rng, learner.autocast, len(train))
                learner.step(loss, recipe.learning_rate * _DECAY ** (epoch // _DECAY_EPOCHS))
                if place == per_epoch - 1:
                    whole.eval()
                    if (stopping := self._stopping_loss(head, stop)) < notes["least"]:
                        best = {name: value.clone() for name, value in whole.state_dict().items()}
                        notes.update(best=best, least=stopping, best_epoch=epoch + 1)
                learner.save_if_due()
                detail = f"epoch {epoch + 1}/{recipe.epochs}, {self._runtime}"
                if notes["best_epoch"]:
                    detail += f"; loss {notes['least']:.3f} at epoch {notes['best_epoch']}"
                yield Progress("Training", learner.steps, per_epoch * recipe.epochs, detail)
        learner.save()
        whole.load_state_dict(notes["best"])
        whole.eval()
        head.cpu()

    def _order(self, train: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(
            train, len(train), self._recipe.balanced, self._recipe.weights(self._truth[train])
        )

    def _loss(
        self,
        head: ImageHead,
        batch: np.ndarray,
        rng: np.random.Generator,
        autocast: Callable[[], torch.autocast],
        images: int,
    ) -> Tensor:
        device = self._runtime.device
        drawn = np.concatenate([self._store.draw(image, rng, 0) for image in batch])
        if self._network:
            pixels = shifted(drawn, rng, device)
            with autocast():
                vectors = self._network(pixels)
        else:
            vectors = torch.tensor(drawn, device=device)
        noise = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        truth = torch.tensor(self._truth[batch], device=device)
        return head.loss(vectors.float(), truth, noise, images)

    def _stopping_loss(self, head: ImageHead, stop: np.ndarray) -> float:
        vectors = []
        for part in np.array_split(stop, math.ceil(len(stop) / self._recipe.batch)):
            stored = np.concatenate([self._store.bag(image).vectors for image in part])
            vectors.append(self._runtime.run(self._network, stored) if self._network else stored)
        p = probabilities(head.outputs(np.concatenate(vectors), self._recipe.passes).risks)
        true = p[np.arange(len(stop)), self._truth[stop]]
        return float(-np.log(true.clip(1e-12)) @ self._recipe.weights(self._truth[stop]))
