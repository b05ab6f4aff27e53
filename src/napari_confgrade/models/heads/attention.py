"""Attention-based MIL heads, after Ilse et al. (ICML 2018)."""

import torch
from torch import Generator, Tensor

from napari_confgrade.models.heads.members import Layer
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.models.heads.protocol import HIDDEN


class AttentionHead(MilHead):
    """Weighs tiles by a two-layer attention network, as in Lubrano et al. (table 2)."""

    def add_attention(self, members: int) -> None:
        self.attend = Layer(members, HIDDEN, 128)
        self.score = Layer(members, 128, 1)

    def scores(self, hidden: Tensor, noise: Generator | None = None) -> Tensor:
        return self.score(self.drop(torch.tanh(self.attend(hidden)), noise))[..., 0]


class GatedAttentionHead(MilHead):
    """The same, with a sigmoid gate on each of the attention's units."""

    def add_attention(self, members: int) -> None:
        self.attend = Layer(members, HIDDEN, 128)
        self.gate = Layer(members, HIDDEN, 128)
        self.score = Layer(members, 128, 1)

    def scores(self, hidden: Tensor, noise: Generator | None = None) -> Tensor:
        units = torch.tanh(self.attend(hidden)) * torch.sigmoid(self.gate(hidden))
        return self.score(self.drop(units, noise))[..., 0]
