"""The base of the MIL heads, with the layers of Lubrano et al. (table 2)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.models.heads.members import Layer, Members
from napari_confgrade.models.heads.protocol import HIDDEN, TILES_AT_ONCE, check_finite


class MilHead(Members):
    """A MIL ensemble: it embeds tiles, pools them by attention, and gives a risk for each grade.

    A subclass defines the attention in `scores`. `context` is the fraction of the attention that is
    spread evenly over the tiles: 0 in the paper and during training.
    """

    context: Tensor

    def __init__(self, width: int, grades: int, *, members: int = 1, dropout: float) -> None:
        super().__init__(width, grades, members=members, dropout=dropout)
        self.add_attention(members)
        self.first = Layer(members, HIDDEN, 200)
        self.second = Layer(members, 200, 100)
        self.output = Layer(members, 100, grades)
        self.register_buffer("context", torch.zeros(members, 1, 1))

    def embed(self, vectors: Tensor) -> Tensor:
        """Project vectors (tiles, width) to hidden units (members, tiles, HIDDEN)."""
        return torch.tanh(self.reduce(vectors.float()))

    def add_attention(self, members: int) -> None:
        """Make the `Layer`s that `scores` needs."""

    def scores(self, hidden: Tensor, noise: Generator | None = None) -> Tensor:
        """Attention before the softmax over a bag: (members, tiles, HIDDEN) to (members, tiles)."""
        raise NotImplementedError

    def run(self, vectors: np.ndarray, passes: int = 0) -> "BagOutput":
        return BagOutput(self, vectors, passes)

    def classify(self, pooled: Tensor, noise: Generator | None = None) -> Tensor:
        """Risks (members, bags, grades) from pooled hidden units (members, bags, HIDDEN)."""
        units = self.drop(torch.relu(self.first(pooled)), noise)
        return self.output(self.drop(torch.relu(self.second(units)), noise))

    def forward(
        self, hidden: Tensor, bags: Tensor | None = None, noise: Generator | None = None
    ) -> Tensor:
        """Risks (members, bags, grades). `bags` (bags, tiles) counts each tile in each bag."""
        hidden = self.drop(hidden, noise)
        scores = self.scores(hidden, noise)[:, None]
        return self.classify(self.weights(scores, bags) @ hidden, noise)

    def weights(self, scores: Tensor, bags: Tensor | None = None) -> Tensor:
        """Each tile's attention weight in each bag, from scores (members, 1, tiles)."""
        bags = torch.ones_like(scores[0]) if bags is None else bags
        even = bags / bags.sum(dim=-1, keepdim=True)
        return (scores + bags.log()).softmax(dim=-1).lerp(even, self.context)

    def forward_in_parts(self, parts: Sequence[Tensor], noise: Generator | None) -> Tensor:
        """`forward` for one large bag that is split into parts, to limit memory."""
        pooled, masses, totals = [], [], []
        for part in parts:
            hidden = self.drop(part, noise)
            scores = self.scores(hidden, noise)[:, None]
            pooled.append(scores.softmax(dim=-1) @ hidden)
            masses.append(scores.logsumexp(dim=-1, keepdim=True))
            totals.append(hidden.sum(dim=1, keepdim=True))
        attended = torch.cat(masses, dim=-1).softmax(dim=-1) @ torch.cat(pooled, dim=1)
        mean = torch.stack(totals).sum(dim=0) / sum(part.shape[1] for part in parts)
        return self.classify(attended.lerp(mean, self.context), noise)


class BagOutput:
    """A MilHead's HeadOutput. It keeps each tile's hidden units, so any subset pools quickly."""

    def __init__(self, head: MilHead, vectors: np.ndarray, passes: int) -> None:
        self._head, self._passes = head, passes
        self._hidden = torch.empty(len(head), len(vectors), HIDDEN)
        self._scores = torch.empty(len(head), len(vectors))
        risks = []
        for start in range(0, len(vectors), TILES_AT_ONCE):
            block = slice(start, start + TILES_AT_ONCE)
            self._hidden[:, block] = hidden = head.embed(torch.tensor(vectors[block]))
            self._scores[:, block] = head.scores(hidden)
            risks.append(head.classify(hidden).mean(dim=0))
        self.tile_risks: np.ndarray = torch.cat(risks).numpy()
        self.scores: np.ndarray = self._scores.numpy()
        check_finite(self.tile_risks, self.scores)

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        return self._member_risks(tiles).mean(dim=0).numpy()

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        members = self._member_risks(tiles)
        by_fold = members.reshape(1, folds, -1, members.shape[-1]).numpy()
        if not (self._passes and self._head.dropout):
            return Outputs(by_fold, None)
        noise, hidden = torch.Generator().manual_seed(0), self._select(self._hidden, tiles)
        each = max(2, -(-self._passes // len(self._head)))  # a variance takes two
        parts = hidden.split(TILES_AT_ONCE, dim=1)
        noisy = torch.cat([self._head.forward_in_parts(parts, noise) for _ in range(each)], dim=1)
        return Outputs(by_fold, noisy[None].numpy())

    def _member_risks(self, tiles: np.ndarray) -> torch.Tensor:
        weights = self._head.weights(self._select(self._scores, tiles)[:, None])
        return self._head.classify(weights @ self._select(self._hidden, tiles))[:, 0]

    @staticmethod
    def _select(values: torch.Tensor, tiles: np.ndarray) -> torch.Tensor:
        whole = len(tiles) == values.shape[1]  # spares a copy of the whole slide
        return values if whole else values[:, torch.tensor(tiles)]
