"""From a lesson's key to the repainted map: xvfb-run python -m benchmarks.adapting [--lessons N]

The model is the built-in one. Each slide is a small picture that stands for 5,000 tiles, whose
vectors are noisy copies of the model's kept examples, so nothing is encoded.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from unittest.mock import patch

import napari
import numpy as np
import shapely
from qtpy.QtTest import QTest

from benchmarks.accuracy.spoiling import write_slide
from napari_confgrade.bags.bag import Bag
from napari_confgrade.lab.findings import Finding
from napari_confgrade.models.folder import open_model
from napari_confgrade.models.kept import KeptExamples
from napari_confgrade.progress import Job, Progress
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.viewer.launch import arrange

COLUMNS, ROWS, TILE_PX, SLIDES, STROKES = 100, 50, 20, 4, 5
BAND = 5  # columns of one grade, which the lessons' outlines agree with


@cache
def bag_of(name: str) -> Bag:
    kept, rng = KeptExamples.of(open_model("colorectal")), np.random.default_rng(int(name))
    cells = np.argwhere(np.ones((COLUMNS, ROWS)))
    chosen = [rng.choice(np.flatnonzero(kept.grades == x // BAND % 4)) for x in cells[:, 0]]
    noise = rng.standard_normal((len(cells), kept.vectors.shape[1]), np.float32)
    vectors = kept.vectors[chosen] + 0.5 * noise * kept.vectors.std(axis=0)
    return Bag(vectors, Tiles(cells * float(TILE_PX), TILE_PX))


def encode(slide: Slide, *_: object, **__: object) -> Job[Bag]:
    yield Progress("Encoding")
    return bag_of(slide.name)


def square(number: int) -> tuple[shapely.Polygon, int]:
    """An outline of 25 tiles, and their grade."""
    row, band = divmod(number, COLUMNS // BAND)
    corner = np.array([band, row]) * BAND * TILE_PX
    return shapely.box(*corner, *corner + BAND * TILE_PX), band % 4


def wait(done: Callable[[], object]) -> None:
    while not done():
        QTest.qWait(5)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lessons", type=int, default=0, help="earlier ones, over four slides")
    earlier = parser.parse_args().lessons
    for number in range(SLIDES):
        pixels = np.full((ROWS * TILE_PX, COLUMNS * TILE_PX, 3), (220, 150 + number, 200), np.uint8)
        write_slide(folder / f"{number}.tif", pixels, 1.0)
    viewer = napari.Viewer()
    workspace = arrange(viewer, worklist=True).workspace
    session, worklist, teaching = workspace.session, workspace.worklist, workspace.teaching
    workspace.grading.use_model("colorectal")
    worklist.open([folder])
    wait(lambda: session.result and not workspace.busy)
    grades, times = session.scale.grades, []
    for number in range(earlier):
        item, (outline, grade) = worklist.items[number % SLIDES], square(number // SLIDES)
        said = outline.wkt, 1.0, "earlier", grades[grade], "", session.reviewer
        lesson = Finding(item.source.name, item.fingerprint, *said, kind="lesion")
        worklist.folder.log.record_finding(lesson)
    for number in range(100, 101 + STROKES):
        outline, grade = square(number)
        teaching.add_outline(outline)
        wait(lambda: not workspace.busy)
        old, model, started = session.result.provenance.model_id, session.model, time.perf_counter()
        teaching.grade_outline(grades[grade])
        wait(lambda old=old: session.result.provenance.model_id != old)
        viewer.screenshot(flash=False)
        times.append(time.perf_counter() - started)
        wait(lambda model=model: session.model != model and not workspace.busy)
    viewer.close()
    first, *later = times
    print(f"The sitting's first lesson took {first:.2f} s, with {earlier} earlier ones to read.")
    print(f"The next {STROKES} took {np.median(later):.2f} s, and at most {max(later):.2f} s.")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch("napari_confgrade.bags.inputs.encode_slide", encode),
    ):
        main(Path(scratch))
