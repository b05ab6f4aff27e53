"""The Grade dock's result: the grade, its flag and reasons, the map's legend, and exports."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_confgrade.confidence.assessment import CANNOT_JUDGE, without_figures
from napari_confgrade.confidence.policy import CLEAR_CONFIDENCE
from napari_confgrade.exports.cases import write_case_report
from napari_confgrade.exports.job import export_slide, file_stem
from napari_confgrade.exports.registry import EXPORTS, export_file
from napari_confgrade.lab.cases import Case, cases_of
from napari_confgrade.lab.findings import Finding, describe_length
from napari_confgrade.results.maps import MapKind, map_kinds, ramp
from napari_confgrade.results.result import Result
from napari_confgrade.results.rows import remarks
from napari_confgrade.viewer.controllers.workers import Work
from napari_confgrade.viewer.docks.base import Panel
from napari_confgrade.viewer.widgets.controls import (
    button,
    checkbox,
    choice,
    fill_table,
    list_table,
    row,
    set_items,
    stack,
)
from napari_confgrade.viewer.widgets.dialogs import ask_folder, ask_new_file
from napari_confgrade.viewer.widgets.text import SMALL, Alert, FlagBadge, Text, tooltip
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import chance

_LARGE, _MODEST = "font-size: 19pt; font-weight: bold;", "font-size: 10pt;"
_MARK_HEADINGS = {"In the report": "Measure with M, and take a photo with P.", "By": "The reader."}
_ADVICE = {
    "accept": "The slide passes the model's checks.",
    "caution": "Check this grade before you rely on it.",
    "review": "Do not rely on it: read the slide yourself.",
}
_FLAG_TIP = (
    "Accept: both checks pass. Caution: one fails, or a part is unfamiliar or looks worse. "
    "Review: both fail, or the slide is unfamiliar or partly unreadable."
)


def in_plain_words(result: Result) -> str:
    """Text on how likely the grade is, what else it could be, and what the reader should do."""
    if result.unfamiliar:
        return (
            "This tissue is unlike what the model learned from. Read the slide yourself. If most "
            "of your slides get this, teach the model under My lab."
        )
    said = f"{chance(result.probabilities[result.grade])} likely"
    # A model that was never validated rules no grade out, which says nothing of this slide.
    if len(set(result.range)) > 1 and result.policy.range_cut is not None:
        said += f"; it could be {(' to ' if result.scale.ordered else ' or ').join(result.range)}"
    elif result.confidence < CLEAR_CONFIDENCE:
        said += f"; it could be {result.runner_up}"
    return f"{said}. {_ADVICE[result.flag]}"


class AnswerPanel(Panel):
    """The model's grade, flag and reasons. The reasons are hidden once a reader has answered."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.grade, self.flag = Text(style=_LARGE), FlagBadge(_FLAG_TIP)
        self.flag.setFixedHeight(22)
        self.sentence, self.reasons, self.guess = Text(), Text(style=SMALL), Text()
        heading = row("Model:", self.grade, self.flag, stretch=1)
        self._explained = stack(self.sentence, self.reasons, self.guess)
        stack(heading, self._explained, into=self)
        self.follow(self._update, "result", "concealed", "decision")

    def _update(self) -> None:
        result, decision = self.session.shown, self.session.decision
        if result is None:
            self.hide()
            return
        is_read = bool(decision and decision.verdict)
        self.grade.setStyleSheet(_MODEST if is_read else _LARGE)
        self.grade.setText("Cannot judge" if result.unfamiliar else result.grade)
        self.flag.show_flag(result.flag)
        self.sentence.setText(in_plain_words(result))
        basis = result.policy.thresholds.basis
        self.sentence.setToolTip(tooltip(basis.describe()))
        reasons = [each for each in result.reasons if not each.startswith(CANNOT_JUDGE)]
        if basis.probation and basis.describe() not in reasons:
            reasons.append("The model is on probation.")
        self.reasons.setText(without_figures(" ".join([*reasons, *remarks(result)])))
        guess = f"Any grade is possible. The guess is {result.grade}."
        self.guess.setText(guess if result.unfamiliar else "")
        self._explained.setVisible(not is_read)
        self.grade.setToolTip(tooltip(f"{self.sentence.text()}\n{self.reasons.text()}"))
        if self.parent():
            self.show()


class Legend(QWidget):
    """The colour bar of the map on the slide, with its tick labels."""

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
        tip = "Map the tissue in view at twice the resolution. The slide's grade stays as it is."
        self.finer = button("Finer", tip, lambda: workspace.grading.refine(workspace.view.bounds))
        chooser = row(self.choice, self.finer, self.smooth, self.visible, stretch=0)
        striped = "Stripes: only screened so far. The full pass is under way."
        self._striped = Text(striped, style=SMALL)
        stack(chooser, self.legend, self.lacking, self._striped, into=self)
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
        self._striped.setVisible(maps.screened is not None)
        self.legend.kind = kind
        self.legend.update()
        if self.parent():
            self.show()


class ReadingPanel(Panel):
    """The reviewer's verdict on the open slide, and the grade of the case that it belongs to."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._case: Case | None = None
        self.verdict = Text(style=_LARGE)
        self.readers = Text(style=SMALL)
        self.case, self.doubts = Text(style=SMALL), Alert()
        self.report = button("Case report…", "One report for all the case's slides.", self._ask)
        self._of_case = row(self.case, self.report, stretch=0)
        stack(self.verdict, self.readers, self.doubts, self._of_case, into=self)
        self.listen(self._update, workspace.worklist.changed)
        self.follow(self._update, "signout")

    def save(self, path: Path) -> None:
        folder = self.workspace.worklist.folder
        if self._case and folder:
            _save(self, write_case_report(path, self._case, folder), path)

    def _ask(self) -> None:
        if self._case:
            name = f"{file_stem(self._case.name)}.case.html"
            ask_new_file(self, "Case report", name, self.save, ".html")

    def _update(self) -> None:
        session, worklist = self.session, self.workspace.worklist
        decision, current = session.decision, worklist.current
        said = []
        if decision and decision.verdict:
            earlier = bool(current and current.decision_is_stale)
            said = [decision.describe_readings() + (" (on an earlier file)" if earlier else "")]
        notes = decision.notes if decision else ()
        said += [f"{e.reviewer}: “{e.note[:120]}”" for e in notes if not e.is_by(session.reviewer)]
        self.verdict.setText(decision.diagnosis if decision else "")
        self.readers.setText("\n".join(said))
        doubts = session.signout.contradictions(session.scale) if session.scale else []
        self.doubts.setText(" ".join(doubts[:2]))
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


def _save(panel: Panel, job: Work[object], path: Path) -> None:
    """Write a file in the background, and say when it is saved or why it was not."""
    say = panel.session.say
    say("Saving…")
    panel.worker.start(job, done=lambda _: say(f"Saved: {path}"), failed=say)


class ExportPanel(Panel):
    """The Report tab: buttons to export the open slide, and a list of its lengths and photos."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        offered = [each for each in EXPORTS if each.caption]
        buttons = [button(e.caption, e.tip, partial(self._ask, e.ending)) for e in offered]
        ask = partial(ask_folder, self, "Export into", partial(self.save, export=export_slide))
        everything = button("All of these…", "Every file, into a folder.", ask)
        self._of_tiles = [made for made, e in zip(buttons, offered, strict=True) if e.needs_tiles]
        self._of_tiles.append(everything)
        self.marks = list_table(_MARK_HEADINGS)
        self.marks.cellClicked.connect(self._go)
        self.remove = button("Delete", "Take the selected one out of the report.", self._remove)
        self._marked = row(self.marks, self.remove, stretch=0)
        lines = row(buttons[0], buttons[1]), row(*buttons[2:], everything)
        stack(*lines, self._marked, into=self, spacing=4).layout().addStretch()
        self.follow(self._list_marks, "signout")
        self.follow(self._offer, "model")

    def save(self, path: Path, export: Callable[..., object] = export_file) -> None:
        if result := self.session.shown:
            _save(self, partial(export, path, result, self.session.signout), path)

    def _ask(self, ending: str) -> None:
        if source := self.session.source:
            ask_new_file(self, "Export", Path(source.name).name + ending, self.save, ending)

    def _list_marks(self) -> None:
        marks = self.session.signout.marks
        fill_table(self.marks, [[self._name(mark), mark.reviewer] for mark in marks])
        self._marked.setVisible(bool(marks))

    def _name(self, mark: Finding) -> str:
        is_photo = mark.kind == "snapshot"
        return "Photo" if is_photo else describe_length(mark.size_px[1], self.session.mpp)

    def _go(self, number: int, _: int) -> None:
        self.workspace.view.go_to(*shapely.from_wkt(self.session.signout.marks[number].wkt).bounds)

    def _remove(self) -> None:
        for index in self.marks.selectionModel().selectedRows():
            self.workspace.findings.remove_mark(self.session.signout.marks[index.row()])

    def _offer(self) -> None:
        for each in self._of_tiles:
            each.setVisible(not self.session.whole_image)
