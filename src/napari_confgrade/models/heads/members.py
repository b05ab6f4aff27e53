"""What every learned head of tile vectors shares: a whole ensemble's layers, run at once."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from napari_confgrade.errors import SlideError

HIDDEN = 128
TILES_AT_ONCE = 512


class Layer(nn.Module):
    """One linear layer per member: (members, rows, inputs) to (members, rows, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows.expand(len(self.weight), -1, -1), self.weight)


class Members(nn.Module):
    """Its first layer is `reduce`, and a subclass adds the rest, ending in `output`.

    Taking the generator as an argument keeps MC passes seeded and threads independent.
    """

    output: Layer

    def __init__(self, width: int, grades: int, *, members: int = 1, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.reduce = Layer(members, width, HIDDEN)

    def __len__(self) -> int:
        return len(self.output.weight)

    def drop(self, units: Tensor, noise: Generator | None) -> Tensor:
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
    def load(
        cls, arrays: dict[str, np.ndarray], *, width: int, grades: int, members: int, dropout: float
    ) -> Self:
        head = cls(width, grades, members=members, dropout=dropout)
        state = {name: torch.tensor(array) for name, array in arrays.items()}
        head.load_state_dict(dict(head.named_buffers()) | state)  # format 1 may lack those
        return head.requires_grad_(False)

    @classmethod
    def join(cls, parts: Sequence[dict[str, np.ndarray]], *, dropout: float) -> Self:
        """One frozen ensemble of all the members in `parts`."""
        arrays, size = stack_members(parts)
        return cls.load(arrays, **size, dropout=dropout)


def stack_members(
    parts: Sequence[dict[str, np.ndarray]],
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """The members' stored arrays as one ensemble's, and the size to load that with."""
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    members, width, _ = arrays["reduce.weight"].shape
    return arrays, {"width": width, "grades": arrays["output.weight"].shape[2], "members": members}


def check_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise SlideError(
            "The model gave risks that are not finite: check the slide's features, "
            "or train the model again.",
            "failed",
        )
