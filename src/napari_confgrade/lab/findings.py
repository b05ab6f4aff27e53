"""A region that a reader has drawn, named and graded."""

from dataclasses import dataclass

import shapely

from napari_confgrade.results.regions import longest_length


@dataclass(frozen=True)
class Finding:
    """A reader's region. `wkt` is its outline in level-0 pixels, each `mpp` µm wide."""

    slide: str
    fingerprint: str
    wkt: str
    mpp: float | None
    name: str
    grade: str = ""
    note: str = ""
    reviewer: str = ""
    time: str = ""

    @property
    def size(self) -> tuple[float, float] | None:
        return measure(self.wkt, self.mpp) if self.mpp else None


def measure(wkt: str, mpp: float) -> tuple[float, float]:
    """An outline's area in mm², and its longest straight length in mm."""
    outline, unit = shapely.from_wkt(wkt), mpp / 1000
    return outline.area * unit**2, longest_length(outline.convex_hull.simplify(0.1)) * unit


def describe_size(size: tuple[float, float] | None) -> str:
    return "{:.3g} mm², longest {:.3g} mm".format(*size) if size else "size unknown"
