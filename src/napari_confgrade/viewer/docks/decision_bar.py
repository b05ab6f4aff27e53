"""The bar under the slide: the model's grade and flag, and the reviewer's buttons and keys."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMainWindow, QPushButton, QSizePolicy, QWidget

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.viewer.docks.base import Keys, Panel
from napari_confgrade.viewer.widgets.controls import button, clear, grid, line, row, stack
from napari_confgrade.viewer.widgets.placing import put_under_slide
from napari_confgrade.viewer.widgets.text import ElidedText, FlagBadge, Text
from napari_confgrade.viewer.workspace import Workspace

DIGITS = "1234567890"
_BUTTONS_ACROSS = 7
_PROMINENT = "font-size: 12pt; font-weight: bold;"
_FOR_THE_OUTLINE = "The next grade is for your outline, not the slide. Esc cancels."
_BARS: dict[Workspace, "DecisionBar"] = {}


class Headline(Panel):
    """One line with the slide's name, the reviewer's verdict, and the model's grade and flag."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.slide = ElidedText()
        self.slide.setElideMode(Qt.TextElideMode.ElideMiddle)
        self.slide.setMinimumWidth(60)
        self.verdict, self.flag = Text(style=_PROMINENT), FlagBadge()
        self.grade = Text(style=_PROMINENT)
        for part in self.verdict, self.grade:
            part.setWordWrap(False)
        row(self.slide, self.verdict, self.grade, self.flag, stretch=0, into=self, spacing=8)
        self.setFixedHeight(24)
        fields = "source", "result", "concealed", "decision", "progress", "provisional"
        self.follow(self._update, *fields)

    def _update(self) -> None:
        session, result, decision = self.session, self.session.shown, self.session.decision
        self.slide.setText(session.source.name if session.source else "No slide is open")
        self.verdict.setText(f"✎ {decision.diagnosis}" if decision and decision.verdict else "")
        self.grade.setStyleSheet("" if self.verdict.text() else _PROMINENT)
        self.grade.setText(f"Model: {self._grade()}" if session.source else "")
        self.flag.setVisible(result is not None)
        if result:
            self.flag.show_flag(result.flag)

    def _grade(self) -> str:
        session = self.session
        if result := session.shown:
            return "cannot judge" if result.unfamiliar else result.grade
        if session.concealed:
            return "hidden until you answer"
        if session.provisional:
            return f"provisionally {session.provisional}…"
        return "grading…" if session.progress else "no grade"


def grade_keys(scale: Scale) -> list[str]:
    """Each grade's key: 1, 2, 3 from the mildest, unless the grades are digits themselves."""
    if all(len(grade) == 1 and grade in DIGITS for grade in scale.grades):
        return list(scale.grades)
    return [*DIGITS[: len(scale)], *[""] * (len(scale) - len(DIGITS))]


class DecisionBar(Panel):
    """The decision buttons and the note field. Its height is fixed, so the slide never jumps."""

    @classmethod
    def of(cls, workspace: Workspace) -> "DecisionBar":
        """The bar that a workspace's docks share. It is made at first use, and closes with it."""
        if workspace not in _BARS:
            _BARS[workspace] = cls(workspace)
        return _BARS[workspace]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._worklist, self._decisions = workspace.worklist, workspace.decisions
        self._scale: Scale | None = None
        self._noted: object = None
        self.keys, self.headline = Keys(self, workspace), Headline(workspace)
        self.message = Text(style="font-size: 8pt;")
        self.message.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.note = line("Note (T), saved with Enter", tab_stop=False)
        self.note.editingFinished.connect(self._save_note)
        self.keys.bind("T", self.note.setFocus)

        decide, step = self._decisions.decide, self._worklist.step
        self.agree = self._key("A", "Agree", "The model's grade is right.", self._decisions.agree)
        self.grades = QWidget()
        self._grid = grid(self.grades, spacing=4)
        tip = "Record the next grade as the one that the readers have agreed on."
        self.consensus = self._key("C", "Consensus", tip, self._decisions.toggle_settling)
        self.consensus.setCheckable(True)
        others = [
            self._key("S", "2nd opinion", "Ask a colleague.", partial(decide, "second_opinion")),
            self._key("X", "Ungradable", "Too poor to grade.", partial(decide, "ungradable")),
            self._key("O", "Other", "A diagnosis not on this scale.", partial(decide, "other")),
            self._key("U", "Undo", "Withdraw your last decision or note.", self._decisions.undo),
            self._key("B", "Back", "The slide before.", partial(step, -1)),
            self._key("N", "Next", "The next slide.", partial(step, 1)),
        ]
        # An empty message is hidden, so it is wrapped in a stack that keeps its space.
        last = row(self.note, stack(self.message), self.consensus)
        for part, share in enumerate([2, 3]):
            last.layout().setStretch(part, share)
        last.setFixedHeight(30)
        parts = self.headline, row(self.agree, self.grades, stretch=1), row(*others), last
        stack(*parts, into=self, spacing=3).layout().setContentsMargins(4, 0, 4, 0)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.follow(self._update_grades, "model", "result")
        self.listen(self._update, self._worklist.changed, self._decisions.said)
        self.listen(self.message.setText, self._decisions.said)
        self.listen(self._show_ungraded, workspace.teaching.changed)
        self.follow(self._update, "reviewer")
        workspace.closed.connect(self._close)

    def place(self, window: QMainWindow) -> None:
        if self.parent() is None:
            put_under_slide(window, self)

    def _close(self) -> None:
        del _BARS[self.workspace]
        with suppress(RuntimeError):  # it has gone with the window
            (self.parent() or self).hide()  # its keys stop at once
            (self.parent() or self).deleteLater()

    def _key(self, key: str, text: str, tip: str, action: Callable[[], object]) -> QPushButton:
        if key:
            self.keys.bind(key, action)
        made = button(text if key == text else f"{key}  {text}".strip(), tip, action)
        made.setFocusPolicy(Qt.FocusPolicy.StrongFocus)  # so that a click first saves the note
        return made

    def _give_grade(self, grade: str) -> None:
        """Give the grade to the outline just drawn for teaching, if any, or else to the slide."""
        if self.workspace.teaching.ungraded:
            self.workspace.teaching.grade_outline(grade)
        else:
            self._decisions.give_grade(grade)

    def _show_ungraded(self) -> None:
        teaching = self.workspace.teaching
        self.keys.bind("Esc", partial(teaching.await_grade, None) if teaching.ungraded else None)
        if teaching.ungraded or self.message.text() == _FOR_THE_OUTLINE:
            self.message.setText(_FOR_THE_OUTLINE if teaching.ungraded else "")

    def _update_grades(self) -> None:
        scale = self.session.scale
        if scale is None or scale == self._scale:
            return
        self._scale = scale
        clear(self._grid)
        for digit in DIGITS:
            self.keys.bind(digit, None)
        for place, (key, grade) in enumerate(zip(grade_keys(scale), scale.grades, strict=True)):
            action = partial(self._give_grade, grade)
            made = self._key(key, grade, f"It is {grade}.", action)
            made.setMinimumWidth(1)  # long names must not push the docks off the screen
            self._grid.addWidget(made, *divmod(place, _BUTTONS_ACROSS))

    def _update(self) -> None:
        source, decision = self.session.source, self.session.decision
        self.setEnabled(bool(source or self._worklist.items))
        self.consensus.setVisible(bool(decision and len(decision.readings) > 1))
        self.consensus.setChecked(self._decisions.settling)
        notes = decision.notes if decision else ()
        text = next((each.note for each in notes if each.is_by(self.session.reviewer)), "")
        if (source, text) != self._noted:
            self._noted = source, text
            self.note.setText(text)

    def _save_note(self) -> None:
        if self.note.isModified():
            self.note.setModified(False)
            self._decisions.note(self.note.text())
        self.note.clearFocus()
