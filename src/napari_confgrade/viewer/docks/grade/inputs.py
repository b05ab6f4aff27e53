"""What goes into grading: the slide, the model, the pixel size and the tissue mask."""

from pathlib import Path

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QSlider, QWidget
from superqt import QElidingLabel

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.preferences import own_models
from napari_confgrade.models.folder import built_in_models
from napari_confgrade.slides.pixel_size import parse_pixel_size
from napari_confgrade.viewer.docks.grade.purposes import Purposes
from napari_confgrade.viewer.widgets.basic import ask_file, ask_folder, button, choice, row, tooltip
from napari_confgrade.viewer.widgets.dock import follow
from napari_confgrade.viewer.workspace import Workspace

OTHER_MODEL = "Another model's folder…"
IMPORT = "Import a classifier…"
DEVICES = {"The best": None, "Processor": "cpu", "NVIDIA GPU": "cuda", "Apple GPU": "mps"}


class InputPanel(QWidget):
    import_wanted = Signal()

    def __init__(self, workspace: Workspace, run: QWidget) -> None:
        super().__init__()
        self._workspace, self._session = workspace, workspace.session
        self.slide = QElidingLabel()
        self.slide.setTextFormat(Qt.TextFormat.PlainText)
        self.slide.setMinimumWidth(1)
        open_slide = workspace.worklist.open_slide
        browse = button(
            "Open…", "Open any slide or image.", lambda: ask_file(self, "Open a slide", open_slide)
        )
        self.model = choice("")
        self.purpose = Purposes(workspace, self.model)
        self.model.setPlaceholderText("Choose a model")
        self.model.activated.connect(self._choose_model)
        self.features = button(
            "", "The folder of feature files that this model reads.", self._choose_features
        )
        self.mpp = QLineEdit()
        self.mpp.setPlaceholderText("unknown")
        self.mpp.setFixedWidth(66)
        self.mpp.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.mpp.editingFinished.connect(self._set_pixel_size)
        self.tissue = QCheckBox("Tissue")
        self.tissue.setToolTip(tooltip("Show what counts as tissue (green) and as ink (black)."))
        self.tissue.toggled.connect(lambda on: setattr(self._session, "show_tissue", on))
        self.sensitivity = QSlider(Qt.Orientation.Horizontal)
        self.sensitivity.setRange(0, 20)
        self.sensitivity.setTracking(False)
        self.sensitivity.setToolTip(tooltip("Further right, paler tissue counts too."))
        self.sensitivity.valueChanged.connect(
            lambda n: workspace.slides.change_settings(sensitivity=n / 20)
        )
        self._unit, self.ran_on = QElidingLabel(), QElidingLabel()
        self.ran_on.setTextFormat(Qt.TextFormat.PlainText)
        self.device = choice("Where the model runs.", *DEVICES)
        self.device.activated.connect(self._choose_device)

        self._form = form = QFormLayout(self)
        form.setContentsMargins(0, 0, 0, 0)
        form.setVerticalSpacing(3)
        form.addRow("Slide", row(self.slide, browse, stretch=0))
        form.addRow("Model", row(self.model, run, stretch=0))
        form.addRow(self.purpose)
        form.addRow("Features", self.features)
        form.addRow("Pixel size", row(self.mpp, self._unit, self.tissue, stretch=1))
        form.addRow("Sensitivity", self.sensitivity)
        form.addRow("Device", devices := row(self.device, self.ran_on, stretch=1))
        devices.layout().setStretch(0, 1)
        follow(self, self._session, self._update_device, "device", "result")
        follow(self, self._session, self._update_model, "model", "features")
        follow(
            self, self._session, self._update_slide, "source", "slide", "settings", "show_tissue"
        )

    def _update_model(self) -> None:
        model, folder = self._session.model, self._session.features
        self.model.clear()
        for name in built_in_models():
            self.model.addItem(name, name)
        in_use = [model.path] if model and not model.built_in else []
        for path in dict.fromkeys([*in_use, *own_models()]):
            self.model.addItem(path.name, str(path))
        self.model.addItems([OTHER_MODEL, IMPORT])
        chosen = model and (model.info.name if model.built_in else str(model.path))
        self.model.setCurrentIndex(self.model.findData(chosen) if chosen else -1)
        self.purpose.describe()
        self.features.setText(folder.name.replace("&", "&&") if folder else "Choose their folder…")
        self._show_row(self.features, bool(model and model.info.encoder.kind == "features"))
        self._show_row(self.mpp.parentWidget(), not (model and model.info.whole_image))

    def _update_device(self) -> None:
        session = self._session
        names = {device: name for name, device in DEVICES.items()}
        self.device.setCurrentText(names.get(session.device, ""))
        self.ran_on.setText(f"{session.result.provenance.runtime}" if session.result else "")

    def _choose_device(self) -> None:
        self._session.device = DEVICES[self.device.currentText()]

    def _update_slide(self) -> None:
        session, mpp = self._session, self._session.mpp
        slide = session.slide
        self.slide.setText(session.source.name if session.source else "none")
        self.mpp.setText(f"{mpp:.4g}" if mpp else "")
        source = ", yours" if mpp and slide and mpp != slide.mpp else ""
        self._unit.setText(f"µm/px{source}")
        stated = f"{slide.stated_mpp:.4g} µm/px" if slide and slide.stated_mpp else "none"
        self.mpp.setToolTip(
            tooltip(f"About 0.25 for a 40× scan and 0.5 for 20×. The file states {stated}.")
        )
        for control in self.mpp, self.tissue, self.sensitivity:
            control.setEnabled(slide is not None)
        with QSignalBlocker(self.sensitivity):
            self.sensitivity.setValue(round(20 * session.sensitivity))
        self._show_row(self.sensitivity, session.show_tissue)

    def _show_row(self, field: QWidget, visible: bool) -> None:
        field.setVisible(visible)
        self._form.labelForField(field).setVisible(visible)

    def _choose_model(self, index: int) -> None:
        if name := self.model.itemData(index):
            self._workspace.grading.use_model(name)
        elif self.model.itemText(index) == IMPORT:
            self.import_wanted.emit()
        else:
            ask_folder(self, "Choose a model's folder", self._workspace.grading.use_model)
        self._update_model()

    def _choose_features(self) -> None:
        def use(folder: Path) -> None:
            self._session.features = folder

        ask_folder(self, "Choose the folder of features", use)

    def _set_pixel_size(self) -> None:
        if not self.mpp.isModified():
            return
        text = self.mpp.text().strip()
        try:
            mpp = parse_pixel_size(text) if text else None
        except ConfgradeError as error:
            self._session.say(error.message)
        else:
            self._workspace.slides.change_settings(mpp=mpp, override_mpp=mpp is not None)
        self._update_slide()
        self.mpp.clearFocus()
