"""One line on the open slide: its name, the model's grade and flag, and the reader's verdict."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget
from superqt import QElidingLabel

from napari_confgrade.viewer.widgets.basic import FLAG_COLOURS, FLAG_SIGNS, Text, row
from napari_confgrade.viewer.widgets.dock import follow
from napari_confgrade.viewer.workspace import Workspace


class Headline(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = workspace.session
        self.slide = QElidingLabel()
        self.slide.setTextFormat(Qt.TextFormat.PlainText)
        self.slide.setElideMode(Qt.TextElideMode.ElideMiddle)
        self.slide.setMinimumWidth(60)
        self.verdict, self.flag = Text(), Text()
        self.grade = Text(style="font-size: 12pt; font-weight: bold;")
        for part in self.verdict, self.grade, self.flag:
            part.setWordWrap(False)
        row(self.slide, self.verdict, self.grade, self.flag, stretch=0, into=self, spacing=8)
        self.setFixedHeight(24)
        fields = "source", "result", "concealed", "decision", "progress", "provisional"
        follow(self, self._session, self._update, *fields)

    def _update(self) -> None:
        session, result, decision = self._session, self._session.shown, self._session.decision
        self.slide.setText(session.source.name if session.source else "No slide is open")
        self.verdict.setText(f"✎ {decision.describe()}" if decision and decision.verdict else "")
        self.grade.setText(f"Model: {self._grade()}" if session.source else "")
        self.flag.setText(f"{FLAG_SIGNS[result.flag]} {result.flag}" if result else "")
        if result:
            self.flag.setStyleSheet(
                f"QLabel {{ background: {FLAG_COLOURS[result.flag]}; color: white; "
                "font-weight: bold; border-radius: 4px; padding: 0 8px; }"
            )

    def _grade(self) -> str:
        session = self._session
        if result := session.shown:
            return "cannot judge" if result.unfamiliar else result.grade
        if session.concealed:
            return "hidden until you answer"
        if session.provisional:
            return f"provisionally {session.provisional}…"
        return "grading…" if session.progress else "no grade"
