"""Workers and timers on Qt's event loop."""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from qtpy.QtCore import QCoreApplication, QObject, Qt, QTimer, Signal

from napari_confgrade.progress import SHOWN, Notice, Progress, Summary
from napari_confgrade.results.result import Preview
from napari_confgrade.slides.prefetch import PREFETCHER
from napari_confgrade.viewer.controllers.workers import Work, explain, run

T = TypeVar("T")
_YIELD_SECONDS = 0.1
_REPORT_MS = 500


def _lower_priority() -> None:
    """Lower this thread's priority, so that the window stays responsive. Linux only."""
    if sys.platform == "linux":
        os.nice(10)


class _Cancelled(BaseException):
    """Raised inside a job, at its next progress report, to stop it after a cancel."""


class ThreadWorker(QObject):
    """A `Worker` that runs its jobs on a thread of its own.

    napari's own workers are not used: two long jobs fill their shared pool on a laptop, and they
    swallow RuntimeError, which is what torch raises.
    """

    _posted = Signal(int, object)

    def __init__(self, yields: bool) -> None:
        super().__init__()
        self.busy, self._yields = False, yields
        self._generation, self._stage = 0, ""
        self._pending: Callable[[], object] | None = None  # the newest report that is not shown yet
        self._throttle = QTimer(singleShot=True, interval=_REPORT_MS, timeout=self._show_pending)
        self._thread = ThreadPoolExecutor(1, "confgrade", _lower_priority if yields else None)
        self._running: list[Future[None]] = []
        self._unpaused = threading.Event()
        self._unpaused.set()
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        QCoreApplication.instance().aboutToQuit.connect(self.cancel)

    def start(
        self,
        job: Work[T],
        *,
        done: Callable[[T], object],
        failed: Callable[[str], object],
        progress: Callable[[Progress], object] | None = None,
    ) -> None:
        self.cancel()
        self.busy, generation = True, self._generation

        def step(report: Progress | None = None) -> object:
            while not self._unpaused.wait(0.1) and generation == self._generation:
                pass
            is_counted = report and report.total
            if self._yields and is_counted and PREFETCHER.idle_seconds < _YIELD_SECONDS:
                time.sleep(_YIELD_SECONDS)
            # Without an event loop there is no aboutToQuit, and Python would wait for the job.
            if generation != self._generation or not threading.main_thread().is_alive():
                raise _Cancelled
            if report and progress:
                self._posted.emit(generation, partial(self._report, progress, report))
            return SHOWN

        def work() -> None:
            try:
                step()
                ending = partial(done, run(job, step))
            except _Cancelled:
                return
            except Exception as error:
                ending = partial(failed, explain(error))
            self._posted.emit(generation, partial(self._end, ending))

        self._running = [self._thread.submit(work)]

    def linger(self, seconds: float) -> None:
        wait(self._running, seconds)

    def cancel(self) -> None:
        self._generation += 1
        self.busy, self._stage, self._pending = False, "", None

    def pause(self, paused: bool) -> None:
        if paused:
            self._unpaused.clear()
        else:
            self._unpaused.set()

    def _deliver(self, generation: int, call: Callable[[], object]) -> None:
        if generation == self._generation:
            call()

    def _end(self, ending: Callable[[], object]) -> None:
        self.cancel()
        ending()

    def _report(self, show: Callable[[Progress], object], report: Progress) -> None:
        """Show progress, at most twice a second within a stage: each can redraw the window."""
        is_news = report.stage != self._stage or isinstance(report, Notice | Preview | Summary)
        self._stage, self._pending = report.stage, partial(show, report)
        if is_news or not self._throttle.isActive():
            self._show_pending()

    def _show_pending(self) -> None:
        show, self._pending = self._pending, None
        if show:
            self._throttle.start()
            show()


class QtLoop:
    """Creates one viewer's workers, timers and signal connections, and ends them all on close."""

    def __init__(self) -> None:
        self._workers: WeakSet[ThreadWorker] = WeakSet()
        self._cleanup = ExitStack()

    @property
    def busy(self) -> bool:
        return any(worker.busy for worker in self._workers)

    def worker(self, owner: QObject | None = None, *, yields: bool = False) -> ThreadWorker:
        """A new worker, cancelled with its `owner`. One that `yields` slows while the user pans."""
        worker = ThreadWorker(yields)
        self._workers.add(worker)
        if owner is not None:
            owner.destroyed.connect(worker.cancel)
        return worker

    def timer(self, timeout: Callable[[], object]) -> QTimer:
        timer = QTimer(singleShot=True, timeout=timeout)
        self.on_close(timer.stop)
        return timer

    def listen(self, slot: Callable[..., object], *signals: Any, **options: Any) -> None:
        """Connect a slot to napari's events, or to the session's, until the loop closes."""
        for signal in signals:
            signal.connect(slot, **options)
            self.on_close(partial(signal.disconnect, slot))

    def on_close(self, action: Callable[[], object]) -> None:
        self._cleanup.enter_context(suppress(RuntimeError))  # if Qt has deleted the object
        self._cleanup.callback(action)

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        self._cleanup.close()
