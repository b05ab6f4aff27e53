"""The Grade dock: choose a slide and a model, run, and read the result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QLabel, QMainWindow, QProgressBar, QTabWidget, QWidget

from napari_confgrade.progress import Pace
from napari_confgrade.slides.opening import looks_like_slide
from napari_confgrade.viewer.docks.base import Dock, Keys
from napari_confgrade.viewer.docks.decision_bar import DecisionBar
from napari_confgrade.viewer.docks.grade.answer import (
    AnswerPanel,
    ExportPanel,
    MapPanel,
    ReadingPanel,
)
from napari_confgrade.viewer.docks.grade.evidence import EvidencePanel
from napari_confgrade.viewer.docks.grade.inputs import InputPanel
from napari_confgrade.viewer.docks.grade.regions import LesionPanel, RegionPanel
from napari_confgrade.viewer.docks.grade.teaching import DRAW_KEY, UNDO_KEY, TeachPanel
from napari_confgrade.viewer.layers.microscope import PAN_KEYS
from napari_confgrade.viewer.widgets.controls import button, pixmap, row
from napari_confgrade.viewer.widgets.text import Alert, Text


class GradeDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        workspace = self.workspace
        self.run = button("Run", "Grade the open slide.", workspace.run)
        self.cancel = button("Cancel", "Stop grading.", workspace.grading.cancel)
        self.inputs = InputPanel(workspace, self.run)
        self.bar, self._pace = QProgressBar(), Pace()
        self._running = row(self.bar, self.cancel, stretch=0)
        self.status, self.message = Text(), Alert()
        self.answer, self.maps = AnswerPanel(workspace), MapPanel(workspace)
        self.evidence, self.regions = EvidencePanel(workspace), RegionPanel(workspace)
        self.lesions, self.export = LesionPanel(workspace), ExportPanel(workspace)
        self.reading, self.provisional = ReadingPanel(workspace), Alert()
        self.details = QTabWidget()
        self.details.addTab(self.lesions, "Lesions")
        self.details.addTab(self.evidence, "Evidence")
        self.details.addTab(self.regions, "Regions")
        self.teach = TeachPanel(workspace)
        self.details.addTab(self.teach, "Teach")
        self.details.addTab(self.export, "Report")
        work = self.inputs, self._running, self.status, self.message
        answers = self.reading, self.provisional, self.answer, self.maps
        self.fill(*work, *answers, self.details, growing=self.details)
        Drops(self, workspace.worklist.open_slide)
        self.decisions = DecisionBar.of(workspace)
        self.label = QLabel(self, Qt.WindowType.Popup)  # the next key or click closes it
        self.keys = Keys(self, workspace)
        own = {
            "L": self._read_label,
            DRAW_KEY: self._draw_lesson,
            UNDO_KEY: workspace.teaching.undo,
        }
        for key, action in (workspace.microscope.keys | self.lesions.keys | own).items():
            self.keys.bind(key, action)
        self.follow(self._bind_arrows, "slide")
        self.follow(self._update, "progress", "message", "provisional", "result", "concealed")
        self.follow(self._update, "slide", "source", "model")

    def placed(self, window: QMainWindow) -> None:
        self.decisions.place(window)

    def _draw_lesson(self) -> None:
        self.details.setCurrentWidget(self.teach)
        self.teach.draw()

    def _bind_arrows(self) -> None:
        """Make the arrow keys pan the open slide. Without one, napari keeps them for stacks."""
        pans = self.session.slide and not self.session.is_copy
        for key, shares in PAN_KEYS.items():
            pan = partial(self.workspace.view.pan, *shares)
            self.keys.bind(key, pan if pans else None, repeat=True)

    def _read_label(self) -> None:
        """Show the photograph of the slide's label in a popup, and not as a layer."""
        session, slide = self.session, self.session.slide

        def show(pixels: np.ndarray | None) -> None:
            if not slide or session.slide is not slide:
                return
            if pixels is None:
                session.say(f"The file of {slide.name} holds no picture of its label.")
                return
            fit = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
            self.label.setPixmap(pixmap(pixels).scaled(480, 400, *fit))
            self.label.adjustSize()
            self.label.move(self.window().geometry().center() - self.label.rect().center())
            self.label.show()

        if slide:
            self.worker.start(slide.label_image, done=show, failed=session.say)

    def _update(self) -> None:
        session, progress = self.session, self.session.progress
        self._running.setVisible(progress is not None)
        self.run.setEnabled(progress is None)
        self.details.setVisible(session.shown is not None)
        for panel in self.lesions, self.evidence, self.regions, self.teach:  # these need tiles
            self.details.setTabVisible(self.details.indexOf(panel), not session.whole_image)
        self.message.setText(session.message)
        self.status.setText(self._status())
        so_far = None if session.concealed else session.provisional
        warning = f"Provisional: {so_far}. Tissue that is still to be graded may be worse."
        self.provisional.setText(warning if so_far else "")
        if progress:
            self.bar.setRange(0, progress.total or 1)  # with 0 it would be animated
            self.bar.setValue(progress.done)

    def _status(self) -> str:
        session = self.session
        if progress := session.progress:
            return self._pace.describe(progress)
        if session.concealed and session.slide:
            why = "Blind mode" if session.blind else "This slide may be sampled for a blind check"
            return f"{why}: the model's grade and maps stay hidden until you have answered."
        if session.result or session.message:
            return ""
        if not session.source:
            return "Open a slide, or drag one into the window. The Review workspace has a demo."
        if not session.slide:
            return "Opening the slide…"
        return "Press Run to grade this slide." if session.model else "Choose a model."


class Drops(QObject):
    """Opens a single slide that is dropped on the canvas.

    Otherwise napari would ask which reader to use, and its built-in one loads the whole file.
    """

    def __init__(self, dock: QWidget, open_slide: Callable[[str], object]) -> None:
        super().__init__(dock)
        self._dock, self._open = dock, open_slide
        dock.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show and isinstance(self._dock.window(), QMainWindow):
            for part in self._dock.window().centralWidget().findChildren(QWidget):
                if part.acceptDrops():
                    part.installEventFilter(self)
        elif event.type() == QEvent.Type.Drop:
            paths = [url.toLocalFile() for url in event.mimeData().urls()]
            if len(paths) == 1 and paths[0] and looks_like_slide(paths[0]):
                self._open(paths[0])
                return True
        return False
