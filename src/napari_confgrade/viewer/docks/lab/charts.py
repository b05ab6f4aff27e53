"""The Watch step's charts."""

from collections.abc import Sequence

import pyqtgraph as pg
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_confgrade.confidence.sequential import ALARM_LEVEL
from napari_confgrade.lab.audit import Audit
from napari_confgrade.standing import WINDOW
from napari_confgrade.viewer.widgets.basic import stack
from napari_confgrade.viewer.widgets.plots import PERCENT_TICKS, RIGHT, UNDER, Plot, key

_SHORTEST = 10


class Series(Plot):
    """Values in the order that they came, from 1."""

    def __init__(self, x_title: str, y_title: str, tip: str) -> None:
        super().__init__(x_title, y_title, tip, height=115)
        self.curve = self.add(pg.PlotCurveItem(pen=pg.mkPen(RIGHT, width=2), antialias=True))

    def show_values(self, values: Sequence[float], top: float) -> None:
        last = max(len(values), _SHORTEST)
        self.curve.setData(list(range(1, len(values) + 1)), list(values))
        self.box.setRange(xRange=(0, last), yRange=(0, top), padding=0.08)
        self.x_axis.setTicks([[(n, f"{n:,}") for n in (1, last // 2, last)]])


class WatchCharts(QWidget):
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
        self.agreed = checks.add(pg.ScatterPlotItem(size=6, pen=None, brush=RIGHT))
        self.disagreed = checks.add(pg.ScatterPlotItem(size=9, symbol="x", pen=None, brush=UNDER))
        tip = f"The share of the last {WINDOW} slides that were unfamiliar. A jump is an alarm."
        self.unfamiliar = Series("Slides graded, oldest first", "Unfamiliar", tip)
        self.unfamiliar.y_axis.setTicks([PERCENT_TICKS[::2]])
        legend = key((RIGHT, "●", "agreed"), (UNDER, "✖", "disagreed"))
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
        self.unfamiliar.show_values([odd / among for odd, among in tally.unfamiliar_shares], 1)
