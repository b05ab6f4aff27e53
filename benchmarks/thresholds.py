"""How long the Thresholds dock takes to redraw while a line is dragged over a simulated cohort.

A graded synthetic slide is open, and is flagged anew at every move.

python -m benchmarks.thresholds [--slides N] [--steps N]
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

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.flags import CohortObservations
from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.evaluation.runs import Run, RunInfo, save_run
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.viewer.launch import PLUGIN, arrange

TARGET_MS = 50


def simulate_run(model: ModelInfo, slides: int) -> Run:
    rng, grades = np.random.default_rng(0), len(model.scale)
    severity = rng.uniform(-0.5, grades - 0.5, (slides, 1))
    risks = rng.uniform(0.3, 6, (slides, 1)) * (severity - np.arange(grades)) ** 2
    truth = (rng.random((slides, 1)) > probabilities(risks).cumsum(axis=1)[:, :-1]).sum(axis=1)
    members = risks[:, None, None] + rng.normal(0, 1, (slides, 1, 3, grades))
    outputs = Outputs(model.policy.temperature * members)
    cohort = Cohort(
        model.scale, outputs, truth, np.arange(slides), None, CohortObservations.none(slides)
    )
    info = RunInfo(title="simulated", scale=model.scale, policy=model.policy, model_id=model.id)
    names = [str(number) for number in range(slides)]
    return Run(info, cohort, names, names)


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
    dock.workspace.grading.use_model("demo")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        save_run(folder, simulate_run(dock.session.model.info, options.slides))
        write_slide(folder / "slide.tif", severity=2, seed=0, size_um=(2400, 1100), mpp=2.0)
        dock.cohort.open(folder)
        dock.workspace.slides.open(folder / "slide.tif", grade=True)
        while dock.workspace.busy:
            QTest.qWait(50)
        # Without a graphics card, Mesa composes napari's whole window anew for any change in it.
        for floating in False, True:
            frame.setFloating(floating)
            print("In a window of its own" if floating else "Docked")
            measure(dock, options.slides, options.steps)
        viewer.close()


def measure(dock, slides: int, steps: int) -> None:
    dock.move_to(confidence=0.9, measure="ensemble", uncertainty=0.02)
    QTest.qWait(1000)
    for name, start, end in [
        ("confidence", (0.9, 0.2), (0.1, 0.2)),
        ("uncertainty", (0.5, 0.02), (0.5, 0.25)),
    ]:
        times = drag(dock, np.linspace(start, end, steps))
        assert dock.session.result.policy == dock.tuning.policy, "the slide did not follow"
        print(
            f"{name} line, {slides:,} slides, {len(times)} moves: "
            f"median {np.median(times):.1f} ms, slowest {max(times):.1f} ms (target {TARGET_MS})"
        )


if __name__ == "__main__":
    main()
