"""The attention-MIL head of Lubrano et al. (table 2), for a whole ensemble at once."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

HIDDEN = 128


class Layer(nn.Module):
    """One linear layer per member: (members, rows, inputs) to (members, rows, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows.expand(len(self.weight), -1, -1), self.weight)


class Head(nn.Module):
    """Tile vectors in, one risk per grade out. Dropout is on wherever `noise` is given.

    Taking the generator as an argument keeps MC passes seeded and threads independent.
    `context` is the share of the attention that is spread evenly: 0 in the paper and in training.
    """

    context: Tensor

    def __init__(self, width: int, grades: int, *, members: int = 1, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.reduce = Layer(members, width, HIDDEN)
        self.attend = Layer(members, HIDDEN, 128)
        self.score = Layer(members, 128, 1)
        self.first = Layer(members, HIDDEN, 200)
        self.second = Layer(members, 200, 100)
        self.output = Layer(members, 100, grades)
        self.register_buffer("context", torch.zeros(members, 1, 1))

    def __len__(self) -> int:
        return len(self.output.weight)

    def embed(self, vectors: Tensor) -> Tensor:
        """(tiles, width) to (members, tiles, HIDDEN)."""
        return torch.tanh(self.reduce(vectors.float()))

    def scores(self, hidden: Tensor, noise: Generator | None = None) -> Tensor:
        """Attention before the softmax over a bag: (members, tiles)."""
        return self.score(self._drop(torch.tanh(self.attend(hidden)), noise))[..., 0]

    def classify(self, pooled: Tensor, noise: Generator | None = None) -> Tensor:
        """(members, bags, HIDDEN) to (members, bags, grades)."""
        units = self._drop(torch.relu(self.first(pooled)), noise)
        return self.output(self._drop(torch.relu(self.second(units)), noise))

    def forward(
        self, hidden: Tensor, bags: Tensor | None = None, noise: Generator | None = None
    ) -> Tensor:
        """Risks (members, bags, grades). `bags` (bags, tiles) counts each tile's copies in each."""
        hidden = self._drop(hidden, noise)
        scores = self.scores(hidden, noise)[:, None]
        return self.classify(self.weights(scores, bags) @ hidden, noise)

    def weights(self, scores: Tensor, bags: Tensor | None = None) -> Tensor:
        """Each tile's share in each bag, from scores (members, 1, tiles)."""
        bags = torch.ones_like(scores[0]) if bags is None else bags
        even = bags / bags.sum(dim=-1, keepdim=True)
        return (scores + bags.log()).softmax(dim=-1).lerp(even, self.context)

    def forward_in_parts(self, parts: Sequence[Tensor], noise: Generator | None) -> Tensor:
        """The risks (members, 1, grades) of one large bag, in the memory that a part takes."""
        pooled, masses, totals = [], [], []
        for part in parts:
            hidden = self._drop(part, noise)
            scores = self.scores(hidden, noise)[:, None]
            pooled.append(scores.softmax(dim=-1) @ hidden)
            masses.append(scores.logsumexp(dim=-1, keepdim=True))
            totals.append(hidden.sum(dim=1, keepdim=True))
        attended = torch.cat(masses, dim=-1).softmax(dim=-1) @ torch.cat(pooled, dim=1)
        mean = torch.stack(totals).sum(dim=0) / sum(part.shape[1] for part in parts)
        return self.classify(attended.lerp(mean, self.context), noise)

    def _drop(self, units: Tensor, noise: Generator | None) -> Tensor:
        if noise is None:
            return units
        kept = torch.rand(units.shape, generator=noise, device=units.device) >= self.dropout
        return units * kept / (1 - self.dropout)

    @torch.no_grad()
    def randomise(self, generator: Generator) -> Self:
        for layer in self.children():
            assert isinstance(layer, Layer)
            bound = layer.weight.shape[1] ** -0.5
            layer.weight.uniform_(-bound, bound, generator=generator)
        return self

    @torch.no_grad()
    def absorb(self, mean: Tensor, std: Tensor) -> None:
        """Take raw vectors from now on, in place of those standardised by `mean` and `std`."""
        # The bias must cancel the weights as they will be stored, so they are rounded first.
        self.reduce.weight.copy_((self.reduce.weight / std[:, None]).half())
        self.reduce.bias.sub_(mean[None] @ self.reduce.weight)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The parameters for storage, with weights in fp16."""
        return {
            name: (value.half() if name.endswith("weight") else value).cpu().numpy().copy()
            for name, value in self.state_dict().items()
        }

    @classmethod
    def from_arrays(cls, parts: Sequence[dict[str, np.ndarray]], *, dropout: float) -> Self:
        """One frozen ensemble of all the members in `parts`."""
        state = {name: torch.tensor(np.concatenate([p[name] for p in parts])) for name in parts[0]}
        members, width, _ = state["reduce.weight"].shape
        head = cls(width, state["output.weight"].shape[2], members=members, dropout=dropout)
        head.load_state_dict({"context": head.context} | state)
        return head.requires_grad_(False)
