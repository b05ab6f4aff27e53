"""The steps from a slide to its tiles, in one call each."""

import numpy as np
import pytest

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.tiling import TileBatch, Tiling, check_gradable, lay_tiles, read_tiles
from napari_confgrade.slides.tissue import find_tissue


def whole(slide, level=0, **options):
    return slide.read(level, *slide.levels[level].box, **options)


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(np.int16) - second).mean()


def tiles_of(slide, mpp=None, **settings):
    tiling, mpp = Tiling(**settings), mpp or slide.mpp
    check_gradable(slide, tiling, mpp)
    return lay_tiles(slide, find_tissue(slide, mpp, sensitivity=tiling.sensitivity), tiling, mpp)


def read_all(slide, tiles, **settings):
    batches = read_tiles(slide, tiles, Tiling(**settings), batch_size=4)
    return TileBatch(*map(np.concatenate, zip(*batches, strict=True)))


def refusal(call, *arguments, **options):
    with pytest.raises(SlideError) as caught:
        call(*arguments, **options)
    assert "\n" not in str(caught.value)
    return caught.value
