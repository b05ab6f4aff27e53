"""Running one job for each slide, in this process or on a dask.distributed cluster."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from threading import Event
from typing import Any, TypeVar

from napari_confgrade.errors import ConfgradeError, SlideError, cause_of
from napari_confgrade.progress import Job, Notice, Progress, finish

T = TypeVar("T")
CONNECT_SECONDS = 10
_AHEAD = 8  # tasks for each worker thread, so that a large slide does not leave the others idle
_POLL_SECONDS = 1


def map_jobs(
    work: Callable[..., Job[T]], tasks: Iterable[tuple[Any, ...]], scheduler: str | None
) -> Generator[Job[T], None, None]:
    """Yield the job `work(*task)` for each task, in order.

    With a `scheduler`, the tasks are pickled and run ahead on its workers, and each job waits for
    its result. Raises ConfgradeError if the cluster fails.
    """
    if scheduler is None:
        yield from (work(*task) for task in tasks)
        return
    with _connect(scheduler) as client:
        pending: deque[tuple[bytes, Any]] = deque()
        for task in tasks:
            # As bytes, or the scheduler would unpickle them too, and load the model.
            parcel = pickle.dumps((work, task))
            pending.append((parcel, _submit(client, parcel)))
            if len(pending) >= _AHEAD * max(_threads(client), 1):
                yield _answer(client, *pending.popleft(), pending)
        while pending:
            yield _answer(client, *pending.popleft(), pending)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ConfgradeError(
            "--scheduler needs another package: run `pip install distributed`.",
            code="no_distributed",
        ) from error
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConfgradeError(
            f"No dask scheduler answers at {address}: start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error


def _run(parcel: bytes) -> tuple[object, list[Progress]]:
    """Run one task on a worker. Returns its result or its exception, and its notices."""
    work, task = pickle.loads(parcel)
    notices: list[Progress] = []

    def collect(step: Progress) -> None:
        if isinstance(step, Notice):
            notices.append(step)

    try:
        return finish(work(*task), collect), notices
    except Exception as error:  # returned, so that only the cluster's own failures are raised
        return error, notices


def _answer(client: Any, parcel: bytes, future: Any, later: deque[tuple[bytes, Any]]) -> Job[Any]:
    """Wait for a task, pass on its notices, and return its result or raise its error."""
    try:
        yield from _wait(client, future)
        outcome, notices = _ask(future.result)
    except SlideError:
        # dask fails every task that a dead worker held, so this slide is tried again on its own.
        for _, other in later:
            yield from _wait(client, other)
        future = _submit(client, parcel)
        yield from _wait(client, future)
        outcome, notices = _ask(future.result)
    yield from notices
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _submit(client: Any, parcel: bytes) -> Any:
    return _ask(client.submit, _run, parcel, pure=False)


def _wait(client: Any, future: Any) -> Job[None]:
    done = Event()  # dask's own timeout can fail if it expires just as the result arrives
    _ask(future.add_done_callback, lambda _: done.set())
    while not done.wait(_POLL_SECONDS):
        yield Progress("On the cluster" if _threads(client) else "Waiting for a worker to join")


def _threads(client: Any) -> int:
    return sum(_ask(client.nthreads).values())


def _ask(call: Callable[..., T], *arguments: object, **options: object) -> T:
    """Call dask, and turn its failures into SlideError for one slide or ConfgradeError for all."""
    from distributed import KilledWorker

    try:
        return call(*arguments, **options)
    except KilledWorker as error:
        raise SlideError(
            "Several workers died on one slide: give them more memory, or grade it on its own.",
            "failed",
        ) from error
    except Exception as error:  # whatever a lost connection or another machine's Python raises
        raise ConfgradeError(
            f"The cluster failed ({cause_of(error)}): check that it is running, with this release "
            "and the same folders on each machine, and run again to go on."
        ) from error
