"""The attention of Lubrano et al. (table 2), after Ilse et al. (ICML 2018)."""

import torch
from torch import Generator, Tensor

from napari_confgrade.models.heads.members import HIDDEN, Layer
from napari_confgrade.models.heads.mil import MilHead


class AttentionHead(MilHead):
    def add_attention(self, members: int) -> None:
        self.attend = Layer(members, HIDDEN, 128)
        self.score = Layer(members, 128, 1)

    def scores(self, hidden: Tensor, noise: Generator | None = None) -> Tensor:
        return self.score(self.drop(torch.tanh(self.attend(hidden)), noise))[..., 0]
