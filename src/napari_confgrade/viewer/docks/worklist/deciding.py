"""The reviewer's buttons and keys."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QSizePolicy, QVBoxLayout, QWidget

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.viewer.widgets.basic import button
from napari_confgrade.viewer.widgets.dock import follow, listen
from napari_confgrade.viewer.widgets.fields import line
from napari_confgrade.viewer.widgets.keys import Keys
from napari_confgrade.viewer.workspace import Workspace

DIGITS = "1234567890"


def grade_keys(scale: Scale) -> list[str]:
    """1, 2, 3 from the mildest; but grades that are digits themselves keep their own."""
    if all(len(grade) == 1 and grade in DIGITS for grade in scale.grades):
        return list(scale.grades)
    return [*DIGITS[: len(scale)], *[""] * (len(scale) - len(DIGITS))]


class DecisionPanel(QWidget):
    def __init__(self, workspace: Workspace, keys: Keys) -> None:
        super().__init__()
        self._session, self._keys = workspace.session, keys
        self._worklist, self._decisions = workspace.worklist, workspace.decisions
        self._scale: Scale | None = None
        self._noted: object = None
        self._grades, actions = QGridLayout(), QGridLayout()
        self.note = line("Note (T), saved with Enter", "")
        self.note.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.note.editingFinished.connect(self._save_note)
        keys.bind("T", self.note.setFocus)
        decide, step = self._decisions.decide, self._worklist.step
        choices: list[tuple[str, str, str, Callable[[], object]]] = [
            ("A", "Agree", "The model's grade is right.", self._decisions.agree),
            ("S", "2nd opinion", "Ask a colleague.", partial(decide, "second_opinion")),
            ("U", "Undo", "Withdraw your last decision or note.", self._decisions.undo),
            ("X", "Ungradable", "Too little or too poor tissue.", partial(decide, "ungradable")),
            ("O", "Other", "A diagnosis that is not on this scale.", partial(decide, "other")),
            ("N", "Next", "The next slide; B goes back.", partial(step, 1)),
        ]
        for place, (key, text, tip, action) in enumerate(choices):
            keys.bind(key, action)
            actions.addWidget(_key_button(key, text, tip, action), *divmod(place, 3))
        keys.bind("B", partial(step, -1))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        layout.addLayout(self._grades)
        layout.addLayout(actions)
        layout.addWidget(self.note)
        follow(self, self._session, self._update_grades, "model", "result")
        listen(self, self._update_note, self._worklist.changed)

    def _update_grades(self) -> None:
        scale = self._session.scale
        if scale is None or scale == self._scale:
            return
        self._scale = scale
        while old := self._grades.takeAt(0):
            old.widget().deleteLater()
        for digit in DIGITS:
            self._keys.bind(digit, None)
        columns = 2 if len(scale) <= 4 else 3
        for place, (key, grade) in enumerate(zip(grade_keys(scale), scale.grades, strict=True)):
            action = partial(self._decisions.give_grade, grade)
            if key:
                self._keys.bind(key, action)
            made = _key_button("" if key == grade else key, grade, f"It is {grade}.", action)
            self._grades.addWidget(made, *divmod(place, columns))

    def _update_note(self) -> None:
        item, standing = self._worklist.current, self._session.standing
        text = standing.note if standing else ""
        if (item, text) != self._noted:
            self._noted = item, text
            self.note.setText(text)

    def _save_note(self) -> None:
        if self.note.isModified():
            self.note.setModified(False)
            self._decisions.note(self.note.text())
        self.note.clearFocus()


def _key_button(key: str, text: str, tip: str, action: Callable[[], object]) -> QWidget:
    made = button(f"{key}  {text}".strip(), tip, action)
    made.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    made.setFocusPolicy(Qt.FocusPolicy.StrongFocus)  # so that a click first saves the note
    return made
