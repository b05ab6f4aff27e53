"""The Thresholds dock: workload against errors, on a labelled cohort."""

from typing import Any

from napari_confgrade.viewer.docks.base import Dock
from napari_confgrade.viewer.docks.widgets import Text


class ThresholdsDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.status = Text("Choose a model, or open a cohort, to tune thresholds.")
        self.column.addWidget(self.status)
        self.column.addStretch(1)
