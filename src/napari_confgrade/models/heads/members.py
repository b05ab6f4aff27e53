"""The base of the heads that are ensembles. All members run at once, as batched matrices."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from napari_confgrade.models.heads.protocol import HIDDEN, HeadShape


class Layer(nn.Module):
    """One linear layer per member: (members, rows, inputs) to (members, rows, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows.expand(len(self.weight), -1, -1), self.weight)


class Members(nn.Module):
    """An ensemble of networks whose first layer is `reduce` and whose last is `output`.

    Dropout is on only where a `noise` generator is passed, so MC passes are seeded and thread-safe.
    """

    output: Layer

    def __init__(self, width: int, grades: int, *, members: int = 1, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.reduce = Layer(members, width, HIDDEN)

    def __len__(self) -> int:
        return len(self.output.weight)

    def drop(self, units: Tensor, noise: Generator | None) -> Tensor:
        """Apply dropout, if `noise` is given."""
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
        """Fold standardisation by `mean` and `std` into the first layer, to take raw vectors."""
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
    def load(cls, arrays: dict[str, np.ndarray], shape: HeadShape) -> Self:
        head = cls(shape.width, shape.grades, members=shape.members, dropout=shape.dropout)
        state = {name: torch.tensor(array) for name, array in arrays.items()}
        head.load_state_dict(dict(head.named_buffers()) | state)  # format 1 has no buffers
        return head.requires_grad_(False)

    @classmethod
    def join(cls, parts: Sequence[dict[str, np.ndarray]], *, dropout: float) -> Self:
        """One frozen ensemble of all the members in `parts`."""
        return cls.load(*stack_members(parts, dropout))


def stack_members(
    parts: Sequence[dict[str, np.ndarray]], dropout: float
) -> tuple[dict[str, np.ndarray], HeadShape]:
    """Concatenate the members' stored arrays, and return them with the ensemble's shape."""
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    members, width, _ = arrays["reduce.weight"].shape
    return arrays, HeadShape(width, arrays["output.weight"].shape[2], members, dropout)
