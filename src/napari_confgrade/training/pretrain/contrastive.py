"""SimCLR (Chen et al. 2020): two views of one tile should be nearer than any other two."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_HIDDEN, _PROJECTED = 512, 128


class Projector(nn.Module):
    """An encoder under the three dense layers that only self-supervision uses."""

    def __init__(self, encoder: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.projection = nn.Sequential(
            *(nn.Linear(width, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU()),
            *(nn.Linear(_HIDDEN, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU()),
            nn.Linear(_HIDDEN, _PROJECTED),
        )

    def forward(self, pixels: Tensor, *, frozen: bool) -> Tensor:
        self.encoder.train(not frozen)
        with torch.set_grad_enabled(not frozen):
            vectors = self.encoder(pixels)
        return self.projection(vectors).float()


def contrastive_loss(pairs: Tensor, temperature: float) -> Tensor:
    """The mean NT-Xent loss of projections (tiles, 2, width), two views to a tile."""
    views = functional.normalize(pairs.flatten(0, 1), dim=1)
    numbers = torch.arange(len(views), device=views.device)
    similarity = (views @ views.T / temperature).masked_fill(
        numbers[:, None] == numbers, -torch.inf
    )
    return functional.cross_entropy(similarity, numbers ^ 1)
