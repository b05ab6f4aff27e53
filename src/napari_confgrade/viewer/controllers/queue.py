"""Grading a worklist in the background, and taking in tables, pixel sizes and new files."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.grading.batch import judged_otherwise, write_results_table
from napari_confgrade.lab.arrivals import Arrivals
from napari_confgrade.lab.facts import Facts, kind_of
from napari_confgrade.lab.worklist import Worklist, WorklistItem
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import changed
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.viewer.controllers.worklist import Controller, WorklistController
from napari_confgrade.wording import counted

_CHECKED_AT_ONCE = 1000
_LOOK_MS = 5000
_REST_PER_LOOK = 30  # scanning a large folder takes at most a thirtieth of the time


class QueueController(Controller):
    """Grades the worklist's slides one at a time, and keeps results.csv up to date.

    It pauses while the open slide is graded, and replaces stale results only when asked.
    """

    def __init__(self, worklist: WorklistController) -> None:
        super().__init__(worklist)
        self._worker, self._checking = self.loop.worker(yields=True), self.loop.worker()
        self._to_regrade: set[WorklistItem] = set()
        self._tried_in_full: set[tuple[WorklistItem, str]] = set()
        self._table_is_due = True
        self.current: WorklistItem | None = None
        worklist.opened.connect(self._start)
        self.session.events.model.connect(self._restart)
        self.session.events.progress.connect(self._pause_for_open_slide)
        self.grading.stored.connect(self._take)

    @property
    def waiting(self) -> list[WorklistItem]:
        return [i for i in self.worklist.items if i.entry is None or i in self._to_regrade]

    @property
    def stale(self) -> list[WorklistItem]:
        """The slides whose results are out of date, and that are not queued already."""
        return [i for i in self.worklist.items if i.stale and i not in self._to_regrade]

    def regrade(self, items: list[WorklistItem]) -> None:
        self._to_regrade.update(items)
        self._restart()
        if self.worklist.current in items:
            self.grading.run()
        self.worklist.announce()

    def regrade_stale(self) -> None:
        self.regrade(self.stale)

    def renew(self, items: list[WorklistItem]) -> None:
        """Queue new or rewritten files, without interrupting the slide that is being graded."""
        self._to_regrade.update(item for item in items if item.entry)
        if self.worklist.current in items:
            self.worklist.show(self.worklist.current)
        if not self.current:
            self._restart()
        self.worklist.announce()

    def _start(self) -> None:
        failed = (item for item in self.worklist.items if item.entry and not item.entry.key)
        self._to_regrade = {item for item in failed if item.wants_other_pixel_size}
        self._check(self.worklist.items)
        self._restart()

    def _restart(self) -> None:
        self._worker.cancel()
        self._table_is_due = True
        self._next()

    def _pause_for_open_slide(self) -> None:
        self._worker.pause(self.session.progress is not None)

    def _next(self) -> None:
        model, folder = self.session.model, self.worklist.folder
        self.current = None
        if not (model and folder):
            return
        # Apply new thresholds to the stored results first, or rows keep old flags until the end.
        entries = (item.entry for item in self.worklist.items if item.entry)
        urgent = self._table_is_due and judged_otherwise(entries, model.info)
        waiting = self.waiting
        if waiting and not urgent:
            self.current = waiting[0]
            source, mpp = self.session.with_features(self.current.source), self.current.facts.mpp
            job = self.grading.graders.grade_aside(model, source, folder.store, mpp)
            self._worker.start(job, done=self._take, failed=self._failed, progress=self._step)
        elif self._table_is_due:
            self._table_is_due = False
            writing = _write_table(folder.store, model)
            self._worker.start(writing, done=self._reload, failed=self._unwritten)

    def _take(self, entry: Entry) -> None:
        folder = self.worklist.folder
        item = folder.items.get(entry.slide) if folder else None
        if not item:
            return
        item.entry, item.fingerprint = entry, entry.row.get("fingerprint", item.fingerprint)
        self._to_regrade.discard(item)
        self._table_is_due = True
        if item is self.current or not self.current:
            self._next()
        self.worklist.judge([item])

    def _reload(self, entries: dict[str, Entry]) -> None:
        if folder := self.worklist.folder:
            folder.take_entries(entries)
        self._queue_unfinished()
        self._next()
        self.worklist.judge(self.worklist.items)

    def _unwritten(self, message: str) -> None:
        """Report that results.csv could not be written, as when Excel has it open, and go on."""
        self.say(message)
        self._next()

    def _step(self, progress: Progress) -> None:
        if isinstance(progress, Notice):
            self.say(progress.stage)

    def _failed(self, message: str) -> None:
        """Stop the queue at an error that is not one slide's. Those arrive as stored entries."""
        self.current = None
        self.say(message)
        self.worklist.announce()

    def _check(self, items: list[WorklistItem]) -> None:
        """Fingerprint the files in batches, to find any that changed since grading or deciding."""
        if items:
            job = _fingerprints([item.source.path for item in items[:_CHECKED_AT_ONCE]])
            self._checking.start(job, done=partial(self._checked, items), failed=self.say)
        elif self._queue_unfinished() and not self.current:
            self._restart()

    def _queue_unfinished(self) -> bool:
        """Queue slides that miss acceptance only because some tiles were screened, not encoded.

        Each is queued once per policy, and only if its file is there. Returns whether any was.
        """
        present = (item for item in self.worklist.items if item.fingerprint and not item.stale)
        due = {(i, i.entry.policy_id) for i in present if i.entry and i.entry.is_unfinished}
        due -= self._tried_in_full
        self._tried_in_full |= due
        self._to_regrade.update(item for item, _ in due)
        return bool(due)

    def _checked(self, items: list[WorklistItem], fingerprints: list[str]) -> None:
        for item, found in zip(items, fingerprints, strict=False):
            item.fingerprint = found
        self.worklist.judge(items[:_CHECKED_AT_ONCE])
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
        store.set_last_model(model.address)
        yield from write_results_table(store, model.info)
    return store.entries()


class IntakeController(Controller):
    """Adds to an open worklist: a table's facts, a default pixel size, and newly scanned files."""

    def __init__(self, worklist: WorklistController, queue: QueueController) -> None:
        super().__init__(worklist)
        self._queue = queue
        self._writing, self._looking = self.loop.worker(), self.loop.worker()
        self._timer = self.loop.timer(self.look)
        self._arrivals: Arrivals | None = None
        worklist.opened.connect(self._start)

    @property
    def lacking(self) -> tuple[str, int] | None:
        """The file extension that most often lacks a pixel size, and how many slides have it."""
        session, current, items = self.session, self.worklist.current, self.worklist.items
        wanting = [i for i in items if i.entry and i.entry.row["status"] == "no_mpp"]
        takes_one = not session.whole_image and not session.model_features
        if current and session.slide and not session.mpp and takes_one:
            wanting.append(current)
        kinds = Counter(kind_of(item.source.path) for item in wanting if not item.facts.mpp)
        if not kinds:
            return None
        ((kind, _),) = kinds.most_common(1)
        return kind, sum(kind_of(item.source.path) == kind for item in items)

    def set_pixel_size(self, kind: str, mpp: float) -> None:
        """Set the pixel size of every file with this extension that states none, now or later."""

        def with_size(facts: Facts) -> Facts:
            return changed(facts, pixel_sizes=facts.pixel_sizes | {kind: mpp})

        def write(folder: Worklist) -> str:
            folder.log.change_facts(with_size)
            return f"Each {kind} file that states no pixel size is taken at {mpp:g} µm/px."

        self._change_facts(write)

    def read_table(self, path: Path) -> None:
        """Take patients, sites and so on from a table. With no folder open, open its slides."""
        scale = self.session.scale
        if self.worklist.folder:
            self._change_facts(lambda folder: folder.read_table(path, scale).describe())
        else:
            self.worklist.open([path])

    def look(self) -> None:
        """Add to the worklist any slide files that have been fully written since the last check."""
        if not self._arrivals:
            return
        items, started = self.worklist.items, time.monotonic()
        listed = {item.source.path for item in items}
        failed = {i.source.path for i in items if i.entry and i.entry.row["status"] == "unreadable"}

        def done(sources: list[Source]) -> None:
            took_ms = 1000 * (time.monotonic() - started)
            self._timer.start(max(_LOOK_MS, int(_REST_PER_LOOK * took_ms)))
            if sources:
                self._admit(sources)

        job = partial(self._arrivals.look, listed, failed)
        self._looking.start(job, done=done, failed=lambda _: done([]))

    def _start(self) -> None:
        folder = self.worklist.folder
        assert folder
        self._looking.cancel()
        self._writing.cancel()
        watched = [p for p in map(Path, folder.paths) if p.is_dir() and p != folder.store.folder]
        self._arrivals = Arrivals(watched, self.session.features) if watched else None
        self._timer.start(_LOOK_MS)

    def _admit(self, sources: list[Source]) -> None:
        worklist, folder = self.worklist, self.worklist.folder
        assert folder
        before = len(folder.items)
        items = folder.admit(sources)
        worklist.append(items)
        self._queue.renew(items)
        new = len(folder.items) - before
        if new:
            self.say(f"{counted(new, 'new slide')} joined the end of the list.")

    def _change_facts(self, write: Callable[[Worklist], str]) -> None:
        folder = self.worklist.folder
        if not folder:
            return

        def done(found: tuple[str, Facts, dict[str, str]]) -> None:
            said, facts, patients = found
            regrouped = patients != {n: i.patient for n, i in folder.items.items() if i.patient}
            folder.take_facts(facts, patients)
            if regrouped:
                self.worklist.arrange()
            if current := self.worklist.current:
                self.slides.take_usual_mpp(current.facts.mpp)
            self._queue.regrade([i for i in folder.items.values() if i.wants_other_pixel_size])
            self.say(said)

        def job() -> tuple[str, Facts, dict[str, str]]:
            return write(folder), folder.log.facts(), folder.log.patients()

        self._writing.start(job, done=done, failed=self.say)
