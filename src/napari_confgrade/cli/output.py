"""Progress and messages go to stderr, and results to stdout."""

import sys
from collections.abc import Mapping
from typing import TypeVar

from napari_confgrade.api.calling import as_text
from napari_confgrade.api.display import progress_line
from napari_confgrade.progress import Job, Notice, Progress, finish

T = TypeVar("T")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(job: Job[T]) -> T:
    """Finish a job, with a live line on a terminal and a line every few seconds in a log."""
    said: set[str] = set()

    def step(progress: Progress) -> None:
        if isinstance(progress, Notice) and progress.stage not in said:
            said.add(progress.stage)
            say(progress.stage)
        show(progress)

    try:
        with progress_line(logged=True) as show:
            return finish(job, step)
    except KeyboardInterrupt:
        say("Stopped. What was finished is kept: run the same command again to go on.")
        raise


def print_facts(facts: Mapping[str, object]) -> None:
    print(as_text(facts))
