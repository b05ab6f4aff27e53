"""The demo, for someone with no slides at hand and no terminal."""

from pathlib import Path

import platformdirs

from napari_confgrade.progress import Job, Progress
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.workers import EventLoop
from napari_confgrade.viewer.controllers.worklist import WorklistController


class DemoController:
    def __init__(
        self, loop: EventLoop, grading: GradingController, worklist: WorklistController
    ) -> None:
        self._worker, self._grading, self._worklist = loop.worker(), grading, worklist

    def open(self) -> None:
        """Draw the synthetic slides unless they are there, and review them with the demo model."""
        say = self._worklist.said.emit
        self._worker.start(_draw(), done=self._drawn, failed=say, progress=self._step)

    def _step(self, progress: Progress) -> None:
        self._worklist.said.emit(f"{progress.stage}: {progress.done + 1} of {progress.total}")

    def _drawn(self, folder: Path) -> None:
        self._grading.use_model("demo", chosen=False)
        self._worklist.open([folder])


def _draw() -> Job[Path]:
    from napari_confgrade.demo.cases import draw_cases

    folder = platformdirs.user_data_path("confgrade") / "Demo slides"
    yield from draw_cases(folder)
    return folder
