"""The worklist: opening a folder, the order of its rows, and going from slide to slide."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from psygnal import Signal

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.decisions import Decision, DecisionLog
from napari_confgrade.lab.worklist import (
    AS_LISTED,
    BY_NAME,
    OFFERED,
    ORDERS,
    TELLING_FILTERS,
    Item,
    Worklist,
    flag_items,
    is_table,
    judge_items,
    load_worklist,
    results_of,
)
from napari_confgrade.results.staleness import latest_model_id
from napari_confgrade.standing import is_spot_check
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.controllers.workers import EventLoop

_AHEAD_MS = 300  # the open slide is drawn first
_REFRESH_MS = 5000  # how soon another viewer's decisions show


class WorklistController:
    """`rows` changes only when the user asks, so nothing jumps as grades and decisions come in."""

    opening = Signal(object)  # the paths
    opened = Signal()
    rearranged = Signal()
    changed = Signal()
    items_changed = Signal()  # as `changed`, but not for merely going to another slide
    said = Signal(str)

    def __init__(
        self, session: Session, loop: EventLoop, slides: SlideController, grading: GradingController
    ) -> None:
        self._session, self._slides, self._grading = session, slides, grading
        self.folder: Worklist | None = None
        self.lone: Worklist | None = None  # of the open slide alone, if `folder` lacks it
        self.rows: list[Item] = []
        self._last_opened: tuple[Sequence[str | Path], Path | None] = (), None
        self.damaged: DecisionLog | None = None  # a log that its backup can replace
        self.first = ""  # the slide to start at, which a listener to `opening` may name
        self.order, self.filter, self.search = next(iter(ORDERS)), "All", ""
        self._loading, self._refreshing = loop.worker(), loop.worker()
        self._timer = loop.timer(self._refresh)
        events = session.events
        events.source.connect(self._follow_slide)
        self._resting = loop.timer(self._read_ahead)
        events.slide.connect(lambda: self._resting.start(_AHEAD_MS))
        events.result.connect(self._follow_slide)
        events.policy.connect(self._judge_all)
        events.model.connect(self._model_changed)

    @property
    def items(self) -> list[Item]:
        """Every slide, whatever the filter."""
        return list(self.folder.items.values()) if self.folder else []

    @property
    def current(self) -> Item | None:
        """The open slide, if it was opened from the worklist."""
        source = self._session.source
        if self.folder and source and self._session.store is self.folder.store:
            return self.folder.items.get(source.name)
        return None

    @property
    def place(self) -> tuple[Worklist, Item] | None:
        """Where what is said of the open slide is kept."""
        if self.folder and (item := self.current):
            return self.folder, item
        return (self.lone, next(iter(self.lone.items.values()))) if self.lone else None

    @property
    def tally(self) -> tuple[int, int]:
        """How often readers gave the model's grade, and how often they gave another."""
        verdicts = [item.verdict for item in self.items if item.decided]
        return verdicts.count("agree"), verdicts.count("overrule")

    def open(self, paths: Sequence[str | Path], out: Path | None = None) -> None:
        """Open folders or slides, and the first slide that is still to be decided."""
        self.first = ""
        self.opening.emit(paths)
        self.said.emit("Opening…")
        job = partial(load_worklist, paths, out, self._session.features)
        self._last_opened, self.damaged = (paths, out), None
        self._loading.start(job, done=self._opened, failed=self._failed)

    def restore(self) -> None:
        """Replace the damaged decision log with its backup, and open the slides again."""
        if self.damaged:
            self._loading.start(
                self.damaged.restore,
                done=lambda _: self.open(*self._last_opened),
                failed=self._failed,
            )

    def _failed(self, message: str) -> None:
        log = DecisionLog(results_of(*self._last_opened))
        self.damaged = log if log.is_restorable() else None
        self.said.emit(message)

    def append(self, items: Iterable[Item]) -> None:
        """List slides that have just arrived, below the others."""
        passing = (
            self.folder.arranged(AS_LISTED, self.filter, self.search, self.conceals)
            if self.folder
            else []
        )
        shown = set(passing) - set(self.rows)
        self.rows = [*self.rows, *(item for item in items if item in shown)]
        self.rearranged.emit()

    def take_lone(self, folder: Worklist | None) -> None:
        self.lone = folder
        if folder and self._session.blind:
            self.read_decisions()
        self._update()

    def arrange(self) -> None:
        """Sort and filter afresh."""
        blind = self._session.blind
        if blind and self.filter in TELLING_FILTERS:
            self.filter = "All"
        order = BY_NAME if blind else self.order
        folder = self.folder
        self.rows = (
            folder.arranged(order, self.filter, self.search, self.conceals) if folder else []
        )
        self.rearranged.emit()

    def offer(self, names: list[str]) -> None:
        """List these slides alone, in this order; with none, end such a list."""
        if self.folder:
            self.folder.offered = names
        if names or self.filter == OFFERED:
            self.filter = OFFERED if names else "All"
            self.arrange()

    def set_blind(self, blind: bool) -> None:
        self._session.blind = blind
        self.read_decisions()
        self.arrange()

    def set_reviewer(self, name: str) -> None:
        is_new = name.strip() != self._session.reviewer
        self._session.named = True
        self._session.reviewer = name.strip()
        if is_new and self._session.blind:
            self.read_decisions()
            self.arrange()

    @property
    def under_audit(self) -> bool:
        """Whether blind readings are certifying the model in use, or watching it."""
        model = self._session.model
        return bool(model and model.info.policy.thresholds.basis.count)

    def conceals(self, item: Item | None) -> bool:
        """The model stays hidden until there is an answer: in blind mode, or for an audit."""
        if item and item.decided:
            return False
        return self._session.blind or bool(item and self._may_be_drawn(item))

    def _may_be_drawn(self, item: Item) -> bool:
        if not (self.under_audit and (model := self._session.model)):
            return False
        if item.stale or not item.entry:  # its maps would show before that is known
            return True
        if not item.graded or not item.entry.row["passes"]:
            return False
        on_probation = model.info.policy.thresholds.basis.probation
        return on_probation or is_spot_check(item.entry.row["fingerprint"], model.info.id)

    def open_slide(self, path: str | Path, *, grade: bool = False) -> None:
        """Open any slide; as its row, if the worklist has one for it."""
        if self.folder and (item := self.folder.item_at(path)):
            self.show(item)
        else:
            self._slides.open(path, grade=grade)

    def show(self, item: Item) -> None:
        if self.folder:
            self._slides.open(item.source, store=self.folder.store, grade=True, mpp=item.facts.mpp)

    def _read_ahead(self) -> None:
        if self.folder and self._session.slide and self.current in self.rows:
            following = self.rows[self.rows.index(self.current) + 1 :][:1]
            wanted = dict.fromkeys(filter(None, [*following, self.next_undecided()]))
            self._slides.expect({i.source: i.facts.mpp for i in wanted if i is not self.current})

    def step(self, by: int) -> None:
        """Open the next row, or with -1 the one before."""
        place = self.rows.index(self.current) + by if self.current in self.rows else 0
        if 0 <= place < len(self.rows):
            self.show(self.rows[place])

    def next_undecided(self) -> Item | None:
        """The first such row after the open one, going on from the top."""
        after = self.rows.index(self.current) + 1 if self.current in self.rows else 0
        return next((row for row in self.rows[after:] + self.rows[:after] if not row.decided), None)

    def judge(self, items: Iterable[Item]) -> None:
        """Bring these items' flags and staleness up to date."""
        model, policy, items = self._session.model, self._session.policy, list(items)
        judge_items(items, model.info.id if model else self._latest_model_id())
        if model and policy:
            flag_items(items, model.info, policy)
        self._update()

    def _latest_model_id(self) -> str | None:
        return latest_model_id([item.entry for item in self.items if item.entry], None)

    def take_decision(self, item: Item, decision: Decision) -> None:
        """Show what this reviewer has just written."""
        self._refreshing.cancel()  # what it read is older than this
        item.decision = decision
        if self._session.blind and item is self.current:  # it may hold another reader's note
            self.read_decisions()
        else:
            self._update()

    def read_decisions(self) -> None:
        self._refreshing.cancel()
        latest_decisions = {}
        try:
            if self.lone:
                self.lone.take_decisions(self.lone.log.latest_decisions(self._sole_reader))
            if self.folder:
                latest_decisions = self.folder.log.latest_decisions(self._sole_reader)
        except ConfgradeError as error:
            self.said.emit(error.message)
        self._take_decisions(latest_decisions)

    @property
    def _sole_reader(self) -> str | None:
        """A blind reader neither sees the others' decisions, nor skips the slides that they did."""
        return self._session.reviewer if self._session.blind else None

    def _opened(self, folder: Worklist) -> None:
        self._refreshing.cancel()
        self.folder = self._session.store = None
        if folder.last_model and not self._session.chosen:
            self._grading.use_model(folder.last_model, chosen=False)
        if self.under_audit:
            self._session.blind = True
        self.folder = folder
        if self.filter == OFFERED:
            self.filter = "All"
        if is_table(folder.paths):
            self.order = AS_LISTED
        if self._session.blind:
            self.read_decisions()
        self._judge_all()
        self.arrange()
        passed = [Path(path).name for path in folder.passed_over]
        self.said.emit(f"Passed over, as no slides: {', '.join(passed[:10])}." if passed else "")
        if self.rows:
            self.show(folder.items.get(self.first) or self.next_undecided() or self.rows[0])
        self.opened.emit()
        self._timer.start(_REFRESH_MS)

    def _model_changed(self) -> None:
        self._judge_all()
        if (item := self.current) and item.entry is None and self._session.slide:
            self._grading.run()

    def _judge_all(self) -> None:
        self.judge(self.items)

    def _refresh(self) -> None:
        self._timer.start(_REFRESH_MS)
        if self.folder and not self._refreshing.busy:
            job = partial(self.folder.log.latest_decisions, self._sole_reader)
            self._refreshing.start(job, done=self._take_decisions, failed=self._failed)

    def _take_decisions(self, latest_decisions: dict[str, Decision]) -> None:
        if self.folder:
            self.folder.take_decisions(latest_decisions)
        self._update()

    def _update(self) -> None:
        self._follow_slide()
        self.items_changed.emit()

    def _follow_slide(self) -> None:
        session, place = self._session, self.place
        decided_alone = place and not self.current and place[1].decided
        session.concealed = self.conceals(self.current) and not decided_alone
        session.decision = place[1].decision if place else None
        self.changed.emit()
