"""What is known of the source of a bag's vectors."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from napari_confgrade.records import Record

Pooling = Literal["mean", "stages", "cls", "cls+mean", "texture", "logits", "probabilities"]
CLASSIFYING = "logits", "probabilities"  # the kinds of output that an imported classifier has
Colour = tuple[float, float, float]
Layer = Annotated[int, Field(ge=1, le=1000)]


class NetworkInfo(Record):
    """An encoder that runs here. With no `repository`, its weights are in the model's folder."""

    kind: Literal["network"] = "network"
    name: str
    repository: str | None = Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")
    revision: str | None = Field(pattern=r"^[0-9a-f]{40}$")
    sha256: str
    pooling: Pooling
    width: int = Field(ge=1, le=1_000_000)
    mean: Colour
    std: Colour
    input_px: int | None = Field(default=None, ge=8, le=4096, description="Tiles shrink to this")
    layers: tuple[Layer, ...] | None = Field(
        default=None, min_length=1, description="Those that stages pooling averages, from 1"
    )
    int8: Literal[True] | None = Field(
        default=None, description="The head was trained on integer sums, so a CPU uses those"
    )

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Ids and cache keys digest this, and must not change when an optional field is added."""
        unused = {name for name, field in NetworkInfo.model_fields.items() if field.default is None}
        return {k: v for k, v in dump(self).items() if v is not None or k not in unused}


class FeaturesInfo(Record):
    """Another tool's features, as far as its files describe them."""

    kind: Literal["features"] = "features"
    tool: str
    encoder: str | None
    width: int
    tile_um: float | None
    tile_px: int | None

    @property
    def name(self) -> str:
        if self.tool == "scores":
            return f"tables of tile scores ({self.encoder})"
        facts = [self.encoder, f"{self.width} wide", self.tile_um and f"{self.tile_um:g} µm tiles"]
        return f"{self.tool.upper()} features ({', '.join(fact for fact in facts if fact)})"
