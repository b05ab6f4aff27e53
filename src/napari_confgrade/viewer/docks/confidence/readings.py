"""The Confidence dock's plots: each reading of the slide, and the reliability diagram."""

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QFontMetrics

from napari_confgrade.confidence.calibration import Reliability
from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.results.result import Result
from napari_confgrade.viewer.widgets.plots import (
    OVER,
    PERCENT_TICKS,
    RIGHT,
    Plot,
    faded,
    small_font,
)
from napari_confgrade.wording import counted

_ROW_PX, _NAMES_PX = 24, 90


class Readings(Plot):
    """A row for each grade, with the members above its middle and the MC passes below."""

    def __init__(self) -> None:
        tip = (
            "The probability of each grade in every reading of this slide. Members are separately "
            "trained copies of the model; MC passes are readings with parts switched off at "
            "random. Marks that lie far apart mean that the readings disagree."
        )
        super().__init__("", "", tip, height=100)
        self.box.setXRange(0, 1, padding=0.03)
        self.box.invertY(True)
        self.x_axis.setTicks([PERCENT_TICKS])
        self._bands = self.add(pg.BarGraphItem(x0=[], x1=[], y=[], height=0.9, pen=pg.mkPen(None)))
        self.passes = self.add(pg.ScatterPlotItem(symbol="x", size=6, pen=None, brush=OVER))
        self.members = self.add(pg.ScatterPlotItem(size=6, pen=None, brush=faded(RIGHT, 0.85)))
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
        self.setMinimumHeight(_ROW_PX * len(grades) + 22)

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
        self._gaps = self.add(pg.PlotCurveItem(connect="pairs", pen=faded(RIGHT, 0.6)))
        self.bins = self.add(pg.ScatterPlotItem(pen=None, brush=RIGHT))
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
    """Whether the model agrees with itself, then how many members and MC passes give the grade."""
    outputs, parts, shares = result.outputs, [], []
    for risks, noun in (outputs.members, "members"), (outputs.passes, "MC passes"):
        if risks is not None and risks.size > len(result.scale):
            votes = risks.argmin(axis=-1) == result.assessment.grade
            parts.append(f"{votes.sum():,} of {votes.size:,} {noun}")
            shares.append(votes.mean())
    if not shares:
        return "This model reads a slide only once, so it has no second reading to compare."
    least = min(shares)
    how = "always keeps" if least == 1 else "mostly keeps" if least >= 0.8 else "often changes"
    return f"Asked again, the model {how} its answer.\n{' and '.join(parts)} say {result.grade}."


def describe_reliability(diagram: Reliability) -> str:
    """The calibration error, with no name for it."""
    points = counted(max(round(100 * diagram.ece), 1), "point")
    return f"On its validation slides, its percentages were off by about {points} on average."
