"""Saving the open slide's result."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_confgrade.exports.job import export_slide
from napari_confgrade.exports.registry import EXPORTS, export_file
from napari_confgrade.viewer.widgets.basic import Text, ask_folder, ask_new_file, button
from napari_confgrade.viewer.widgets.dock import follow
from napari_confgrade.viewer.workspace import Workspace


class ExportPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session, self._worker = workspace.session, workspace.loop.worker(self)
        self.status = Text()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(2, 2, 2, 2)
        everything = partial(ask_folder, self, "Export into", self.save_all)
        self._of_tiles = [button("All of these…", "Every file, into a folder.", everything)]
        for export in EXPORTS:
            if export.caption:
                made = button(export.caption, export.tip, partial(self._ask, export.ending))
                layout.addWidget(made)
                if export.needs_tiles:
                    self._of_tiles.append(made)
        layout.addWidget(self._of_tiles[0])
        layout.addWidget(self.status)
        layout.addStretch()
        follow(self, workspace.session, self._forget, "source")
        follow(self, workspace.session, self._offer, "model")

    def save(self, path: Path) -> None:
        self._export(export_file, path)

    def save_all(self, folder: Path) -> None:
        self._export(export_slide, folder)

    def _ask(self, ending: str) -> None:
        def save(path: Path) -> None:
            self.save(
                path if path.name.lower().endswith(ending) else path.with_name(path.name + ending)
            )

        if source := self._session.source:
            ask_new_file(self, "Export", Path(source.name).name + ending, save)

    def _export(self, export: Callable[..., object], path: Path) -> None:
        if result := self._session.shown:
            job = partial(export, path, result, self._session.decision)
            self.status.setText("Saving…")
            self._worker.start(
                job,
                done=lambda _: self.status.setText(f"Saved: {path}"),
                failed=self.status.setText,
            )

    def _offer(self) -> None:
        model = self._session.model
        for of_tiles in self._of_tiles:
            of_tiles.setVisible(not (model and model.info.whole_image))

    def _forget(self) -> None:
        self.status.setText("")
