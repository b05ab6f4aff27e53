"""What every reader offers, and how a file's levels are fitted to one frame."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from napari_confgrade.slides.chunks import Box, Pixels

MAX_SIDE_PX = 1_000_000
MAX_OVERVIEW_PIXELS = 10_000_000_000
MICROMETRES = {
    unit: size
    for size, units in {
        1e-3: "nm nanometer",
        1.0: r"µm μm \u00b5m um micron microns micrometer",
        1e3: "mm millimeter",
        1e4: "cm centimeter",
        25_400.0: "in inch",
        1e6: "m meter",
    }.items()
    for unit in units.split()
}


class TooLarge(ValueError):
    """A header that asks for more than any slide needs. The message completes "it ..."."""


class Incomplete(ValueError):
    """A file that lacks pixels which the next reader would show as glass."""


@dataclass(frozen=True)
class Level:
    """One resolution. `downsample` is level-0 pixels per pixel of this level.

    `tile` is the (width, height) in which it is stored. `index` is its place in the file, or None
    for a level that is built from the one before.
    """

    width: int
    height: int
    downsample: float
    tile: tuple[int, int] = (512, 512)
    index: int | None = None

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)


class Scene(NamedTuple):
    """One of a file's scans, and where it lies in the slide's level-0 pixels."""

    name: str
    box: Box


class Reader(ABC):
    """An open file. It may raise anything: `Slide` turns that into a sentence."""

    format: str
    levels: list[Level]
    origin = (0, 0)
    mpp: tuple[float, float] | None = None
    rgb = True
    background = (255, 255, 255)
    icc_profile: bytes | None = None
    name = ""  # of the image, in a file of several
    plane = ""  # which focal plane or time point is read, where there are several
    scenes: tuple[Scene, ...] = ()
    stretch = (1.0, 1.0)  # its pixels across and down for each of the file's
    glass_centre: tuple[float, float] | None = None  # in pixels, where the scanner says

    @abstractmethod
    def read(self, index: int, box: Box) -> Pixels:
        """8-bit RGB or RGBA pixels of a box inside a stored level. Threads call it at once."""

    def label(self) -> Pixels | None:
        return None

    @abstractmethod
    def close(self) -> None: ...


def plane_name(kind: str, number: int, count: int) -> str:
    """Which of a file's planes is read, in words; empty if it has only one. `number` is from 0."""
    return f"{kind} {number + 1} of {count}" if count > 1 else ""


def check_size(levels: Sequence[Level]) -> None:
    """Refuse a slide larger than any glass, or whose overview would take hours to build."""
    base, last = levels[0], levels[-1]
    if max(base.box) > MAX_SIDE_PX or last.width * last.height > MAX_OVERVIEW_PIXELS:
        raise TooLarge(
            f"claims {base.width:,} × {base.height:,} pixels, over the limit of {MAX_SIDE_PX:,} "
            f"a side and {MAX_OVERVIEW_PIXELS:,} in the coarsest level"
        )


def fit_levels(stored: Sequence[Level]) -> list[Level]:
    """The stored levels that show the same area as the first, finest first.

    Each comes with the downsample that the file declares, or 0. Sizes are trusted over that;
    padding up to whole tiles is cropped; a level with another shape is dropped.
    """
    base = stored[0]
    levels = [Level(base.width, base.height, 1.0, base.tile, base.index)]
    for level in sorted(stored[1:], key=lambda level: -level.width):
        fitted = _fit(level, base) if level.width and level.height else None
        if fitted and fitted.downsample > 1.1 * levels[-1].downsample:
            levels.append(fitted)
    return levels


def _fit(level: Level, base: Level) -> Level | None:
    def at(downsample: float) -> tuple[int, int]:
        return math.ceil(base.width / downsample), math.ceil(base.height / downsample)

    def misfit(downsample: float) -> float:
        return max(
            abs(base.width / downsample - level.width), abs(base.height / downsample - level.height)
        )

    def cropped(downsample: float) -> Level | None:
        sides = zip(at(downsample), level.tile, strict=True)
        padded = tuple(math.ceil(side / tile) * tile for side, tile in sides)
        if padded != (level.width, level.height):
            return None
        return Level(*at(downsample), downsample, level.tile, level.index)

    if level.downsample > 1 and level.tile == base.tile and (fitted := cropped(level.downsample)):
        return fitted
    ratio = (base.width + base.height) / (level.width + level.height)
    # A ratio such as 4.0002 is a whole factor and a rounded size.
    for downsample, slack in (float(max(round(ratio), 1)), 1), (ratio, 2):
        if misfit(downsample) < slack:
            return Level(level.width, level.height, downsample, level.tile, level.index)
    return cropped(2.0 ** math.ceil(math.log2(ratio)))
