"""Asking how to read a table of predictions, where its headings do not say."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from qtpy.QtWidgets import QComboBox, QWidget

from napari_confgrade.cohorts.columns import GRADE, PATIENT, SLIDE, TRUTH, Columns
from napari_confgrade.cohorts.scores import Kind
from napari_confgrade.tables.table import read_table
from napari_confgrade.viewer.controllers.workers import as_job
from napari_confgrade.viewer.widgets.basic import button, choice
from napari_confgrade.viewer.widgets.fields import ScaleField, form, line, steady
from napari_confgrade.viewer.workspace import Workspace

CAPTIONS = {
    "truth": "True grade",
    "scores": "Scores",
    "kind": "Kind",
    "scale": "Scale",
    "slide_column": "Slide",
    "patient_column": "Patient",
}
_UNSAID = "automatic"


class ColumnsPanel(QWidget):
    def __init__(self, workspace: Workspace, read: Callable[[], object]) -> None:
        super().__init__()
        self._worker = workspace.loop.worker(self)
        self.truth = steady(choice("The column with the pathologist's grade."))
        self.scores = line(
            _UNSAID, "A column for each grade, mildest first: X0, X1, X2 or simply X*."
        )
        tip = "Probabilities lie from 0 to 1. The highest logit wins, and the lowest risk."
        self.kind = steady(choice(tip, _UNSAID, *get_args(Kind)))
        self.scale = ScaleField(_UNSAID)
        self.slide = steady(choice("The column that names each slide's file."))
        self.patient = steady(choice("The column that says whose slide it is."))
        self.read = button("Read the table again", "Read it with these choices.", read)
        fields = self.truth, self.scores, self.kind, self.scale, self.slide, self.patient
        form(dict(zip(CAPTIONS.values(), fields, strict=True)) | {"": self.read}, self)

    def start_over(self, table: Path) -> None:
        """Forget the choices, and offer this table's headings."""
        self.scores.clear()
        self.kind.setCurrentIndex(0)
        self.scale.box.setCurrentIndex(0)
        self._offer([])
        job = as_job(partial(read_table, table, [*SLIDE, *PATIENT, TRUTH, *GRADE], []))
        # Reading the predictions fails likewise, and says why.
        self._worker.start(job, done=lambda found: self._offer(found.header), failed=lambda _: None)

    def options(self) -> dict[str, Any]:
        """For `read_predictions`. Raises ConfgradeError for a scale that cannot be read."""
        return {
            "truth": _chosen(self.truth),
            "scores": [name.strip() for name in self.scores.text().split(",") if name.strip()],
            "kind": _chosen(self.kind),
            "scale": self.scale.read(),
            "columns": Columns(slide=_chosen(self.slide), patient=_chosen(self.patient)),
        }

    def _offer(self, headings: list[str]) -> None:
        for box in self.truth, self.slide, self.patient:
            box.clear()
            box.addItems([_UNSAID, *filter(None, headings)])


def _chosen(box: QComboBox) -> str | None:
    return box.currentText() if box.currentIndex() > 0 else None
