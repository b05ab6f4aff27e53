"""Synthetic biopsies of squamous mucosa, written as the pyramidal TIFFs that scanners make."""

import math
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from napari_confgrade.demo.section import DEFAULT_SIZE_UM, Section, Stain
from napari_confgrade.files import atomic

_TILE = 256
_OVERVIEW = 1024  # the pyramid ends with the first level that is no longer than this

_Tiles = dict[tuple[int, int, int], bytes]


def grade_of(severity: float) -> int:
    """The grade of a severity, rounded down: 0 benign, 1 low-grade, 2 high-grade, 3 carcinoma."""
    return int(severity)


def write_slide(
    path: Path,
    *,
    severity: float,
    seed: int,
    size_um: tuple[float, float] = DEFAULT_SIZE_UM,
    mpp: float = 0.5,
    fragments: int | None = None,
    stain: Stain = "he",
) -> None:
    """Write a synthetic biopsy as a pyramidal TIFF. `severity`, in [0, 4), is its worst lesion's.

    The tissue is the same at every pixel size.
    """
    section = Section(
        severity=severity, seed=seed, size_um=size_um, fragments=fragments, stain=stain
    )
    shapes = [(round(size_um[1] / mpp), round(size_um[0] / mpp))]
    while max(shapes[-1]) > _OVERVIEW:
        shapes.append((math.ceil(shapes[-1][0] / 2), math.ceil(shapes[-1][1] / 2)))
    tiles: _Tiles = {}
    for row, column in _grid(shapes[-1]):
        _render_tile(section, mpp, (len(shapes) - 1, row, column), tiles)

    glass = _encode(np.full((_TILE, _TILE, 3), section.glass), optimize=True)
    with atomic(path) as draft, tifffile.TiffWriter(draft) as tiff:
        for level, shape in enumerate(shapes):
            per_centimetre = 1e4 / (mpp * 2**level)
            tiff.write(
                (tiles.get((level, row, column), glass) for row, column in _grid(shape)),
                shape=(*shape, 3),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(1, 1),
                subfiletype=int(level > 0),
                resolution=(per_centimetre, per_centimetre),
                resolutionunit="centimeter",
                description="Synthetic slide drawn by napari-confgrade. It shows no real tissue.",
                metadata=None,
            )


def _grid(shape: tuple[int, int]) -> np.ndindex:
    return np.ndindex(math.ceil(shape[0] / _TILE), math.ceil(shape[1] / _TILE))


def _render_tile(
    section: Section, mpp: float, place: tuple[int, int, int], tiles: _Tiles
) -> np.ndarray | None:
    """Put a tile and all finer ones under it into `tiles` as JPEG. Returns its pixels, if any.

    Tiles of bare glass are left out. Going depth first keeps only a few tiles' pixels in memory.
    """
    level, row, column = place
    if level == 0:
        pixels = section.draw(column * _TILE, row * _TILE, _TILE, mpp=mpp)
    else:
        image = None
        for x, y in np.ndindex(2, 2):
            quarter = _render_tile(section, mpp, (level - 1, 2 * row + y, 2 * column + x), tiles)
            if quarter is not None:
                image = image or Image.new("RGB", (_TILE, _TILE), tuple(section.glass))
                image.paste(Image.fromarray(quarter).reduce(2), (x * _TILE // 2, y * _TILE // 2))
        pixels = np.asarray(image) if image else None
    if pixels is not None:
        tiles[place] = _encode(pixels)
    return pixels


def _encode(pixels: np.ndarray, *, optimize: bool = False) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(pixels, level=85, subsampling="444", optimize=optimize))
