"""The worklist: opening a folder, the order of its rows, and going from slide to slide."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from psygnal import Signal

from napari_confgrade.api.exporting import merge, restore
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.decisions import Decision, DecisionLog
from napari_confgrade.lab.worklist import (
    AS_LISTED,
    BY_NAME,
    OFFERED,
    ORDERS,
    TELLING_FILTERS,
    Worklist,
    WorklistItem,
    flag_items,
    is_table,
    judge_items,
    load_worklist,
    results_of,
)
from napari_confgrade.progress import Progress
from napari_confgrade.results.staleness import latest_model_id
from napari_confgrade.standing import is_spot_check
from napari_confgrade.viewer.controllers.slide import SlideController

_AHEAD_MS = 300  # the open slide is painted before the next is preloaded
_REFRESH_MS = 5000  # how soon another viewer's decisions show


class WorklistController:
    """The open folder's slides, their order and filter, and which of them blind mode hides.

    New grades and decisions never move `rows`: only `arrange` sorts and filters them again.
    """

    opening = Signal(object)  # the paths
    opened = Signal()
    rearranged = Signal()
    changed = Signal()
    items_changed = Signal()  # as `changed`, but not for merely going to another slide
    said = Signal(str)

    def __init__(self, slides: SlideController) -> None:
        self.session, self.slides, self.grading = slides.session, slides, slides.grading
        loop = self.grading.loop
        self.folder: Worklist | None = None
        self.single: Worklist | None = None  # a one-slide worklist, for a slide opened outside it
        self.rows: list[WorklistItem] = []
        self._last_opened: tuple[Sequence[str | Path], Path | None] = (), None
        self.damaged: DecisionLog | None = None  # a damaged log that has a backup to restore
        self.first = ""  # the slide to start at, which a listener to `opening` may name
        self.order, self.filter, self.search = next(iter(ORDERS)), "All", ""
        self._loading, self._refreshing = loop.worker(), loop.worker()
        self._timer = loop.timer(self._refresh)
        events = self.session.events
        events.source.connect(self._follow_slide)
        self._preload_timer = loop.timer(self._preload_next)
        events.slide.connect(lambda: self._preload_timer.start(_AHEAD_MS))
        events.result.connect(self._follow_slide)
        events.policy.connect(self._judge_all)
        events.model.connect(self._model_changed)

    @property
    def items(self) -> list[WorklistItem]:
        """Every slide, whatever the filter."""
        return list(self.folder.items.values()) if self.folder else []

    @property
    def current(self) -> WorklistItem | None:
        """The open slide's item, if it was opened from the worklist."""
        source = self.session.source
        if self.folder and source and self.session.store is self.folder.store:
            return self.folder.items.get(source.name)
        return None

    @property
    def active(self) -> Worklist | None:
        """The one-slide worklist of a slide opened outside the folder, or else the folder."""
        return self.single or self.folder

    @property
    def place(self) -> tuple[Worklist, WorklistItem] | None:
        """The worklist and item under which decisions on the open slide are recorded."""
        if self.folder and self.current:
            return self.folder, self.current
        return (self.single, next(iter(self.single.items.values()))) if self.single else None

    @property
    def tally(self) -> tuple[int, int]:
        """On how many slides the readers agreed with the model, and on how many overruled it."""
        overrules = [item.overrules for item in self.items]
        return overrules.count(False), overrules.count(True)

    def open(self, paths: Sequence[str | Path], out: Path | None = None) -> None:
        """Load folders, slides or a table as the worklist, and open the slide to start at."""
        self.first = ""
        self.opening.emit(paths)
        self.said.emit("Opening…")
        job = partial(load_worklist, paths, out, self.session.features)
        self._last_opened, self.damaged = (paths, out), None
        self._loading.start(job, done=self._opened, failed=self._failed)

    def restore(self) -> None:
        """Replace the damaged decision log with its backup, and open the slides again."""
        if self.damaged:
            job, opened = partial(restore, self.damaged.folder), self._last_opened
            self._loading.start(job, done=lambda _: self.open(*opened), failed=self._failed)

    def merge(self, other: Path) -> None:
        """Add another reader's folder of decisions to the open one."""
        folder, said = self.folder, list[Progress]()

        def done(_: int) -> None:
            self.read_decisions()
            if folder and folder is self.folder:
                folder.take_facts(folder.log.facts(), folder.log.patients())
            self.arrange()
            self.said.emit(" ".join(each.stage for each in said))

        if folder:
            job = partial(merge, folder.store.folder, other)
            self._loading.start(job, done=done, failed=self.said.emit, progress=said.append)

    def _failed(self, message: str) -> None:
        log = DecisionLog(results_of(*self._last_opened))
        self.damaged = log if log.is_restorable() else None
        self.said.emit(message)

    def append(self, items: Iterable[WorklistItem]) -> None:
        """List newly arrived slides below the others, if they pass the filter."""
        unlisted = set(self._filtered(AS_LISTED)) - set(self.rows)
        self.rows = [*self.rows, *(item for item in items if item in unlisted)]
        self.rearranged.emit()

    def take_single(self, folder: Worklist | None) -> None:
        """Set the one-slide worklist of a slide that was opened outside the folder."""
        self.single = folder
        if folder and self.session.blind:
            self.read_decisions()
        self.announce()

    def arrange(self) -> None:
        """Sort and filter the rows again. In blind mode, only in ways that reveal no grade."""
        blind = self.session.blind
        if blind and self.filter in TELLING_FILTERS:
            self.filter = "All"
        self.rows = self._filtered(BY_NAME if blind else self.order)
        self.rearranged.emit()

    def _filtered(self, order: str) -> list[WorklistItem]:
        if not self.folder:
            return []
        return self.folder.arranged(order, self.filter, self.search, self.conceals)

    def offer(self, names: list[str]) -> None:
        """List only these slides, in this order, for My lab. An empty list shows all again."""
        if self.folder:
            self.folder.offered = names
        if names or self.filter == OFFERED:
            self.filter = OFFERED if names else "All"
            self.arrange()

    def set_blind(self, blind: bool) -> None:
        self.session.blind = blind
        self.read_decisions()
        self.arrange()

    def set_reviewer(self, name: str) -> None:
        is_new = name.strip() != self.session.reviewer
        self.session.named = True
        self.session.reviewer = name.strip()
        if is_new and self.session.blind:
            self.read_decisions()
            self.arrange()

    @property
    def under_audit(self) -> bool:
        """Whether blind readings are certifying the model in use, or watching it."""
        model = self.session.model
        return bool(model and model.info.policy.thresholds.basis.count)

    def conceals(self, item: WorklistItem | None) -> bool:
        """Whether the model's output for a slide must stay hidden until it is decided.

        That holds in blind mode, and for any slide that an audit may sample.
        """
        if item and item.decided:
            return False
        return self.session.blind or bool(item and self._may_be_sampled(item))

    def _may_be_sampled(self, item: WorklistItem) -> bool:
        model = self.session.model
        if not (model and self.under_audit):
            return False
        if item.stale or not item.entry:  # it may pass, and its maps would show as it is graded
            return True
        if not item.graded or not item.entry.row["passes"]:
            return False
        basis = model.info.policy.thresholds.basis
        is_uncertified = basis.probation or basis.only_grade not in ("", item.graded.grade)
        fingerprint = item.entry.row["fingerprint"]
        return is_uncertified or is_spot_check(fingerprint, model.info.id, model.spot_share)

    def open_slide(self, path: str | Path, *, grade: bool = False) -> None:
        """Open a slide by its path, as a worklist item if it is one, and otherwise on its own."""
        item = self.folder.item_at(path) if self.folder else None
        if item:
            self.show(item)
        else:
            self.slides.open(path, grade=grade)

    def show(self, item: WorklistItem) -> None:
        if self.folder:
            self.slides.open(item.source, store=self.folder.store, grade=True, mpp=item.facts.mpp)

    def _preload_next(self) -> None:
        if self.folder and self.session.slide and self.current in self.rows:
            following = self.rows[self.rows.index(self.current) + 1 :][:1]
            wanted = dict.fromkeys(filter(None, [*following, self.next_undecided()]))
            self.slides.preload({i.source: i.facts.mpp for i in wanted if i is not self.current})

    def step(self, by: int) -> None:
        """Open the next row, or with -1 the one before."""
        place = self.rows.index(self.current) + by if self.current in self.rows else 0
        if 0 <= place < len(self.rows):
            self.show(self.rows[place])

    def next_undecided(self) -> WorklistItem | None:
        """The first undecided row after the open one, wrapping round to the top."""
        after = self.rows.index(self.current) + 1 if self.current in self.rows else 0
        return next((row for row in self.rows[after:] + self.rows[:after] if not row.decided), None)

    def judge(self, items: Iterable[WorklistItem]) -> None:
        """Bring these items' flags and staleness up to date."""
        model, policy, items = self.session.model, self.session.policy, list(items)
        entries = (item.entry for item in self.items if item.entry)
        judge_items(items, model.info.id if model else latest_model_id(list(entries), None))
        if model and policy:
            flag_items(items, model.info, policy)
        self.announce()

    def take_decision(self, item: WorklistItem, decision: Decision) -> None:
        """Show a decision that this reviewer has just saved."""
        self._refreshing.cancel()  # what it read is older than this
        item.decision = decision
        if self.session.blind and item is self.current:  # it may hold another reader's note
            self.read_decisions()
        else:
            self.announce()

    def read_decisions(self) -> None:
        self._refreshing.cancel()
        latest_decisions = {}
        try:
            if self.single:
                self.single.take_decisions(self.single.log.latest_decisions(self._sole_reader))
            if self.folder:
                latest_decisions = self.folder.log.latest_decisions(self._sole_reader)
        except ConfgradeError as error:
            self.said.emit(error.message)
        self._take_decisions(latest_decisions)

    @property
    def _sole_reader(self) -> str | None:
        """In blind mode, the only reviewer whose decisions are shown. Otherwise None."""
        return self.session.reviewer if self.session.blind else None

    def _opened(self, folder: Worklist) -> None:
        self._refreshing.cancel()
        self.folder = self.session.store = None
        if folder.last_model and not self.session.chosen:
            self.grading.use_model(folder.last_model, chosen=False)
        if self.under_audit:
            self.session.blind = True
        self.folder = folder
        if self.filter == OFFERED:
            self.filter = "All"
        if is_table(folder.paths):
            self.order = AS_LISTED
        if self.session.blind:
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
        if self.current and self.current.entry is None and self.session.slide:
            self.grading.run()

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
        self.announce()

    def announce(self) -> None:
        """Tell the session and the docks that the items, or those queued, have changed."""
        self._follow_slide()
        self.items_changed.emit()

    def _follow_slide(self) -> None:
        session, place = self.session, self.place
        decided_alone = place and not self.current and place[1].decided
        session.concealed = self.conceals(self.current) and not decided_alone
        session.decision = place[1].decision if place else None
        self.changed.emit()


class Controller:
    """Base of the controllers that build on the worklist. It holds the parts that they all use."""

    def __init__(self, worklist: WorklistController) -> None:
        self.session, self.worklist = worklist.session, worklist
        self.slides, self.grading = worklist.slides, worklist.grading
        self.loop, self.say = worklist.grading.loop, worklist.said.emit
