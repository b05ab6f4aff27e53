"""The heads by name. A head's module, and with it torch, is imported only when it is used."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class HeadKind:
    """Where a head's class is defined in this package. It must follow `protocol.Head`.

    A `whole_image` head gets an image as one tile. The others pool a bag of tiles.
    """

    module: str
    name: str
    whole_image: bool = False
    trainable: bool = True
    frozen: "HeadKind | None" = None  # a class that grades as this one does, without torch

    def load_class(self) -> Any:
        return getattr(import_module(f"{__name__}.{self.module}"), self.name)


HEADS = {
    "lesion": HeadKind("lesion", "LesionHead", frozen=HeadKind("frozen", "FrozenLesionHead")),
    "attention": HeadKind("attention", "AttentionHead"),
    "gated": HeadKind("attention", "GatedAttentionHead"),
    "mean": HeadKind("mean", "MeanHead"),
    "bulk": HeadKind("bulk", "BulkHead"),
    "tiles": HeadKind("tiles", "TileHead", trainable=False),
    "shares": HeadKind("shares", "ShareHead", trainable=False),
    "bayesian": HeadKind("image", "BayesianHead", whole_image=True),
    "plain": HeadKind("image", "ImageHead", whole_image=True),
}
