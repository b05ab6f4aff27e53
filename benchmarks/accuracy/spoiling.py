"""Ways to spoil a case's pixels, and the slide that holds them."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from PIL import Image, ImageDraw, ImageFilter
from skimage.color import lab2rgb, rgb2lab

import napari_confgrade as cg
from napari_confgrade.bags.bag import Bag
from napari_confgrade.slides.tiling import Tiles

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


def write_slide(path: Path, pixels: np.ndarray, mpp: float = 1) -> Path:
    """A lossless TIFF."""
    path.parent.mkdir(parents=True, exist_ok=True)
    resolution = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="zstd", **resolution)
    return path


def moved(path: Path, folder: Path, mpp: float = 1) -> Path:
    """A copy of a slide, half a tile further right and down."""
    if not (copy := folder / path.name).exists():
        pixels, margin = tifffile.imread(path), (round(SIDE / 2 / mpp), 0)
        glass = np.percentile(pixels[::16, ::16], 95)
        write_slide(copy, np.pad(pixels, (margin, margin, (0, 0)), constant_values=glass), mpp)
    return copy


def patch_of(pixels: np.ndarray, fields: pd.DataFrame, side_um: int, side_px: int) -> np.ndarray:
    """A square of a mosaic's fields, which are turned and repeated as often as it takes."""
    own = [pixels[f.y : f.y + SIDE, f.x : f.x + SIDE] for f in fields.itertuples()]
    count = -(-side_um // SIDE)
    turned = [np.rot90(own[n % len(own)], n // len(own)) for n in range(count**2)]
    square = np.vstack([np.hstack(turned[row::count]) for row in range(count)])
    return np.asarray(Image.fromarray(square[:side_um, :side_um]).resize((side_px, side_px)))


def coloured_like(patch: np.ndarray, slide: np.ndarray) -> np.ndarray:
    """With the mean and spread in L*a*b* of the slide's tissue (Reinhard et al. 2001)."""
    own, wanted = (rgb2lab(p[p.min(axis=2) < 215]) for p in (patch, slide[::16, ::16]))
    lab = (rgb2lab(patch) - own.mean(axis=0)) / own.std(axis=0) * wanted.std(axis=0)
    return (255 * lab2rgb(lab + wanted.mean(axis=0))).astype(np.uint8)


def joined(bag: cg.Bag, kept: np.ndarray, new: cg.Bag, corner: np.ndarray) -> cg.Bag:
    """Some of a bag's tiles, and those of another that starts at `corner`."""
    xy = np.vstack([bag.xy[kept], new.xy + corner])
    tiles = Tiles(xy, bag.tile_size, np.vstack([bag.tiles.tissue[kept], new.tiles.tissue]))
    return cg.Bag.of(Bag(np.vstack([bag.vectors[kept], new.vectors]), tiles), bag.name)
