"""A slide's pixel size in µm/px: which values can be true, and whose value counts."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.records import Record

if TYPE_CHECKING:
    from napari_confgrade.slides.slide import Slide

# From beyond a 100× objective to a scanner's overview. 600 dpi, a printer's default, is 42.
MIN_MPP, MAX_MPP = 0.05, 40.0
MAX_SIDE_MM = 250


class PixelSize(Record):
    """The µm/px that a slide is graded at, and who said so."""

    mpp: float = Field(gt=0, allow_inf_nan=False)
    source: Literal["file", "user"]


def believable(mpp: tuple[float, float], width: int, height: int) -> bool:
    """Whether a microscope has such square (x, y) pixels, and the image would fit on glass."""
    across, down = mpp
    return (
        MIN_MPP <= across <= MAX_MPP
        and abs(down / across - 1) <= 0.05
        and max(width, height) * across <= MAX_SIDE_MM * 1000
    )


def check_mpp(value: float) -> float:
    """Return a pixel size that the user gave. Raises ConfgradeError if no microscope has it."""
    if not MIN_MPP <= value <= MAX_MPP:
        raise ConfgradeError(
            f"A pixel size of {value:g} µm/px cannot be right: give one from {MIN_MPP:g} to "
            f"{MAX_MPP:g} (about 0.25 for a 40× scan, 0.5 for 20×)."
        )
    return value


def choose_pixel_size(
    slide: "Slide", given: float | None = None, *, override: bool = False
) -> PixelSize:
    """The file's pixel size, or `given` where the file has no believable one or `override` is set.

    Raises SlideError if there is neither, and ConfgradeError if `given` cannot be right.
    """
    if given is not None:
        check_mpp(given)
        if override or slide.mpp is None:
            return PixelSize(mpp=given, source="user")
    if slide.mpp is not None:
        return PixelSize(mpp=slide.mpp, source="file")
    if (stated := slide.stated_mpp) is None:
        claim = "does not state its pixel size"
    elif believable((stated, stated), slide.width, slide.height):
        claim = f"states {stated:.4g} µm/px across and another pixel size down"
    else:
        claim = f"states a pixel size of {stated:.4g} µm/px, which cannot be right"
    raise SlideError(
        f"{slide.name} {claim}: give the true µm/px in the Pixel size field, with --mpp, or in "
        "an mpp column (about 0.25 for a 40× scan, 0.5 for 20×).",
        "no_mpp",
    )
