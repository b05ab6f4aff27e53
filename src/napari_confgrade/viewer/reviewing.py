"""Reading through a worklist and deciding on each slide."""

import getpass
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from psygnal import Signal
from qtpy.QtCore import QTimer

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.review.decisions import DecisionLog, Standing, Subject, Verdict
from napari_confgrade.review.patients import read_patients_table
from napari_confgrade.review.worklist import (
    BY_NAME,
    ORDERS,
    TELLING_FILTERS,
    Item,
    Worklist,
    judge_items,
    load_worklist,
)
from napari_confgrade.viewer.background import Background
from napari_confgrade.viewer.desk import Desk
from napari_confgrade.viewer.tasks import Lane, as_job
from napari_confgrade.wording import counted

_REFRESH_MS = 5000  # how soon another viewer's decisions show
_GLANCE_MS = 200  # nobody judges a slide sooner


class Review:
    """`rows` changes only when the user asks, so nothing jumps as grades and decisions come in."""

    rearranged = Signal()
    changed = Signal()
    said = Signal(str)

    def __init__(self, desk: Desk) -> None:
        self._desk, self._session = desk, desk.session
        self.worklist: Worklist | None = None
        self.background: Background | None = None
        self.rows: list[Item] = []
        self.order, self.filter, self.search = next(iter(ORDERS)), "All", ""
        self.reviewer, self.blind = "", False
        with suppress(OSError, KeyError):
            self.reviewer = getpass.getuser()
        self.seen: set[str] = set()  # the paths of slides whose grade has been on screen
        self._loading, self._refreshing, self._timer = Lane(), Lane(), QTimer()
        self._timer.timeout.connect(self._refresh)
        self._glance = QTimer()
        self._glance.setSingleShot(True)
        events = self._session.events
        events.slide.connect(self._await_glance)
        events.source.connect(self._update)
        events.result.connect(self._update)
        events.policy.connect(self._judge_all)
        events.model.connect(self._model_changed)

    @property
    def busy(self) -> bool:
        grading = bool(self.background and self.background.busy)
        return self._loading.busy or self._glance.isActive() or grading

    @property
    def current(self) -> Item | None:
        """The open slide, if it was opened from the worklist."""
        source = self._session.source
        if self.worklist and source and self._desk.store is self.worklist.store:
            return self.worklist.items.get(source.name)
        return None

    def close(self) -> None:
        self._timer.stop()
        self._loading.cancel()
        self._refreshing.cancel()
        if self.background:
            self.background.close()
        self.worklist = self.background = None

    def open(self, paths: Sequence[str | Path], out: Path | None = None) -> None:
        """Open folders or slides, and the first slide that is still to be decided."""
        self.said.emit("Opening…")
        job = as_job(partial(load_worklist, paths, out, self._session.features))
        self._loading.start(job, done=self._opened, failed=self.said.emit)

    def read_patients(self, table: Path) -> None:
        if not (worklist := self.worklist):
            return

        def read() -> dict[str, str]:
            slides = {name: item.source.path for name, item in worklist.items.items()}
            worklist.log.set_patients(read_patients_table(table, slides))
            return worklist.log.patients()

        def done(patients: dict[str, str]) -> None:
            worklist.take_patients(patients)
            self.arrange()
            self.said.emit(f"Grouped by {counted(len(set(patients.values())), 'patient')}.")

        self._loading.start(as_job(read), done=done, failed=self.said.emit)

    def arrange(self) -> None:
        """Sort and filter afresh."""
        if self.blind and self.filter in TELLING_FILTERS:
            self.filter = "All"
        order = BY_NAME if self.blind else self.order
        self.rows = self.worklist.arranged(order, self.filter, self.search) if self.worklist else []
        self.rearranged.emit()

    def set_blind(self, blind: bool) -> None:
        self.blind = blind
        self._read_standings()
        self.arrange()

    def set_reviewer(self, name: str) -> None:
        is_new, self.reviewer = name.strip() != self.reviewer, name.strip()
        if is_new and self.blind:
            self._read_standings()
            self.arrange()

    def conceals(self, item: Item | None) -> bool:
        """In blind mode, the model stays hidden until this reviewer answers."""
        return self.blind and not (item and item.decided)

    def open_slide(self, path: str | Path, *, grade: bool = False) -> None:
        """Open any slide; as its row, if the worklist has one for it."""
        if self.worklist and (item := self.worklist.item_at(path)):
            self.show(item)
        else:
            self._desk.open(path, grade=grade)

    def show(self, item: Item) -> None:
        if self.worklist:
            self._desk.open(item.source, store=self.worklist.store, grade=True)

    def step(self, by: int) -> None:
        """Open the next row, or with -1 the one before."""
        place = self.rows.index(self.current) + by if self.current in self.rows else 0
        if 0 <= place < len(self.rows):
            self.show(self.rows[place])

    def agree(self) -> None:
        if self._session.shown:
            self.decide("agree", self._session.shown.grade)
        elif self.worklist:
            self.said.emit("There is no grade on screen to agree with: give your own.")

    def give_grade(self, grade: str) -> None:
        self.decide("graded", grade)

    def decide(self, verdict: Verdict, grade: str | None = None) -> None:
        """Record a decision, and go on to the next undecided slide unless there is a reveal."""
        item, reveals = self.current, self._session.concealed
        if item and (self._desk.opening or self._glance.isActive()):
            self.said.emit(f"Not saved: {item.source.name} was still opening.")
            return
        if item and grade and not self._session.slide:
            self.said.emit(f"Not saved: {item.source.name} cannot be shown, so it takes no grade.")
            return

        def write(log: DecisionLog, subject: Subject) -> Standing:
            blind = self.blind and subject.path not in self.seen
            return log.decide(subject, self.reviewer, verdict, grade=grade, blind=blind)

        if not ((standing := self._write(write)) and item):
            return
        place = self.rows.index(item) if item in self.rows else -1
        ahead = [row for row in self.rows[place + 1 :] + self.rows[: place + 1] if not row.decided]
        last = "" if ahead else " That was the last one."
        self.said.emit(f"Saved. {item.source.name}, {standing.describe()}.{last}")
        if ahead and not reveals:
            self.show(ahead[0])

    def note(self, text: str) -> None:
        if self._write(lambda log, subject: log.note(subject, self.reviewer, text)):
            self.said.emit("The note is saved.")

    def undo(self) -> None:
        """Withdraw this reviewer's last decision or note, and go back to its slide."""
        if not (worklist := self.worklist):
            return
        try:
            slide = worklist.log.undo(self.reviewer)
        except ConfgradeError as error:
            self.said.emit(str(error))
            return
        self._read_standings()
        self.said.emit(f"Undone: {slide}." if slide else "There is nothing of yours to undo.")
        if (item := worklist.items.get(slide or "")) and item is not self.current:
            self.show(item)

    def _await_glance(self) -> None:
        """Keys that were pressed while napari built the layers come now, and must judge nothing."""
        self._glance.start(_GLANCE_MS)
        QTimer.singleShot(0, lambda: self._glance.start())  # afresh, once the window responds

    def _write(self, write: Callable[[DecisionLog, Subject], Standing]) -> Standing | None:
        item, session = self.current, self._session
        if self.worklist and not item:
            self.said.emit("Not saved: the open slide is not in the worklist. Click a row first.")
        if not (self.worklist and item) or self._desk.opening:
            return None
        item.fingerprint = session.slide.fingerprint if session.slide else item.fingerprint
        subject = Subject(item.source.name, item.source.path, item.fingerprint, session.result)
        self._refreshing.cancel()  # what it read is older than this
        try:
            item.standing = write(self.worklist.log, subject)
        except ConfgradeError as error:
            self.said.emit(f"Not saved. {error}")
            return None
        self._read_standings() if self.blind else self._update()
        return item.standing

    def _opened(self, worklist: Worklist) -> None:
        self.close()
        self._desk.store = None
        if worklist.last_model and not self._session.chosen:
            self._desk.use_model(worklist.last_model, chosen=False)
        self.worklist = worklist
        self.background = Background(self._desk, worklist, changed=self._judge, say=self.said.emit)
        if self.blind:
            self._read_standings()
        self._judge_all()
        self.arrange()
        passed = [Path(path).name for path in worklist.passed_over]
        self.said.emit(f"Passed over, as no slides: {', '.join(passed[:10])}." if passed else "")
        if self.rows:
            self.show(next((row for row in self.rows if not row.decided), self.rows[0]))
        self.background.restart()
        self._timer.start(_REFRESH_MS)

    def _model_changed(self) -> None:
        self._judge_all()
        if (item := self.current) and item.entry is None and self._session.slide:
            self._desk.run()

    def _judge_all(self) -> None:
        self._judge(self.worklist.items.values() if self.worklist else [])

    def _judge(self, items: Iterable[Item]) -> None:
        model = self._session.model
        judge_items(list(items), model.info if model else None, self._session.policy)
        self.changed.emit()

    def _refresh(self) -> None:
        if self.worklist and not self._refreshing.busy:
            job = as_job(partial(self.worklist.log.standings, self._sole_reader))
            self._refreshing.start(job, done=self._take_standings, failed=self.said.emit)

    @property
    def _sole_reader(self) -> str | None:
        """A blind reader neither sees the others' decisions, nor skips the slides that they did."""
        return self.reviewer if self.blind else None

    def _read_standings(self) -> None:
        self._refreshing.cancel()
        try:
            if self.worklist:
                self.worklist.take_standings(self.worklist.log.standings(self._sole_reader))
        except ConfgradeError as error:
            self.said.emit(str(error))
        self._update()

    def _take_standings(self, standings: dict[str, Standing]) -> None:
        if self.worklist:
            self.worklist.take_standings(standings)
            self._update()

    def _update(self) -> None:
        item, session = self.current, self._session
        session.concealed = self.conceals(item)
        session.standing = item.standing if item else None
        if session.source and session.maps:
            self.seen.add(session.source.path)
        self.changed.emit()
