"""Synthetic slides of any tile count, and models that cost what a trained one does."""

import math
import os
import tempfile
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from napari_confgrade.demo.section import Section

CHUNK_PX, TILE_UM = 256, 224
GLASS = np.uint8(243)


def write_tissue(path: Path, tiles: int, *, mpp: float = 0.5, shift: int = 0) -> Path:
    """A JPEG pyramid with a square of about `tiles` tiles: one synthetic patch, repeated."""
    margin, tissue = (round(n * TILE_UM / mpp) for n in (2, round(math.sqrt(tiles))))
    with tifffile.TiffWriter(path) as tiff:
        for factor in 1, 2, 4, 16:
            side = (tissue + 2 * margin) // factor
            places = np.arange(math.ceil(side / CHUNK_PX) * CHUNK_PX).reshape(-1, CHUNK_PX) * factor
            bands = [band.tobytes() for band in (margin <= places) & (places < margin + tissue)]
            tiff.write(
                (_chunk(mpp, factor, shift, rows, columns) for rows in bands for columns in bands),
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(CHUNK_PX, CHUNK_PX),
                compression="jpeg",
                photometric="ycbcr",
                subfiletype=int(factor > 1),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
    return path


def write_model(folder: Path, encoder: str) -> Path:
    """The default ensemble on an encoder, after one epoch. Its grades mean nothing."""
    from napari_confgrade.cohorts.labelled import CohortFiles
    from napari_confgrade.progress import finish
    from napari_confgrade.training.job import train
    from napari_confgrade.training.recipes import Plan, choose_recipe

    recipe = choose_recipe("default", epochs=1, views=1)
    plan = Plan(encoder=encoder, pooling="mean", recipe=recipe)  # every layer runs, as in a peer
    folder.mkdir()
    lines = ["slide,patient,grade"]
    for number in range(12):
        write_tissue(folder / f"{number}.tif", 1, shift=number)
        lines.append(f"{number},{number},{plan.scale.grades[number % 4]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return finish(train(CohortFiles(folder / "labels.csv"), folder / "model", plan)).model.path


def time_grading(model, slide: Path) -> tuple[int, float]:
    """The slide's tiles, and the seconds from its path to its result with an empty cache."""
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, CONFGRADE_CACHE=empty):
        started = time.perf_counter()
        return model.grade(slide).observations.tiles, time.perf_counter() - started


@cache
def _chunk(mpp: float, factor: int, shift: int, rows: bytes, columns: bytes) -> bytes:
    tissue = np.roll(Image.fromarray(_patch(mpp)).reduce(factor), 7 * shift, axis=0)
    inside = np.outer(np.frombuffer(rows, bool), np.frombuffer(columns, bool))[..., None]
    pixels = np.where(inside, np.tile(tissue, (factor, factor, 1)), GLASS)
    return bytes(imagecodecs.jpeg8_encode(pixels, level=80))


@cache
def _patch(mpp: float) -> np.ndarray:
    section = Section(severity=3.5, seed=0, size_um=(1500, 1000), fragments=1)
    starts = [range(0, round(side / mpp), 2 * CHUNK_PX) for side in (1500, 1000)]
    drawn = (section.draw(x, y, CHUNK_PX, mpp=mpp) for x in starts[0] for y in starts[1])
    return min((each for each in drawn if each is not None), key=np.mean)
