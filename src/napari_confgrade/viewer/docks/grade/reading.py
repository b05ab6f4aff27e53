"""The reader's verdict on the open slide, and the grade of its case."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QWidget

from napari_confgrade.exports.cases import write_case_report
from napari_confgrade.exports.job import file_stem
from napari_confgrade.lab.cases import Case, cases_of
from napari_confgrade.viewer.widgets.basic import Text, ask_new_file, button, row, stack
from napari_confgrade.viewer.widgets.dock import follow, listen
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.workspace import Workspace


class ReadingPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._worker = workspace, workspace.loop.worker(self)
        self._case: Case | None = None
        self.verdict = Text(style="font-size: 13pt; font-weight: bold;")
        self.case, self.status = Text(style=SMALL), Text(style=SMALL)
        self.report = button("Case report…", "One report for all the case's slides.", self._ask)
        self._of_case = row(self.case, self.report, stretch=0)
        stack(self.verdict, self._of_case, self.status, into=self)
        listen(self, self._update, workspace.worklist.changed)
        follow(self, workspace.session, self._forget, "source")
        self._update()

    def save(self, path: Path) -> None:
        if self._case and (folder := self._workspace.worklist.folder):
            path = path if path.suffix.lower() == ".html" else path.with_name(f"{path.name}.html")
            self.status.setText("Saving…")
            saved = partial(self.status.setText, f"Saved: {path}")
            job = write_case_report(path, self._case, folder)
            self._worker.start(job, done=lambda _: saved(), failed=self.status.setText)

    def _ask(self) -> None:
        if self._case:
            ask_new_file(self, "Case report", f"{file_stem(self._case.name)}.case.html", self.save)

    def _forget(self) -> None:
        self.status.setText("")

    def _update(self) -> None:
        session, worklist = self._workspace.session, self._workspace.worklist
        decision, current = session.decision, worklist.current
        said = decision and decision.verdict and (decision.grade or decision.describe())
        self.verdict.setText(f"{decision.reviewer}: {said}" if decision and said else "")
        self._case = None
        if current and current.case and session.scale:
            own = (
                i for i in worklist.items if (i.patient, i.case) == (current.patient, current.case)
            )
            (self._case,) = cases_of(own, session.scale, worklist.conceals)
        self._of_case.setVisible(self._case is not None)
        if self._case:
            self.case.setText(self._case.describe())
            # The report would show the model's grade for slides that are yet to be read blind.
            self.report.setEnabled(not any(map(worklist.conceals, self._case.items)))
