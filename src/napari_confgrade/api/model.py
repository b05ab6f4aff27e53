"""The public Model class, and loading one."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from napari_confgrade.api import grading
from napari_confgrade.api.arguments import (
    Address,
    Device,
    Folder,
    ModelLike,
    Mpp,
    NewPath,
    Share,
    checked,
    conflict,
)
from napari_confgrade.api.bag import Bag
from napari_confgrade.api.inputs import folder_of
from napari_confgrade.api.result import Result
from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.confidence.summary import FlagSummary
from napari_confgrade.errors import SlideError
from napari_confgrade.evaluation.job import Evaluation
from napari_confgrade.evaluation.runs import DESCRIPTION, open_run, run_of_model
from napari_confgrade.grading import likeness
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.card import model_facts
from napari_confgrade.models.description import DISCLAIMER, Adaptation
from napari_confgrade.models.folder import HOLDOUT
from napari_confgrade.models.writing import copy_model
from napari_confgrade.progress import OnProgress, finish, ignore
from napari_confgrade.records import wrong
from napari_confgrade.results.result import Settings
from napari_confgrade.tables.frames import data_frame
from napari_confgrade.wording import html_card

if TYPE_CHECKING:
    from pandas import DataFrame


class Model(Grader):
    """A model that is ready to grade, from `load_model`, `train`, `adapt` or `calibrate`."""

    calibration: FlagSummary | None = None
    """Flag counts and error rates on the calibration cohort. Only `calibrate` sets it."""

    grade_all = grading.grade_all

    @checked
    def grade(
        self,
        path: "str | Path | Bag",
        *,
        mpp: Mpp | None = None,
        override_mpp: bool = False,
        features: Folder | None = None,
        outlines: bool = False,
        every_tile: bool = False,
        sensitivity: Share | None = None,
        on_progress: OnProgress = ignore,
    ) -> Result:
        """Grade one slide. Raises SlideError if it cannot or should not be graded.

        Args:
            path: A slide, a feature file, or a Bag.
            mpp: µm/px, for a slide that states none or a wrong one.
            override_mpp: Use that µm/px even where the file has its own.
            features: The slide's feature file, or a folder with it.
            outlines: Also grade each region that is outlined in a file beside the slide.
            every_tile: Encode every tile in full, even those that screening finds plainly benign.
            sensitivity: Tissue detection, from 0 to 1. Higher finds paler tissue.
            on_progress: Called with each step, in place of the progress bar.
        """
        given = Settings(
            mpp=mpp,
            override_mpp=override_mpp,
            sensitivity=sensitivity,
            outlines=outlines,
            every_tile=every_tile,
        )
        if not isinstance(path, Bag):
            return Result.of(finish(self.steps(self._source(path, features), given), on_progress))
        if features or given != Settings():
            raise conflict("A bag is encoded already: drop --mpp and every other option.")
        if self.info.whole_image and len(path) > 1:
            said = f"This model takes one vector for an image, and {path.name} has {len(path)}."
            raise SlideError(said, "mismatch", code="bag_mismatch")
        return Result.of(self.result_of(path, path.name))

    @checked
    def embed(
        self,
        path: Address,
        *,
        mpp: Mpp | None = None,
        override_mpp: bool = False,
        features: Folder | None = None,
        sensitivity: Share | None = None,
        on_progress: OnProgress = ignore,
    ) -> Bag:
        """Encode a slide into tile vectors and positions. Options and errors are as in `grade`."""
        source = self._source(path, features)
        given = Settings(mpp=mpp, override_mpp=override_mpp, sensitivity=sensitivity)
        return Bag.of(finish(self.bag_of(source, given), on_progress), source.name)

    def _source(self, path: str | Path, features: Path | None) -> Source:
        if not isinstance(path, str | os.PathLike):
            raise wrong("path", path, "it should be one path or a Bag; for several, use grade_all")
        takes_features = self.info.encoder.kind == "features"
        if takes_features and Path(path).is_dir() and features in (None, Path(path)):
            raise wrong("path", str(path), "give one feature file in it, or use grade_all")
        return source_of(os.path.expanduser(path), features)  # noqa: PTH111 (it may be a URL)

    def similar_tiles(self, result: Result) -> "DataFrame":
        """The labelled tiles that are most like the result's deciding tiles, with their grades.

        It is empty unless the model was trained or adapted on this machine.
        """
        return data_frame(likeness.similar_rows(self, result), likeness.COLUMNS)

    @property
    def adaptation(self) -> Adaptation | None:
        """If `adapt` made it: its parent, and how many slides it got right before and after."""
        return self.info.adaptation

    @property
    def validation(self) -> Evaluation | None:
        """Its cross-validation metrics and predictions, or None if its folder holds no report."""
        if not self.folder.validated:
            return None
        return Evaluation.read(self.folder.path, run_of_model(self.folder))

    @property
    def holdout(self) -> Evaluation | None:
        """Its metrics and predictions on the held-out test patients, or None if there are none."""
        folder = self.folder.private / HOLDOUT
        if not (folder / DESCRIPTION).is_file():
            return None
        tested = open_run(folder)
        return Evaluation.read(folder, tested) if tested.info.model_id == self.info.id else None

    @checked
    def save(self, out: NewPath) -> "Model":
        """Copy the model into a new folder, and return the copy. Nothing is ever replaced."""
        return Model(copy_model(self.refresh(), out), **self.options)

    def __dir__(self) -> list[str]:
        """Hide the internal methods of Grader from tab completion."""
        steps = vars(Grader).keys() - {"grades"}
        return [name for name in super().__dir__() if name not in steps or name.startswith("_")]

    def _repr_html_(self) -> str:
        facts = model_facts(self.info) | {"Folder": self.folder.path}
        return html_card(self.info.name, facts, filter(None, [self.info.about, DISCLAIMER]))


@checked
def load_model(model: ModelLike, *, device: Device | None = None, exact: bool = False) -> Model:
    """Load a model. Raises ModelError.

    Args:
        model: A model's folder, or a built-in model such as "demo".
        device: "cpu", "cuda", "cuda:1" or "mps". By default, the best.
        exact: Plain fp32 PyTorch: slower, for reference.
    """
    return Model(folder_of(model), device=device, exact=exact)
