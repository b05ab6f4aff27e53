"""Grading a worklist in the background, a slide at a time, while the user reads another."""

from functools import partial

from napari_confgrade.grading.batch import judged_otherwise, write_results_table
from napari_confgrade.lab.worklist import Item
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.workers import EventLoop
from napari_confgrade.viewer.controllers.worklist import WorklistController

_CHECKED_AT_ONCE = 1000


class QueueController:
    """It waits while the open slide is graded, and replaces stale results only when asked."""

    def __init__(
        self,
        session: Session,
        loop: EventLoop,
        grading: GradingController,
        worklist: WorklistController,
    ) -> None:
        self._session, self._grading, self._worklist = session, grading, worklist
        self._worker, self._checking = loop.worker(yields=True), loop.worker()
        self._say = worklist.said.emit
        self._again: set[Item] = set()
        self._table_is_due = True
        self.current: Item | None = None
        worklist.opened.connect(self._start)
        session.events.model.connect(self._restart)
        session.events.progress.connect(self._give_way)
        grading.stored.connect(self._take)

    @property
    def waiting(self) -> list[Item]:
        return [item for item in self._worklist.items if item.entry is None or item in self._again]

    @property
    def stale(self) -> list[Item]:
        """Those that are not queued already."""
        return [item for item in self._worklist.items if item.stale and item not in self._again]

    def regrade(self, items: list[Item]) -> None:
        self._again.update(items)
        self._restart()
        if self._worklist.current in items:
            self._grading.run()
        self._worklist.judge([])

    def renew(self, items: list[Item]) -> None:
        """Grade files that have just been written, without breaking off the one in hand."""
        self._again.update(item for item in items if item.entry)
        if self._worklist.current in items:
            self._worklist.show(self._worklist.current)
        if not self.current:
            self._restart()
        self._worklist.judge([])

    def _start(self) -> None:
        items = self._worklist.items
        self._again = {i for i in items if i.wants_other_pixel_size and i.entry and not i.entry.key}
        self._check(self._worklist.items)
        self._restart()

    def _restart(self) -> None:
        self._worker.cancel()
        self._table_is_due = True
        self._next()

    def _give_way(self) -> None:
        self._worker.pause(self._session.progress is not None)

    def _next(self) -> None:
        model, folder = self._session.model, self._worklist.folder
        self.current = None
        if not (model and folder):
            return
        # New thresholds go first, or the rows would keep their flags until the queue has ended.
        entries = (item.entry for item in self._worklist.items if item.entry)
        urgent = self._table_is_due and judged_otherwise(entries, model.info)
        if not urgent and (waiting := self.waiting):
            self.current = waiting[0]
            source = self._session.with_features(self.current.source)
            job = self._grading.graders.grade_aside(
                model, source, folder.store, self.current.facts.mpp
            )
            self._worker.start(job, done=self._take, failed=self._failed, progress=self._step)
        elif self._table_is_due:
            self._table_is_due = False
            writing = _write_table(folder.store, model)
            self._worker.start(writing, done=self._reload, failed=self._unwritten)

    def _take(self, entry: Entry) -> None:
        folder = self._worklist.folder
        if not (folder and (item := folder.items.get(entry.slide))):
            return
        item.entry, item.fingerprint = entry, entry.row.get("fingerprint", item.fingerprint)
        self._again.discard(item)
        self._table_is_due = True
        if item is self.current or not self.current:
            self._next()
        self._worklist.judge([item])

    def _reload(self, entries: dict[str, Entry]) -> None:
        if folder := self._worklist.folder:
            folder.take_entries(entries)
        self._next()
        self._worklist.judge(self._worklist.items)

    def _unwritten(self, message: str) -> None:
        """As when results.csv is open in Excel, which is no reason to stop grading."""
        self._say(message)
        self._next()

    def _step(self, progress: Progress) -> None:
        if isinstance(progress, Notice):
            self._say(progress.stage)

    def _failed(self, message: str) -> None:
        """A slide's own trouble is stored as its row, so this would fail for the others too."""
        self.current = None
        self._say(message)
        self._worklist.judge([])

    def _check(self, items: list[Item]) -> None:
        """Find the files that have changed since they were graded or decided."""
        if items:
            job = _fingerprints([item.source.path for item in items[:_CHECKED_AT_ONCE]])
            self._checking.start(job, done=partial(self._checked, items), failed=self._say)

    def _checked(self, items: list[Item], fingerprints: list[str]) -> None:
        for item, found in zip(items, fingerprints, strict=False):
            item.fingerprint = found
        self._worklist.judge(items[:_CHECKED_AT_ONCE])
        self._check(items[_CHECKED_AT_ONCE:])


def _fingerprints(paths: list[str]) -> Job[list[str]]:
    found = []
    for path in paths:
        found.append(fingerprint_if_there(path))
        yield Progress("Checking the files")
    return found


def _write_table(store: ResultStore, model: ModelFolder) -> Job[dict[str, Entry]]:
    # A model that has graded nothing here leaves another's table alone.
    if any(entry.model_id == model.info.id for entry in store.entries().values()):
        store.remember(model.address)
        yield from write_results_table(store, model.info)
    return store.entries()
