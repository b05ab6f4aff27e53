"""Progress and messages go to stderr, and results to stdout."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import timedelta
from typing import TypeVar

from napari_confgrade.progress import Job, Notice, Pace, Progress, finish

T = TypeVar("T")
_LOG_SECONDS = 5


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(job: Job[T]) -> T:
    """Finish a job, with a live line on a terminal and a line every few seconds in a log."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console, pace = Console(stderr=True, highlight=False), Pace()
    said: set[str] = set()
    logged = -float("inf")

    def show(progress: Progress) -> None:
        nonlocal logged
        if isinstance(progress, Notice):
            if progress.stage not in said:
                said.add(progress.stage)
                console.print(Text(progress.stage), soft_wrap=True)
            return
        is_new = progress.stage != pace.stage
        line = _describe(progress, pace.seconds_left(progress))
        if console.is_terminal:
            live.update(Text(line, no_wrap=True, overflow="ellipsis"))
        elif is_new or time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            say(line)

    live = Live(console=console, transient=True)
    try:
        with live if console.is_terminal else nullcontext():
            return finish(job, show)
    except KeyboardInterrupt:
        say("Stopped. What was finished is kept: run the same command again to go on.")
        raise


def _describe(progress: Progress, left: float | None) -> str:
    line = progress.stage
    if progress.total:
        line += f" {progress.done:,}/{progress.total:,}"
    if left is not None:
        line += f", {timedelta(seconds=round(left))} left"
    return f"{line} ({progress.detail})" if progress.detail else line


def print_facts(facts: Mapping[str, object]) -> None:
    print_rows([(name, str(value)) for name, value in facts.items()])


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
