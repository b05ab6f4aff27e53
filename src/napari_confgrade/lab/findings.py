"""What a reader has marked on a slide: a graded region, a measured length or a snapshot."""

from dataclasses import dataclass
from typing import Literal

import shapely

from napari_confgrade.results.regions import longest_length

FindingKind = Literal["drawn", "lesion", "fragment", "measurement", "snapshot"]
MARKS = "measurement", "snapshot"  # the kinds of finding that are not regions


@dataclass(frozen=True)
class Finding:
    """A region that a reader graded or drew, a length that they measured, or a snapshot.

    `wkt` is its shape in level-0 pixels, and `mpp` the slide's µm/px. A "lesion" or "fragment"
    corrects the model's own, whose outlines `replaces` holds as a WKT collection. A fragment's
    grade is that of its worst part. A `deleted` lesion has the mildest grade, and a deleted
    fragment none. A snapshot's `name` is that of its file.
    """

    slide: str
    fingerprint: str
    wkt: str
    mpp: float | None
    name: str
    grade: str = ""
    note: str = ""
    reviewer: str = ""
    time: str = ""
    kind: FindingKind = "drawn"
    replaces: str = ""
    deleted: bool = False
    # The size of the tissue inside an outline that the model made. None if a reader drew it.
    area_px: float | None = None
    length_px: float | None = None

    @property
    def size(self) -> tuple[float, float] | None:
        """The area in mm² and the longest length in mm."""
        if not self.mpp:
            return None
        (area, length), unit = self.size_px, self.mpp / 1000
        return area * unit**2, length * unit

    @property
    def size_px(self) -> tuple[float, float]:
        outline = shapely.from_wkt(self.wkt)
        return self.area_px or outline.area, self.length_px or span(outline)

    def is_by(self, reviewer: str) -> bool:
        return self.reviewer.casefold() == reviewer.strip().casefold()


def span(outline: shapely.Geometry) -> float:
    """An outline's longest straight length, in its own units."""
    return longest_length(outline.convex_hull.simplify(0.1))


def describe_size(size: tuple[float, float] | None) -> str:
    return "{:.3g} mm², longest {:.3g} mm".format(*size) if size else "size unknown"


def describe_length(pixels: float, mpp: float | None) -> str:
    if not mpp:
        return f"{pixels:,.0f} pixels (no pixel size)"
    length = pixels * mpp
    if length >= 999.5:
        return f"{length / 1000:.2f} mm"
    return f"{length:.{1 if length < 99.95 else 0}f} µm"
