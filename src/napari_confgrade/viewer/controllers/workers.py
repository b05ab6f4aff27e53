"""The interfaces of background workers and timers, which Qt implements and tests fake."""

import inspect
import logging
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Protocol, TypeVar

from psygnal import Signal

from napari_confgrade.errors import ConfgradeError, cause_of
from napari_confgrade.progress import Job, Notice, OnProgress, Progress, Summary, finish

T = TypeVar("T")
Work = Job[T] | Callable[..., T]  # a function gets `on_progress` if it takes that


class Worker(Protocol):
    """Runs one job at a time, and a new job replaces the last. Callbacks run on the GUI thread."""

    busy: bool

    def start(
        self,
        job: Work[T],
        *,
        done: Callable[[T], object],
        failed: Callable[[str], object],
        progress: Callable[[Progress], object] | None = None,
    ) -> None:
        """Exactly one of `done` and `failed` is called later, unless the job is cancelled."""

    def linger(self, seconds: float) -> None:
        """Block for at most this long until the job ends, so its result beats the next repaint."""

    def cancel(self) -> None:
        """Stop the job at its next step. None of its callbacks is called after this."""

    def pause(self, paused: bool) -> None: ...


class Timer(Protocol):
    def start(self, milliseconds: int, /) -> None: ...
    def stop(self) -> None: ...
    def isActive(self) -> bool: ...


class EventLoop(Protocol):
    def worker(self, *, yields: bool = False) -> Worker:
        """A new worker. With `yields`, it has low priority and slows while the user pans."""

    def timer(self, timeout: Callable[[], object]) -> Timer:
        """A single-shot timer, which calls `timeout` once for each start."""


def run(work: Work[T], on_progress: OnProgress) -> T:
    """Run a job, or a plain function, to its end on this thread."""
    if not callable(work):
        return finish(work, on_progress)
    if "on_progress" in inspect.signature(work).parameters:
        return work(on_progress=on_progress)
    return work()


def explain(error: Exception) -> str:
    """An error as one sentence for the user. An unforeseen one's traceback goes to the log."""
    if isinstance(error, ConfgradeError):
        return error.message
    logging.getLogger(__name__).error("A job failed", exc_info=error)
    return (
        f"Something went wrong ({type(error).__name__}: {cause_of(error)}): "
        "try again, and report it if it happens again."
    )


class Task:
    """A user's long job on a worker, with its progress, warnings and any error, for a dock to show.

    `progress` is None while no job runs. `problem` is why the last one failed.
    """

    changed = Signal()

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.progress: Progress | None = None
        self.notices: list[Notice] = []
        self.summary = Summary("")
        self.problem = ""

    def start(self, job: Work[T], done: Callable[[T], object]) -> None:
        def finished(outcome: T) -> None:
            self.progress = None
            done(outcome)
            self.changed.emit()

        self.progress, self.problem, self.notices = Progress("Starting"), "", []
        self._worker.start(job, done=finished, failed=self.stop, progress=self._step)
        self.changed.emit()

    def stop(self, problem: str = "") -> None:
        """Cancel any running job, and show this error in its place."""
        self._worker.cancel()
        self.progress, self.problem = None, problem
        self.changed.emit()

    def dismiss(self) -> None:
        """Forget the last job's warnings and error, unless it is still running."""
        if not self.progress:
            self.notices, self.problem = [], ""
            self.changed.emit()

    def _step(self, progress: Progress) -> None:
        if isinstance(progress, Summary):
            self.summary = progress
        elif isinstance(progress, Notice):
            self.notices.append(progress)
        else:
            self.progress = progress
        self.changed.emit()


def unused_path(folder: Path, stem: str) -> Path:
    """The first of stem-1, stem-2, … that does not exist in the folder."""
    name = "".join(letter if letter.isalnum() else "-" for letter in stem)
    numbered = (folder / f"{name}-{number}" for number in count(1))
    return next(path for path in numbered if not path.exists())
