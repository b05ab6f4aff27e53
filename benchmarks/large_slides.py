"""Copies of real slides at a scanner's resolution, or at the size of a resection."""

import math
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from napari_confgrade.slides.opening import open_slide

SCANNER_MPP, CHUNK_PX = 0.25, 256
BLOCK_PX = 8192


def scanner_copy(path: Path, folder: Path) -> Path:
    """The slide enlarged to 0.25 µm/px, in JPEG tiles with a level at every 4×, as Aperio has."""
    if (copy := folder / f"{path.stem}-40x.tif").exists():
        return copy
    with open_slide(path) as slide:
        image, mpp = Image.fromarray(slide.read(0, *slide.levels[0].box)), slide.mpp
    draft = copy.with_suffix(".draft")
    with tifffile.TiffWriter(draft, bigtiff=True) as tiff:
        for factor in 1, 4, 16, 64:
            step = SCANNER_MPP * factor / mpp
            width, height = (int(side / step) for side in image.size)
            corners = np.ndindex(math.ceil(height / CHUNK_PX), math.ceil(width / CHUNK_PX))
            tiff.write(
                (_chunk(image, step, *corner) for corner in corners),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(CHUNK_PX, CHUNK_PX),
                compression="jpeg",
                compressionargs={"level": 80},
                subfiletype=int(factor > 1),
                resolution=(1e4 / SCANNER_MPP / factor,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
    return draft.rename(copy)


def _chunk(image: Image.Image, step: float, row: int, column: int) -> np.ndarray:
    corner = np.array([column, row]) * CHUNK_PX
    size = np.minimum((np.array(image.size) / step).astype(int) - corner, CHUNK_PX)
    box = *corner * step, *np.minimum((corner + size) * step, image.size)
    return np.asarray(image.resize(tuple(size), Image.Resampling.BILINEAR, box))


def repeated(path: Path, folder: Path, times: int) -> Path:
    """The middle of a slide, repeated `times` across and down."""
    if (copy := folder / f"{path.stem}-{times}x{times}.tif").exists():
        return copy
    with open_slide(path) as slide:
        corner = (slide.width - BLOCK_PX) // 2, (slide.height - BLOCK_PX) // 2
        block, mpp = Image.fromarray(slide.read(0, *corner, BLOCK_PX, BLOCK_PX)), slide.mpp
    draft = copy.with_suffix(".draft")
    with tifffile.TiffWriter(draft, bigtiff=True) as tiff:
        for factor in 1, 4, 16:
            pixels, count = np.asarray(block.reduce(factor)), BLOCK_PX // factor // CHUNK_PX
            chunks = pixels.reshape(count, CHUNK_PX, count, CHUNK_PX, 3).swapaxes(1, 2)
            jpegs = [[imagecodecs.jpeg_encode(each.copy(), 90) for each in row] for row in chunks]
            places = np.ndindex(count * times, count * times)
            tiff.write(
                (jpegs[row % count][column % count] for row, column in places),
                shape=(len(pixels) * times, len(pixels) * times, 3),
                dtype=np.uint8,
                tile=(CHUNK_PX, CHUNK_PX),
                compression="jpeg",
                subfiletype=int(factor > 1),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
    return draft.rename(copy)
