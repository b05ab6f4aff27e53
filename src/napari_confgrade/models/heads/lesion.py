"""A head that grades each tile. The slide then gets the grade of its worst lesion."""

import numpy as np
import torch
from torch import Generator, Tensor

from napari_confgrade.models.heads.frozen import FrozenLesionHead
from napari_confgrade.models.heads.members import Layer, Members
from napari_confgrade.models.heads.protocol import HIDDEN
from napari_confgrade.models.heads.tiles import TileOutput


class LesionHead(Members):
    def __init__(self, width: int, grades: int, *, members: int = 1, dropout: float) -> None:
        super().__init__(width, grades, members=members, dropout=dropout)
        self.output = Layer(members, HIDDEN, grades)

    def forward(self, vectors: Tensor, noise: Generator | None = None) -> Tensor:
        """(tiles, width) to risks (members, tiles, grades)."""
        hidden = torch.relu(self.reduce(vectors.float()))
        return self.output(self.drop(hidden, noise))

    def run(self, vectors: np.ndarray, passes: int = 0) -> TileOutput:
        arrays = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        return FrozenLesionHead(arrays, self.dropout).run(vectors, passes)
