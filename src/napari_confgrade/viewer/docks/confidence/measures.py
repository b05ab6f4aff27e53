"""Every measure of a slide, placed among the validation slides."""

from dataclasses import dataclass

import numpy as np
from qtpy.QtCore import QPoint, QPointF, QRectF, Qt
from qtpy.QtGui import QPainter, QPaintEvent, QPen

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.viewer.widgets.plots import RIGHT, UNDER, Painted, faded, ink_of, small_font

_BINS = 24
_ROW_PX, _NAME_PX, _VALUE_PX, _RANK_PX = 19, 132, 46, 36
_OVER_RISKS = " (risks)"
_NEEDS = {
    "ensemble": "needs several seeds",
    "mc_dropout": "needs MC passes",
    "predictive_variance": "needs MC passes",
    "aleatoric": "needs a Bayesian model",
}
# Each row's tooltip gives the name that the papers and the tables use.
_PLAIN = {
    "confidence": "Lead over runner-up",
    "raw_risk": "Strength of the call",
    "top_probability": "Chance of this grade",
    "entropy": "Spread over grades",
    "mc_dropout": "Wavering on rereads",
    "ensemble": "Copies disagreeing",
    "predictive_variance": "Overall scatter",
    "aleatoric": "Ambiguous image",
}
_HOW_TO_READ = (
    "Validation slides run from the least sure on the left to the surest on the right. Those "
    "graded right stand above the line and the wrong ones hang below it. A marker over many "
    "wrong ones is a warning. The last column is the share of them that this slide is surer than."
)


@dataclass(frozen=True, eq=False)
class Distribution:
    """One measure on the validation slides, turned so that higher is surer."""

    sureness: np.ndarray
    heights: np.ndarray  # (right and wrong, bins), at most 1

    def place(self, sureness: float) -> float:
        """From 0 at the least sure slide to 1 at the surest."""
        span = np.ptp(self.sureness)
        return float(np.clip((sureness - self.sureness.min()) / span, 0, 1)) if span else 0.5

    def rank(self, sureness: float) -> float:
        return float((self.sureness < sureness).mean())


def distributions(scored: Scored) -> dict[str, Distribution]:
    found = {}
    for name, values in scored.measures.items():
        sureness = MEASURES[name].sureness(values)
        bins = np.minimum((sureness - sureness.min()) / (np.ptp(sureness) or 1) * _BINS, _BINS - 1)
        counts = np.array(
            [np.bincount(bins.astype(int), each, _BINS) for each in (~scored.wrong, scored.wrong)]
        )
        # By the root, or the pile of sure slides would flatten the few that matter.
        found[name] = Distribution(sureness, np.sqrt(counts / counts.max()))
    return found


class MeasureTable(Painted):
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
        """`values` is empty without a slide. The `decisive` measures set the flag."""
        self._cohort, self._values, self._decisive = cohort, values, decisive
        self.update()

    def rank(self, name: str) -> float | None:
        """The share of validation slides that the slide is surer than."""
        if name not in self._values or name not in self._cohort:
            return None
        return self._cohort[name].rank(MEASURES[name].sureness(np.array(self._values[name])).item())

    def describe(self, name: str) -> str:
        measure, rank = MEASURES[name], self.rank(name)
        lines = [f"{measure.label}. {measure.tooltip}"]
        if lack := self._lack(name):
            lines.append(f"This model cannot give it: it {lack}.")
        if rank is not None:
            lines.append(f"By it, this slide is surer than {rank:.0%} of the validation slides.")
        if name in self._decisive:
            lines.append("The flag rests on this measure.")
        return "\n".join(lines)

    def tip_at(self, place: QPoint) -> str:
        name = self._rows[min(max(place.y(), 0) // _ROW_PX, len(self._rows) - 1)]
        return self.describe(name) if name else _HOW_TO_READ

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
            painter.setPen(ink if name and not self._lack(name) else faded(ink, 0.7))
            if index == 0:
                write(value, flag.AlignRight, "Value" if self._values else "")
                write(strip, flag.AlignLeft, "unsure")
                write(strip, flag.AlignRight, "sure")
                write(whole, flag.AlignRight, "Rank" if self._values else "")
            elif not name:
                write(whole, flag.AlignLeft, "The same on raw scores, which often miss errors")
            else:
                write(
                    whole,
                    flag.AlignLeft,
                    _PLAIN.get(name.removesuffix("_risk"), MEASURES[name].label),
                )
                painter.setFont(small_font(self))
                if self._lack(name):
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
            painter.fillRect(QRectF(left, base - right, each - 0.5, right), faded(RIGHT, 0.9))
            hanging = min(wrong, box.height() - base - 2)
            painter.fillRect(QRectF(left, base + 1, each - 0.5, hanging), faded(UNDER, 1))
        if name in self._values:
            sureness = MEASURES[name].sureness(np.array(self._values[name])).item()
            x = box.left() + cohort.place(sureness) * box.width()
            painter.setPen(QPen(ink, 1.5))
            painter.setBrush(ink)
            painter.drawLine(QPointF(x, 4), QPointF(x, box.height() - 3))
            painter.drawEllipse(QPointF(x, 4), 2, 2)

    def _lack(self, name: str) -> str:
        known = self._values or self._cohort
        if name in known or not known:
            return ""
        return _NEEDS.get(name.removesuffix("_risk"), "is not among its outputs")


def _short(value: float) -> str:
    size = abs(value)
    if 0 < size < 0.0001:
        return "≈ 0"
    return f"{value:.{4 if 0 < size < 0.01 else 3 if size < 0.1 else 2 if size < 100 else 0}f}"
