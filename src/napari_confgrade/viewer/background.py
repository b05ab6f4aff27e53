"""Grading a worklist in the background, a slide at a time, while the user reads another."""

from collections.abc import Callable, Iterable
from functools import partial

from napari_confgrade.grading.batch import judged_otherwise, write_results_table
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.review.worklist import Item, Worklist
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.viewer.desk import Desk
from napari_confgrade.viewer.tasks import Lane

_CHECKED_AT_ONCE = 200


class Background:
    """It waits while the open slide is graded, and replaces stale results only when asked."""

    def __init__(
        self,
        desk: Desk,
        worklist: Worklist,
        *,
        changed: Callable[[Iterable[Item]], object],
        say: Callable[[str], object],
    ) -> None:
        self._desk, self._worklist, self._changed, self._say = desk, worklist, changed, say
        self._grading, self._checking = Lane(yields=True), Lane()
        self._unchecked = list(worklist.items.values())
        self._again: set[Item] = set()
        self._table_is_due = True
        self.current: Item | None = None
        desk.session.events.model.connect(self.restart)
        desk.session.events.progress.connect(self._give_way)
        desk.stored.connect(self._take)
        self._check()

    @property
    def waiting(self) -> list[Item]:
        items = self._worklist.items.values()
        return [item for item in items if item.entry is None or item in self._again]

    @property
    def busy(self) -> bool:
        return self._grading.busy or self._checking.busy

    def regrade(self, items: Iterable[Item]) -> None:
        self._again.update(items)
        self.restart()

    def restart(self) -> None:
        self._grading.cancel()
        self._table_is_due = True
        self._next()

    def close(self) -> None:
        self._grading.cancel()
        self._checking.cancel()
        self._desk.session.events.model.disconnect(self.restart)
        self._desk.session.events.progress.disconnect(self._give_way)
        self._desk.stored.disconnect(self._take)

    def _give_way(self) -> None:
        self._grading.pause(self._desk.session.progress is not None)

    def _next(self) -> None:
        model, store = self._desk.session.model, self._worklist.store
        # New thresholds go first, or the rows would keep their flags until the queue has ended.
        entries = (item.entry for item in self._worklist.items.values() if item.entry)
        urgent = model and self._table_is_due and judged_otherwise(entries, model.info)
        self.current = item = next(iter(self.waiting), None) if model and not urgent else None
        if model and item:
            source = self._desk.with_features(item.source)
            job = self._desk.graders.grade_aside(model, source, store)
            self._grading.start(job, done=self._take, failed=self._failed, progress=self._step)
        elif model and self._table_is_due:
            self._table_is_due = False
            self._grading.start(
                _write_table(store, model), done=self._reload, failed=self._unwritten
            )
        self._give_way()

    def _take(self, entry: Entry) -> None:
        item = self._worklist.items[entry.slide]
        item.entry, item.fingerprint = entry, entry.row.get("fingerprint", item.fingerprint)
        self._again.discard(item)
        self._table_is_due = True
        if item is self.current or not self.current:
            self._next()
        self._changed([item])

    def _reload(self, entries: dict[str, Entry]) -> None:
        self._worklist.take_entries(entries)
        self._next()
        self._changed(self._worklist.items.values())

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
        self._changed([])

    def _check(self) -> None:
        """Find the files that have changed since they were graded or decided."""
        items, self._unchecked = (
            self._unchecked[:_CHECKED_AT_ONCE],
            self._unchecked[_CHECKED_AT_ONCE:],
        )
        if items:
            job = _fingerprints([item.source.path for item in items])
            self._checking.start(job, done=partial(self._checked, items), failed=self._say)

    def _checked(self, items: list[Item], fingerprints: list[str]) -> None:
        for item, found in zip(items, fingerprints, strict=True):
            item.fingerprint = found
        self._changed(items)
        self._check()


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
