"""How small a lesion a model finds in slides far larger than those that validated it."""

from pydantic import Field

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.records import Record
from napari_confgrade.wording import counted


class Limit(Record):
    """In slides of up to so many tiles: the smallest lesion, in tiles, caught nine times in ten.

    `lesions` has one for each grade from the second. None: no size was caught that often.
    """

    tiles: int = Field(ge=1)
    lesions: tuple[int | None, ...]


class Detection(Record):
    """A model's measured limits of detection, from the smallest slides to the largest.

    `known` is, for each grade from the second, the smallest validation slide that had it. Lesions
    that small exist, so only a limit that is as fine lets a slide be accepted.
    """

    limits: tuple[Limit, ...] = ()
    known: tuple[int, ...] = ()
    tile_mm2: float | None = Field(default=None, gt=0)  # None for features that do not say

    def limit_for(self, tiles: int) -> Limit | None:
        return next((limit for limit in self.limits if tiles <= limit.tiles), None)

    def rules_out_worse(self, tiles: int, grade: int) -> bool:
        """Whether a slide of this size and grade would have shown its worse lesions."""
        limit = self.limit_for(tiles)
        if limit is None:
            return False
        pairs = zip(limit.lesions[grade:], self.known[grade:], strict=True)
        return all(lesion is not None and lesion <= known for lesion, known in pairs)

    def area(self, tiles: int) -> str:
        if self.tile_mm2 is None:
            return counted(tiles, "tile")
        return f"{float(f'{tiles * self.tile_mm2:.2g}'):,g} mm²"

    def describe(self, limit: Limit, scale: Scale, *, worse_than: int = 0) -> str:
        """One sentence on the grades above `worse_than`."""
        lesions = zip(scale.grades[worse_than + 1 :], limit.lesions[worse_than:], strict=True)
        sizes = [
            f"{self.area(lesion)} for {name}" if lesion else f"not reached for {name}"
            for name, lesion in lesions
        ]
        return (
            f"In up to {self.area(limit.tiles)} of tissue, the limit of detection (the smallest "
            f"lesion caught nine times in ten) is {', '.join(sizes)}."
        )
