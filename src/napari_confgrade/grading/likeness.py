"""Finding the tiles of labelled slides that look most like those that decided a grade."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from napari_confgrade.errors import SlideError
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.examples import Example, ExampleTiles
from napari_confgrade.results.maps import supporting_tiles
from napari_confgrade.results.result import Result
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tiling import Tiles, Tiling, read_tiles

COLUMNS = "x", "y", "similar_slide", "similar_grade", "similar_x", "similar_y", "similar_path"
DECIDING, EACH = 5, 2  # how many tiles of the slide are looked up, and the matches for each


def similar_tiles(model: Grader, result: Result, tiles: Sequence[int]) -> list[list[Example]]:
    """For each of a result's tiles, by index, the most similar tiles of labelled slides.

    The lists are empty if this machine has no such tiles for the model. Raises SlideError.
    """
    examples, laid = ExampleTiles.read(model.folder.examples_path), result.maps.tiles
    same_model = result.provenance.model_id == model.info.id
    if not (examples.tiles and laid and model.encoder and same_model):
        return [[] for _ in tiles]
    with open_slide(result.provenance.path) as slide:
        chosen = laid[list(tiles)]
        (batch,) = read_tiles(slide, chosen, model.info.tiling, batch_size=len(chosen))
    return examples.nearest(model.encoder(batch.pixels), EACH, result.provenance.fingerprint)


def similar_rows(model: Grader, result: Result) -> list[dict[str, object]]:
    """A table row, under COLUMNS, for each pair of a deciding tile and a similar labelled one."""
    if not result.maps.tiles:
        return []
    tiles = supporting_tiles(result, result.assessment.grade, DECIDING).tolist()
    rows = []
    for tile, found in zip(tiles, similar_tiles(model, result, tiles), strict=True):
        x, y = result.maps.tiles.xy[tile].tolist()
        rows += [(x, y, each.slide, each.grade, each.x, each.y, each.path) for each in found]
    return [dict(zip(COLUMNS, row, strict=True)) for row in rows]


def picture_of(example: Example, side: int) -> np.ndarray | None:
    """A labelled tile's pixels, `side` px square. None if its slide has moved or changed."""
    with suppress(SlideError), open_slide(example.path) as slide:
        if slide.fingerprint == example.fingerprint:
            tiles = Tiles(np.array([[example.x, example.y]]), example.size)
            (batch,) = read_tiles(slide, tiles, Tiling(size_px=side), batch_size=1)
            return batch.pixels[0]
    return None
