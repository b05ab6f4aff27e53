"""Making a bag of tile vectors: by encoding a slide, or from another tool's features."""

import math
import re
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np

from napari_confgrade.bags.cache import Bag, load_bag, save_bag
from napari_confgrade.bags.foreign import ForeignFeatures
from napari_confgrade.bags.visiting import Interest, stages
from napari_confgrade.encoders.description import FeaturesInfo
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.views import MOVED, VIEWS_VERSION, View
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import digest
from napari_confgrade.slides.damage import check_lost
from napari_confgrade.slides.fingerprint import sample_part
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import (
    TILES_VERSION,
    TileBatch,
    Tiles,
    Tiling,
    check_gradable,
    lay_tiles,
    read_tiles,
)
from napari_confgrade.slides.tissue import find_tissue


@dataclass(frozen=True, kw_only=True)
class Encoded(Progress):
    """Progress after a batch of tiles. The rows of `vectors` at `indices` were just filled."""

    tiles: Tiles
    indices: np.ndarray
    vectors: np.ndarray


def encode_slide(
    slide: Slide,
    mpp: float,
    tiling: Tiling,
    encoder: Encoder,
    *,
    view: int = 0,
    interest: Interest | None = None,
) -> Job[Bag]:
    """Tile the slide's tissue and encode the tiles, or return the cached bag.

    A `view` above 0 gives an augmented copy, for training. Tiles of `interest` are encoded
    early. Raises SlideError for a slide that should not be graded.
    """
    check_gradable(slide, tiling, mpp)
    runtime = encoder.runtime
    variant = [view, VIEWS_VERSION] if view else 0
    key = digest(
        TILES_VERSION, slide.fingerprint, mpp, tiling, encoder.info, runtime.precision, variant
    )
    if cached := load_bag(key):
        return cached

    yield Progress("Finding the tissue")
    tissue = find_tissue(slide, mpp, sensitivity=tiling.sensitivity)
    tiles = lay_tiles(slide, tissue, tiling, mpp)
    vary = View([int(sample_part(slide.fingerprint), 16), view])
    if view:
        with suppress(SlideError):  # a speck of tissue may fall between the moved tiles
            tiles = lay_tiles(slide, tissue, tiling, mpp, vary.shift)
    yield from encoder.load()
    read = np.zeros(len(tiles), bool)
    vectors = np.empty((len(tiles), encoder.info.width), np.float32)
    done = lost = blurred = 0
    started = time.perf_counter()
    size = None if tiling.unresized else tiling.size_px
    resize = view > MOVED or not runtime.resizes
    order = [np.arange(len(tiles))] if view else stages(tiles, interest)
    reader = partial(
        read_tiles, slide, tiling=tiling, batch_size=runtime.tiles_at_once, resize=resize
    )
    with closing(_read_in_stages(reader, tiles, order)) as batches:
        for batch in batches:
            done += len(batch.indices)
            lost += int(batch.lost.sum())
            check_lost(slide.name, lost, len(tiles))
            if batch.lost.all():
                continue
            pixels = batch.pixels[~batch.lost] if batch.lost.any() else batch.pixels
            indices = batch.indices[~batch.lost]
            read[indices] = True
            vectors[indices] = encoder(vary(pixels) if view > MOVED else pixels, size)
            blurred += int(batch.blurred.sum())
            rate = done / (time.perf_counter() - started)
            left = timedelta(seconds=round((len(tiles) - done) / rate))
            detail = f"{runtime}, {rate:.0f} tiles/s, {left} left"
            yield Encoded(
                "Reading tiles",
                done,
                len(tiles),
                detail,
                tiles=tiles,
                indices=indices,
                vectors=vectors,
            )
    bag = Bag(vectors[read] if lost else vectors, tiles[read], lost, blurred, tissue.excluded_mm2)
    try:
        save_bag(key, bag)
    except ConfgradeError:
        yield Notice(
            "The cache cannot be written, so slides will be encoded again each time: free some "
            "space, or set CONFGRADE_CACHE to another folder.",
            code="cache_unwritable",
        )
    return bag


def _read_in_stages(
    read: Callable[[Tiles], Generator[TileBatch]], tiles: Tiles, order: Iterable[np.ndarray]
) -> Generator[TileBatch]:
    """Read each group of indices in turn. The batches' indices refer to all of `tiles`."""
    for stage in order:
        with closing(read(tiles[stage])) as batches:
            for batch in batches:
                yield batch._replace(indices=stage[batch.indices])


def describe_features(features: ForeignFeatures) -> FeaturesInfo:
    return features.info


def check_features(name: str, features: ForeignFeatures, wanted: FeaturesInfo) -> None:
    """Raise SlideError if the features' tool, encoder, width or tile size is not as `wanted`."""
    found = features.info
    sizes = [(found.tile_um, wanted.tile_um), (found.tile_px, wanted.tile_px)]
    if (
        (found.tool, found.width) != (wanted.tool, wanted.width)
        or (found.encoder and wanted.encoder and _bare(found.encoder) != _bare(wanted.encoder))
        or any(a and b and not math.isclose(a, b, rel_tol=0.05) for a, b in sizes)
    ):
        raise SlideError(
            f"{name} has {found.name}, and the model takes {wanted.name}: "
            "extract them again with the same tool and settings.",
            "mismatch",
        )


def _bare(encoder: str) -> str:
    """An encoder's name without the hash of its own code that STAMP appends."""
    return re.sub("-[0-9a-f]{8}$", "", encoder)


def place_features(features: ForeignFeatures, origin: tuple[int, int], mpp: float | None) -> Bag:
    """The features as a bag, with positions in level-0 pixels from `origin` if they are known."""
    unit = mpp if features.in_um else 1.0
    if features.xy is None or not features.size or not unit:
        return Bag(features.vectors, None)
    return Bag(features.vectors, Tiles(features.xy / unit - origin, features.size / unit))
