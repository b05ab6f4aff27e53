"""Long jobs are generators that yield their progress and return their result."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    """Where a job stands. `total` is 0 while it is unknown."""

    stage: str
    done: int = 0
    total: int = 0
    detail: str = ""


@dataclass(frozen=True)
class Notice(Progress):
    """Something the user should still see when the job has ended; `stage` holds the sentence."""


Job = Generator[Progress, None, T]


def finish(job: Job[T], on_progress: Callable[[Progress], object] | None = None) -> T:
    """Run a job to its end and return its result."""
    try:
        while True:
            try:
                progress = next(job)
            except StopIteration as end:
                return end.value
            if on_progress:
                on_progress(progress)
    finally:
        job.close()
