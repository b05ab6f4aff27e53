"""Making a bag of tile vectors: by encoding a slide, or from another tool's features."""

import math
import re
from contextlib import suppress

import numpy as np

from napari_confgrade.bags.bag import Bag, ForeignFeatures
from napari_confgrade.bags.cache import keep_bag, load_bag, save_bag
from napari_confgrade.bags.encoding import Encoding, empty_bag
from napari_confgrade.bags.ordering import LARGE, Priority
from napari_confgrade.bags.screening import Screening, ScreeningModel
from napari_confgrade.encoders.description import FeaturesInfo
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.views import MOVED, VIEWS_VERSION, Augmentation
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.progress import Job, Progress
from napari_confgrade.records import digest
from napari_confgrade.slides.fingerprint import sample_part
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import TILES_VERSION, Tiles, Tiling, check_gradable, lay_tiles
from napari_confgrade.slides.tissue import find_tissue


def encode_slide(
    slide: Slide,
    mpp: float,
    tiling: Tiling,
    encoder: Encoder,
    *,
    view: int = 0,
    priority: Priority | None = None,
    screening: ScreeningModel | None = None,
) -> Job[Bag]:
    """Tile the slide's tissue and encode the tiles, or return the cached bag.

    A `view` above 0 gives an augmented copy, for training. Tiles of `priority` are encoded
    early. With a `screening`, a large slide's plainly benign tiles are only screened. Raises
    SlideError for a slide that should not be graded.
    """
    check_gradable(slide, tiling, mpp)
    precision, variant = encoder.runtime.precision, [view, VIEWS_VERSION] if view else 0
    key = digest(TILES_VERSION, slide.fingerprint, mpp, tiling, encoder.info, precision, variant)
    begun = load_bag(key)
    if begun and begun.screened is None:
        return begun
    vary = Augmentation([int(sample_part(slide.fingerprint), 16), view])
    if begun is None:
        yield Progress("Finding the tissue")
        tissue = find_tissue(slide, mpp, sensitivity=tiling.sensitivity)
        tiles = lay_tiles(slide, tissue, tiling, mpp)
        if view:
            with suppress(SlideError):  # a speck of tissue may fall between the moved tiles
                tiles = lay_tiles(slide, tissue, tiling, mpp, vary.shift)
        begun = empty_bag(tiles, encoder.info.width, tissue.excluded_mm2)
    encoding = Encoding(
        slide, tiling, encoder, begun, priority=priority, vary=vary if view > MOVED else None
    )
    cached = np.flatnonzero(encoding.done)
    if len(cached):
        yield encoding.progress(cached)
    try:
        is_screened = False
        if screening and len(begun) >= LARGE:
            is_screened = yield from Screening(encoding, screening, key).run()
        if not is_screened:
            yield from encoding.encode()
    except GeneratorExit:  # cancelled: the next run goes on from here
        if not view:  # a resumed training view would draw other random augmentations
            with suppress(ConfgradeError):
                save_bag(key, encoding.bag())
        raise
    bag = encoding.bag()
    if encoding.done.sum() > len(cached):
        yield from keep_bag(key, bag)
    return bag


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
