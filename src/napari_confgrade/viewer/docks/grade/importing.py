"""Importing a tile classifier, from the model chooser."""

from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QWidget

from napari_confgrade.api.arguments import missing
from napari_confgrade.api.importing import import_model
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.viewer.widgets.basic import (
    Alert,
    Text,
    ask_file,
    ask_folder,
    button,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.running import RunningJob
from napari_confgrade.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model

_ABOUT = "Import a tile classifier: a WSInfer folder, ONNX, TorchScript or tables of tile scores."
_HINTS = {
    "scale": "mildest, …, worst",
    "classes": "the file's, or the scale's",
    "mpp": "the file's",
}


class ImportPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        shown, more = (
            ["source", "scale", "classes", "mpp", "out"],
            ["tile_size", "mean", "std", "outputs"],
        )
        self.form = form = Form(import_model, shown, more, hints=_HINTS)
        form["source"].add_picker("File…", ask_file, "An ONNX or TorchScript file, or a table")
        form["source"].add_picker("Folder…", ask_folder, "A WSInfer model, or tables of scores")
        self.message, self.job = Alert(), RunningJob(workspace, form.explain, self._complain)
        self.start = button("Import", "A TorchScript file is a program, and is run.", self._run)
        self.close = button("Close", "Put this form away.", self.hide)
        self._inputs = stack(Text(_ABOUT), form, self.start)
        stack(self._inputs, self.message, self.job, row(self.close), into=self)
        self.hide()

    def offer(self) -> None:
        self._inputs.show()
        self.message.setText("")
        self.show()

    def _run(self) -> None:
        try:
            settings = self.form.read()
            if "out" not in settings:  # the model would be gone with this window
                raise missing("out")
        except ConfgradeError as error:
            self._complain(error.message)
            return
        self.message.setText("")
        self.job.start(partial(import_model, **settings), self._done)

    def _done(self, model: "Model") -> None:
        """The notices stay in view: they say what was assumed."""
        self._workspace.grading.use_model(model.folder)
        self._inputs.hide()
        self.message.setText(f"{model.info.name} is imported and in use, on probation.")

    def _complain(self, message: str) -> None:
        self.message.setText(self.form.explain(message))
