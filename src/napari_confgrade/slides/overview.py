"""A whole slide at low resolution, read in bounded memory and around its damage."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.chunks import Box, Pixels, read_ahead
from napari_confgrade.slides.slide import Slide

_BLOCK_PX = 2048
_SMALLEST_RETRY_PX = 128
_MAX_FAILED_READS = 2000


@dataclass(frozen=True)
class Overview:
    """RGB pixels, which mean something only where `scanned`. `unread` marks failed reads."""

    pixels: Pixels
    scanned: NDArray[np.bool_]
    unread: NDArray[np.bool_]


def read_overview(slide: Slide, downsample: float) -> Overview:
    """The slide at `downsample` level-0 pixels a pixel.

    Raises SlideError if it is too damaged to tell where the damage ends.
    """
    width, height = (max(round(side / downsample), 1) for side in (slide.width, slide.height))
    whole = Box(0, 0, width, height)
    rgba = np.zeros((height, width, 4), np.uint8)
    unread = np.zeros((height, width), bool)
    failures: list[str] = []

    def fill(box: Box, level: int) -> None:
        factor = downsample / slide.levels[level].downsample
        try:
            rgba[box.slices()] = _shrink(slide, level, box, factor)
            return
        except SlideError as error:
            failures.append(error.message)
            if len(failures) > _MAX_FAILED_READS or slide.closed:
                raise
        longest = max(box.width, box.height)
        if longest > 1 and longest * factor > _SMALLEST_RETRY_PX:
            half = math.ceil(longest / 2)
            for cell in Box(0, 0, box.width, box.height).cells(half, half):
                fill(Box(box.x + cell.x, box.y + cell.y, half, half).overlap(box), level)
        elif level:
            fill(box, level - 1)
        else:
            unread[box.slices()] = True

    level = slide.level_for(1.5 * downsample)
    side = max(int(_BLOCK_PX * slide.levels[level].downsample / downsample), 1)
    for _ in read_ahead(lambda cell: fill(cell.overlap(whole), level), whole.cells(side, side)):
        pass
    if unread.all():
        raise SlideError(failures[0])
    return Overview(rgba[..., :3], rgba[..., 3] >= 128, unread)


def _shrink(slide: Slide, level: int, box: Box, factor: float) -> Pixels:
    about = slide.levels[level]
    x, y = min(round(box.x * factor), about.width - 1), min(round(box.y * factor), about.height - 1)
    right, bottom = round((box.x + box.width) * factor), round((box.y + box.height) * factor)
    region = Box(x, y, max(right - x, 1), max(bottom - y, 1)).overlap(about.box)
    image = Image.fromarray(slide.read_scanned(level, region))
    return np.asarray(image.resize(box[2:], Image.Resampling.BOX, reducing_gap=4).convert("RGBA"))
