"""Parsing and checking a slide's pixel size, in µm/px."""

import re
from typing import Literal

from pydantic import Field

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.records import Record
from napari_confgrade.slides.units import Mpp

_UM_PER_PIXEL_AT_1X = 10  # by the scanners' convention
# From beyond a 100× objective to a scanner's overview. 600 dpi, a printer's default, is 42.
MIN_MPP, MAX_MPP = 0.05, 40.0
MAX_SIDE_MM = 250


class PixelSize(Record):
    """The µm/px that a slide is graded at, and whether the file or the user gave it."""

    mpp: float = Field(gt=0, allow_inf_nan=False)
    source: Literal["file", "user"]


def believable(mpp: tuple[float, float], width: int, height: int) -> bool:
    """Whether an (x, y) pixel size is square, in range, and lets the image fit on a glass slide."""
    across, down = mpp
    return (
        MIN_MPP <= across <= MAX_MPP
        and abs(down / across - 1) <= 0.05
        and max(width, height) * across <= MAX_SIDE_MM * 1000
    )


def check_mpp(value: float) -> Mpp:
    """Return the user's µm/px, or raise ConfgradeError if it is outside MIN_MPP to MAX_MPP."""
    if not MIN_MPP <= value <= MAX_MPP:
        raise ConfgradeError(
            f"A pixel size of {value:g} µm/px cannot be right: give one from {MIN_MPP:g} to "
            f"{MAX_MPP:g} (about 0.25 for a 40× scan, 0.5 for 20×)."
        )
    return Mpp(value)


def parse_pixel_size(text: str) -> Mpp:
    """Parse µm/px from "0,5", "0.5 µm/px", or an objective such as "20x". Raises ConfgradeError."""
    found = re.fullmatch(
        r"(\d*[.,]?\d+) *(?:([x×])(?: *\(.*\))?|[uµμ]m(?: */ *px)?)?", text.strip().lower()
    )
    value = float(found[1].replace(",", ".")) if found else 0
    if not found or not value:
        raise ConfgradeError(
            "The pixel size is a number of µm/px such as 0.5, or an objective such as 20×."
        )
    return check_mpp(_UM_PER_PIXEL_AT_1X / value if found[2] else value)
