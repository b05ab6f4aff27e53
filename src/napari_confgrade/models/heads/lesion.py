"""A head that grades each tile. The slide then gets the grade of its worst lesion."""

import numpy as np
import torch
from torch import Generator, Tensor

from napari_confgrade.models.heads.members import HIDDEN, TILES_AT_ONCE, Layer, Members
from napari_confgrade.models.heads.protocol import check_finite
from napari_confgrade.models.heads.tiles import TileOutput


class LesionHead(Members):
    def __init__(self, width: int, grades: int, *, members: int = 1, dropout: float) -> None:
        super().__init__(width, grades, members=members, dropout=dropout)
        self.output = Layer(members, HIDDEN, grades)

    def forward(self, vectors: Tensor, noise: Generator | None = None) -> Tensor:
        """(tiles, width) to risks (members, tiles, grades)."""
        return self.output(self.drop(self.embed(vectors), noise))

    def embed(self, vectors: Tensor) -> Tensor:
        return torch.relu(self.reduce(vectors.float()))

    def read(self, vectors: np.ndarray, passes: int = 0) -> TileOutput:
        blocks = np.array_split(vectors, -(-len(vectors) // TILES_AT_ONCE))
        risks = torch.cat([self(torch.tensor(block)).mean(dim=0) for block in blocks]).numpy()
        check_finite(risks)
        each = max(2, -(-passes // len(self))) if passes and self.dropout else 0

        def sample(tiles: np.ndarray) -> np.ndarray:
            hidden = self.embed(torch.tensor(vectors[tiles]))
            noise = torch.Generator().manual_seed(0)
            units = [hidden, *(self.drop(hidden, noise) for _ in range(each))]
            return torch.stack(list(map(self.output, units))).numpy()

        return TileOutput(risks, sample)
