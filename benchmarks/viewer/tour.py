"""One viewer's median ms for a pan or zoom, on a first and a second pass over a slide.

It needs only napari and the reader named, so that it runs in a peer's environment too.
"""

import json
import sys
import time

import napari
import numpy as np
import tifffile
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

STEPS, THINKING_MS = 30, 100


def open_window() -> napari.Viewer:
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    draw(viewer)
    return viewer


def draw(viewer) -> None:
    """Paint the canvas, and wait until the pixels are there."""
    QApplication.processEvents()
    viewer.window._qt_viewer.canvas.native.grabFramebuffer()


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


def show(viewer, reader: str, path: str) -> None:
    if reader == "in memory":
        with tifffile.TiffFile(path) as tiff:
            viewer.add_image([page.asarray() for page in tiff.pages], rgb=True)
    elif reader == "napari-wsi":
        from napari_wsi.backends.openslide import OpenSlideStore

        OpenSlideStore(path).to_viewer(viewer)
    else:
        from napari_confgrade.viewer.layers.reader import add_slide

        add_slide(viewer, path)
    # Drawn alike, so that only the reading differs.
    viewer.layers[0].interpolation2d = "linear"
    viewer.canvas.overlays.scale_bar.visible = True


if __name__ == "__main__":
    window = open_window()
    show(window, *sys.argv[1:])
    print(json.dumps([tour(window), tour(window)]))
    window.close()
