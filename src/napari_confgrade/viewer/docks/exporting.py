"""Saving the open slide's result."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_confgrade.viewer.desk import Desk
from napari_confgrade.viewer.docks.base import follow
from napari_confgrade.viewer.docks.widgets import Text, ask_folder, ask_new_file, button
from napari_confgrade.viewer.tasks import Lane, as_job

_FILES = [
    ("Report…", "One printable page, with the maps, the tiles and the decision.", ".html"),
    ("Regions and tiles for QuPath…", "GeoJSON, for File > Import objects in QuPath.", ".geojson"),
    ("Table of tiles…", "A CSV row for each tile.", ".csv"),
]


class ExportPanel(QWidget):
    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._session, self._lane = desk.session, Lane(self)
        self.status = Text()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(2, 2, 2, 2)
        self._buttons = [button(text, tip, partial(self._ask, end)) for text, tip, end in _FILES]
        everything = partial(ask_folder, self, "Export into", self.save_all)
        self._buttons.append(button("All of these…", "Every file, into a folder.", everything))
        for part in *self._buttons, self.status:
            layout.addWidget(part)
        layout.addStretch()
        follow(self, desk.session, self._forget, "source")
        follow(self, desk.session, self._offer, "model")

    def save(self, path: Path) -> None:
        from napari_confgrade.exports.registry import export_file

        self._export(export_file, path)

    def save_all(self, folder: Path) -> None:
        from napari_confgrade.exports.job import export_slide

        self._export(export_slide, folder)

    def _ask(self, suffix: str) -> None:
        def save(path: Path) -> None:
            self.save(path if path.suffix.lower() == suffix else path.with_name(path.name + suffix))

        if source := self._session.source:
            ask_new_file(self, "Export", Path(source.name).name + suffix, save)

    def _export(self, export: Callable[..., object], path: Path) -> None:
        if result := self._session.shown:
            job = as_job(partial(export, path, result, self._session.standing))
            self.status.setText("Saving…")
            self._lane.start(
                job,
                done=lambda _: self.status.setText(f"Saved: {path}"),
                failed=self.status.setText,
            )

    def _offer(self) -> None:
        model = self._session.model
        for of_tiles in self._buttons[1:]:
            of_tiles.setVisible(not (model and model.info.whole_image))

    def _forget(self) -> None:
        self.status.setText("")
