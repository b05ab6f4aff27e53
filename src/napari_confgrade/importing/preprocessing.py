"""The settings of an imported classifier."""

from typing import Annotated, Literal

from pydantic import Field

from napari_confgrade.records import Record
from napari_confgrade.slides.pixel_size import MAX_MPP, MIN_MPP

OutputKind = Literal["logits", "probabilities"]
_Side = Annotated[int, Field(ge=16, le=2048)]
_Spread = Annotated[float, Field(gt=0)]


class Preprocessing(Record):
    """A classifier's classes, tile size, normalisation and kind of output. None means unknown.

    Tiles are cut at `tile_size` px and resized to `input_px`.
    """

    classes: tuple[str, ...] | None = None
    tile_size: _Side | None = None
    input_px: _Side | None = None
    mpp: float | None = Field(default=None, ge=MIN_MPP, le=MAX_MPP)
    mean: tuple[float, float, float] | None = None
    std: tuple[_Spread, _Spread, _Spread] | None = None
    outputs: OutputKind | None = None
