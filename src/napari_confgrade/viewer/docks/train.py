"""The Train dock: a model from labelled slides."""

from typing import Any

from napari_confgrade.viewer.docks.base import Dock
from napari_confgrade.viewer.docks.widgets import Text


class TrainDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.status = Text("Choose a table of labels to train a model.")
        self.column.addWidget(self.status)
        self.column.addStretch(1)
