"""Exporting the whole folder."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QWidget

from napari_confgrade.api.exporting import EXPORT_FOLDER, export
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice, Progress, Summary
from napari_confgrade.viewer.widgets.basic import button, stack
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import listed

TIP = (
    "Reports, tables and labels for all the slides. They hold the grades, so your later answers "
    "in this folder do not count as blind."
)


class FolderExport(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._worker = workspace, workspace.loop.worker(self)
        self._say = workspace.worklist.said.emit
        self._notices: list[str] = []
        shown, hints = (
            ["out", "reports", "geojson", "tables", "similar"],
            {"out": f"results/{EXPORT_FOLDER}"},
        )
        self.form = Form(export, shown, hints=hints)
        self.start = button("Export", TIP, self._run)
        stack(self.form, self.start, into=self)
        self.hide()

    def _run(self) -> None:
        if not (folder := self._workspace.worklist.folder):
            return
        try:
            job = partial(export, folder.store.folder, **self.form.read())
        except ConfgradeError as error:
            self._failed(error.message)
            return
        # The job knows the account, but not who is reviewing in this window.
        entries = folder.store.entries().values()
        self._workspace.unblinding.see(entry.row.get("fingerprint", "") for entry in entries)
        self._notices = []
        self._worker.start(job, done=self._done, failed=self._failed, progress=self._step)

    def _step(self, progress: Progress) -> None:
        if isinstance(progress, Notice):
            self._notices.append(self.form.explain(progress.stage))
        elif isinstance(progress, Summary):
            self._notices.insert(0, progress.stage)
        else:
            count = f" {progress.done:,} of {progress.total:,}" if progress.total else ""
            self._say(progress.stage + count)

    def _done(self, _: Path) -> None:
        self.hide()
        self._say(listed(self._notices, most=4, separator="\n"))

    def _failed(self, message: str) -> None:
        self._say(self.form.explain(message))
