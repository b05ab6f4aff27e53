"""The interface of slide readers, and the pyramid levels that they report."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from napari_confgrade.slides.chunks import Box, Pixels

MAX_SIDE_PX = 1_000_000
MAX_OVERVIEW_PIXELS = 10_000_000_000
MAX_IMAGES = 100  # in one file
MICROMETRES = {  # in each unit of length
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["µm", "μm", r"\u00b5m", "um", "micron", "microns", "micrometer"], 1.0),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["in", "inch"], 25_400.0),
    **dict.fromkeys(["m", "meter"], 1e6),
}


class TooLarge(ValueError):
    """The file's header claims a size over a limit. The message is shown after the file's name."""


class Unreadable(ValueError):
    """Refuses a file outright: no other reader is tried, as it would show only part of it."""


@dataclass(frozen=True)
class Level:
    """One resolution of a pyramid. `downsample` is level-0 pixels per pixel of this level.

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
    """An open file of one format. It may raise any error, which `Slide` turns into a SlideError."""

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
    stretch = (1.0, 1.0)  # the enlargement across and down that makes the pixels square
    glass_centre: tuple[float, float] | None = None  # the glass slide's centre in pixels, if known

    @abstractmethod
    def read(self, index: int, box: Box) -> Pixels:
        """8-bit RGB or RGBA pixels of a box inside a stored level. Threads call it at once."""

    def label(self) -> Pixels | None:
        return None

    @abstractmethod
    def close(self) -> None: ...


def plane_name(focal_planes: int = 1, time_points: int = 1) -> str:
    """Which plane of a stack is read, as in "focal plane 2 of 3". Empty if there is only one."""
    names = []
    if focal_planes > 1:
        names.append(f"focal plane {focal_planes // 2 + 1} of {focal_planes}")
    if time_points > 1:
        names.append(f"time point 1 of {time_points}")
    return ", ".join(names)


def words_in(name: str) -> set[str]:
    """The lower-case words in a name: "SlideLabel_2" gives "slide" and "label"."""
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def check_size(levels: Sequence[Level]) -> None:
    """Raise TooLarge if the finest level is too long, or the coarsest has too many pixels."""
    base, last = levels[0], levels[-1]
    if max(base.box) > MAX_SIDE_PX or last.width * last.height > MAX_OVERVIEW_PIXELS:
        raise TooLarge(
            f"claims {base.width:,} × {base.height:,} pixels, over the limit of {MAX_SIDE_PX:,} "
            f"a side and {MAX_OVERVIEW_PIXELS:,} in the coarsest level"
        )


def fit_levels(stored: Sequence[Level]) -> list[Level]:
    """Make a consistent pyramid from a file's levels: finest first, with true downsamples.

    A level's size is trusted over the downsample that the file declares (0 if none). Padding to
    whole tiles is cropped, and a level of another shape than the first is dropped.
    """
    base = stored[0]
    levels = [replace(base, downsample=1.0)]
    for level in sorted(stored[1:], key=lambda level: -level.width):
        fitted = _fit(level, base) if level.width and level.height else None
        if fitted and fitted.downsample > 1.1 * levels[-1].downsample:
            levels.append(fitted)
    return levels


def _fit(level: Level, base: Level) -> Level | None:
    """The level with its true downsample and without padding, or None if it has another shape."""

    def cropped(downsample: float) -> Level | None:
        size = math.ceil(base.width / downsample), math.ceil(base.height / downsample)
        padded = (
            math.ceil(side / tile) * tile for side, tile in zip(size, level.tile, strict=True)
        )
        if tuple(padded) != (level.width, level.height):
            return None
        return Level(*size, downsample, level.tile, level.index)

    if level.downsample > 1 and level.tile == base.tile and (unpadded := cropped(level.downsample)):
        return unpadded
    ratio = (base.width + base.height) / (level.width + level.height)
    # A ratio such as 4.0002 is a whole factor and a rounded size.
    for downsample, slack_px in (float(max(round(ratio), 1)), 1), (ratio, 2):
        width, height = base.width / downsample, base.height / downsample
        if max(abs(width - level.width), abs(height - level.height)) < slack_px:
            return replace(level, downsample=downsample)
    return cropped(2.0 ** math.ceil(math.log2(ratio)))
