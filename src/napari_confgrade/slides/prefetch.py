"""Decoding what a viewer is likely to ask for next, while it asks for nothing."""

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
    """Does the newest wishes first, on one thread, and forgets the oldest."""

    def __init__(self) -> None:
        self._wishes: deque[Callable[[], object]] = deque(maxlen=_BACKLOG)
        self._thread = ThreadPoolExecutor(1, "confgrade-prefetch")
        self._asked = -float("inf")

    @property
    def idle_seconds(self) -> float:
        """How long ago the viewer last asked for pixels."""
        return time.monotonic() - self._asked

    def asked(self, then: Iterable[Callable[[], object]] = ()) -> None:
        """Note that the viewer has asked for pixels, and what it may want after them."""
        self._asked = time.monotonic()
        self._wishes.extend(then)
        self._thread.submit(self._work)

    def _work(self) -> None:
        while self._wishes and threading.main_thread().is_alive():
            if self.idle_seconds < _PAUSE_SECONDS:
                time.sleep(_PAUSE_SECONDS)
                continue
            with suppress(SlideError):  # the viewer will hear of it if it goes there
                self._wishes.pop()()


PREFETCHER = Prefetcher()
