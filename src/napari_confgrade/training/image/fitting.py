"""Fitting an image head, and with it the backbone unless that is frozen."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.encoders.runtime import Runtime
from napari_confgrade.models.heads.image import ImageHead
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.training.augmenting import SHIFT_AMOUNTS, shift_and_scale
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.learner import Learner
from napari_confgrade.training.recipes import ImageRecipe

_DECAY, _DECAY_EPOCHS = 0.9, 50
_SAVING_MEMORY = "lower --tile-px, choose a smaller --encoder, or use --frozen"


def shifted(pixels: np.ndarray, rng: np.random.Generator, device: str | torch.device) -> Tensor:
    """The images, each shifted and zoomed at random, as a tensor on the device."""
    amounts = rng.uniform(-1, 1, (len(pixels), SHIFT_AMOUNTS)).astype(np.float32)
    return shift_and_scale(*(torch.tensor(a, device=device) for a in (pixels, amounts)))


@dataclass(frozen=True)
class ImageFitter:
    """Fits a head to the store's images: pixels if a `network` is fine-tuned too, else vectors."""

    store: BagStore
    truth: np.ndarray
    recipe: ImageRecipe
    runtime: Runtime
    network: nn.Module | None = None

    def fit(
        self,
        head: ImageHead,
        train: np.ndarray,
        stop: np.ndarray,
        seed: int,
        checkpoint: Path | None = None,
    ) -> Job[None]:
        """Learn from the images `train`, and keep the epoch that does best on the images `stop`.

        All randomness follows from the seed and the step, so a resumed run is the same run.
        """
        recipe, weights = self.recipe, self.recipe.weights(self.truth[train])
        head.randomise(torch.Generator().manual_seed(seed)).to(self.runtime.device)
        whole = nn.ModuleList([head, self.network or nn.Identity()])
        learner = Learner(whole, self.runtime, checkpoint)
        per_epoch = math.ceil(len(train) / recipe.batch)
        notes = learner.notes = learner.notes or {"least": math.inf, "best_epoch": 0}
        if learner.steps:
            yield Notice(f"Resuming from epoch {learner.steps // per_epoch + 1}.", code="resuming")
        with learner.running(_SAVING_MEMORY):
            while learner.steps < per_epoch * min(
                recipe.epochs, notes["best_epoch"] + recipe.patience
            ):
                epoch, place = divmod(learner.steps, per_epoch)
                whole.train()
                rng = np.random.default_rng([seed, 0, epoch])
                order = rng.choice(train, len(train), recipe.balanced, weights)
                loss = self._loss(head, order[place::per_epoch], len(train), seed, learner)
                learner.step(loss, recipe.learning_rate * _DECAY ** (epoch // _DECAY_EPOCHS))
                if place == per_epoch - 1:
                    whole.eval()
                    stopping = self._stopping_loss(head, stop)
                    if stopping < notes["least"]:
                        best = {name: value.clone() for name, value in whole.state_dict().items()}
                        notes.update(best=best, least=stopping, best_epoch=epoch + 1)
                learner.save_if_due()
                detail = f"epoch {epoch + 1}/{recipe.epochs}, {self.runtime}"
                if notes["best_epoch"]:
                    detail += f"; loss {notes['least']:.3f} at epoch {notes['best_epoch']}"
                yield Progress("Training", learner.steps, per_epoch * recipe.epochs, detail)
        learner.save()
        whole.load_state_dict(notes["best"])
        whole.eval()
        head.cpu()

    def _loss(
        self, head: ImageHead, batch: np.ndarray, total: int, seed: int, learner: Learner
    ) -> Tensor:
        """The loss on augmented views of the images `batch`, out of `total` training images."""
        device, rng = self.runtime.device, np.random.default_rng([seed, 1, learner.steps])
        stored = np.concatenate([self.store.random_view(image, rng) for image in batch])
        if self.network:
            pixels = shifted(stored, rng, device)
            with learner.autocast():
                vectors = self.network(pixels)
        else:
            vectors = torch.tensor(stored, device=device)
        noise = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        truth = torch.tensor(self.truth[batch], device=device)
        return head.loss(vectors.float(), truth, noise, total)

    def _stopping_loss(self, head: ImageHead, stop: np.ndarray) -> float:
        vectors = []
        for part in np.array_split(stop, math.ceil(len(stop) / self.recipe.batch)):
            stored = np.concatenate([self.store.bag(image).vectors for image in part])
            vectors.append(self.runtime.run(self.network, stored) if self.network else stored)
        p = probabilities(head.outputs(np.concatenate(vectors), self.recipe.passes).risks)
        true = p[np.arange(len(stop)), self.truth[stop]]
        return float(-np.log(true.clip(1e-12)) @ self.recipe.weights(self.truth[stop]))
