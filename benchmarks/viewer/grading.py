"""How the window responds while a slide of 2,000 tiles is graded, and to a drawn region.

python -m benchmarks.viewer.grading [MODEL]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
import shapely
from qtpy.QtCore import Qt, QTimer
from qtpy.QtTest import QTest

from benchmarks.viewer.common import repeated_slide, seconds_until
from benchmarks.viewer.tour import tour
from napari_confgrade.results.regions import Shape
from napari_confgrade.viewer.launch import arrange, hasten_layer_removal

TICK_MS = 5


def main(model: str, scratch: Path) -> None:
    os.environ["CONFGRADE_CACHE"] = str(scratch)
    viewer = napari.Viewer()
    dock = arrange(viewer, worklist=False)
    hasten_layer_removal(viewer)
    workspace, session = dock.workspace, dock.session
    workspace.grading.use_model(model)
    small = repeated_slide(scratch / "small.tif", 1024, 1024, 0.5)
    first = seconds_until(
        lambda: workspace.slides.open(small, grade=True), lambda: not workspace.busy
    )
    print(f"Loading torch and the model, and a first slide: {first:.1f} s")

    slide = repeated_slide(scratch / "slide.tif", 50 * 448, 40 * 448, 0.5)
    seconds_until(lambda: workspace.slides.open(slide), lambda: not workspace.busy)
    ticks, timer = [], QTimer()
    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start(TICK_MS)
    shown = seconds_until(dock.run.click, lambda: "risk" in viewer.layers)
    seconds_until(lambda: None, lambda: not workspace.busy)
    timer.stop()
    stalls = 1000 * np.diff(ticks) - TICK_MS
    print(f"First part of the map: {shown:.1f} s after Run")
    print(
        f"Stalls over {session.result.observations.tiles:,} tiles: "
        f"99th percentile {np.percentile(stalls, 99):.0f} ms, longest {stalls.max():.0f} ms"
    )

    idle = tour(viewer)
    other = repeated_slide(scratch / "other.tif", 50 * 448, 41 * 448, 0.5)
    seconds_until(lambda: workspace.slides.open(other, grade=True), lambda: session.preview)
    busy = tour(viewer)
    assert session.progress, "the grading ended before the tour did"
    print(f"A pan: {idle:.0f} ms when idle, and {busy / idle:.2f}× that while grading")
    seconds_until(lambda: None, lambda: not workspace.busy)

    answers = []
    session.events.result.connect(lambda: answers.append(time.perf_counter()), priority=1)
    for exclude in False, True:
        times = []
        for side in range(3000, 13_000, 1000):
            shape = Shape(name="drawn", wkt=shapely.box(0, 0, side, side).wkt, exclude=exclude)
            QTest.qWait(300)
            start = time.perf_counter()
            painted = seconds_until(
                lambda s=shape: workspace.grading.set_shapes([s]), lambda: not workspace.busy
            )
            times.append([answers[-1] - start, painted])
        graded, painted = 1000 * np.median(times, axis=0)
        what = "left out" if exclude else "drawn"
        print(f"A region {what}: graded after {graded:.0f} ms, on screen after {painted:.0f} ms")
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(sys.argv[1] if sys.argv[1:] else "colorectal", Path(folder))
