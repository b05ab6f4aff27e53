"""Whole-image mode: an image is resized to one tile, with no pixel size, mask or grid."""

import numpy as np
from PIL import Image

from napari_confgrade.bags.cache import Bag
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.progress import Job, Notice
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiling

_LARGEST_PICTURE_PX = 8192


def read_whole(slide: Slide, tiling: Tiling) -> Job[np.ndarray]:
    """The image as one square uint8 tile. Raises SlideError if any of it cannot be read."""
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


def encode_image(slide: Slide, tiling: Tiling, encoder: Encoder) -> Job[Bag]:
    """A bag of one vector. It has no position, so it makes no maps."""
    pixels = yield from read_whole(slide, tiling)
    yield from encoder.load()
    return Bag(encoder(pixels[None]), None)
