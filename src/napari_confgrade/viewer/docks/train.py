"""The Train dock: a new model from labelled slides."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QAbstractItemView, QCheckBox, QListWidget, QWidget

from napari_confgrade.api.training import train
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.encoders.registry import own_mpp
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training.recipes import DEFAULT_ENCODER
from napari_confgrade.viewer.controllers.training import (
    TablePreview,
    TrainingController,
    preview_table,
)
from napari_confgrade.viewer.docks.base import Dock, TaskPanel
from napari_confgrade.viewer.widgets.controls import button, row, stack
from napari_confgrade.viewer.widgets.dialogs import ask_file, ask_folder, open_in_browser
from napari_confgrade.viewer.widgets.form import COLUMNS, Form
from napari_confgrade.viewer.widgets.text import SMALL, Text
from napari_confgrade.wording import counted

_EMPTY = (
    "Train a model on your own slides. It takes a table with each slide's name, patient and "
    "grade, for at least 10 patients. Nothing needs outlining."
)
_CANCELLED = "Cancelled. With the same settings, Train goes on where it stopped."
_EVERYDAY = "labels", "slides", "features", "corrections", "scale", "encoder", "tile_mpp"
_SIZES = "folds", "seeds", "epochs", "views", "holdout"
_SHOWN = *_EVERYDAY, "split_by", "recipe", "out"
_LAYOUT = "slide_table", "sheet", "subfolders", *COLUMNS, "fold_column", "split_column", "splits"
_MORE = *_LAYOUT, "outlines", "mpp", "override_mpp", "loss", *_SIZES, "seed"
_COHORT_OPTIONS = "labels", "slides", "features", "corrections", "scale", *_LAYOUT
_TYPING_MS = 400
_MOST_IN_VIEW = 8


class TrainDock(Dock):
    """A form that runs `train`. Closing the dock cancels the training, which can be resumed."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        workspace, loop = self.workspace, self.workspace.loop
        self.training = TrainingController(workspace.worklist, self.worker)
        self._counting = loop.worker(self)
        self._typing = QTimer(self, singleShot=True, interval=_TYPING_MS, timeout=self._count)
        hints = dict.fromkeys((*_SIZES, "loss"), "the recipe's")
        self.form = form = Form(train, _SHOWN, _MORE, scale="from the labels", **hints)
        form["labels"].add_picker("Folder…", ask_folder, "Images in a folder for each grade")
        form["scale"].add_picker("File…", ask_file, "A scale with costs of its own, as JSON")
        form["encoder"].add_picker("Folder…", ask_folder, "An encoder on this disk")
        self.order, self.job = GradeOrder(), TaskPanel(workspace, form, self.training.task)
        self.found, self.status, self.summary = Text(style=SMALL), Text(), Text(style=SMALL)
        self.start = button("Train", "Start training. You can go on working meanwhile.", self._run)
        self.report = button("Open the report", "The validation, in your browser.", self._report)
        self.use = button("Use this model", "Grade slides with the new model.", self._use)
        self.second_look = button("", "Open those slides in the Worklist.", self._look_again)
        self._finished = stack(self.summary, row(self.report, self.use), self.second_look)
        work = self.start, self.status, self._finished, self.job
        self.fill(Text(_EMPTY), form, self.order, self.found, *work)

        form.follow_labels(loop.worker(self))
        form.edited.connect(self._edited)
        self.order.changed.connect(self._count)
        self.job.cancel.clicked.connect(lambda: self.status.setText(_CANCELLED))
        self.listen(self._update, self.training.task.changed)
        self._edited("encoder")
        self._update()

    @property
    def _settings(self) -> dict[str, Any]:
        return self.form.read() | ({"scale": self.order.scale} if self.order.chosen else {})

    def _edited(self, name: str) -> None:
        if name == "encoder":
            own = None
            with suppress(ConfgradeError):  # training will say what is wrong with it
                own = own_mpp(self.form["encoder"].value or DEFAULT_ENCODER)
            hint = f"{own:g}, the encoder's own" if own else f"{Tiling().mpp:g}"
            self.form["tile_mpp"].line.setPlaceholderText(hint)
        if name in ("labels", "scale", "grade_column", "sheet"):
            self.order.chosen = None
            self.order.unordered.setChecked(False)
        if name in _COHORT_OPTIONS:
            self._counting.cancel()
            self.found.setText("")
            self._typing.start()

    def _count(self) -> None:
        """Preview the label table in the background: count its slides, patients and grades."""
        if self.form["labels"].value and not self.training.task.progress:
            job = partial(preview_table, self._settings, named=bool(self.form["scale"].value))
            self._counting.start(job, done=self._counted, failed=self.training.task.stop)

    def _counted(self, found: TablePreview) -> None:
        self.found.setText(found.counts)
        self.order.offer(found.grades, settled=not found.problem)
        self.training.task.stop(found.problem)

    def _run(self) -> None:
        self._typing.stop()
        self._counting.cancel()
        self.training.start(self._settings)

    def _update(self) -> None:
        model, task = self.training.trained, self.training.task
        self.start.setVisible(task.progress is None)
        self.order.setEnabled(task.progress is None)
        self._finished.setVisible(model is not None)
        self.status.setText("")
        if model:
            self.status.setText(f"{model.info.name} is trained. Intervals are 95%, by patient.")
            self.summary.setText(task.summary.stage)
            doubted = model.validation.metrics["contradicted"] if model.validation else 0
            self.second_look.setText(f"Look again at {counted(doubted, 'label')}")
            self.second_look.setVisible(bool(doubted and model.encoder))

    def _look_again(self) -> None:
        if model := self.training.trained:
            self.workspace.worklist.open([model.folder.second_look_path])
            self.bring_forward("Worklist")

    def _report(self) -> None:
        model = self.training.trained
        if model and not open_in_browser(model.folder.report_path):
            said = f"No browser could be started: open {model.folder.report_path} yourself."
            self.status.setText(said)

    def _use(self) -> None:
        if model := self.training.trained:
            self.workspace.grading.use_model(model.folder)
            self.status.setText(f"{model.info.name} is now the model in use.")


class GradeOrder(QWidget):
    """A list of grades to drag into order. `chosen` is None until the user sorts or confirms."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.chosen: tuple[str, ...] | None = None
        self.list = QListWidget()
        self.list.setDragDropMode(QAbstractItemView.DragDropMode.InternalMove)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.model().rowsMoved.connect(self._choose)
        self.up = button("▲", "Make the selected grade milder.", lambda: self._move(-1))
        self.down = button("▼", "Make the selected grade worse.", lambda: self._move(1))
        self.confirm = button("This order", "The grades are in order.", self._choose)
        heading = Text("The table's grades. Drag them into order, the mildest on top.", style=SMALL)
        self.unordered = QCheckBox("No order")
        self.unordered.setToolTip("No class is worse than another, and all mistakes cost the same.")
        self.unordered.clicked.connect(self._choose)
        buttons = stack(self.up, self.down, self.confirm)
        stack(heading, row(self.list, buttons, stretch=0), self.unordered, into=self)
        self.hide()

    @property
    def scale(self) -> tuple[str, ...] | Scale | None:
        """The chosen grades, as `train` takes them."""
        if self.unordered.isChecked():
            return Scale.model_validate({"grades": self.chosen, "ordered": False})
        return self.chosen

    def offer(self, grades: Sequence[str], *, settled: bool) -> None:
        self.list.clear()
        self.list.addItems(grades)
        rows = min(len(grades), _MOST_IN_VIEW)
        self.list.setFixedHeight(max(rows * self.list.sizeHintForRow(0) + 8, 72))
        self.confirm.setVisible(not settled)
        self.setVisible(bool(grades))

    def _move(self, by: int) -> None:
        place = self.list.currentRow()
        if place >= 0 and 0 <= place + by < self.list.count():
            self.list.insertItem(place + by, self.list.takeItem(place))
            self.list.setCurrentRow(place + by)
            self._choose()

    def _choose(self, *_: object) -> None:
        self.chosen = tuple(self.list.item(place).text() for place in range(self.list.count()))
        self.changed.emit()
