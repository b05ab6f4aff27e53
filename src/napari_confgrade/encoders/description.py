"""A model's stored record of where its tile vectors come from: an encoder, or another tool."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from napari_confgrade.records import Record

Pooling = Literal["mean", "stages", "cls", "cls+mean", "texture", "logits", "probabilities"]
CLASSIFYING = "logits", "probabilities"  # the kinds of output that an imported classifier has
Colour = tuple[float, float, float]
Layer = Annotated[int, Field(ge=1, le=1000)]


class SparseRecord(Record):
    """A record that is saved without its unset optional fields, so new fields keep old hashes."""

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        optional = {name for name, info in type(self).model_fields.items() if info.default is None}
        return {k: v for k, v in dump(self).items() if v is not None or k not in optional}


class NetworkInfo(SparseRecord):
    """An encoder's identity and settings. With no `repository`, its weights are in the model."""

    kind: Literal["network"] = "network"
    name: str
    repository: str | None = Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")
    revision: str | None = Field(pattern=r"^[0-9a-f]{40}$")
    sha256: str
    pooling: Pooling
    width: int = Field(ge=1, le=1_000_000)
    mean: Colour
    std: Colour
    input_px: int | None = Field(default=None, ge=8, le=4096)  # tiles are resized to this
    layers: tuple[Layer, ...] | None = Field(default=None, min_length=1)  # to pool, counted from 1
    int8: Literal[True] | None = None  # the head was trained on int8 vectors, so a CPU uses int8


class FeaturesInfo(Record):
    """Describes tile features that another tool extracted. What its files do not state is None."""

    kind: Literal["features"] = "features"
    tool: str
    encoder: str | None = None
    width: int
    tile_um: float | None = None  # a tile's side in the tissue
    tile_px: int | None = None  # a tile's side as the encoder got it

    @property
    def name(self) -> str:
        if self.tool == "scores":
            return f"tables of tile scores ({self.encoder})"
        facts = [self.encoder, f"{self.width} wide", self.tile_um and f"{self.tile_um:g} µm tiles"]
        return f"{self.tool.upper()} features ({', '.join(fact for fact in facts if fact)})"
