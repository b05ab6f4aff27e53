"""The Confidence dock: how far the open slide's grade can be trusted."""

from typing import Any

from napari_confgrade.viewer.docks.base import Dock
from napari_confgrade.viewer.docks.widgets import Text


class ConfidenceDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.status = Text("Grade a slide to see how far its grade can be trusted.")
        self.column.addWidget(self.status)
        self.column.addStretch(1)
