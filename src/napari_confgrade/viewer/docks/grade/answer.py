"""The Grade dock's result: the grade, its flag and reasons, the map's legend, and exports."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QFont, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import CLEAR_CONFIDENCE
from napari_confgrade.exports.cases import write_case_report
from napari_confgrade.exports.job import export_slide, file_stem
from napari_confgrade.exports.registry import EXPORTS, export_file
from napari_confgrade.lab.cases import Case, cases_of
from napari_confgrade.results.maps import MapKind, grade_colours, map_kinds, ramp
from napari_confgrade.results.result import Result
from napari_confgrade.results.rows import remarks
from napari_confgrade.viewer.controllers.workers import Work
from napari_confgrade.viewer.docks.base import Panel
from napari_confgrade.viewer.widgets.controls import button, checkbox, choice, row, set_items, stack
from napari_confgrade.viewer.widgets.dialogs import ask_folder, ask_new_file
from napari_confgrade.viewer.widgets.text import SMALL, FlagBadge, Text, tooltip
from napari_confgrade.viewer.workspace import Workspace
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
    """A sentence without figures: what the model thinks, and what the reader should do."""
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


class AnswerPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.grade = Text(style="font-size: 19pt; font-weight: bold;")
        self.flag = FlagBadge(_FLAG_TIP)
        self.flag.setFixedHeight(26)
        self.confidence = Text(style=SMALL, tip=MEASURES["confidence"].tooltip)
        self.range, self.bars, self.reasons = Text(style=SMALL), Bars(), Text(style=SMALL)
        self.sentence = Text()
        self.basis = Text(style="font-size: 8pt; font-style: italic;")
        heading = row(self.grade, self.flag, stretch=0)
        figures = self.bars, self.range, self.confidence
        self.guess = Text()
        stack(heading, self.sentence, *figures, self.reasons, self.guess, self.basis, into=self)
        self.follow(self._update, "result", "concealed")

    def _update(self) -> None:
        result = self.session.shown
        if result is None:
            self.hide()
            return
        self.grade.setText("Cannot judge" if result.unfamiliar else result.grade)
        self.flag.show_flag(result.flag)
        self.sentence.setText(in_plain_words(result))
        self.confidence.setText(f"Confidence {result.confidence:.2f}; runner-up {result.runner_up}")
        low, high = result.range
        self.range.setText(f"Range: {low} only" if low == high else f"Between {low} and {high}")
        self.range.setToolTip(tooltip(result.policy.describe_range()))
        self.bars.show_result(result)
        self.reasons.setText(" ".join([*result.reasons, *remarks(result)]))
        basis = result.policy.thresholds.basis.describe()
        self.basis.setText("" if result.unfamiliar or basis in result.reasons else basis)
        guess = f"Any grade is possible. The guess is {result.grade}."
        self.guess.setText(guess if result.unfamiliar else "")
        for figure in self.confidence, self.range, self.bars:
            figure.setVisible(not result.unfamiliar)
        if self.parent():
            self.show()


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.kind: MapKind | None = None
        self.setFixedHeight(26)

    def paintEvent(self, event: QPaintEvent) -> None:
        kind = self.kind
        if not kind:
            return
        painter, stepped = QPainter(self), kind.shows == "grade"
        colours = ramp(kind.anchors, np.linspace(0, 1, len(kind.ticks) if stepped else 100))
        step = self.width() / len(colours)
        for index, colour in enumerate(colours.tolist()):
            painter.fillRect(QRectF(index * step, 0, step + 1, 9), QColor(*colour))
        room, align = self.width() / len(kind.ticks), Qt.AlignmentFlag
        ends = {} if stepped else {0: align.AlignLeft, len(kind.ticks) - 1: align.AlignRight}
        for index, tick in enumerate(kind.ticks):
            text = self.fontMetrics().elidedText(tick, Qt.TextElideMode.ElideRight, int(room))
            box = QRectF(index * room, 10, room, 16)
            painter.drawText(box, ends.get(index, align.AlignHCenter), text)


class MapPanel(Panel):
    """Chooses the map that lies on the slide, and shows its legend."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        tip = "Contours, or else the square tiles that the model graded."
        self.smooth = checkbox("Smooth", tip, workspace.overlays.set_smooth)
        self.smooth.setChecked(workspace.overlays.smooth)
        tip = "Hide all maps and outlines with H, or for a moment with G."
        self.visible = checkbox("Show", tip, partial(setattr, self.session, "overlays"))
        self.choice, self.legend = choice(""), Legend()
        self.choice.activated.connect(self.session.choose_map)
        self.lacking = Text("This result was stored without the values for this map.")
        chooser = row("Map", self.choice, self.smooth, self.visible, stretch=1)
        stack(chooser, self.legend, self.lacking, into=self)
        fields = "result", "preview", "concealed", "map_index", "map_chosen", "overlays"
        self.follow(self._update, *fields)

    def _update(self) -> None:
        session = self.session
        maps, kind = session.maps, session.map_kind
        if not (maps and maps.tiles and kind and session.scale):
            self.hide()
            return
        set_items(self.choice, [each.title for each in map_kinds(session.scale)])
        self.choice.setCurrentText(kind.title)
        self.visible.setChecked(session.overlays)
        self.setToolTip(tooltip(kind.meaning))
        lacking = kind.shows == "unfamiliarity" and maps.novelty is None
        self.lacking.setVisible(lacking and session.result is not None)
        self.legend.kind = kind
        self.legend.update()
        if self.parent():
            self.show()


class ReadingPanel(Panel):
    """The reviewer's verdict on the open slide, and the grade of the case that it belongs to."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._case: Case | None = None
        self.verdict = Text(style="font-size: 13pt; font-weight: bold;")
        self.case, self.status = Text(style=SMALL), SaveStatus(workspace)
        self.report = button("Case report…", "One report for all the case's slides.", self._ask)
        self._of_case = row(self.case, self.report, stretch=0)
        stack(self.verdict, self._of_case, self.status, into=self)
        self.listen(self._update, workspace.worklist.changed)
        self._update()

    def save(self, path: Path) -> None:
        folder = self.workspace.worklist.folder
        if self._case and folder:
            self.status.save(write_case_report(path, self._case, folder), path)

    def _ask(self) -> None:
        if self._case:
            name = f"{file_stem(self._case.name)}.case.html"
            ask_new_file(self, "Case report", name, self.save, ".html")

    def _update(self) -> None:
        session, worklist = self.session, self.workspace.worklist
        decision, current = session.decision, worklist.current
        said = decision and decision.verdict and (decision.grade or decision.describe())
        self.verdict.setText(f"{decision.reviewer}: {said}" if decision and said else "")
        self._case = None
        if current and current.case and session.scale:
            case = current.patient, current.case
            own = (item for item in worklist.items if (item.patient, item.case) == case)
            (self._case,) = cases_of(own, session.scale, worklist.conceals)
        self._of_case.setVisible(self._case is not None)
        if self._case:
            self.case.setText(self._case.describe())
            # The report would show the model's grade for slides that are yet to be read blind.
            self.report.setEnabled(not any(map(worklist.conceals, self._case.items)))


class SaveStatus(Panel):
    """Writes a file about the open slide, and says when it is saved or why it was not."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.text = Text(style=SMALL)
        stack(self.text, into=self)
        self.follow(self._forget, "source")

    def save(self, job: Work[object], path: Path) -> None:
        say = self.text.setText
        say("Saving…")
        self.worker.start(job, done=lambda _: say(f"Saved: {path}"), failed=say)

    def _forget(self) -> None:
        self.text.setText("")


class ExportPanel(Panel):
    """A button for each kind of file that the open slide's result can be saved as."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.status = SaveStatus(workspace)
        offered = [each for each in EXPORTS if each.caption]
        buttons = [button(e.caption, e.tip, partial(self._ask, e.ending)) for e in offered]
        ask = partial(ask_folder, self, "Export into", partial(self.save, export=export_slide))
        everything = button("All of these…", "Every file, into a folder.", ask)
        self._of_tiles = [made for made, e in zip(buttons, offered, strict=True) if e.needs_tiles]
        self._of_tiles.append(everything)
        stack(*buttons, everything, self.status, into=self, spacing=4).layout().addStretch()
        self.follow(self._offer, "model")

    def save(self, path: Path, export: Callable[..., object] = export_file) -> None:
        if result := self.session.shown:
            self.status.save(partial(export, path, result, self.session.decision), path)

    def _ask(self, ending: str) -> None:
        if source := self.session.source:
            ask_new_file(self, "Export", Path(source.name).name + ending, self.save, ending)

    def _offer(self) -> None:
        for each in self._of_tiles:
            each.setVisible(not self.session.whole_image)
