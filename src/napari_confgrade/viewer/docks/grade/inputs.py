"""What goes into grading: the slide, the model, the pixel size and the tissue mask."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QSlider, QWidget

from napari_confgrade.api.arguments import missing
from napari_confgrade.api.importing import import_model
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.preferences import own_models
from napari_confgrade.models.folder import built_in_models, open_model
from napari_confgrade.models.purpose import describe_purpose, describe_record
from napari_confgrade.slides.pixel_size import parse_pixel_size
from napari_confgrade.viewer.docks.base import Panel, TaskPanel
from napari_confgrade.viewer.widgets.controls import (
    button,
    captioned,
    checkbox,
    choice,
    line,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.dialogs import ask_file, ask_folder
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.text import SMALL, ElidedText, Text, tooltip
from napari_confgrade.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model

OTHER_MODEL = "Another model's folder…"
IMPORT = "Import a classifier…"
_STEPS = 20  # of the sensitivity slider
DEVICES = {"Automatic": None, "Processor": "cpu", "NVIDIA GPU": "cuda", "Apple GPU": "mps"}
_ABOUT = "Import a tile classifier: a WSInfer folder, ONNX, TorchScript or tables of tile scores."
_HINTS = {"scale": "mildest, …, worst", "classes": "the file's, or the scale's"}


class InputPanel(Panel):
    def __init__(self, workspace: Workspace, run: QWidget) -> None:
        super().__init__(workspace)
        self.importing = ImportPanel(workspace)
        self.slide, self._unit = ElidedText(), ElidedText()
        ask = partial(ask_file, self, "Open a slide", workspace.worklist.open_slide)
        browse = button("Open…", "Open any slide or image.", ask)
        self.model = choice("")
        self.model.setPlaceholderText("Choose a model")
        self.model.activated.connect(self._choose_model)
        self.purpose = Text(style=SMALL)
        self._purposes: dict[str, str] = {}
        use = partial(setattr, self.session, "features")
        ask = partial(ask_folder, self, "Choose the folder of features", use)
        self.features = button("", "The folder of feature files that this model reads.", ask)

        self.mpp = line("unknown", tab_stop=False)
        self.mpp.setFixedWidth(66)
        self.mpp.editingFinished.connect(self._set_pixel_size)
        tip = "Show what counts as tissue (green) and as ink (black)."
        self.tissue = checkbox("Tissue", tip, partial(setattr, self.session, "show_tissue"))
        self.sensitivity = QSlider(Qt.Orientation.Horizontal, maximum=_STEPS, tracking=False)
        self.sensitivity.setToolTip(tooltip("Further right, paler tissue counts too."))
        self.sensitivity.valueChanged.connect(self._set_sensitivity)
        self.device = choice("Where the model runs.", *DEVICES)
        self.device.activated.connect(self._choose_device)

        rows = {
            "Slide": row(self.slide, browse, stretch=0),
            "Model": row(self.model, run, stretch=0),
            "Features": self.features,
            "Pixel size": row(self.mpp, self._unit, self.tissue, stretch=1),
            "Sensitivity": self.sensitivity,
            "Device": self.device,
        }
        fields = captioned(rows)
        self._form = fields.layout()
        self._form.insertRow(2, self.purpose)
        stack(fields, self.importing, into=self, spacing=4)
        self.follow(self._update_device, "device")
        self.follow(self._update_purpose, "result", "concealed")
        self.follow(self._update_model, "model", "features")
        self.follow(self._update_slide, "source", "slide", "settings", "show_tissue")

    def _update_model(self) -> None:
        model, folder = self.session.model, self.session.features
        in_use = [model.path] if model and not model.built_in else []
        addresses = list(dict.fromkeys(map(str, [*built_in_models(), *in_use, *own_models()])))
        self.model.clear()
        for address in addresses:
            self.model.addItem(Path(address).name, address)
        self.model.addItems([OTHER_MODEL, IMPORT])
        chosen = model and (model.info.name if model.built_in else str(model.path))
        self.model.setCurrentIndex(self.model.findData(chosen) if chosen else -1)
        job = partial(_describe_models, addresses)
        self.worker.start(job, done=self._take_purposes, failed=self.session.say)
        self._update_purpose()
        self.features.setText(folder.name.replace("&", "&&") if folder else "Choose their folder…")
        self._show_row(self.features, self.session.takes_features)
        self._show_row(self.mpp.parentWidget(), not self.session.whole_image)

    def _take_purposes(self, purposes: dict[str, str]) -> None:
        self._purposes = purposes
        for address, purpose in purposes.items():
            index = self.model.findData(address)
            self.model.setItemData(index, tooltip(purpose), Qt.ItemDataRole.ToolTipRole)
        self._update_purpose()

    def _update_purpose(self) -> None:
        """Show what the chosen model is for. Once a result is shown, only its tooltip says so."""
        purpose = self._purposes.get(self.model.currentData(), "")
        self.model.setToolTip(tooltip(purpose or "The model that grades."))
        self.purpose.setText("" if self.session.shown else purpose)

    def _update_device(self) -> None:
        names = {device: name for name, device in DEVICES.items()}
        self.device.setCurrentText(names.get(self.session.device, ""))

    def _choose_device(self) -> None:
        self.session.device = DEVICES[self.device.currentText()]

    def _update_slide(self) -> None:
        session, mpp = self.session, self.session.mpp
        slide = session.slide
        self.slide.setText(session.source.name if session.source else "none")
        self.mpp.setText(f"{mpp:.4g}" if mpp else "")
        source = ", yours" if mpp and slide and mpp != slide.mpp else ""
        self._unit.setText(f"µm/px{source}")
        stated = f"{slide.stated_mpp:.4g} µm/px" if slide and slide.stated_mpp else "none"
        tip = f"About 0.25 for a 40× scan and 0.5 for 20×. The file states {stated}."
        self.mpp.setToolTip(tooltip(tip))
        for control in self.mpp, self.tissue, self.sensitivity:
            control.setEnabled(slide is not None)
        with QSignalBlocker(self.sensitivity):
            self.sensitivity.setValue(round(_STEPS * session.sensitivity))
        self.tissue.setChecked(session.show_tissue)
        self._show_row(self.sensitivity, session.show_tissue)

    def _show_row(self, field: QWidget, visible: bool) -> None:
        field.setVisible(visible)
        self._form.labelForField(field).setVisible(visible)

    def _choose_model(self, index: int) -> None:
        if name := self.model.itemData(index):
            self.workspace.grading.use_model(name)
            self.workspace.grading.prepare()
        elif self.model.itemText(index) == IMPORT:
            self.importing.offer()
        else:
            ask_folder(self, "Choose a model's folder", self.workspace.grading.use_model)
        self._update_model()

    def _set_sensitivity(self, step: int) -> None:
        self.workspace.slides.change_settings(sensitivity=step / _STEPS)

    def _set_pixel_size(self) -> None:
        if not self.mpp.isModified():
            return
        text = self.mpp.text().strip()
        try:
            mpp = parse_pixel_size(text) if text else None
        except ConfgradeError as error:
            self.session.say(error.message)
        else:
            self.workspace.slides.change_settings(mpp=mpp, override_mpp=mpp is not None)
        self._update_slide()


def _describe_models(addresses: list[str]) -> dict[str, str]:
    known = {}
    for address in addresses:
        try:
            model = open_model(address)
            known[address] = f"{describe_purpose(model.info)} {describe_record(model)}"
        except ConfgradeError as error:
            known[address] = error.message
    return known


class ImportPanel(Panel):
    """A form that runs `import_model`. Hidden until Import is picked in the list of models."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        shown = "source", "scale", "classes", "mpp", "out"
        more = "tile_size", "mean", "std", "outputs"
        self.form = form = Form(import_model, shown, more, mpp="the file's", **_HINTS)
        form["source"].add_picker("File…", ask_file, "An ONNX or TorchScript file, or a table")
        form["source"].add_picker("Folder…", ask_folder, "A WSInfer model, or tables of scores")
        self.status, self.job = Text(), TaskPanel(workspace, form)
        self.start = button("Import", "A TorchScript file is a program, and is run.", self._run)
        close = button("Close", "Put this form away.", self.hide)
        self._inputs = stack(form, self.start)
        stack(self.status, self._inputs, self.job, close, into=self)
        self.hide()

    def offer(self) -> None:
        self.status.setText(_ABOUT)
        self._inputs.show()
        self.show()

    def _run(self) -> None:
        settings = self.form.read()
        if "out" in settings:
            self.job.task.start(partial(import_model, **settings), self._done)
        else:  # the model would be gone with this window
            self.job.task.stop(missing("out").message)

    def _done(self, model: "Model") -> None:
        self.workspace.grading.use_model(model.folder)
        self._inputs.hide()  # the notices stay in view, since they say what was assumed
        self.status.setText(f"{model.info.name} is imported and in use, on probation.")
