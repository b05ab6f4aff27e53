"""Long jobs are generators that yield their progress and return their result."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    """A job's stage, and how many of its `total` steps are done. `total` is 0 if unknown."""

    stage: str
    done: int = 0
    total: int = 0
    detail: str = ""

    def __str__(self) -> str:
        return self.stage


@dataclass(frozen=True)
class Notice(Progress):
    """A warning, which the user should still see when the job has ended. `code` names its kind."""

    code: str = field(default="notice", kw_only=True)


@dataclass(frozen=True)
class Summary(Progress):
    """A public function's last step: what its command prints, and how many slides failed."""

    failed: int = field(default=0, kw_only=True)


Job = Generator[Progress, None, T]
OnProgress = Callable[[Progress], object]
SHOWN = object()  # an OnProgress returns this for a notice that needs no further warning


def ignore(step: Progress) -> None:
    """An OnProgress that does nothing."""


class Pace:
    """Estimates the time left in a job's stage from its rate of progress so far."""

    stage, _started, _first = "", 0.0, 0

    def describe(self, progress: Progress) -> str:
        """A step in plain words, with about how long its stage will still take."""
        if progress.stage != self.stage or progress.done < self._first:
            self.stage, self._started, self._first = progress.stage, time.monotonic(), progress.done
        if not progress.total:
            return f"{progress.stage}…"
        text = f"{progress.stage}: {progress.done:,} of {progress.total:,} done"
        if not self._first < progress.done < progress.total:
            return text
        each = (time.monotonic() - self._started) / (progress.done - self._first)
        minutes = each * (progress.total - progress.done) / 60
        return text + (
            f", about {minutes:,.0f} min left" if minutes >= 1 else ", under a minute left"
        )


def watch(job: Job[T], change: Callable[[Progress], Progress]) -> Job[T]:
    """Run a job, yielding `change(step)` for each of its steps, and return its result."""
    with closing(job):
        while True:
            try:
                progress = next(job)
            except StopIteration as end:
                return end.value
            yield change(progress)


def relay(job: Job[T], change: Callable[[Progress], Progress]) -> Job[T]:
    """As `watch`, but warnings (Notices) are passed on unchanged."""
    return watch(job, lambda step: step if isinstance(step, Notice) else change(step))


def as_part(job: Job[T], stage: str, done: int, total: int, name: str) -> Job[T]:
    """Run a job as one of the `total` parts of a larger stage, after `done` others."""

    def change(inner: Progress) -> Progress:
        count = f" {inner.done:,}/{inner.total:,}" if inner.total else ""
        detail = f"{name}: {inner.stage.lower()}{count} {inner.detail}".strip()
        return Progress(stage, done, total, detail)

    return relay(job, change)


def finish(job: Job[T], on_progress: OnProgress = ignore) -> T:
    """Run a job to its end and return its result."""
    with closing(job):
        while True:
            try:
                progress = next(job)
            except StopIteration as end:
                return end.value
            on_progress(progress)
