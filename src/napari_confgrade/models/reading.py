"""An ensemble's reading of one bag: risks for the whole, for each tile, and for any part."""

import numpy as np
import torch

from napari_confgrade.confidence.measures import Outputs
from napari_confgrade.errors import SlideError
from napari_confgrade.models.head import HIDDEN, Head

_TILES_AT_ONCE = 512


class Reading:
    """Each tile goes through the head once, in fp32; pooling any subset of them is then instant."""

    def __init__(self, head: Head, vectors: np.ndarray) -> None:
        self._head = head
        self._hidden = torch.empty(len(head), len(vectors), HIDDEN)
        self._scores = torch.empty(len(head), len(vectors))
        risks = []
        for start in range(0, len(vectors), _TILES_AT_ONCE):
            block = slice(start, start + _TILES_AT_ONCE)
            self._hidden[:, block] = hidden = head.embed(torch.tensor(vectors[block]))
            self._scores[:, block] = head.scores(hidden)
            risks.append(head.classify(hidden).mean(dim=0))
        self.tile_risks: np.ndarray = torch.cat(risks).numpy()
        if not (np.isfinite(self.tile_risks).all() and self._scores.isfinite().all()):
            raise SlideError(
                "The model gave risks that are not finite: check the slide's features, "
                "or train the model again.",
                "failed",
            )

    @property
    def scores(self) -> np.ndarray:
        """Each member's attention before the softmax: (members, tiles)."""
        return self._scores.numpy()

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        """The mean risks (grades,) of the tiles at these indices, as a bag of their own."""
        return self._member_risks(tiles).mean(dim=0).numpy()

    def mixture_risks(self, copies: np.ndarray) -> np.ndarray:
        """The mean risks (bags, grades) of bags that hold each tile so often: (bags, tiles)."""
        return self._head(self._hidden, torch.tensor(copies)).mean(dim=0).numpy()

    def outputs(self, tiles: np.ndarray, *, folds: int, passes: int) -> Outputs:
        """Every member's risks for these tiles, and at least `passes` seeded MC passes in all."""
        members = self._member_risks(tiles)
        by_fold = members.reshape(1, folds, -1, members.shape[-1]).numpy()
        if not (passes and self._head.dropout):
            return Outputs(by_fold, None)
        noise, hidden = torch.Generator().manual_seed(0), self._select(self._hidden, tiles)
        each = max(2, -(-passes // len(self._head)))  # a variance takes two
        parts = hidden.split(_TILES_AT_ONCE, dim=1)
        noisy = torch.cat([self._head.forward_in_parts(parts, noise) for _ in range(each)], dim=1)
        return Outputs(by_fold, noisy[None].numpy())

    def _member_risks(self, tiles: np.ndarray) -> torch.Tensor:
        weights = self._head.weights(self._select(self._scores, tiles)[:, None])
        return self._head.classify(weights @ self._select(self._hidden, tiles))[:, 0]

    @staticmethod
    def _select(values: torch.Tensor, tiles: np.ndarray) -> torch.Tensor:
        whole = len(tiles) == values.shape[1]  # spares a copy of the whole slide
        return values if whole else values[:, torch.tensor(tiles)]
