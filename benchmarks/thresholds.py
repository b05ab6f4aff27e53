"""How long the Thresholds dock takes to redraw while a line is dragged over a simulated cohort.

python benchmarks/thresholds.py [--slides N] [--steps N]
"""

import argparse
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_confgrade.confidence.measures import probabilities
from napari_confgrade.viewer.launch import PLUGIN, arrange

TARGET_MS = 50
GRADES = 6


def write_table(path: Path, slides: int) -> None:
    rng = np.random.default_rng(0)
    severity = rng.uniform(-0.5, GRADES - 0.5, (slides, 1))
    p = probabilities(rng.uniform(0.3, 6, (slides, 1)) * (severity - np.arange(GRADES)) ** 2)
    truth = (rng.random((slides, 1)) > p.cumsum(axis=1)[:, :-1]).sum(axis=1)
    header = ",".join(["truth", *(f"p_{grade}" for grade in range(GRADES))])
    np.savetxt(path, np.column_stack([truth, p]), "%g", ",", header=header, comments="")


def drag(dock, route: np.ndarray) -> list[float]:
    """Milliseconds from each move of the mouse until the window has been painted."""
    view, left, plain = dock.scatter.viewport(), Qt.MouseButton.LeftButton, Qt.KeyboardModifier(0)
    places = [dock.scatter.pixel_of(*point) for point in route]
    QTest.mouseMove(view, places[0])
    QTest.qWait(50)
    QTest.mousePress(view, left, plain, places[0])
    times = []
    for place in places[1:]:
        QTest.qWait(20)
        before, ends = dock.tuning, (QPointF(place), QPointF(view.mapToGlobal(place)))
        start = time.perf_counter()
        move = QMouseEvent(QEvent.Type.MouseMove, *ends, Qt.MouseButton.NoButton, left, plain)
        QApplication.sendEvent(view, move)
        for _ in range(3):  # the scene, the layout and the window each post an update
            QApplication.processEvents()
        if dock.tuning is not before:
            times.append(1000 * (time.perf_counter() - start))
    QTest.mouseRelease(view, left, plain, places[-1])
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    viewer = napari.Viewer()
    arrange(viewer, worklist=False)
    frame, dock = viewer.window.add_plugin_dock_widget(PLUGIN, "Thresholds")
    frame.raise_()
    with tempfile.TemporaryDirectory() as folder:
        write_table(table := Path(folder) / "simulated.csv", options.slides)
        dock.cohort.open(table)
        while dock.busy:
            QTest.qWait(50)
    dock.move_to(confidence=0.9, uncertainty=0.1)
    QTest.qWait(500)
    for name, start, end in [
        ("confidence", (0.9, 1.2), (0.1, 1.2)),
        ("uncertainty", (0.5, 0.1), (0.5, 1.2)),
    ]:
        times = drag(dock, np.linspace(start, end, options.steps))
        print(
            f"{name} line, {options.slides:,} slides, {len(times)} moves: "
            f"median {np.median(times):.1f} ms, slowest {max(times):.1f} ms (target {TARGET_MS})"
        )
    viewer.close()


if __name__ == "__main__":
    main()
