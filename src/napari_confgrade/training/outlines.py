"""Outlines beside a training slide, which grade its tiles or say where its grade is to be seen."""

import re

import numpy as np
import shapely

from napari_confgrade.bags.cache import Bag
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import SlideError
from napari_confgrade.results.outlines import Imported
from napari_confgrade.results.regions import Shape, kept_tiles
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.training.bag_store import UNKNOWN

# Of a tile's tissue. With less than _TRACE of a grade it does not show; with _ENOUGH it does.
_TRACE, _ENOUGH = 0.05, 0.3


def inside(bag: Bag, shapes: tuple[Shape, ...], slide: str) -> Bag:
    """The tiles within the outlines, less those that they leave out. Raises SlideError if none."""
    assert bag.tiles
    kept = kept_tiles(bag.tiles, len(bag), shapes)
    if wanted := [shape.covers(bag.tiles) for shape in shapes if not shape.exclude]:
        kept = np.intersect1d(kept, np.concatenate(wanted))
    if not len(kept):
        raise SlideError(
            f"The outlines beside {slide} hold no tissue: check that they are this slide's, "
            "in its full-size pixels.",
            "no_tissue",
        )
    return bag.only(kept)


def graded_areas(outlines: Imported, scale: Scale) -> dict[int, shapely.Geometry]:
    """What is outlined with each grade's name as its class, however its words are joined."""
    known = {_words(name): grade for grade, name in enumerate(scale.grades)}
    grades = [known.get(_words(name)) for name in outlines.classes]
    areas = shapely.from_wkt([shape.wkt for shape in outlines.shapes])
    return {
        grade: shapely.union_all(areas[[each == grade for each in grades]])
        for grade in grades
        if grade is not None
    }


def tile_labels(tiles: Tiles, areas: dict[int, shapely.Geometry]) -> np.ndarray:
    """Each tile's worst outlined grade, or UNKNOWN if it has too little of that to show it."""
    labels = np.full(len(tiles), UNKNOWN, np.int8)
    for grade, area in sorted(areas.items()):
        share = tiles.share_in(area)
        labels[share > _TRACE] = UNKNOWN
        labels[share >= _ENOUGH] = grade
    return labels


def _words(name: str) -> str:
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", " ", name.strip().casefold())
