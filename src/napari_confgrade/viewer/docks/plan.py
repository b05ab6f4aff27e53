"""The Train dock's form: what to learn from, and how."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_confgrade.cohorts.labels import Columns
from napari_confgrade.encoders.registry import ENCODERS
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.labelled import CohortFiles
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.pixel_size import check_mpp
from napari_confgrade.training.recipes import DEFAULT_ENCODER, RECIPES, Plan, choose_recipe
from napari_confgrade.viewer.docks.fields import (
    TABLES,
    PathField,
    ScaleField,
    form,
    line,
    number_in,
    steady,
)
from napari_confgrade.viewer.docks.plots import SMALL
from napari_confgrade.viewer.docks.widgets import (
    Text,
    ask_file,
    ask_folder,
    ask_new_file,
    button,
    choice,
    row,
)

CAPTIONS = {
    "--slides": "Folder",
    "--features": "Folder",
    "--scale": "Scale",
    "--encoder": "Encoder",
    "--mpp": "Pixel size",
    "--slide-column": "Slide column",
    "--grade-column": "Grade column",
    "--patient-column": "Patient column",
}
_SIZES = {
    "folds": "Into how many groups the patients are split, each validating the others.",
    "seeds": "Copies of the model trained in each fold. Ensemble spread takes at least 2.",
    "epochs": "The most times that a copy goes through the slides.",
    "holdout": "The share of patients, up to 0.5, set aside to test the finished model.",
}


class PlanPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.labels = PathField(
            "CSV or Excel table",
            "A table with a row for each slide: its file's name, its patient and its grade.",
            lambda then: ask_file(self, "Choose the table of labels", then, TABLES),
        )
        self.found = Text(style=SMALL)
        tip = "Features are slides that CLAM, TRIDENT or STAMP have already encoded."
        self.kind = steady(choice(tip, "Slides", "Features from another tool"))
        self.folder = PathField(
            "the table's folder",
            "The folder of slides or feature files, with its subfolders.",
            partial(ask_folder, self, "Choose the folder of slides or features"),
        )
        self.scale = ScaleField()
        tip = (
            "The network that looks at each tile. Larger ones are slower, and each is downloaded "
            "when first used. You may type any timm or Hugging Face name."
        )
        self.encoder = steady(choice(tip, *(record.name for record in ENCODERS)))
        self.encoder.setEditable(True)
        self.encoder.setCurrentText(DEFAULT_ENCODER)
        ask = partial(ask_folder, self, "Choose an encoder's folder", self._use_encoder)
        encoder = row(self.encoder, button("Folder…", "An encoder on this disk.", ask), stretch=0)
        tip = "Keep the default, unless you want Lubrano et al.'s published settings."
        self.recipe = steady(choice(tip, *RECIPES))
        self.out = PathField(
            "a new folder",
            "The new model's folder. Its name is the model's name.",
            partial(ask_new_file, self, "Name the new model's folder", "model"),
        )

        self.mpp = line("µm/px, as in the files", "For slides whose files state no pixel size.")
        self.columns = {
            name: line("by its heading", f"The heading of the table's {name} column.")
            for name in ("slide", "grade", "patient")
        }
        self.sizes = {name: line("", tip) for name, tip in _SIZES.items()}
        self.seed = line("0", "The same seed gives the same model again.")
        self._more = form(
            {"Pixel size": self.mpp}
            | {f"{name.capitalize()} column": field for name, field in self.columns.items()}
            | {name.capitalize(): field for name, field in self.sizes.items()}
            | {"Random seed": self.seed}
        )
        self.more = button("More settings", "Pixel size, columns, and sizes.", self._update)
        self.more.setCheckable(True)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        usual = {"Labels": self.labels, "Scale": self.scale, "Learn from": self.kind}
        usual |= {"Folder": self.folder, "Encoder": encoder, "Recipe": self.recipe}
        fields = form(usual | {"New model": self.out})
        fields.layout().insertRow(2, self.found)
        for part in fields, self.more, self._more:
            layout.addWidget(part)
        self.kind.currentIndexChanged.connect(self._update)
        self.recipe.currentIndexChanged.connect(self._update)
        self._update()

    def given_columns(self) -> Columns:
        slide, grade, patient = (field.text().strip() or None for field in self.columns.values())
        return Columns(slide, grade, patient)

    def read(self) -> tuple[CohortFiles, Path, Plan]:
        """The arguments of `train`. Raises ConfgradeError for a field that is empty or wrong."""
        labels, out = self.labels.path, self.out.path
        if not labels:
            raise ConfgradeError("There are no labels yet: choose their table.")
        if not out:
            raise ConfgradeError("The new model has no place yet: name a new folder for it.")
        folder, mpp = self.folder.path or labels.parent, number_in(self.mpp, "pixel size")
        slides, features = (None, folder) if self.kind.currentIndex() else (folder, None)
        settings = Settings(mpp=None if mpp is None else check_mpp(mpp))
        sizes = {name: number_in(field, name) for name, field in self.sizes.items()}
        seed = number_in(self.seed, "seed") or 0
        if seed % 1 or not 0 <= seed < 2**32:
            raise ConfgradeError(f"The seed cannot be {seed:g}: type a whole number, such as 0.")
        plan = Plan(
            scale=self.scale.read() or Plan().scale,
            recipe=choose_recipe(self.recipe.currentText(), **sizes),
            encoder=self.encoder.currentText().strip() or DEFAULT_ENCODER,
            seed=int(seed),
        )
        return CohortFiles(labels, slides, features, self.given_columns(), settings), out, plan

    def unfold_for(self, message: str) -> None:
        """Show the further settings if a message names one of them."""
        if "-column" in message or "--mpp" in message:
            self.more.setChecked(True)
            self._update()

    def _use_encoder(self, folder: Path) -> None:
        self.encoder.setCurrentText(str(folder))

    def _update(self) -> None:
        self._more.setVisible(self.more.isChecked())
        self.more.setText(f"{'▾' if self.more.isChecked() else '▸'} More settings")
        self.encoder.parentWidget().setEnabled(not self.kind.currentIndex())
        for name, field in self.sizes.items():
            field.setPlaceholderText(f"{getattr(RECIPES[self.recipe.currentText()], name):g}")
