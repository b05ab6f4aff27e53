"""The Train dock's form: what to learn from, and how."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.encoders.registry import ENCODERS
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.pixel_size import check_mpp
from napari_confgrade.training.recipes import DEFAULT_ENCODER, RECIPES, Plan, choose_recipe
from napari_confgrade.viewer.widgets.basic import (
    Text,
    ask_file,
    ask_folder,
    ask_new_file,
    button,
    choice,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.fields import (
    TABLES,
    PathField,
    ScaleField,
    form,
    line,
    number_in,
    steady,
)
from napari_confgrade.viewer.widgets.plots import SMALL

_KINDS = "Slides", "Features from another tool", "Images in a folder per grade"
_SLIDES, _FEATURES, _SORTED = range(3)
_SIZES = {
    "folds": ("Folds", "The groups into which patients are split. Each validates the others."),
    "seeds": ("Copies per fold", "Separately trained members. Ensemble spread takes at least 2."),
    "epochs": ("Epochs", "The most times that a member goes through the slides."),
    "views": ("Views", "Encodings of each slide, restained after the first. One is quickest."),
    "holdout": ("Hold-out", "The share of patients, up to 0.5, kept to test the finished model."),
}
CAPTIONS = {"slides": "Folder", "features": "Folder", "out": "New model", "seed": "Random seed"}
CAPTIONS |= {name: caption for name, (caption, _) in _SIZES.items()}
_FOLDED = {"mpp", "slide_column", "grade_column", "patient_column", "seed", *_SIZES}


class PlanPanel(QWidget):
    cohort_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.labels = PathField(
            "CSV or Excel table",
            "A table with a row for each slide: its file's name, its patient and its grade.",
            lambda then: ask_file(self, "Choose the table of labels", then, TABLES),
        )
        self.corrections = PathField(
            "none",
            "The labels.csv that the Worklist exported. Its grades replace the table's, and its "
            "other slides are added.",
            lambda then: ask_file(self, "Choose the exported labels", then, TABLES),
        )
        self.found = Text(style=SMALL)
        tip = (
            "Features are slides that CLAM, TRIDENT or STAMP have already encoded. "
            "Images that are sorted as grade/patient/image need no table."
        )
        self.kind = steady(choice(tip, *_KINDS))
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
        tip = "Keep the default, unless you want a paper's settings. carneiro grades single images."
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
        self.sizes = {name: line("", tip) for name, (_, tip) in _SIZES.items()}
        self.seed = line("0", "The same seed gives the same model again.")
        self._more = form(
            {"Pixel size": self.mpp}
            | {f"{name.capitalize()} column": field for name, field in self.columns.items()}
            | {_SIZES[name][0]: field for name, field in self.sizes.items()}
            | {"Random seed": self.seed}
        )
        self.more = button("More settings", "Pixel size, columns, and sizes.", self._update)
        self.more.setCheckable(True)

        usual = {"Learn from": self.kind, "Labels": self.labels, "Folder": self.folder}
        usual |= {
            "Corrections": self.corrections,
            "Scale": self.scale,
            "Encoder": encoder,
            "Recipe": self.recipe,
        }
        fields = form(usual | {"New model": self.out})
        fields.layout().insertRow(5, self.found)
        stack(fields, self.more, self._more, into=self, spacing=6)
        for chooser in self.labels, self.folder, self.corrections, self.scale:
            chooser.changed.connect(self.cohort_changed)
        for field in self.columns.values():
            field.editingFinished.connect(self.cohort_changed)
        self.kind.currentIndexChanged.connect(self.cohort_changed)
        self.kind.currentIndexChanged.connect(self._update)
        self.recipe.currentIndexChanged.connect(self._update)
        self._update()

    def cohort(self) -> CohortFiles | None:
        """None until there are labels. Raises ConfgradeError for a wrong pixel size."""
        kind, labels, folder = self.kind.currentIndex(), self.labels.path, self.folder.path
        mpp = number_in(self.mpp, "pixel size")
        settings = Settings(mpp=None if mpp is None else check_mpp(mpp))
        files = partial(CohortFiles, settings=settings, corrections=self.corrections.path)
        if kind == _SORTED:
            return files(folder) if folder else None
        if not labels:
            return None
        slide, grade, patient = (field.text().strip() or None for field in self.columns.values())
        slides, features = (folder, None) if kind == _SLIDES else (None, folder or labels.parent)
        return files(labels, slides, features, Columns(slide, grade, patient))

    def read(self) -> tuple[CohortFiles, Path, Plan]:
        """The arguments of `train`. Raises ConfgradeError for a field that is empty or wrong."""
        if not (files := self.cohort()):
            raise ConfgradeError("There are no labels yet: choose their table or folder.")
        if not (out := self.out.path):
            raise ConfgradeError("The new model has no place yet: name a new folder for it.")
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
        return files, out, plan

    def unfold_for(self, message: str) -> None:
        """Show the further settings if a message names one of them."""
        if isinstance(message, Message) and _FOLDED.intersection(message.settings):
            self.more.setChecked(True)
            self._update()

    def _use_encoder(self, folder: Path) -> None:
        self.encoder.setCurrentText(str(folder))

    def _update(self) -> None:
        self._more.setVisible(self.more.isChecked())
        self.more.setText(f"{'▾' if self.more.isChecked() else '▸'} More settings")
        self.encoder.parentWidget().setEnabled(self.kind.currentIndex() != _FEATURES)
        has_table = self.kind.currentIndex() != _SORTED
        self.labels.setEnabled(has_table)
        self.folder.line.setPlaceholderText("the table's folder" if has_table else "")
        for name, field in self.sizes.items():
            field.setPlaceholderText(f"{getattr(RECIPES[self.recipe.currentText()], name):g}")
