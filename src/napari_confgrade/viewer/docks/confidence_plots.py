"""The Confidence dock's figures: measures, the ensemble's votes, and the reliability diagram."""

from dataclasses import dataclass

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QEvent, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QFontMetrics, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QToolTip, QWidget

from napari_confgrade.confidence.calibration import Reliability
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.results.result import Result
from napari_confgrade.viewer.widgets.plots import (
    CORRECT,
    OVER,
    PERCENT_TICKS,
    UNDER,
    Plot,
    faded,
    ink_of,
    small_font,
)
from napari_confgrade.viewer.widgets.text import tooltip

_BINS = 24
_DECIMALS = (0.0001, 3), (0.01, 4), (0.1, 3), (100, 2)  # for values below each size
_ROW_PX, _NAME_PX, _VALUE_PX, _RANK_PX = 19, 132, 46, 36
_OVER_RISKS = " (risks)"
_NEEDS = {
    "ensemble": "needs several seeds",
    "mc_dropout": "needs MC passes",
    "predictive_variance": "needs MC passes",
    "aleatoric": "needs a Bayesian model",
}
# The measures' names in plain words. A row's tooltip gives the technical name.
_PLAIN = {
    "confidence": "Lead over runner-up",
    "raw_risk": "Strength of the call",
    "top_probability": "Chance of this grade",
    "entropy": "Spread over grades",
    "mc_dropout": "Wavering on reruns",
    "ensemble": "Copies disagreeing",
    "predictive_variance": "Overall scatter",
    "aleatoric": "Ambiguous image",
}
_HOW_TO_READ = (
    "Validation slides run from the least sure on the left to the surest on the right. Those "
    "graded right stand above the line and the wrong ones hang below it. A marker over many "
    "wrong ones is a warning. The last column is the share of them that this slide is surer than."
)
_GRADE_PX, _NAMES_PX = 24, 90


@dataclass(frozen=True, eq=False)
class Distribution:
    """One measure's values on the validation slides, signed so that higher is surer."""

    sureness: np.ndarray
    heights: np.ndarray  # histogram bars from 0 to 1: a row for correct slides, one for wrong

    def place(self, sureness: float) -> float:
        """A value's position between the least sure validation slide, 0, and the surest, 1."""
        span = np.ptp(self.sureness)
        return float(np.clip((sureness - self.sureness.min()) / span, 0, 1)) if span else 0.5


def distributions(scored: Scored) -> dict[str, Distribution]:
    found = {}
    for name, values in scored.measures.items():
        sureness = MEASURES[name].sureness(values)
        bins = np.minimum((sureness - sureness.min()) / (np.ptp(sureness) or 1) * _BINS, _BINS - 1)
        counts = np.array(
            [np.bincount(bins.astype(int), each, _BINS) for each in (~scored.wrong, scored.wrong)]
        )
        # Square roots, or the tall bar of sure slides would dwarf the few unsure ones.
        found[name] = Distribution(sureness, np.sqrt(counts / counts.max()))
    return found


class MeasureTable(QWidget):
    """A row for each measure: the slide's value, on a histogram of the validation slides."""

    def __init__(self) -> None:
        super().__init__()
        self._cohort: dict[str, Distribution] = {}
        self._values: dict[str, float] = {}
        self._decisive: tuple[str, ...] = ()
        over_risks = [name for name in MEASURES if MEASURES[name].label.endswith(_OVER_RISKS)]
        self._rows = ["", *(name for name in MEASURES if name not in over_risks), "", *over_risks]
        self.setFixedHeight(_ROW_PX * len(self._rows))

    def show_measures(
        self, cohort: dict[str, Distribution], values: dict[str, float], decisive: tuple[str, ...]
    ) -> None:
        """Show the cohort, and the slide's `values`. Measures that set the flag are `decisive`."""
        self._cohort, self._values, self._decisive = cohort, values, decisive
        self.update()

    def rank(self, name: str) -> float | None:
        """The share of validation slides that are less sure by this measure. None if unknown."""
        if name not in self._values or name not in self._cohort:
            return None
        return float((self._cohort[name].sureness < self._sureness(name)).mean())

    def describe(self, name: str) -> str:
        measure, rank = MEASURES[name], self.rank(name)
        lines = [f"{measure.label}. {measure.tooltip}"]
        if why := self._why_missing(name):
            lines.append(f"This model cannot give it: it {why}.")
        if rank is not None:
            lines.append(f"By it, this slide is surer than {rank:.0%} of the validation slides.")
        if name in self._decisive:
            lines.append("The flag rests on this measure.")
        return "\n".join(lines)

    def event(self, event: QEvent) -> bool:
        if event.type() != QEvent.Type.ToolTip:
            return super().event(event)
        name = self._rows[min(max(event.y(), 0) // _ROW_PX, len(self._rows) - 1)]
        text = self.describe(name) if name else _HOW_TO_READ
        QToolTip.showText(event.globalPos(), tooltip(text), self)
        return True

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, ink, flag = QPainter(self), ink_of(self), Qt.AlignmentFlag
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        whole = QRectF(0, 0, self.width(), _ROW_PX)
        value = QRectF(0, 0, _NAME_PX + _VALUE_PX - 6, _ROW_PX)
        strip = whole.adjusted(_NAME_PX + _VALUE_PX, 0, -_RANK_PX, 0)

        def write(box: QRectF, across: Qt.AlignmentFlag, text: str) -> None:
            painter.drawText(box, across | flag.AlignVCenter, text)

        for index, name in enumerate(self._rows):
            painter.setFont(small_font(self, bold=name in self._decisive))
            painter.setPen(ink if name and not self._why_missing(name) else faded(ink, 0.7))
            if index == 0:
                write(value, flag.AlignRight, "Value" if self._values else "")
                write(strip, flag.AlignLeft, "unsure")
                write(strip, flag.AlignRight, "sure")
                write(whole, flag.AlignRight, "Rank" if self._values else "")
            elif not name:
                write(whole, flag.AlignLeft, "The same on raw scores, which often miss errors")
            else:
                plain = _PLAIN.get(name.removesuffix("_risk"), MEASURES[name].label)
                write(whole, flag.AlignLeft, plain)
                painter.setFont(small_font(self))
                if self._why_missing(name):
                    write(whole, flag.AlignRight, "unavailable for this model")
                if name in self._values:
                    write(value, flag.AlignRight, _short(self._values[name]))
                if (rank := self.rank(name)) is not None:
                    write(whole, flag.AlignRight, f"{rank:.0%}")
                if name in self._cohort:
                    self._paint_strip(painter, strip, name)
            painter.translate(0, _ROW_PX)

    def _paint_strip(self, painter: QPainter, box: QRectF, name: str) -> None:
        cohort, ink = self._cohort[name], ink_of(self)
        base, tallest, each = box.height() * 0.6, box.height() * 0.55, box.width() / _BINS
        painter.fillRect(QRectF(box.left(), base, box.width(), 1), faded(ink, 0.3))
        for index, (right, wrong) in enumerate(cohort.heights.T * tallest):
            left = box.left() + index * each
            painter.fillRect(QRectF(left, base - right, each - 0.5, right), faded(CORRECT, 0.9))
            hanging = min(wrong, box.height() - base - 2)
            painter.fillRect(QRectF(left, base + 1, each - 0.5, hanging), faded(UNDER, 1))
        if name in self._values:
            x = box.left() + cohort.place(self._sureness(name)) * box.width()
            painter.setPen(QPen(ink, 1.5))
            painter.setBrush(ink)
            painter.drawLine(QPointF(x, 4), QPointF(x, box.height() - 3))
            painter.drawEllipse(QPointF(x, 4), 2, 2)

    def _sureness(self, name: str) -> float:
        return MEASURES[name].sureness(np.array(self._values[name])).item()

    def _why_missing(self, name: str) -> str:
        known = self._values or self._cohort
        if name in known or not known:
            return ""
        return _NEEDS.get(name.removesuffix("_risk"), "is not among its outputs")


def _short(value: float) -> str:
    """A number with as many decimals as fit in its column."""
    if 0 < abs(value) < 0.0001:
        return "≈ 0"
    decimals = next((count for below, count in _DECIMALS if abs(value) < below), 0)
    return f"{value:.{decimals}f}"


class MemberPlot(Plot):
    """Each grade's probability from every ensemble member and every MC-dropout pass."""

    def __init__(self) -> None:
        tip = (
            "The probability of each grade from every run on this slide. Members are separately "
            "trained copies of the model; MC passes are runs with parts switched off at "
            "random. Marks that lie far apart mean that the runs disagree."
        )
        super().__init__("", "", tip, height=100)
        self.box.setXRange(0, 1, padding=0.03)
        self.box.invertY(True)
        self.x_axis.setTicks([PERCENT_TICKS])
        self._bands = self.add(pg.BarGraphItem(x0=[], x1=[], y=[], height=0.9, pen=pg.mkPen(None)))
        self.passes = self.add(pg.ScatterPlotItem(symbol="x", size=6, pen=None, brush=OVER))
        self.members = self.add(pg.ScatterPlotItem(size=6, pen=None, brush=faded(CORRECT, 0.85)))
        self._combined = self.add(pg.PlotCurveItem(connect="pairs"))

    def show_result(self, result: Result) -> None:
        grades, outputs = result.scale.grades, result.outputs
        rows = np.arange(len(grades))
        for marks, risks, (top, bottom) in [
            (self.members, outputs.members, (-0.3, -0.08)),
            (self.passes, outputs.passes, (0.08, 0.32)),
        ]:
            risks = np.reshape([] if risks is None else risks, (-1, len(grades)))
            heights = rows + np.linspace(top, bottom, len(risks))[:, None]
            marks.setData(probabilities(risks, result.policy.temperature).ravel(), heights.ravel())
        ends = rows[:, None] + (-0.42, 0.42)
        self._combined.setData(result.assessment.probabilities.repeat(2), ends.ravel())
        self._bands.setOpts(x0=rows * 0 - 0.02, x1=rows * 0 + 1.02, y=rows)
        self.box.setYRange(-0.5, len(grades) - 0.5, padding=0)
        metrics = QFontMetrics(small_font(self))
        names = [metrics.elidedText(g, Qt.TextElideMode.ElideRight, _NAMES_PX) for g in grades]
        self.y_axis.setTicks([list(enumerate(names))])
        self.y_axis.setWidth(max(map(metrics.horizontalAdvance, names)) + 12)
        self.setMinimumHeight(_GRADE_PX * len(grades) + 22)

    def recolour(self, ink: QColor) -> None:
        super().recolour(ink)
        self._bands.setOpts(brush=faded(ink, 0.07))
        self._combined.setPen(pg.mkPen(ink, width=2))


class ReliabilityPlot(Plot):
    def __init__(self) -> None:
        tip = (
            "Validation slides, grouped by the probability that they were given; a larger dot "
            "holds more slides. On the dashed line, probabilities mean what they say. Below it, "
            "the model claims too much. The upright line is this slide."
        )
        super().__init__("Probability given", "Came true", tip, height=130)
        self.box.setRange(xRange=(0, 1), yRange=(0, 1), padding=0.06)
        self.x_axis.setTicks([PERCENT_TICKS])
        self.y_axis.setTicks([PERCENT_TICKS[::2]])
        self._ideal = self.add(pg.PlotCurveItem([0, 1], [0, 1], antialias=True))
        self._gaps = self.add(pg.PlotCurveItem(connect="pairs", pen=faded(CORRECT, 0.6)))
        self.bins = self.add(pg.ScatterPlotItem(pen=None, brush=CORRECT))
        self.slide = self.add(pg.InfiniteLine(angle=90))

    def show_diagram(self, diagram: Reliability, probability: float | None) -> None:
        given, sizes = diagram.predicted, 4 + 10 * np.sqrt(diagram.counts / diagram.counts.max())
        self.bins.setData(given, diagram.observed, size=sizes)
        self._gaps.setData(given.repeat(2), np.column_stack([given, diagram.observed]).ravel())
        self.slide.setVisible(probability is not None)
        self.slide.setValue(probability or 0)

    def recolour(self, ink: QColor) -> None:
        super().recolour(ink)
        self._ideal.setPen(pg.mkPen(faded(ink, 0.6), style=Qt.PenStyle.DashLine))
        self.slide.setPen(pg.mkPen(ink, width=1.5))


def describe_votes(result: Result) -> str:
    """Two sentences on how many ensemble members and MC passes agree with the grade."""
    outputs, parts, shares = result.outputs, [], []
    for risks, noun in (outputs.members, "members"), (outputs.passes, "MC passes"):
        if risks is not None and risks.size > len(result.scale):
            votes = risks.argmin(axis=-1) == result.assessment.grade
            parts.append(f"{votes.sum():,} of {votes.size:,} {noun}")
            shares.append(votes.mean())
    if not shares:
        return "This model runs only once on a slide, so there is no second answer to compare."
    least = min(shares)
    how = "always keeps" if least == 1 else "mostly keeps" if least >= 0.8 else "often changes"
    return f"Asked again, the model {how} its answer.\n{' and '.join(parts)} say {result.grade}."
