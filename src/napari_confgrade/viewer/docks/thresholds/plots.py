"""The Thresholds dock's figures: scatter plot, error curve, flag counts and confusion matrix."""

from itertools import product

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QEvent, QPoint, QPointF, QRectF, QSignalBlocker, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QGraphicsItem,
    QGraphicsRectItem,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QToolTip,
    QWidget,
)

from napari_confgrade.confidence.flags import ACCEPT, FLAGS, Flag
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import ErrorCurve, FlagSummary, Rate, error_curve
from napari_confgrade.viewer.controllers.thresholds import ThresholdsController
from napari_confgrade.viewer.controllers.tuning import Tuning
from napari_confgrade.viewer.widgets.controls import row
from napari_confgrade.viewer.widgets.plots import (
    CORRECT,
    OVER,
    PERCENT_TICKS,
    UNDER,
    Plot,
    faded,
    small_font,
)
from napari_confgrade.viewer.widgets.text import FLAG_COLOURS, FLAG_SIGNS, SMALL, FlagBadge, tooltip
from napari_confgrade.wording import chance, counted

_MARGIN = 0.08  # the y axis runs this far past the least sure slide; a line there means no limit
_REACH_PX = 7
_CURVE_POINTS = 120
_MANY_SLIDES = 1000
_ZONES: dict[Flag, tuple[int, int]] = {"accept": (0, 1), "review": (1, 0)}  # captions' anchors
_SYMBOLS = {0: ("o", CORRECT), 1: ("t1", OVER), -1: ("t", UNDER)}
_TIP = (
    "Each mark is a slide with a known grade; the surest lie at the bottom right. Drag the two "
    "lines to choose which are accepted, and click a mark to open its slide. A hollow mark is "
    "held back whatever the lines, as unfamiliar, partly unreadable or with a worse-looking spot."
)
_ROW_PX = 15
_FLAG_TIPS = {
    "accept": "Slides that pass both lines.",
    "caution": "Slides that pass one line, or in which a small part looks worse.",
    "review": "Slides that pass neither line, or are unfamiliar or partly unreadable.",
}


class Scatter(Plot):
    """A scatter plot of slides by confidence and uncertainty, with draggable threshold lines."""

    def __init__(self, tuner: ThresholdsController) -> None:
        super().__init__("Confidence", " ", _TIP, height=165)
        self._tuner = tuner
        self._tuning: Tuning | None = None
        self._points = np.empty((0, 2))
        self._surest = self._no_limit = 0.0
        self.box.setXRange(-0.03, 1.03, padding=0)
        self.x_axis.setTicks([[(n / 5, f"{n / 5:g}") for n in range(6)]])
        self._zones = {flag: self.add(QGraphicsRectItem()) for flag in _ZONES}
        for flag, zone in self._zones.items():
            zone.setPen(pg.mkPen(None))
            zone.setBrush(faded(FLAG_COLOURS[flag], 0.18 if flag == "accept" else 0.11))
        self._names = {
            flag: self.add(pg.TextItem(f"{FLAG_SIGNS[flag]} {flag}", anchor=anchor))
            for flag, anchor in _ZONES.items()
        }
        for name in self._names.values():
            name.setFont(small_font(self))
        self._marks = {
            kind: self.add(pg.ScatterPlotItem())
            for kind in product(_SYMBOLS, (True, False))  # the sign of the error, and whether held
        }
        for mark in self._marks.values():  # cached as one picture, since there can be thousands
            mark.setCacheMode(QGraphicsItem.CacheMode.DeviceCoordinateCache)
        self.open_slide = self.add(pg.ScatterPlotItem(symbol="star", size=17))
        self.confidence = self.add(pg.InfiniteLine(angle=90, movable=True, bounds=(0, 1)))
        self.limit = self.add(pg.InfiniteLine(angle=0, movable=True))
        self.confidence.setCursor(Qt.CursorShape.SplitHCursor)
        self.limit.setCursor(Qt.CursorShape.SplitVCursor)
        self.confidence.addMarker("<|>", 0.75, 11)
        self.limit.addMarker("<|>", 0.08, 11)
        self.confidence.sigPositionChanged.connect(self._drag_confidence)
        self.limit.sigPositionChanged.connect(self._drag_limit)
        self.scene().sigMouseClicked.connect(self._click)

    def show_tuning(self, tuning: Tuning) -> None:
        old, self._tuning, thresholds = self._tuning, tuning, tuning.thresholds
        same_slides = old is not None and old.scored is tuning.scored
        if not (old and same_slides and old.thresholds.measure == thresholds.measure):
            self._place_marks(tuning)
        limit = self._no_limit if thresholds.uncertainty is None else thresholds.uncertainty
        for line, value in (self.confidence, thresholds.confidence), (self.limit, limit):
            with QSignalBlocker(line):
                line.setValue(value)
        corner = QPointF(self.confidence.value(), self.limit.value())
        beyond = self._no_limit - self._surest
        far = {"accept": (2, self._surest - beyond), "review": (-1, self._no_limit + beyond)}
        for flag, zone in self._zones.items():
            zone.setRect(QRectF(corner, QPointF(*far[flag])).normalized())
        self._names["accept"].setPos(corner.x(), self._surest)
        self._names["review"].setPos(corner.x(), self._no_limit)
        room = (self._no_limit - corner.y()) / beyond  # the share of the height above the line
        self._names["accept"].setVisible(corner.x() < 0.8 and room < 0.85)
        self._names["review"].setVisible(corner.x() > 0.2 and room > 0.15)

    def mark_open_slide(self, measures: dict[str, float] | None) -> None:
        name = self._tuning.thresholds.measure if self._tuning else ""
        if measures and name in measures:
            value = np.clip(measures[name], *self.limit.bounds())  # kept in view
            self.open_slide.setData([measures["confidence"]], [value])
        else:
            self.open_slide.setData([], [])

    def pixel_of(self, confidence: float, value: float) -> QPoint:
        return self.mapFromScene(self.box.mapViewToScene(QPointF(confidence, value)))

    def recolour(self, ink: QColor) -> None:
        super().recolour(ink)
        for line in self.confidence, self.limit:
            line.setPen(pg.mkPen(ink, width=1.5))
            line.setHoverPen(pg.mkPen(ink, width=3))
        for name in self._names.values():
            name.setColor(faded(ink, 0.85))
        self.open_slide.setBrush(ink)
        self.open_slide.setPen(self.palette().window().color())

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() != QEvent.Type.ToolTip:
            return super().viewportEvent(event)
        index = self._slide_at(self.mapToScene(event.pos()))
        text = _TIP if index is None else self._tuner.describe_slide(index)
        QToolTip.showText(event.globalPos(), tooltip(text), self)
        return True

    def _place_marks(self, tuning: Tuning) -> None:
        scored, name = tuning.scored, tuning.thresholds.measure
        measure, values = MEASURES[name], scored.measures[name]
        self._points = np.column_stack([scored.measures["confidence"], values])
        ends = float(values.min()), float(values.max())
        self._surest, least = ends[::-1] if measure.higher_is_surer else ends
        span = (least - self._surest) or (-1 if measure.higher_is_surer else 1)
        self._no_limit = least + _MARGIN * span
        bounds = sorted((self._surest, self._no_limit))
        self.box.invertY(measure.higher_is_surer)
        self.box.setYRange(*bounds, padding=0.05)
        self.y_axis.setLabel(measure.label, **self.y_axis.labelStyle)
        self.y_axis.resizeEvent()  # centres the new title
        with QSignalBlocker(self.limit):
            self.limit.setBounds(bounds)
        off_by, held = np.sign(scored.grades - scored.cohort.truth), scored.forced != ACCEPT
        off_by = off_by if scored.cohort.scale.ordered else abs(off_by)
        for (sign, hollow), mark in self._marks.items():
            symbol, colour = _SYMBOLS[sign]
            mark.setData(
                *self._points[(off_by == sign) & (held == hollow)].T,
                symbol=symbol,
                size=(4 if len(values) > _MANY_SLIDES else 6) + 2 * abs(sign),
                pen=colour if hollow else None,
                brush=None if hollow else faded(colour, 1 if sign else 0.75),
            )

    def _drag_confidence(self) -> None:
        self._tuner.move_to(confidence=float(self.confidence.value()))

    def _drag_limit(self) -> None:
        value = float(self.limit.value())
        self._tuner.move_to(uncertainty=None if value == self._no_limit else value)

    def _click(self, event: QEvent) -> None:
        index = self._slide_at(event.scenePos())
        if index is not None and event.button() == Qt.MouseButton.LeftButton:
            self._tuner.pick(index)

    def _slide_at(self, place: QPointF) -> int | None:
        """The index of any slide at a point. None in blind mode: it would reveal a grade."""
        if self._tuner.session.blind or not len(self._points):
            return None
        at = self.box.mapSceneToView(place)
        distance = np.hypot(*((self._points - (at.x(), at.y())) / self.box.viewPixelSize()).T)
        return int(distance.argmin()) if distance.min() <= _REACH_PX else None


class TradeOff(Plot):
    """The error rate among accepted slides against the share of slides accepted."""

    def __init__(self) -> None:
        tip = (
            "How many of the accepted slides are wrong, as the confidence line moves left and "
            "accepts more. The dot is the present choice. The dotted curve is the same with no "
            "limit on uncertainty."
        )
        super().__init__("Share of slides accepted", "Wrong", tip, height=90)
        self.box.setXRange(0, 1, padding=0.02)
        self.x_axis.setTicks([PERCENT_TICKS])
        self._unlimited = self.add(pg.PlotCurveItem(antialias=True))
        self.curve = self.add(pg.PlotCurveItem(pen=pg.mkPen(CORRECT, width=2), antialias=True))
        self.now = self.add(pg.ScatterPlotItem(size=9, pen=None))
        self._scored: Scored | None = None

    def show_tuning(self, tuning: Tuning) -> None:
        errors, wrong = tuning.summary.errors, tuning.scored.wrong
        if tuning.scored is not self._scored:
            self._scored = tuning.scored
            _trace(self._unlimited, error_curve(tuning.scored, Thresholds()))
        _trace(self.curve, error_curve(tuning.scored, tuning.policy.without_standing().thresholds))
        now = [] if errors.value is None else [(errors.total / len(wrong), errors.value)]
        self.now.setData(*np.reshape(now, (-1, 2)).T)
        top = np.ceil(max(wrong.mean(), errors.value or 0, 0.01) * 10) / 10
        self.box.setYRange(0, top, padding=0.08)
        self.y_axis.setTicks([[(share, f"{share:.0%}") for share in (0, top / 2, top)]])

    def recolour(self, ink: QColor) -> None:
        super().recolour(ink)
        self._unlimited.setPen(pg.mkPen(faded(ink, 0.8), style=Qt.PenStyle.DotLine))
        self.now.setBrush(ink)


def _trace(item: pg.PlotCurveItem, curve: ErrorCurve) -> None:
    count = len(curve.accepted)
    kept = np.linspace(0, count - 1, min(count, _CURVE_POINTS)).round().astype(int)
    item.setData(curve.accepted[kept], curve.errors[kept])


class Counts(QWidget):
    """How many of the cohort's slides get each flag."""

    def __init__(self) -> None:
        super().__init__()
        self.labels = {flag: FlagBadge(_FLAG_TIPS[flag], style=SMALL) for flag in FLAGS}
        row(*self.labels.values(), into=self, spacing=3).setFixedHeight(22)

    def show_tuning(self, tuning: Tuning) -> None:
        for flag, count in tuning.summary.counts.items():
            self.labels[flag].show_flag(flag, count)


class Matrix(QTableWidget):
    """The confusion matrix of the accepted slides, with each true grade's error rate and NPV."""

    def __init__(self) -> None:
        super().__init__()
        self.setStyleSheet(f"QTableWidget {{ {SMALL} border: none; background: transparent; }}")
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setShowGrid(False)
        self.setWordWrap(False)
        for header in self.horizontalHeader(), self.verticalHeader():
            header.setMinimumSectionSize(1)
            header.setMaximumSectionSize(80)
            header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
            header.hide()

    def show_tuning(self, tuning: Tuning) -> None:
        grades = tuning.run.info.scale.grades
        heading = [
            _cell("True ↓", "Accepted slides only. Rows are true grades, columns the model's."),
            *(_cell(grade, f"Graded {grade} by the model.") for grade in grades),
            _cell("Wrong", "How often an accepted slide of this true grade is graded wrongly."),
            _cell("NPV", "How often an accepted slide graded below this truly is below it."),
        ]
        rows = [heading, *(_row(tuning.summary, grades, truth) for truth in range(len(grades)))]
        self.setRowCount(len(rows))
        self.setColumnCount(len(heading))
        for column in range(len(heading)):  # the last, the NPV, needs an order
            self.setColumnHidden(column, column > len(grades) + 1 and not tuning.summary.npv)
        self.setFixedHeight(_ROW_PX * len(rows))
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.ResizeToContents)
        for y, cells in enumerate(rows):
            for x, cell in enumerate(cells):
                self.setItem(y, x, cell)


def describe_outcome(tuning: Tuning, grade: int) -> str:
    """Text with the share accepted, their error rates, and the NPV for `grade` or worse."""
    summary, cohort = tuning.summary, tuning.run.cohort
    share, slides = summary.errors.total / len(cohort), counted(len(cohort), "slide")
    lines = [f"Accepted: {share:.0%} of {slides} from {counted(cohort.patient_count, 'patient')}"]
    if held := int((tuning.scored.forced != ACCEPT).sum()):
        lines.append(f"Held back wherever the lines are: {counted(held, 'slide')}")
    rates = {"Wrong if accepted": summary.errors}
    if cohort.scale.ordered:
        rates["Under-graded"] = summary.under_graded
        rates[f"NPV, {cohort.scale.grades[grade]} or worse"] = summary.npv[grade]
    for name, rate in rates.items():
        figure = "no such slides"
        if rate.interval:
            low, high = (100 * end for end in rate.interval)
            figure = f"{rate.value:.1%} ({rate.count}/{rate.total}, CI {low:.1f}–{high:.1f})"
        lines.append(f"{name}: {figure}")
    return "\n".join(lines)


def _share(rate: Rate) -> str:
    """A rate as a percentage, which is 0% or 100% only if it is exactly that."""
    if rate.value is None:
        return "–"
    return chance(rate.value) if 0 < rate.value < 1 else f"{rate.value:.0%}"


def _row(summary: FlagSummary, grades: tuple[str, ...], truth: int) -> list[QTableWidgetItem]:
    name, counts = grades[truth], summary.confusion[truth].tolist()
    cells = [_cell(name, f"Truly {name}.")]
    for given, count in enumerate(counts):
        tip = f"{counted(count, 'accepted slide')}: truly {name}, graded {grades[given]}."
        cells.append(_cell(f"{count:,}" if count else "·", tip))
        colour = CORRECT if given == truth else UNDER if given < truth and summary.npv else OVER
        shade = faded(colour, 0.25 + 0.3 * count / sum(counts)) if count else faded("grey", 0.12)
        cells[-1].setBackground(shade)
    wrong, npv = summary.errors_by_grade[truth], summary.npv.get(truth)
    return [
        *cells,
        _cell(_share(wrong), f"Wrong among the accepted that are truly {name}: {wrong}."),
        _cell(_share(npv), f"NPV for {name} or worse: {npv}.") if npv else _cell("", ""),
    ]


def _cell(text: str, tip: str) -> QTableWidgetItem:
    cell = QTableWidgetItem(text)
    cell.setToolTip(tooltip(tip))
    cell.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
    return cell
