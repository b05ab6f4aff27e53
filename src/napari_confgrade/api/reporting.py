"""Progress, warnings and facts, as a notebook or a terminal shows them."""

import inspect
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from napari_confgrade.progress import SHOWN, Notice, OnProgress, Progress, Summary, ignore
from napari_confgrade.wording import as_keywords

_PACKAGE = __name__.partition(".")[0]
_LOG_SECONDS = 5
_MOST_ALIKE = 2  # how many notices of a kind are shown before the rest are only counted
_ENDING = 30  # notices are of one kind if they share their code and this many last characters
_COUNTED = "{desc} {n}/{total} {bar:20} {remaining} left{postfix}"


class ConfgradeWarning(UserWarning):
    """A warning from a job that carried on. `code` is a stable name for its kind."""

    def __init__(self, message: str, code: str = "notice") -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def reporting(on_progress: OnProgress | None) -> Iterator[OnProgress]:
    """Pass each step to `on_progress`, or else to a progress bar.

    Each notice is passed on once, and becomes a warning unless `on_progress` returns SHOWN. Of
    many that are alike, the first few are passed on, and at the end a count of the rest.
    """
    told: set[Notice] = set()
    alike: dict[tuple[str, str], list[Notice]] = defaultdict(list)

    def tell(notice: Notice) -> None:
        if show(notice) is not SHOWN:
            _warn(notice)

    def report(step: Progress) -> object:
        if not isinstance(step, Notice):
            show(step)
        elif step not in told:
            told.add(step)
            # A notice opens with the slide that it is about, and ends with the remedy.
            kind = alike[step.code, step.stage[-_ENDING:]]
            kind.append(step)
            if len(kind) <= _MOST_ALIKE:
                tell(step)
        return SHOWN

    with nullcontext(on_progress) if on_progress else progress_bar() as show:
        yield report
        for notices in alike.values():
            if rest := notices[_MOST_ALIKE:]:
                more = f" The same holds for {len(rest) - 1:,} more." if rest[1:] else ""
                tell(Notice(rest[0].stage + more, code=rest[0].code))


@contextmanager
def progress_bar(*, logged: bool = False) -> Iterator[OnProgress]:
    """Show progress as a bar in a notebook or terminal; in a pipe, as log lines if `logged`."""
    from tqdm import tqdm

    is_live = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not is_live:
        yield _log_lines() if logged else ignore
        return
    with tqdm(leave=False, miniters=0, bar_format="{desc}") as bar:

        def show(step: Progress) -> None:
            if isinstance(step, Notice | Summary):
                return
            bar.set_postfix_str(step.detail, refresh=False)
            if (bar.desc, bar.total or 0) != (step.stage, step.total):
                bar.desc, bar.total = step.stage, step.total
                bar.bar_format = _COUNTED if step.total else "{desc}{postfix}"
                bar.reset()
            bar.update(step.done - bar.n)

        yield show


def _log_lines() -> OnProgress:
    due = time.monotonic() + _LOG_SECONDS

    def show(step: Progress) -> None:
        nonlocal due
        if time.monotonic() > due and not isinstance(step, Notice | Summary):
            due = time.monotonic() + _LOG_SECONDS
            count = f" {step.done:,}/{step.total:,}" if step.total else ""
            print(f"{step.stage}{count} {step.detail}".strip(), file=sys.stderr)

    return show


def _warn(notice: Notice) -> None:
    """Issue a notice as a warning, attributed to the user's own line of code."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warnings.warn(ConfgradeWarning(as_keywords(notice.stage), notice.code), stacklevel=level)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Lay out rows of text as a table, padding each column with spaces."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_text(facts: Mapping[str, object]) -> str:
    return aligned([(name, str(value)) for name, value in facts.items()])
