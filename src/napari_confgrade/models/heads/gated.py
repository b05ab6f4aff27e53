"""Gated attention (Ilse et al., ICML 2018): a sigmoid gate on each of the attention's units."""

import torch
from torch import Generator, Tensor

from napari_confgrade.models.heads.members import HIDDEN, Layer
from napari_confgrade.models.heads.mil import MilHead


class GatedAttentionHead(MilHead):
    def add_attention(self, members: int) -> None:
        self.attend = Layer(members, HIDDEN, 128)
        self.gate = Layer(members, HIDDEN, 128)
        self.score = Layer(members, 128, 1)

    def scores(self, hidden: Tensor, noise: Generator | None = None) -> Tensor:
        units = torch.tanh(self.attend(hidden)) * torch.sigmoid(self.gate(hidden))
        return self.score(self.drop(units, noise))[..., 0]
