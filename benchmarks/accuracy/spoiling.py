"""Ways to spoil a case's pixels, and the slide that holds them."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

SIDE, GLASS = 224, 245
Spoil = Callable[[np.ndarray], np.ndarray]


def blur(field: np.ndarray, radius: float) -> np.ndarray:
    return np.asarray(Image.fromarray(field).filter(ImageFilter.GaussianBlur(radius)))


def compress(field: np.ndarray, quality: int) -> np.ndarray:
    Image.fromarray(field).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def restain(field: np.ndarray, strength: float) -> np.ndarray:
    """Every optical density times `strength`."""
    return (255 * (field / 255) ** strength).round().astype(np.uint8)


FIELD_SPOILS: dict[str, Spoil] = {
    "Blur of 1 px": partial(blur, radius=1),
    "Blur of 2.5 px": partial(blur, radius=2.5),
    "JPEG quality 20": partial(compress, quality=20),
    "Stain at 0.6×": partial(restain, strength=0.6),
    "Stain at 1.5×": partial(restain, strength=1.5),
}


def mosaic(fields: list[np.ndarray]) -> np.ndarray:
    """The fields in a row, with a tile of glass around them and one more below."""
    margins = (SIDE, 2 * SIDE), (SIDE, SIDE), (0, 0)
    return np.pad(np.hstack(fields), margins, constant_values=GLASS)


def with_pen(pixels: np.ndarray) -> np.ndarray:
    """A red and a violet stroke, drawn on the glass above and below the fields."""
    image = Image.fromarray(pixels)
    for y, colour in (100, (200, 40, 50)), (3 * SIDE + 40, (110, 50, 160)):
        ImageDraw.Draw(image).line([(20, y), (image.width - 20, y)], colour, width=170)
    return np.asarray(image)


def write_slide(path: Path, pixels: np.ndarray) -> Path:
    """A lossless TIFF at 1 µm/px."""
    path.parent.mkdir(parents=True, exist_ok=True)
    resolution = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="zlib", **resolution)
    return path
