"""What the thresholds do to a cohort: the slides of each flag, and the errors let through."""

from dataclasses import dataclass

from qtpy.QtCore import QPoint, QRectF, Qt
from qtpy.QtGui import QColor, QFontMetrics, QPainter, QPaintEvent
from qtpy.QtWidgets import QLabel, QSizePolicy, QWidget

from napari_confgrade.confidence.flags import ACCEPT, FLAGS
from napari_confgrade.confidence.summary import FlagSummary, Rate
from napari_confgrade.viewer.controllers.tuning import Tuning
from napari_confgrade.viewer.widgets.basic import FLAG_COLOURS, FLAG_SIGNS, row, tooltip
from napari_confgrade.viewer.widgets.plots import (
    OVER,
    RIGHT,
    SMALL,
    UNDER,
    Painted,
    faded,
    small_font,
)
from napari_confgrade.wording import chance, counted

_ROW_PX, _WRONG_PX, _NPV_PX = 15, 40, 36
_FLAG_TIPS = {
    "accept": "Slides that pass both lines.",
    "caution": "Slides that pass one line, or in which a small part looks worse.",
    "review": "Slides that pass neither line, or are unfamiliar or partly unreadable.",
}


class Counts(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.labels = {flag: QLabel() for flag in FLAGS}
        row(*self.labels.values(), into=self, spacing=3)
        for flag, label in self.labels.items():
            label.setStyleSheet(
                f"QLabel {{ background: {FLAG_COLOURS[flag]}; color: white; {SMALL} "
                "font-weight: bold; border-radius: 3px; }"
            )
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
            label.setMinimumSize(1, 22)
            label.setToolTip(tooltip(_FLAG_TIPS[flag]))
            label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def show_summary(self, summary: FlagSummary) -> None:
        for flag, count in summary.counts.items():
            self.labels[flag].setText(f"{FLAG_SIGNS[flag]} {count:,} {flag}")


@dataclass(frozen=True)
class Cell:
    text: str
    tip: str = ""
    shade: QColor | None = None


class Matrix(Painted):
    """The accepted slides by true and given grade, with each true grade's errors and NPV."""

    def __init__(self) -> None:
        super().__init__()
        self.cells: list[list[Cell]] = []

    def show_summary(self, summary: FlagSummary, grades: tuple[str, ...]) -> None:
        self.cells = [
            [
                Cell("True ↓", "Accepted slides only. Rows are true grades, columns the model's."),
                *(Cell(grade, f"Graded {grade} by the model.") for grade in grades),
                Cell("Wrong", "How often an accepted slide of this true grade is graded wrongly."),
                Cell("NPV", "How often an accepted slide graded below this truly is below it."),
            ],
            *(_row(summary, grades, truth) for truth in range(len(grades))),
        ]
        self.setFixedHeight(_ROW_PX * len(self.cells))
        self.update()

    def tip_at(self, place: QPoint) -> str:
        tips = (cell.tip for cell, box in self._boxes() if box.toRect().contains(place))
        return next(tips, "")

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self)
        painter.setFont(small_font(self))
        for cell, box in self._boxes():
            if cell.shade:
                painter.fillRect(box.adjusted(0, 0, -1, -1), cell.shade)
            text = painter.fontMetrics().elidedText(
                cell.text, Qt.TextElideMode.ElideRight, int(box.width()) - 1
            )
            across = Qt.AlignmentFlag.AlignHCenter if box.left() else Qt.AlignmentFlag.AlignLeft
            painter.drawText(box, across | Qt.AlignmentFlag.AlignVCenter, text)

    def _boxes(self) -> list[tuple[Cell, QRectF]]:
        if not self.cells:
            return []
        count = len(self.cells) - 1
        measure = QFontMetrics(small_font(self)).horizontalAdvance
        first = min(max(measure(line[0].text) for line in self.cells) + 4, 80)
        each = (self.width() - first - _WRONG_PX - _NPV_PX) / count
        widths = [first, *[each] * count, _WRONG_PX, _NPV_PX]
        return [
            (cell, QRectF(sum(widths[:x]), y * _ROW_PX, widths[x], _ROW_PX))
            for y, line in enumerate(self.cells)
            for x, cell in enumerate(line)
        ]


def describe_outcome(tuning: Tuning, grade: int) -> str:
    """The main rates, with the NPV for `grade` or worse."""
    summary, cohort = tuning.summary, tuning.run.cohort
    share, slides = summary.errors.total / len(cohort), counted(len(cohort), "slide")
    lines = [f"Accepted: {share:.0%} of {slides} from {counted(cohort.patient_count, 'patient')}"]
    if held := int((tuning.scored.forced != ACCEPT).sum()):
        lines.append(f"Held back wherever the lines are: {counted(held, 'slide')}")
    for name, rate in [
        ("Wrong if accepted", summary.errors),
        ("Under-graded", summary.under_graded),
        (f"NPV, {cohort.scale.grades[grade]} or worse", summary.npv[grade]),
    ]:
        figure = "no such slides"
        if rate.interval:
            low, high = (100 * end for end in rate.interval)
            figure = f"{rate.value:.1%} ({rate.count}/{rate.total}, CI {low:.1f}–{high:.1f})"
        lines.append(f"{name}: {figure}")
    return "\n".join(lines)


def _row(summary: FlagSummary, grades: tuple[str, ...], truth: int) -> list[Cell]:
    name, counts = grades[truth], summary.confusion[truth].tolist()
    cells = [Cell(name, f"Truly {name}.")]
    for given, count in enumerate(counts):
        colour = UNDER if given < truth else OVER if given > truth else RIGHT
        shade = faded(colour, 0.25 + 0.3 * count / sum(counts)) if count else faded("grey", 0.12)
        tip = f"{counted(count, 'accepted slide')}: truly {name}, graded {grades[given]}."
        cells.append(Cell(f"{count:,}" if count else "·", tip, shade))
    wrong, npv = summary.errors_by_grade[truth], summary.npv.get(truth)
    return [
        *cells,
        Cell(_share(wrong), f"Wrong among the accepted that are truly {name}: {wrong}."),
        Cell(_share(npv), f"NPV for {name} or worse: {npv}.") if npv else Cell(""),
    ]


def _share(rate: Rate) -> str:
    """Never rounded to none or all."""
    if rate.value is None:
        return "–"
    return chance(rate.value) if 0 < rate.value < 1 else f"{rate.value:.0%}"
