"""The labelled tiles that are most like a result's deciding tiles."""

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
DECIDING, EACH = 5, 2


def similar_tiles(model: Grader, result: Result, tiles: Sequence[int]) -> list[list[Example]]:
    """For each of these tiles; none if the model has no examples here. Raises SlideError."""
    examples, laid = ExampleTiles.read(model.folder.examples_path), result.maps.tiles
    if (
        not (examples.tiles and laid and model.encoder)
        or result.provenance.model_id != model.info.id
    ):
        return [[] for _ in tiles]
    with open_slide(result.provenance.path) as slide:
        chosen = laid[list(tiles)]
        (batch,) = read_tiles(slide, chosen, model.info.tiling, batch_size=len(chosen))
    return examples.nearest(model.encoder(batch.pixels), EACH, result.provenance.fingerprint)


def similar_rows(model: Grader, result: Result) -> list[dict[str, object]]:
    """A row, under COLUMNS, for each deciding tile and each labelled tile that is like it."""
    if not (laid := result.maps.tiles):
        return []
    tiles = supporting_tiles(result, result.assessment.grade, DECIDING).tolist()
    return [
        dict(
            zip(COLUMNS, (*laid.xy[tile].tolist(), e.slide, e.grade, e.x, e.y, e.path), strict=True)
        )
        for tile, found in zip(tiles, similar_tiles(model, result, tiles), strict=True)
        for e in found
    ]


def picture_of(example: Example, side: int) -> np.ndarray | None:
    """None if its slide has moved, or is no longer the file that was labelled."""
    with suppress(SlideError), open_slide(example.path) as slide:
        if slide.fingerprint == example.fingerprint:
            tiles = Tiles(np.array([[example.x, example.y]]), example.size)
            (batch,) = read_tiles(slide, tiles, Tiling(size_px=side), batch_size=1)
            return batch.pixels[0]
    return None
