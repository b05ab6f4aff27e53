"""Panels to type the thresholds in, or to fit them to a target such as an error rate."""

import math
from functools import partial

from qtpy.QtWidgets import QLabel, QLineEdit, QWidget

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.thresholds import Certified, EstimatedError, Keep, Npv, Target
from napari_confgrade.tables.table import number
from napari_confgrade.viewer.controllers.thresholds import ThresholdsController
from napari_confgrade.viewer.controllers.tuning import Tuning
from napari_confgrade.viewer.docks.base import Panel
from napari_confgrade.viewer.widgets.controls import (
    button,
    checkbox,
    choice,
    line,
    percentage,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.text import SMALL, tooltip
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import quoted

_COMPACT = f"* {{ {SMALL} }} QComboBox {{ padding: 3px 0 3px 4px; }}"
_STATEMENT = "I state that these labels were read blind"
_STATEMENT_TIP = "No reader saw a model's grade. The certificate names you."
# For each kind of target: its caption, its usual level in percent, and what it means.
TARGETS = {
    "error": (
        "Errors at most (estimate)",
        5,
        "Accept as much as possible while an upper bound on the errors among them is at most this.",
    ),
    "keep": (
        "Share kept at most",
        50,
        "Each line passes this share of the slides, so together they accept at most that.",
    ),
    "npv": (
        "NPV at least",
        95,
        "Of the accepted slides graded below the chosen grade, this share truly is below it.",
    ),
    "certified": (
        "Errors at most (certified)",
        5,
        "A statistical guarantee that allows for luck. It takes many patients who are new to the "
        "model, and it holds only if you chose the target before trying it.",
    ),
}


class HandPanel(Panel):
    """Fields to type the two thresholds in, and to choose the measure of uncertainty."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._tuner = workspace.thresholds
        self._scored: Scored | None = None
        self.confidence = line("", "The least confidence that passes, from 0 to 1.")
        self.limit = line("any", "The limit on uncertainty. Leave it empty for none.")
        self.measure, self._sign = choice(""), QLabel()
        self.measure.activated.connect(self._choose_measure)
        for field, width in (self.confidence, 42), (self.limit, 52):
            field.setFixedWidth(width)
            field.editingFinished.connect(partial(self._typed, field))
        self.setStyleSheet(_COMPACT)
        row("Conf. ≥", self.confidence, self.measure, self._sign, self.limit, into=self, spacing=3)

    def show_tuning(self, tuning: Tuning) -> None:
        thresholds = tuning.thresholds
        if tuning.scored is not self._scored:
            self._scored = tuning.scored
            self.measure.clear()
            for name in tuning.scored.measures:
                if name != "confidence" or name == thresholds.measure:
                    self.measure.addItem(MEASURES[name].label, name)
            self.measure.view().setMinimumWidth(self.measure.view().sizeHintForColumn(0) + 24)
        measure, limit = MEASURES[thresholds.measure], thresholds.uncertainty
        self.measure.setCurrentIndex(self.measure.findData(thresholds.measure))
        self.measure.setToolTip(tooltip(f"The measure of uncertainty. {measure.tooltip}"))
        self._sign.setText("≥" if measure.higher_is_surer else "≤")
        self.confidence.setText(f"{thresholds.confidence:.3f}")
        self.limit.setText("" if limit is None else f"{limit:.3g}")

    def _choose_measure(self) -> None:
        self._tuner.choose_measure(self.measure.currentData())

    def _typed(self, field: QLineEdit) -> None:
        # The fields show rounded values, so merely leaving one must not move its line.
        if not (field.isModified() and self._tuner.tuning):
            return
        text = field.text().strip()
        value = number(text)
        if text and (value is None or not math.isfinite(value)):
            self._tuner.say(f"A threshold cannot be {quoted(text)}: type a number.")
        elif field is self.limit:
            self._tuner.move_to(uncertainty=value)
        elif 0 <= (value or 0) <= 1:
            self._tuner.move_to(confidence=value or 0)
        else:
            self._tuner.say(f"Confidence runs from 0 to 1, so it cannot be {value:g}: try 0.5.")
        self.show_tuning(self._tuner.tuning)


class TargetPanel(QWidget):
    """Chooses a target, such as at most 5% errors, and has the thresholds fitted to it."""

    def __init__(self, tuner: ThresholdsController) -> None:
        super().__init__()
        self.kind = choice("")
        for kind, (caption, _, _) in TARGETS.items():
            self.kind.addItem(caption, kind)
        self.level = percentage(5, "The target, in percent.")
        tip = "Move the lines to meet this target."
        self.set = button("Set", tip, lambda: tuner.fit(self.target))
        self.level.lineEdit().returnPressed.connect(self.set.click)
        self.level.editingFinished.connect(self.level.clearFocus)
        self.grade = choice("The NPV says how safely this grade or worse is ruled out.")
        self.errors = choice("What the certificate counts as an error.")
        self.errors.addItem("any error", "any")
        self.errors.addItem("under-grading", "under")
        self.surety = percentage(90, "How sure the certificate is to hold.")
        self.blind = checkbox(_STATEMENT, _STATEMENT_TIP, partial(setattr, tuner, "read_blind"))
        tuner.read_blind = False  # a statement made in a dock that was closed no longer stands
        self._details = {
            "npv": row("for", self.grade, "or worse", stretch=1),
            "certified": stack(
                row(self.errors, "with", self.surety, "confidence", stretch=0), self.blind
            ),
        }
        self.setStyleSheet(_COMPACT)
        top = row(self.kind, self.level, self.set, stretch=0)
        stack(top, *self._details.values(), into=self, spacing=3)
        self.kind.currentIndexChanged.connect(self._update)
        self._update()

    def withdraw_statement(self) -> None:
        """Untick the statement of blind reading, which was about other labels."""
        self.blind.setChecked(False)

    @property
    def npv_grade(self) -> int:
        return max(self.grade.currentIndex(), 0) + 1

    @property
    def target(self) -> Target:
        level = round(self.level.value() / 100, 6)
        match self.kind.currentData():
            case "keep":
                return Keep(level)
            case "npv":
                return Npv(level, self.npv_grade)
            case "certified":
                delta = round(1 - self.surety.value() / 100, 6)
                return Certified(level, delta, self.errors.currentData())
        return EstimatedError(level)

    def _update(self) -> None:
        chosen = self.kind.currentData()
        _, level, meaning = TARGETS[chosen]
        self.kind.setToolTip(tooltip(meaning))
        self.level.setMaximum(100 if chosen in ("keep", "npv") else 99.9)
        self.level.setValue(level)
        for kind, details in self._details.items():
            details.setVisible(kind == chosen)
