"""Decoding the chunks around the view in advance, while the viewer is idle."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from napari_confgrade.errors import SlideError

_PAUSE_SECONDS = 0.03  # longer than the gap between the chunks of one view
_BACKLOG = 512


class Prefetcher:
    """Runs decoding tasks on one thread, newest first, whenever the viewer is not reading."""

    def __init__(self) -> None:
        self._tasks: deque[Callable[[], object]] = deque(maxlen=_BACKLOG)
        self._thread = ThreadPoolExecutor(1, "confgrade-prefetch")
        self._asked = -float("inf")

    @property
    def idle_seconds(self) -> float:
        """How long ago the viewer last asked for pixels."""
        return time.monotonic() - self._asked

    def asked(self, then: Iterable[Callable[[], object]] = ()) -> None:
        """Record that the viewer has just asked for pixels, and queue the tasks in `then`."""
        self._asked = time.monotonic()
        self._tasks.extend(then)
        self._thread.submit(self._work)

    def _work(self) -> None:
        while self._tasks and threading.main_thread().is_alive():
            if self.idle_seconds < _PAUSE_SECONDS:
                time.sleep(_PAUSE_SECONDS)
                continue
            with suppress(SlideError):  # reported if the chunk is ever shown
                self._tasks.pop()()


PREFETCHER = Prefetcher()
