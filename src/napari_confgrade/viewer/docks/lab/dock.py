"""The My lab dock: where the model stands here, and one button for the next step."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QLabel, QProgressBar, QPushButton

from napari_confgrade.api.adapting import adapt
from napari_confgrade.api.auditing import audit
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.encoders.registry import ENCODERS
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.training.recipes import DEFAULT_ENCODER
from napari_confgrade.viewer.controllers.lab.steps import STEPS, Action, Step, step_of
from napari_confgrade.viewer.docks.lab.charts import WatchCharts
from napari_confgrade.viewer.widgets.basic import (
    FLAG_COLOURS,
    Alert,
    Text,
    ask_folder,
    ask_new_file,
    button,
    row,
    stack,
    tooltip,
)
from napari_confgrade.viewer.widgets.dock import PLUGIN, Dock, listen
from napari_confgrade.viewer.widgets.fields import open_in_browser
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.wording import listed

_BUTTONS: dict[Action, tuple[str, str]] = {
    "open": ("Open a folder of slides…", "It opens blind, and is graded in the background."),
    "blank": ("Start with no model", "Look at the slides, to suggest which to read."),
    "regrade": ("Grade them", "Replace the other model's results. Decisions are kept."),
    "retry": ("Look again", "Count the readings again."),
    "suggest": ("Read slides to adapt on", "The Worklist offers those that teach the most, blind."),
    "read": ("Read the next slide", "Open the next suggested slide, blind."),
    "adapt": (
        "Adapt the model",
        "Make a new model from this folder's readings. The old one stays.",
    ),
    "stop": ("Not now", "List all the slides again. Your readings are kept."),
    "back": ("Go back to the parent model", "Grade this folder with the model before this one."),
    "probation": ("Certify it as it is", "Put a copy on probation, and count blind readings."),
    "drawn": ("Read the drawn slide", "Chance picks it, so that easy slides cannot earn trust."),
    "target": ("Another target or threshold…", "Either starts a new count."),
    "report": ("Validation report…", "One page for the lab's records."),
}
_LIT = f"background: {FLAG_COLOURS['accept']}; color: white; font-weight: bold;"
_NEW_COUNT = (
    "A higher confidence accepts fewer slides, and surer ones. More errors allowed takes fewer "
    "readings: 0.1 is 10%. No reading so far will count."
)
_MOST_OTHERS, _MOST_NOTES = 6, 5


class LabDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.lab = self.workspace.lab
        self.step = Step(STEPS[0], "")
        self.steps = {name: QLabel(f"{n} {name}") for n, name in enumerate(STEPS, 1)}
        self.model, self.text, self.bar = Text(style=SMALL), Text(), QProgressBar()
        self.bar.setTextVisible(False)
        self.warning, self.message, self.notes = Alert(), Alert(), Text(style=SMALL)
        self.buttons = [button("", "", partial(self._press, n)) for n in range(1 + _MOST_OTHERS)]
        self.next, *others = self.buttons
        self.next.setStyleSheet(f"QPushButton:enabled {{ {_LIT} }} QPushButton {{ padding: 7px; }}")
        offers = {"scale": list(PRESETS), "encoder": [record.name for record in ENCODERS]}
        hints = {"scale": "such as benign, low, high", "encoder": DEFAULT_ENCODER}
        self.first = Form(adapt, ["scale"], ["encoder", "features"], offers=offers, hints=hints)
        self.target = Form(audit, ["max_error", "confidence"])
        self.restart = button("New count", _NEW_COUNT, self._count_afresh)
        self._retarget = stack(Text(_NEW_COUNT, style=SMALL), self.target, self.restart)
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
        listen(self, self._update, self.lab.changed)
        self.lab.refresh()

    def button_for(self, action: Action) -> QPushButton:
        return self.buttons[self.step.actions.index(action)]

    def write_report(self, path: Path) -> None:
        named = path if path.suffix.lower() == ".html" else path.with_name(f"{path.name}.html")
        self.lab.write_report(named, open_in_browser)

    def _press(self, place: int) -> None:
        lab = self.lab
        actions: dict[Action, Callable[[], object]] = {
            "open": partial(ask_folder, self, "Open a folder of slides", lab.open),
            "blank": self._start_blank,
            "regrade": lab.regrade,
            "retry": lab.refresh,
            "suggest": lab.suggest,
            "read": lab.read_suggested,
            "adapt": lab.adapt,
            "stop": lab.stop_suggesting,
            "back": lab.go_back,
            "probation": lab.put_on_probation,
            "drawn": lab.read_drawn,
            "target": lambda: self._retarget.setVisible(self._retarget.isHidden()),
            "report": partial(ask_new_file, self, "Save as", "validation.html", self.write_report),
        }
        action, lab.problem = self.step.actions[place], ""
        if action in ("open", "suggest", "read", "drawn"):
            self._show_worklist()
        actions[action]()
        self._update()

    def _show_worklist(self) -> None:
        """Slides are read there, and napari's menu opens one dock at a time."""
        frame, _ = self.workspace.viewer.window.add_plugin_dock_widget(PLUGIN, "Worklist")
        frame.show()
        frame.raise_()

    def _start_blank(self) -> None:
        try:
            settings = self.first.read(
                features=self.first["features"].value or self.session.features
            )
            self.lab.start_blank(**settings)
        except ConfgradeError as error:
            self.lab.problem = error.message

    def _count_afresh(self) -> None:
        try:
            self.lab.count_afresh(**self.target.read())
            self._retarget.hide()
        except ConfgradeError as error:
            self.lab.problem = self.target.explain(error.message)
        self._update()

    def _update(self) -> None:
        lab, model = self.lab, self.session.model
        self.step = step = step_of(lab)
        if lab.progress:
            bar = (lab.progress.done, lab.progress.total or 1)
            self.step = step = Step(step.name, f"{lab.progress.stage}…", bar=bar)
        for name, label in self.steps.items():
            style = f"padding: 4px; {_LIT if name == step.name else ''}"
            if style != label.styleSheet():  # setting one redraws the window
                label.setStyleSheet(style)
        self.model.setText(f"Model: {model.info.name}" if model else "")
        self.model.setToolTip(tooltip(str(model.path) if model else ""))
        self.text.setText(step.text)
        self.warning.setText(step.warning)
        self.message.setText(self.first.explain(lab.problem))
        notes = [self.first.explain(note) for note in lab.notes]
        self.notes.setText(listed(notes, most=_MOST_NOTES, separator="\n"))
        self.bar.setVisible(step.bar is not None)
        if step.bar:
            self.bar.setRange(0, step.bar[1])
            self.bar.setValue(step.bar[0])
        self.charts.setVisible(step.name == "Watch" and lab.watched is not None)
        if lab.watched:
            self.charts.show_audit(lab.watched)
        self._update_controls(step)

    def _update_controls(self, step: Step) -> None:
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
        elif (model := self.session.model) and (count := model.info.policy.thresholds.basis.count):
            now = {
                "max_error": count.max_error,
                "confidence": model.info.policy.thresholds.confidence,
            }
            for name, value in now.items():
                self.target[name].line.setPlaceholderText(f"{value:.3g}, as now")
