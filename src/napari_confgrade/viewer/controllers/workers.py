"""What controllers need of an event loop. Qt gives it in the viewer, and a queue in the tests."""

import inspect
import logging
from collections.abc import Callable
from typing import Protocol, TypeVar

from napari_confgrade.errors import ConfgradeError, cause_of
from napari_confgrade.progress import Job, OnProgress, Progress, finish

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
        """Wait so long at most for the job, so that its answer comes before the next repaint."""

    def cancel(self) -> None:
        """The job stops at its next step, and nothing more is heard of it."""

    def pause(self, paused: bool) -> None: ...


class Timer(Protocol):
    def start(self, milliseconds: int, /) -> None: ...
    def stop(self) -> None: ...
    def isActive(self) -> bool: ...


class EventLoop(Protocol):
    def worker(self, *, yields: bool = False) -> Worker:
        """One that `yields` slows down while the user pans."""

    def timer(self, timeout: Callable[[], object]) -> Timer:
        """It fires once for each start."""


def run(work: Work[T], on_progress: OnProgress) -> T:
    """Do a worker's work on this thread."""
    if not callable(work):
        return finish(work, on_progress)
    if "on_progress" in inspect.signature(work).parameters:
        return work(on_progress=on_progress)
    return work()


def explain(error: Exception) -> str:
    """One sentence for the user. The traceback of anything unforeseen goes to the log."""
    if isinstance(error, ConfgradeError):
        return error.message
    logging.getLogger(__name__).error("A job failed", exc_info=error)
    return (
        f"Something went wrong ({type(error).__name__}: {cause_of(error)}): "
        "try again, and report it if it happens again."
    )
