"""How small a lesion a model finds in a slide of real size."""

from pydantic import Field

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.records import Record
from napari_confgrade.wording import counted


class Detection(Record):
    """A model's limit of detection, measured in benign slides of about `among` tiles.

    For each grade but the mildest, `smallest` is the size in tiles of the smallest lesion found
    nine times in ten, or None if no size was. It is empty if nothing was measured.
    """

    retired = "limits", "known"

    smallest: tuple[int | None, ...] = ()
    among: int = Field(default=0, ge=0)
    tile_mm2: float | None = Field(default=None, gt=0)  # None for features that do not say

    def area(self, tiles: int) -> str:
        """An amount of tissue as text: in mm² if a tile's area is known, or else in tiles."""
        if self.tile_mm2 is None:
            return counted(tiles, "tile")
        return f"{float(f'{tiles * self.tile_mm2:.2g}'):,g} mm²"

    def describe(self, scale: Scale) -> str:
        if not self.smallest:
            return "No limit of detection was measured."
        sizes = [
            f"{self.area(tiles)} for {name}" if tiles else f"not reached for {name}"
            for name, tiles in zip(scale.grades[1:], self.smallest, strict=True)
        ]
        return (
            f"In {self.area(self.among)} of tissue, the limit of detection (the smallest lesion "
            f"found nine times in ten) is {', '.join(sizes)}."
        )
