"""The My lab dock: the model's stage (try, teach, certify, watch) and the next actions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyqtgraph as pg
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QProgressBar, QWidget

from napari_confgrade.api.adapting import adapt
from napari_confgrade.api.auditing import audit
from napari_confgrade.confidence.sequential import ALARM_LEVEL
from napari_confgrade.lab.audit import Audit
from napari_confgrade.standing import WINDOW
from napari_confgrade.viewer.controllers.lab_steps import STEPS, LabStep, step_of
from napari_confgrade.viewer.docks.base import Dock
from napari_confgrade.viewer.widgets.controls import button, row, stack
from napari_confgrade.viewer.widgets.dialogs import ask_folder, ask_new_file, open_in_browser
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.plots import CORRECT, PERCENT_TICKS, UNDER, Plot, key
from napari_confgrade.viewer.widgets.text import FLAG_COLOURS, SMALL, Alert, Text, tooltip
from napari_confgrade.wording import listed, options_in

_BUTTONS: dict[str, tuple[str, str]] = {
    "open": ("Open a folder of slides…", "It opens blind, and is graded in the background."),
    "blank": ("Start with no model", "Look at the slides, to suggest which to read."),
    "regrade": ("Grade them", "Replace the other model's results. Decisions are kept."),
    "retry": ("Look again", "Count the readings again."),
    "suggest": ("Read slides to teach it", "The Worklist offers those that teach the most, blind."),
    "read": ("Read the next slide", "Open the next suggested slide, blind."),
    "adapt": ("Teach the model", "Make a new model from these readings. The old one stays."),
    "stop": ("Not now", "List all the slides again. Your readings are kept."),
    "back": ("Go back to the parent model", "Grade this folder with the model before this one."),
    "probation": ("Certify it as it is", "Put a copy on probation, and count blind readings."),
    "benign": ("Certify the mildest grade first", "It is accepted alone, until all are certified."),
    "pixel_size": (
        "Enter the pixel size…",
        "The Worklist asks for it, once for each kind of file.",
    ),
    "sampled": ("Read the sampled slide", "It is random, so easy slides cannot earn trust."),
    "target": ("Another target or threshold…", "Your readings count for every target."),
    "report": ("Validation report…", "One page for the lab's records."),
}
_LIT = f"background: {FLAG_COLOURS['accept']}; color: white; font-weight: bold;"
_NEW_COUNT = (
    "Your readings count for any share of errors: 0.1 is 10%. A higher confidence accepts fewer "
    "slides, and surer ones, but starts a new count. So does leaving both empty."
)
_MOST_OTHERS, _MOST_NOTES = 7, 5
_MIN_X_RANGE = 10


class LabDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.lab = self.workspace.lab
        self.step = LabStep(STEPS[0], "")
        self.steps = {name: Text(f"{n} {name}") for n, name in enumerate(STEPS, 1)}
        self.model, self.text, self.bar = Text(style=SMALL), Text(), QProgressBar()
        self.bar.setTextVisible(False)
        self.warning, self.message, self.notes = Alert(), Alert(), Text(style=SMALL)
        self.buttons = [button("", "", partial(self._press, n)) for n in range(1 + _MOST_OTHERS)]
        self.next, *others = self.buttons
        self.next.setStyleSheet(f"QPushButton:enabled {{ {_LIT} }} QPushButton {{ padding: 7px; }}")
        hint = "such as benign, low, high"
        self.first = Form(adapt, ["scale"], ["encoder", "features"], scale=hint)
        self.target = Form(audit, ["max_error", "confidence"])
        self.restart = button("Apply", _NEW_COUNT, self._apply_target)
        self.ladder = Text(style=SMALL)
        self._retarget = stack(
            self.ladder, Text(_NEW_COUNT, style=SMALL), self.target, self.restart
        )
        self._retarget.hide()
        self.charts = WatchCharts()
        self.fill(
            row(*self.steps.values(), spacing=2),
            self.model,
            self.warning,
            self.text,
            self.bar,
            self.first,
            self.next,
            self.message,
            self.notes,
            self.charts,
            stack(*others),
            self._retarget,
            spacing=6,
        )
        self.listen(self._update, self.lab.changed)
        self.lab.refresh()

    def _press(self, place: int) -> None:
        lab = self.lab
        actions: dict[str, Callable[[], object]] = {
            "open": partial(ask_folder, self, "Open a folder of slides", lab.open),
            "blank": lambda: lab.start_blank(**self.first.read()),
            "regrade": lab.queue.regrade_stale,
            "retry": lab.refresh,
            "suggest": lab.suggest,
            "read": lab.read_suggested,
            "adapt": lab.adapt,
            "stop": lab.stop_suggesting,
            "back": lab.go_back,
            "probation": lab.put_on_probation,
            "benign": lab.certify_benign_first,
            "pixel_size": partial(self.bring_forward, "Worklist"),
            "sampled": lab.read_sampled,
            "target": lambda: self._retarget.setVisible(self._retarget.isHidden()),
            "report": self._ask_report,
        }
        action, lab.task.problem = self.step.actions[place], ""
        if action in ("open", "suggest", "read", "sampled"):
            self.bring_forward("Worklist")
        actions[action]()
        self._update()

    def _ask_report(self) -> None:
        write = partial(self.lab.write_report, then=open_in_browser)
        ask_new_file(self, "Save as", "validation.html", write, ".html")

    def _apply_target(self) -> None:
        self._retarget.hide()  # it comes back if a value is refused
        self.lab.retarget(**self.target.read())

    def _update(self) -> None:
        lab, model = self.lab, self.session.model
        self.step = step = step_of(lab)
        for name, label in self.steps.items():
            label.setStyleSheet(f"padding: 4px; {_LIT if name == step.name else ''}")
        self.model.setText(f"Model: {model.info.name}" if model else "")
        self.model.setToolTip(tooltip(str(model.path) if model else ""))
        self.text.setText(step.text)
        self.warning.setText(step.warning)
        found = lab.status.audit if lab.status else None
        self.ladder.setText(found.describe_ladder() if found and not found.earned else "")
        self.message.setText(self.first.explain(lab.task.problem))
        self.notes.setText(listed(lab.notes, most=_MOST_NOTES, separator="\n"))
        self.bar.setVisible(step.bar is not None)
        if step.bar:
            self.bar.setRange(0, step.bar[1])
            self.bar.setValue(step.bar[0])
        self.charts.setVisible(step.name == "Watch" and lab.watched is not None)
        if lab.watched:
            self.charts.show_audit(lab.watched)
        self._update_controls(step)

    def _update_controls(self, step: LabStep) -> None:
        for place, each in enumerate(self.buttons):
            each.setVisible(place < len(step.actions))
            each.setEnabled(not self.lab.busy)
        for each, action in zip(self.buttons, step.actions, strict=False):
            caption, tip = _BUTTONS[action]
            each.setText(caption)
            each.setToolTip(tooltip(tip))
        self.first.setVisible("blank" in step.actions)
        self.restart.setEnabled(not self.lab.busy)
        if "target" not in step.actions:
            self._retarget.hide()
        elif self.target.fields.keys() & options_in(self.lab.task.problem):
            self._retarget.show()
        model = self.session.model
        if model and (count := model.info.policy.thresholds.basis.count):
            confidence = model.info.policy.thresholds.confidence
            now = {"max_error": count.max_error, "confidence": confidence}
            for name, value in now.items():
                self.target[name].line.setPlaceholderText(f"{value:.3g}, as now")


class Series(Plot):
    """A line chart of values in order of time, numbered from 1."""

    def __init__(self, x_title: str, y_title: str, tip: str) -> None:
        super().__init__(x_title, y_title, tip, height=115)
        self.curve = self.add(pg.PlotCurveItem(pen=pg.mkPen(CORRECT, width=2), antialias=True))

    def show_values(self, values: Sequence[float], top: float) -> None:
        last = max(len(values), _MIN_X_RANGE)
        self.curve.setData(list(range(1, len(values) + 1)), list(values))
        self.box.setRange(xRange=(0, last), yRange=(0, top), padding=0.08)
        self.x_axis.setTicks([[(n, f"{n:,}") for n in (1, last // 2, last)]])


class WatchCharts(QWidget):
    """Two charts of a certified model: its spot checks, and its share of unfamiliar slides."""

    def __init__(self) -> None:
        super().__init__()
        tip = (
            "Each disagreement raises the line, and each agreement lowers it. At the dashed line, "
            "there are too many errors for the certificate to hold."
        )
        self.checks = checks = Series("Spot checks, oldest first", "Concern", tip)
        checks.y_axis.setTicks([[(0, "none"), (ALARM_LEVEL, "alarm")]])
        dashed = pg.mkPen(UNDER, style=Qt.PenStyle.DashLine)
        checks.add(pg.InfiniteLine(ALARM_LEVEL, angle=0, pen=dashed))
        self.agreed = checks.add(pg.ScatterPlotItem(size=6, pen=None, brush=CORRECT))
        self.disagreed = checks.add(pg.ScatterPlotItem(size=9, symbol="x", pen=None, brush=UNDER))
        tip = f"The share of the last {WINDOW} slides that were unfamiliar. A jump is an alarm."
        self.unfamiliar = Series("Slides graded, oldest first", "Unfamiliar", tip)
        self.unfamiliar.y_axis.setTicks([PERCENT_TICKS[::2]])
        legend = key((CORRECT, "●", "agreed"), (UNDER, "✖", "disagreed"))
        stack(checks, legend, self.unfamiliar, into=self)
        self._audit: Audit | None = None

    def show_audit(self, audit: Audit) -> None:
        if audit is self._audit:
            return
        self._audit, tally = audit, audit.tally
        watch = tally.watch
        self.checks.show_values(watch, max([ALARM_LEVEL, *watch]))
        errors = list(map(tally.is_wrong, tally.spot_checks))
        for marks, wrong in (self.agreed, False), (self.disagreed, True):
            turns = [turn for turn, error in enumerate(errors) if error == wrong]
            marks.setData([turn + 1 for turn in turns], [watch[turn] for turn in turns])
        self.unfamiliar.show_values([count / among for count, among in tally.unfamiliar_shares], 1)
