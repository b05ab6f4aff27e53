"""The cost of a pan or zoom beside an in-memory pyramid's, and of a 100,000 × 80,000 px slide.

    python -m benchmarks.viewer.panning

napari-wsi is measured too, with its OpenSlide backend, where it is installed.
"""

import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import napari
import numpy as np
from qtpy.QtTest import QTest

from benchmarks.viewer.common import draw, megabytes, repeated_slide
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.viewer.launch import PLUGIN

STEPS, THINKING_MS = 30, 100


def tour(viewer, *, steps: int = STEPS) -> float:
    """The median ms of a step: pans of half a screen, and a jump with another zoom every fifth."""
    rng, layer, camera = np.random.default_rng(0), viewer.layers[0], viewer.scene.camera
    size, pixel, times = np.array(layer.level_shapes[0][:2]), layer.scale[-1], []
    for step in range(steps):
        QTest.qWait(THINKING_MS)
        if step % 5 == 0:
            place, zoom = rng.uniform(0.3, 0.7, 2) * size, rng.choice([1, 0.5, 0.25])
        turn = rng.uniform(0, 2 * np.pi)
        place = place + 400 / zoom * np.array([np.cos(turn), np.sin(turn)])
        start = time.perf_counter()
        camera.center, camera.zoom = tuple(place * pixel), zoom / pixel
        draw(viewer)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def compare(viewer, path: Path) -> None:
    def in_memory() -> None:
        with open_slide(path) as slide:
            levels = [slide.read(n, *level.box) for n, level in enumerate(slide.levels)]
        viewer.add_image(levels, rgb=True, interpolation2d="linear")

    ways = {"in memory": in_memory, "ConfGrade": lambda: viewer.open(path, plugin=PLUGIN)}
    if find_spec("napari_wsi"):
        from napari_wsi.backends.openslide import OpenSlideStore

        ways["napari-wsi"] = lambda: OpenSlideStore(path).to_viewer(viewer)
    passes = {}
    for name, show in ways.items():
        show()
        passes[name] = np.array([tour(viewer), tour(viewer)])
        viewer.layers.clear()
        ms, ratios = passes[name].round(), (passes[name] / passes["in memory"]).round(2)
        print(f"{name}: first and second pass {ms} ms a step, {ratios} × in memory")


def main() -> None:
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    draw(viewer)
    empty = megabytes()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        huge = repeated_slide(Path(scratch, "huge.tif"), 100_000, 80_000, 0.25)
        viewer.open(huge, plugin=PLUGIN)
        tour(viewer, steps=100)
        print(f"100,000 × 80,000 px, 100 steps: {megabytes() - empty:.0f} MB over an empty viewer")
        viewer.layers.clear()
        compare(viewer, repeated_slide(Path(scratch, "slide.tif"), 20_480, 16_384, 0.5))
    viewer.close()


if __name__ == "__main__":
    main()
