"""What is known of the source of a bag's vectors."""

from typing import Literal

from pydantic import Field

from napari_confgrade.records import Record

Pooling = Literal["mean", "stages", "cls", "cls+mean"]
Colour = tuple[float, float, float]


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
        facts = [self.encoder, f"{self.width} wide", self.tile_um and f"{self.tile_um:g} µm tiles"]
        return f"{self.tool.upper()} features ({', '.join(fact for fact in facts if fact)})"
