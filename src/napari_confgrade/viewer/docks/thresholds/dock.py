"""The Thresholds dock: workload against errors, on a cohort with known grades."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtGui import QResizeEvent

from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.confidence.thresholds import Target
from napari_confgrade.viewer.controllers.tuning import Tuning
from napari_confgrade.viewer.docks.thresholds.checking import CheckPanel
from napari_confgrade.viewer.docks.thresholds.cohort import CohortPanel
from napari_confgrade.viewer.docks.thresholds.outcome import Counts, Matrix, describe_outcome
from napari_confgrade.viewer.docks.thresholds.saving import SavePanel
from napari_confgrade.viewer.docks.thresholds.scatter import Scatter, TradeOff
from napari_confgrade.viewer.docks.thresholds.targets import HandPanel, TargetPanel
from napari_confgrade.viewer.widgets.basic import Alert, Text, in_captions, stack
from napari_confgrade.viewer.widgets.dock import Dock, listen
from napari_confgrade.viewer.widgets.plots import OVER, RIGHT, SMALL, UNDER, key

_KEY = (
    (RIGHT, "●", "right"),
    (OVER, "▲", "over-graded"),
    (UNDER, "▼", "under-graded"),
    ("", "○", "held"),
)
_BASIS_TIP = (
    "An estimate is what happened on these patients, and new ones may do worse. A certificate "
    "allows for that luck, for slides like these. Moving a line drops it."
)
_FIGURES_TIP = (
    "Counted on this cohort, with 95% intervals by patient. Thresholds look better on the slides "
    "that they were chosen on than they will on new ones. The NPV is the share of accepted slides "
    "graded below a grade that truly are below it."
)


class ThresholdsDock(Dock):
    """On a cohort of the model in use, the lines flag the open slide and the worklist too."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.tuning: Tuning | None = None
        loop = self.workspace.loop
        self._fitting, self._finding = loop.worker(self), loop.worker(self)
        self.cohort = CohortPanel(self.workspace, self._take, lambda at: self.check.evaluate_on(at))
        self.check: CheckPanel = CheckPanel(
            self.workspace, lambda: self.targets.target, self._stated_by, self.cohort.open
        )
        self.counts, self.scatter = Counts(), Scatter(self.move_to, self.pick, self._describe)
        legend = key(*_KEY, ("", "★", "open"))
        self.message = Alert()
        self.hand = HandPanel(self.move_to, self.choose_measure, self.message.setText)
        self.targets, self.trade_off, self.matrix = TargetPanel(self.fit), TradeOff(), Matrix()
        self.basis = Text(style=f"{SMALL} font-weight: bold;", tip=_BASIS_TIP)
        self.figures = Text(style=SMALL, tip=_FIGURES_TIP)
        self.saving = SavePanel(self.workspace, self.apply)

        parts = [self.counts, self.scatter, legend, self.hand, self.targets, self.message]
        parts += [self.basis, self.figures, self.matrix, self.trade_off, self.saving]
        self._body = stack(*parts, stretch=parts.index(self.trade_off), spacing=3)
        self.fill(self.check, self.cohort, self._body, growing=self._body)

        events = self.session.events
        listen(self, self._follow_policy, events.policy)
        listen(self, self._mark_open_slide, events.result, events.concealed)
        listen(self, self._follow_blind_mode, events.blind)
        self.targets.grade.activated.connect(self._draw)
        self._follow_blind_mode()
        self.cohort.open(None)

    def move_to(self, **changes: float | None) -> None:
        """Set the confidence threshold or the uncertainty limit by hand."""
        if self.tuning:
            self.apply(self.tuning.moved(**changes))

    def choose_measure(self, name: str) -> None:
        if self.tuning:
            self.apply(self.tuning.measured_by(name))

    def fit(self, target: Target) -> None:
        if self.tuning:
            job = partial(self.tuning.fitted, target, self.session.model, self._stated_by())
            self._fitting.start(job, done=self.apply, failed=self.message.setText)

    def _stated_by(self) -> str:
        return (self.session.reviewer or "the user") if self.targets.blind.isChecked() else ""

    def apply(self, thresholds: Thresholds) -> None:
        if not (old := self.tuning):
            return
        self._fitting.cancel()
        self.tuning = old.under(thresholds)
        self.message.setText("")
        self._draw()
        if self.tuning.suits(self.session.model):
            self.workspace.grading.set_policy(self.tuning.policy)

    def pick(self, index: int) -> None:
        """Open the slide of a point, from the worklist if it is there."""
        if not (tuning := self.tuning):
            return
        items, opened = self.workspace.worklist.items, self.cohort.path
        at_hand = {item.source.name: item.source.path for item in items if item.source.slide}
        said = f"{self._describe(index)}."

        def show(path: str) -> None:
            self.workspace.worklist.open_slide(path, grade=tuning.suits(self.session.model))
            learned = " The finished model learned from it, and may now grade it otherwise."
            self.message.setText(said if tuning.run.cohort.folds is None else said + learned)

        beside: Path | None = opened.parent if opened else None
        job = partial(tuning.locate, index, at_hand, beside)
        self._finding.start(
            job, done=show, failed=lambda why: self.message.setText(f"{said} {in_captions(why)}")
        )

    def resizeEvent(self, event: QResizeEvent) -> None:
        # Not left to the layout, where a text that grows would shift the line under the pointer.
        self.scatter.setFixedHeight(max(160, (self.height() - 330) // 2))
        super().resizeEvent(event)

    def _describe(self, index: int) -> str:
        """A point's name and grade, which the reviewer has then seen."""
        assert self.tuning
        self.workspace.unblinding.see([self.tuning.slide_key(index)])
        return self.tuning.describe_slide(index)

    def _take(self, tuning: Tuning | None) -> None:
        self._fitting.cancel()
        self._finding.cancel()
        self.tuning = tuning
        self.message.setText("")
        self._body.setVisible(tuning is not None)
        if tuning:
            self.targets.show_grades(tuning.run.info.scale.grades)
            if (policy := self.session.policy) and tuning.suits(self.session.model):
                self.tuning = tuning.under(policy.thresholds)
            self._draw()

    def _follow_policy(self) -> None:
        tuning, policy = self.tuning, self.session.policy
        if tuning and policy and policy != tuning.policy and tuning.suits(self.session.model):
            self.tuning = tuning.under(policy.thresholds)
            self._draw()

    def _draw(self) -> None:
        if not (tuning := self.tuning):
            return
        for view in self.scatter, self.hand, self.trade_off, self.saving:
            view.show_tuning(tuning)
        self.counts.show_summary(tuning.summary)
        self.matrix.show_summary(tuning.summary, tuning.run.info.scale.grades)
        self.basis.setText(tuning.thresholds.basis.describe())
        self.figures.setText(describe_outcome(tuning, self.targets.npv_grade))
        self._mark_open_slide()

    def _mark_open_slide(self) -> None:
        result, tuning = self.session.shown, self.tuning
        comparable = (
            result and not result.unfamiliar and tuning and tuning.suits(self.session.model)
        )
        self.scatter.mark_open_slide(result.measures if result and comparable else None)

    def _follow_blind_mode(self) -> None:
        """A point tells its slide's grade, and the cohort may hold the slides being read."""
        self.scatter.anonymous = self.session.blind
        if self.session.blind:
            self._finding.cancel()
            self.message.setText("")
