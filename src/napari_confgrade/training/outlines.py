"""Outlines beside a training slide, which say where its grade is to be seen."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_confgrade.encoders.cache import Bag
from napari_confgrade.errors import SlideError
from napari_confgrade.results.regions import Shape, kept_tiles
from napari_confgrade.slides.names import is_url, slide_name


def outlines_beside(slide: str) -> Path | None:
    """slide.xml or slide.geojson, with or without the slide's own extension before that."""
    if is_url(slide):
        return None
    path = Path(slide)
    names = (
        stem + end for stem in (slide_name(path), path.name) for end in (".geojson", ".xml", ".XML")
    )
    return next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)


def inside(bag: Bag, shapes: tuple[Shape, ...], file: Path) -> Bag:
    """The tiles within the outlines, less those that they leave out. Raises SlideError if none."""
    assert bag.tiles
    kept = kept_tiles(bag.tiles, len(bag), shapes)
    if wanted := [shape.covers(bag.tiles) for shape in shapes if not shape.exclude]:
        kept = np.intersect1d(kept, np.concatenate(wanted))
    if not len(kept):
        raise SlideError(
            f"The outlines in {file.name} hold no tissue: check that they are this slide's, "
            "in its full-size pixels.",
            "no_tissue",
        )
    return replace(bag, vectors=bag.vectors[kept], tiles=replace(bag.tiles, xy=bag.tiles.xy[kept]))
