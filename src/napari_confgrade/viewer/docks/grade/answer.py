"""The grade in large type, its flag and reasons, and a bar for each grade."""

import numpy as np
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QFont, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import CLEAR_CONFIDENCE
from napari_confgrade.results.maps import grade_colours
from napari_confgrade.results.result import Result
from napari_confgrade.results.rows import remarks
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.widgets.basic import (
    FLAG_COLOURS,
    FLAG_SIGNS,
    Text,
    in_captions,
    row,
    stack,
    tooltip,
)
from napari_confgrade.viewer.widgets.dock import follow
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.wording import chance

_ROW_PX = 16
_ADVICE = {
    "accept": ", and the slide passes its checks.",
    "caution": ". Check this grade before you rely on it.",
    "review": ". Do not rely on it: read the slide yourself.",
}
_FLAG_TIP = (
    "Accept: both checks pass. Caution: one fails, or a part is unfamiliar or looks worse. "
    "Review: both fail, or the slide is unfamiliar or partly unreadable."
)


def in_plain_words(result: Result) -> str:
    """What the model makes of the slide and what the flag asks of the reader, with no figure."""
    if result.unfamiliar:
        return (
            "This tissue is unlike what the model learned from. Read the slide yourself. If most "
            "of your slides get this, adapt the model under My lab."
        )
    if result.confidence >= CLEAR_CONFIDENCE:
        view = f"The model favours {result.grade} over {result.runner_up}"
    else:
        view = f"The model hesitates between {result.grade} and {result.runner_up}"
    return view + _ADVICE[result.flag]


class Bars(QWidget):
    """Each grade's probability, in the colour that the grade has on the map."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, float] = {}
        self._colours = np.empty((0, 3))
        self.setToolTip(tooltip("The probability of each grade for the whole slide."))

    def show_result(self, result: Result) -> None:
        self.values, self._colours = result.probabilities, grade_colours(result.scale)
        self.setFixedHeight(_ROW_PX * len(self.values))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, metrics = QPainter(self), self.fontMetrics()
        widest = max(map(metrics.horizontalAdvance, self.values), default=0)
        left, right = min(widest + 14, self.width() // 2), metrics.horizontalAdvance(">99%") + 10
        span, middle = self.width() - left - right, Qt.AlignmentFlag.AlignVCenter
        for index, (grade, value) in enumerate(self.values.items()):
            top, font = index * _ROW_PX, QFont(self.font())
            font.setBold(value == max(self.values.values()))
            painter.setFont(font)
            name = metrics.elidedText(grade, Qt.TextElideMode.ElideRight, left - 8)
            painter.drawText(QRectF(0, top, left, _ROW_PX), middle, name)
            painter.fillRect(QRectF(left, top + 3, span, 10), QColor(128, 128, 128, 70))
            colour = QColor(*self._colours[index].tolist())
            painter.fillRect(QRectF(left, top + 3, span * value, 10), colour)
            box = QRectF(left + span, top, right, _ROW_PX)
            painter.drawText(box, middle | Qt.AlignmentFlag.AlignRight, chance(value))


class AnswerPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.grade = Text(style="font-size: 19pt; font-weight: bold;")
        self.flag = Text()
        self.flag.setWordWrap(False)
        self.flag.setFixedHeight(26)
        self.confidence = Text(style=SMALL, tip=MEASURES["confidence"].tooltip)
        self.range, self.bars, self.reasons = Text(style=SMALL), Bars(), Text(style=SMALL)
        self.sentence = Text()
        self.basis = Text(style="font-size: 8pt; font-style: italic;")
        heading = row(self.grade, self.flag, stretch=0)
        figures = self.bars, self.range, self.confidence
        self.guess = Text()
        stack(heading, self.sentence, *figures, self.reasons, self.guess, self.basis, into=self)
        follow(self, session, self._update, "result", "concealed")

    def _update(self) -> None:
        result = self._session.shown
        if result is None:
            self.hide()
            return
        self.grade.setText("Cannot judge" if result.unfamiliar else result.grade)
        self.flag.setText(f"{FLAG_SIGNS[result.flag]} {result.flag}")
        self.flag.setStyleSheet(
            f"QLabel {{ background: {FLAG_COLOURS[result.flag]}; color: white; "
            "font-weight: bold; border-radius: 4px; padding: 0 8px; }"
        )
        self.flag.setToolTip(tooltip(_FLAG_TIP))
        self.sentence.setText(in_plain_words(result))
        self.confidence.setText(f"Confidence {result.confidence:.2f}; runner-up {result.runner_up}")
        low, high = result.range
        self.range.setText(f"Range: {low} only" if low == high else f"Between {low} and {high}")
        self.range.setToolTip(tooltip(result.policy.describe_range()))
        self.bars.show_result(result)
        self.reasons.setText(" ".join(map(in_captions, [*result.reasons, *remarks(result)])))
        self.basis.setText(result.policy.thresholds.basis.describe())
        guess = f"Any grade is possible. The guess is {result.grade}."
        self.guess.setText(guess if result.unfamiliar else "")
        for figure in self.confidence, self.range, self.bars, self.basis:
            figure.setVisible(not result.unfamiliar)
        if self.parent():
            self.show()
