"""Progress and objects as a notebook or a terminal shows them."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from html import escape

from napari_confgrade.progress import Notice, Pace, Progress

_NOTEBOOK_SECONDS = 0.25
_LOG_SECONDS = 5

Show = Callable[[Progress], object]


def html_card(title: str, facts: Mapping[str, object], notes: Iterable[str] = ()) -> str:
    """A heading, sentences and a table of facts. All of it is escaped."""
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(str(value))}</td></tr>"
        for name, value in facts.items()
    )
    said = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div><p><strong>{escape(title)}</strong></p>{said}<table>{rows}</table></div>"


@contextmanager
def progress_line(*, logged: bool = False) -> Iterator[Show]:
    """What shows progress in a notebook or on a terminal; in a pipe, only if it is `logged`."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        from IPython.display import HTML, display

        def draw(line: str, progress: Progress) -> None:
            count = f' value="{progress.done}" max="{progress.total}"' if progress.total else ""
            handle.update(HTML(f"<progress{count}></progress> {escape(line)}"))

        handle = display(HTML(""), display_id=True)
        try:
            yield _paced(draw, _NOTEBOOK_SECONDS)
        finally:
            handle.update(HTML(""))
    elif sys.stderr and sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        with Live(console=Console(stderr=True), transient=True, redirect_stdout=False) as live:
            yield _paced(lambda line, _: live.update(Text(line, no_wrap=True)), 0)
    elif logged:
        yield _paced(lambda line, _: print(line, file=sys.stderr, flush=True), _LOG_SECONDS)
    else:
        yield lambda _: None


def _paced(draw: Callable[[str, Progress], object], seconds: float) -> Show:
    """Draw each new stage, and otherwise once in so many seconds."""
    pace, drawn = Pace(), -float("inf")

    def show(progress: Progress) -> None:
        nonlocal drawn
        if isinstance(progress, Notice):
            return
        is_new = progress.stage != pace.stage
        line = _describe(progress, pace.seconds_left(progress))
        if is_new or time.monotonic() - drawn >= seconds:
            drawn = time.monotonic()
            draw(line, progress)

    return show


def _describe(progress: Progress, left: float | None) -> str:
    line = progress.stage
    if progress.total:
        line += f" {progress.done:,}/{progress.total:,}"
    if left is not None:
        line += f", {timedelta(seconds=round(left))} left"
    return f"{line} ({progress.detail})" if progress.detail else line
