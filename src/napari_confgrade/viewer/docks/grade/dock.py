"""The Grade dock: choose a slide and a model, run, and read the result."""

from typing import Any

from qtpy.QtWidgets import QMainWindow, QProgressBar, QTabWidget

from napari_confgrade.viewer.docks.deciding.bar import DecisionBar
from napari_confgrade.viewer.docks.grade.answer import AnswerPanel
from napari_confgrade.viewer.docks.grade.evidence import EvidencePanel
from napari_confgrade.viewer.docks.grade.exporting import ExportPanel
from napari_confgrade.viewer.docks.grade.importing import ImportPanel
from napari_confgrade.viewer.docks.grade.inputs import InputPanel
from napari_confgrade.viewer.docks.grade.legend import MapPanel
from napari_confgrade.viewer.docks.grade.lesions import NEXT_KEY, LesionPanel
from napari_confgrade.viewer.docks.grade.reading import ReadingPanel
from napari_confgrade.viewer.docks.grade.regions import RegionPanel
from napari_confgrade.viewer.widgets.basic import Alert, Text, button, row
from napari_confgrade.viewer.widgets.dock import Dock, follow
from napari_confgrade.viewer.widgets.drops import Drops
from napari_confgrade.viewer.widgets.keys import Keys


class GradeDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        workspace = self.workspace
        self.run = button("Run", "Grade the open slide.", workspace.run)
        self.cancel = button("Cancel", "Stop grading.", workspace.grading.cancel)
        self.inputs = InputPanel(workspace, self.run)
        self.bar = QProgressBar()
        self._running = row(self.bar, self.cancel, stretch=0)
        self.status, self.message = Text(), Alert()
        self.answer, self.maps = AnswerPanel(self.session), MapPanel(workspace)
        self.evidence, self.regions = EvidencePanel(workspace), RegionPanel(workspace)
        self.lesions, self.export = LesionPanel(workspace), ExportPanel(workspace)
        self.reading, self.importing = ReadingPanel(workspace), ImportPanel(workspace)
        self.inputs.import_wanted.connect(self.importing.offer)
        self.provisional = Alert()
        self.details = QTabWidget()
        self.details.addTab(self.lesions, "Lesions")
        self.details.addTab(self.evidence, "Evidence")
        self.details.addTab(self.regions, "Regions")
        self.details.addTab(self.export, "Export")
        work = self.inputs, self.importing, self._running, self.status, self.message
        self.fill(
            *work,
            self.reading,
            self.provisional,
            self.answer,
            self.maps,
            self.details,
            growing=self.details,
        )
        Drops(self, workspace.worklist.open_slide)
        self.decisions = DecisionBar.of(workspace)
        self.keys = Keys(self, workspace)
        self.keys.add_microscope()
        self.keys.bind(NEXT_KEY, self.lesions.step)
        fields = (
            "progress",
            "message",
            "result",
            "concealed",
            "slide",
            "source",
            "model",
            "provisional",
        )
        follow(self, self.session, self._update, *fields)

    def placed(self, window: QMainWindow) -> None:
        self.decisions.place(window)

    def _update(self) -> None:
        session, progress = self.session, self.session.progress
        self._running.setVisible(progress is not None)
        self.run.setEnabled(progress is None)
        self.details.setVisible(session.shown is not None)
        for panel in self.lesions, self.evidence, self.regions:  # a whole image has no tiles
            whole = bool(session.model and session.model.info.whole_image)
            self.details.setTabVisible(self.details.indexOf(panel), not whole)
        self.message.setText(session.message)
        self.status.setText(self._status())
        so_far = None if session.concealed else session.provisional
        self.provisional.setText(
            f"Provisional: {so_far}. Tissue that is still to be read may be worse."
            if so_far
            else ""
        )
        if progress:
            self.bar.setRange(0, progress.total or 1)  # with 0 it would be animated
            self.bar.setValue(progress.done)

    def _status(self) -> str:
        session = self.session
        if progress := session.progress:
            count = f" {progress.done:,} of {progress.total:,}" if progress.total else "…"
            return f"{progress.stage}{count}" + (f" ({progress.detail})" if progress.detail else "")
        if session.concealed and session.slide:
            why = "Blind mode" if session.blind else "This slide may be drawn for a blind check"
            return f"{why}: the model's grade and maps stay hidden until you have answered."
        if session.result or session.message:
            return ""
        if not session.source:
            return "Open a slide, or drag one into the window. The Review workspace has a demo."
        if not session.slide:
            return "Opening the slide…"
        return "Press Run to grade this slide." if session.model else "Choose a model."
