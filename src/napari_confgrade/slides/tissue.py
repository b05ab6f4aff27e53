"""Where the tissue is, and what only looks like it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.overview import read_overview
from napari_confgrade.slides.slide import Slide

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Tissue:
    mask: Mask
    downsample: float
    excluded: Mask
    unread: Mask
    area_mm2: float
    excluded_mm2: float


def find_tissue(
    slide: Slide, mpp: float, *, sensitivity: float = 0.5, check: Callable[[], None] | None = None
) -> Tissue:
    downsample = max(8 / mpp, math.sqrt(slide.width * slide.height / 4e6), 1)
    overview = read_overview(slide, downsample, check)
    mask = overview.scanned & (overview.pixels.min(axis=2) < 220)
    area = float(mask.sum() * (downsample * mpp / 1000) ** 2)
    return Tissue(mask, downsample, np.zeros_like(mask), overview.unread, area, 0.0)


def check_colour(slide: Slide) -> None:
    """Raise SlideError unless the file holds red, green and blue."""
    if not slide.rgb:
        raise SlideError(f"{slide.name} is not brightfield.", "not_brightfield")
