"""What comes into an open worklist: a table, a pixel size for all, and the scanner's new files."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.lab.arrivals import Arrivals
from napari_confgrade.lab.facts import Facts, kind_of
from napari_confgrade.lab.worklist import Worklist
from napari_confgrade.records import changed
from napari_confgrade.viewer.controllers.queue import QueueController
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.controllers.workers import EventLoop
from napari_confgrade.viewer.controllers.worklist import WorklistController
from napari_confgrade.wording import counted

_LOOK_MS = 5000
_REST_PER_LOOK = 30  # a large folder is looked through for no more than this part of the time


class IntakeController:
    def __init__(
        self,
        session: Session,
        loop: EventLoop,
        slides: SlideController,
        worklist: WorklistController,
        queue: QueueController,
    ) -> None:
        self._session, self._slides, self._worklist, self._queue = session, slides, worklist, queue
        self._writing, self._looking = loop.worker(), loop.worker()
        self._timer, self._say = loop.timer(self.look), worklist.said.emit
        self._arrivals: Arrivals | None = None
        worklist.opened.connect(self._start)

    @property
    def lacking(self) -> tuple[str, int] | None:
        """The kind of file that most wants a pixel size, and how many of them are listed."""
        session, current, items = self._session, self._worklist.current, self._worklist.items
        wanting = [i for i in items if i.entry and i.entry.row["status"] == "no_mpp"]
        takes_one = not (session.model and session.model.info.whole_image) and not session.features
        if current and session.slide and not session.mpp and takes_one:
            wanting.append(current)
        if not (kinds := Counter(kind_of(i.source.path) for i in wanting if not i.facts.mpp)):
            return None
        ((kind, _),) = kinds.most_common(1)
        return kind, sum(kind_of(item.source.path) == kind for item in items)

    def set_pixel_size(self, kind: str, mpp: float) -> None:
        """For each file of this kind that states none, and for those that are yet to come."""

        def with_size(facts: Facts) -> Facts:
            return changed(facts, pixel_sizes=facts.pixel_sizes | {kind: mpp})

        def write(folder: Worklist) -> str:
            folder.log.change_facts(with_size)
            return f"Each {kind} file that states no pixel size is taken at {mpp:g} µm/px."

        self._learn(write)

    def read_table(self, path: Path) -> None:
        """Take what a table says of the listed slides; with none listed, open the table's own."""
        scale = self._session.scale
        if self._worklist.folder:
            self._learn(lambda folder: folder.read_table(path, scale).describe())
        else:
            self._worklist.open([path])

    def look(self) -> None:
        """Take up the files that have been completed since the last look."""
        if not self._arrivals:
            return
        items, started = self._worklist.items, time.monotonic()
        listed = {item.source.path for item in items}
        failed = {i.source.path for i in items if i.entry and i.entry.row["status"] == "unreadable"}

        def done(sources: list[Source]) -> None:
            self._timer.start(
                max(_LOOK_MS, int(1000 * _REST_PER_LOOK * (time.monotonic() - started)))
            )
            if sources:
                self._admit(sources)

        job = partial(self._arrivals.look, listed, failed)
        self._looking.start(job, done=done, failed=lambda _: done([]))

    def _start(self) -> None:
        folder = self._worklist.folder
        assert folder
        self._looking.cancel()
        self._writing.cancel()
        watched = [p for p in map(Path, folder.paths) if p.is_dir() and p != folder.store.folder]
        self._arrivals = Arrivals(watched, self._session.features) if watched else None
        self._timer.start(_LOOK_MS)

    def _admit(self, sources: list[Source]) -> None:
        worklist, folder = self._worklist, self._worklist.folder
        assert folder
        before = len(folder.items)
        items = folder.admit(sources)
        worklist.append(items)
        self._queue.renew(items)
        if new := len(folder.items) - before:
            self._say(f"{counted(new, 'new slide')} joined the end of the list.")

    def _learn(self, write: Callable[[Worklist], str]) -> None:
        if not (folder := self._worklist.folder):
            return

        def done(found: tuple[str, Facts, dict[str, str]]) -> None:
            said, facts, patients = found
            regrouped = patients != {n: i.patient for n, i in folder.items.items() if i.patient}
            folder.take_facts(facts)
            folder.take_patients(patients)
            if regrouped:
                self._worklist.arrange()
            if current := self._worklist.current:
                self._slides.take_usual_mpp(current.facts.mpp)
            self._queue.regrade([i for i in folder.items.values() if i.wants_other_pixel_size])
            self._say(said)

        def job() -> tuple[str, Facts, dict[str, str]]:
            return write(folder), folder.log.facts(), folder.log.patients()

        self._writing.start(job, done=done, failed=self._say)
