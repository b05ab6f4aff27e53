"""A long job in a dock: its progress, its Cancel button, and the notices that it leaves."""

from collections.abc import Callable
from typing import TypeVar

from qtpy.QtWidgets import QProgressBar, QWidget

from napari_confgrade.progress import Notice, Pace, Progress, Summary
from napari_confgrade.viewer.controllers.workers import Work
from napari_confgrade.viewer.widgets.basic import Text, button, row, stack
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import listed

T = TypeVar("T")
_MOST_NOTICES = 8


class RunningJob(QWidget):
    """`explain` words a notice. `stopped` is told why a job failed, or "" if it was cancelled."""

    def __init__(
        self,
        workspace: Workspace,
        explain: Callable[[str], str],
        stopped: Callable[[str], object],
    ) -> None:
        super().__init__()
        self._worker, self._explain, self._stopped = workspace.loop.worker(self), explain, stopped
        self._notices: list[str] = []
        self._pace, self.summary = Pace(), Summary("")
        self.bar, self.status, self.notices = QProgressBar(), Text(), Text(style=SMALL)
        self.cancel = button("Cancel", "Stop. What is finished is kept for next time.", self._stop)
        self._running = row(self.bar, self.cancel, stretch=0)
        stack(self._running, self.status, self.notices, into=self, spacing=4)
        self._running.hide()

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def start(self, job: Work[T], done: Callable[[T], object]) -> None:
        self._notices, self._pace = [], Pace()
        self.notices.setText("")
        self.bar.reset()
        self._running.show()
        self.status.setText("Starting…")
        self._worker.start(
            job,
            done=lambda value: self._end(done, value),
            failed=lambda problem: self._end(self._stopped, problem),
            progress=self._step,
        )

    def _stop(self) -> None:
        self._worker.cancel()
        self._end(self._stopped, "")

    def _end(self, then: Callable[[T], object], value: T) -> None:
        self._running.hide()
        self.status.setText("")
        then(value)

    def _step(self, progress: Progress) -> None:
        if isinstance(progress, Summary):
            self.summary = progress
            return
        if isinstance(progress, Notice):
            self._notices.append(f"• {self._explain(progress.stage)}")
            self.notices.setText(listed(self._notices, most=_MOST_NOTICES, separator="\n"))
            return
        self.bar.setRange(0, progress.total or 1)
        self.bar.setValue(progress.done)
        text = f"{progress.stage}…"
        if progress.total:
            text = f"{progress.stage}: {progress.done:,} of {progress.total:,} done"
        if (left := self._pace.seconds_left(progress)) is not None:
            text += f", about {left / 60:,.0f} min left" if left >= 60 else ", under a minute left"
        self.status.setText(f"{text}\n{progress.detail}".strip())
