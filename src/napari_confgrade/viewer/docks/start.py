"""The Start tab, with buttons to open the demo, a slide, a folder or recent work."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QMainWindow, QPushButton, QWidget

from napari_confgrade.lab.preferences import Visit, read_preferences, remember
from napari_confgrade.viewer.docks.base import NARROW, Dock
from napari_confgrade.viewer.widgets import placing
from napari_confgrade.viewer.widgets.controls import button, clear, stack
from napari_confgrade.viewer.widgets.dialogs import ask_file, ask_folder
from napari_confgrade.viewer.widgets.text import Alert, Text

DOCKS = "Worklist", "Grade", "Confidence", "Thresholds", "Train", "My lab"
_HEADING = "font-weight: bold; margin-top: 8px;"
_NAME_PX = 240


class StartDock(Dock):
    """The Start tab. Opening it opens all the other docks too, in their remembered layout."""

    side, narrowest, tab = placing.LEFT, NARROW, "Start"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        workspace, worklist = self.workspace, self.workspace.worklist
        self._default_layout = ""
        folder = partial(ask_folder, self, "Open a folder", lambda path: worklist.open([path]))
        slide = partial(ask_file, self, "Open a slide", partial(worklist.open_slide, grade=True))
        self.folder = button("Open a folder…", "Slides to review, or a folder of results.", folder)
        self.slide = button("Open a slide…", "Any slide or image.", slide)
        self.demo = button("Try the demo", "It needs no network.", workspace.open_demo)
        self.reset = button("Reset the layout", "Put the docks back in their places.", self._reset)
        self.message, self.recent = Alert(), stack()
        self.fill(
            self.recent,
            Text("Review slides", style=_HEADING),
            self.folder,
            Text("Its slides are graded in the background while you read."),
            self.slide,
            Text("New here?", style=_HEADING),
            self.demo,
            Text("Six synthetic slides. They show the way of working, and nothing of accuracy."),
            self.message,
        )
        self.widget().layout().addWidget(self.reset)
        self.listen(self.message.setText, worklist.said)
        self.listen(self._show_worklist, worklist.opened)
        self.listen(self._list_recent, workspace.preferences.visited)
        self.listen(self._remember_layout, workspace.preferences.saving)
        self._list_recent()

    def placed(self, window: QMainWindow) -> None:
        layout = read_preferences().layout
        if not layout:
            placing.fill_screen(window)
        self._open_docks(window)
        self._default_layout = placing.layout_of(window)
        placing.restore_layout(window, layout)
        self._raise_first()
        window.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close and isinstance(watched, QMainWindow):
            self.workspace.preferences.save()
        return bool(super().eventFilter(watched, event))

    def _reset(self) -> None:
        window = self.parent().parent()
        self._open_docks(window)
        placing.restore_layout(window, self._default_layout)
        self._raise_first()

    def _open_docks(self, window: QMainWindow) -> None:
        for name in DOCKS:
            placing.open_dock(self.workspace.viewer, window, name)

    def _raise_first(self) -> None:
        self.bring_forward("Grade")
        self.bring_forward("Worklist" if self.workspace.worklist.folder else self.tab)

    def _show_worklist(self) -> None:
        self.bring_forward("Worklist")

    def _remember_layout(self) -> None:
        frame = self.parent()
        if self._default_layout and frame and frame.isVisible():
            remember(layout=placing.layout_of(frame.parent()))

    def _list_recent(self) -> None:
        column = self.recent.layout()
        clear(column)
        visits = read_preferences().recent
        parts: list[QWidget] = [Text("Carry on", style=_HEADING)] if visits else []
        for part in *parts, *map(self._visit_button, visits):
            column.addWidget(part)

    def _visit_button(self, visit: Visit) -> QPushButton:
        name = Path(visit.paths[0]).name or visit.paths[0]
        text = name + (f", at {visit.slide}" if visit.slide else "")
        text = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, _NAME_PX)
        carry_on = partial(self.workspace.preferences.carry_on, visit)
        return button(text, "\n".join(visit.paths[:10]), carry_on)
