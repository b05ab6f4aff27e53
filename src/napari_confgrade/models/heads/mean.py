"""A MIL head that weighs all tiles equally, for grades that most of the tissue shows."""

from torch import Generator, Tensor

from napari_confgrade.models.heads.mil import MilHead


class MeanHead(MilHead):
    def scores(self, hidden: Tensor, noise: Generator | None = None) -> Tensor:
        return hidden.new_zeros(hidden.shape[:2])
