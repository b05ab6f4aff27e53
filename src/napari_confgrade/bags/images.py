"""Whole-image mode: an image is resized to one tile, with no pixel size, tissue mask or grid."""

import numpy as np
from PIL import Image

from napari_confgrade.progress import Job, Notice
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiling

_LARGEST_PICTURE_PX = 8192


def read_whole(slide: Slide, tiling: Tiling) -> Job[np.ndarray]:
    """The whole image resized to one square uint8 tile. Raises SlideError if it is damaged."""
    slide.check_whole()
    side = tiling.size_px
    if max(slide.width, slide.height) > _LARGEST_PICTURE_PX:
        yield Notice(
            f"This model is for single images, and shrinks all {slide.width:,} × {slide.height:,} "
            f"px of {slide.name} to {side} px: for a slide, use a slide model.",
            code="slide_shrunk",
        )
    large = [n for n, level in enumerate(slide.levels) if min(level.width, level.height) >= side]
    level = max(large, default=0)
    pixels = slide.read(level, *slide.levels[level].box, icc=tiling.icc)
    return np.array(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC))
