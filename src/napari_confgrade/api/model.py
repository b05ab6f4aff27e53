"""A model, as Python gets it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from napari_confgrade.api import grading, groups
from napari_confgrade.api.bag import Bag
from napari_confgrade.api.calling import public, run
from napari_confgrade.api.display import html_card
from napari_confgrade.api.evaluation import Evaluation
from napari_confgrade.api.loading import folder_of
from napari_confgrade.api.result import Result
from napari_confgrade.api.settings import Address, OnProgress, about, conflict, wrong
from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.confidence.summary import Summary
from napari_confgrade.errors import SlideError
from napari_confgrade.evaluation.runs import DESCRIPTION, open_run, run_of_model
from napari_confgrade.grading import likeness
from napari_confgrade.grading.grader import Grader
from napari_confgrade.messages import Message
from napari_confgrade.models.card import model_facts
from napari_confgrade.models.description import DISCLAIMER, Adaptation
from napari_confgrade.models.folder import (
    HOLDOUT,
    copy_model,
)
from napari_confgrade.results.result import Settings
from napari_confgrade.tables.frames import data_frame

if TYPE_CHECKING:
    from pandas import DataFrame


class _SlideSettings(groups.PixelOptions):
    path: Annotated[Address, about("Slide", "A slide, or a feature file.")]
    features: groups.Features = None
    sensitivity: groups.Sensitivity = None


class _LoadSettings(groups.DeviceOptions):
    model: groups.ChosenModel


class Model(Grader):
    """A model that is ready to grade, from `load_model`, `train`, `adapt` or `calibrate`."""

    calibration: Summary | None = None
    """How it flags the cohort that it was fitted to, if `calibrate` returned it."""

    grade_all = grading.grade_all

    @public
    def grade(
        self,
        path: str | Path | Bag,
        *,
        mpp: float | None = None,
        override_mpp: bool = False,
        features: str | Path | None = None,
        sensitivity: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Grade one slide. Raises SlideError if it cannot or should not be graded.

        Args:
            path: A slide, a feature file, or a Bag.
            mpp: µm/px, for a slide that states none or a wrong one.
            override_mpp: Use the given µm/px even where the file has its own.
            features: The slide's feature file, or a folder with it.
            sensitivity: 0 to 1; higher finds paler tissue.
            on_progress: Called with each step, in place of the display.
        """
        if isinstance(path, Bag):
            if override_mpp or (mpp, features, sensitivity) != (None, None, None):
                raise conflict(
                    "A bag is encoded already: "
                    "drop {mpp}, {override_mpp}, {features} and {sensitivity}."
                )
            if self.info.whole_image and len(path) > 1:
                template = "This model takes one vector for a whole image, and {name} has {count}."
                message = Message("bag_mismatch", template, name=path.name, count=len(path))
                raise SlideError(message, "mismatch")
            return Result.of(self.result_of(path, path.name))
        slide = _slide(path, mpp, override_mpp, features, sensitivity, on_progress)
        if (
            self.info.encoder.kind == "features"
            and Path(path).is_dir()
            and features in (None, path)
        ):
            raise wrong("path", str(path), "give one feature file in it, or use grade_all")
        return Result.of(run(self.steps(*slide), on_progress))

    @public
    def embed(
        self,
        path: str | Path,
        *,
        mpp: float | None = None,
        override_mpp: bool = False,
        features: str | Path | None = None,
        sensitivity: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Bag:
        """A slide's tile vectors and their positions. The options and errors are `grade`'s."""
        source, settings = _slide(path, mpp, override_mpp, features, sensitivity, on_progress)
        return Bag.of(run(self.bag_of(source, settings), on_progress), source.name)

    def similar_tiles(self, result: Result) -> "DataFrame":
        """The labelled tiles that are most like the result's deciding tiles, with their grades.

        It is empty unless the model was trained or adapted on this machine.
        """
        return data_frame(likeness.similar_rows(self, result), likeness.COLUMNS)

    @property
    def adaptation(self) -> Adaptation | None:
        """Its parent, and how many labels were right before and after, if `adapt` made it."""
        return self.info.adaptation

    @property
    def validation(self) -> Evaluation | None:
        """The out-of-fold figures of its training, or None if its folder holds no report."""
        if not self.folder.validated:
            return None
        return Evaluation.read(self.folder.path, run_of_model(self.folder))

    @property
    def holdout(self) -> Evaluation | None:
        """The figures on the patients that training set aside."""
        folder = self.folder.private / HOLDOUT
        if not (folder / DESCRIPTION).is_file():
            return None
        tested = open_run(folder)
        return Evaluation.read(folder, tested) if tested.info.model_id == self.info.id else None

    @public
    def save(self, out: str | Path) -> "Model":
        """Copy the model into a new folder, and return the copy. Nothing is ever replaced."""
        if not isinstance(out, str | Path):
            raise wrong("out", out, "it should be a path")
        out = Path(out).expanduser().resolve()
        folder = copy_model(self.refresh(), out)
        return Model(folder, device=self.runtime.asked_for, exact=self.runtime.precision == "exact")

    def __dir__(self) -> list[str]:
        """Without the grader's own steps, which completion would offer."""
        steps = vars(Grader).keys() - {"grades"}
        return [name for name in super().__dir__() if name not in steps or name.startswith("_")]

    def _repr_html_(self) -> str:
        facts = model_facts(self.info) | {"Folder": self.folder.path}
        return html_card(self.info.name, facts, filter(None, [self.info.about, DISCLAIMER]))


@public
def load_model(model: str | Path, *, device: str | None = None, exact: bool = False) -> Model:
    """Load a model. Raises ModelError.

    Args:
        model: A model's folder, or a built-in model such as "demo".
        device: "cpu", "cuda", "cuda:1" or "mps". By default, the best.
        exact: Plain fp32 PyTorch: slower, for reference.
    """
    settings = _LoadSettings(model=model, device=device, exact=exact)
    return Model(folder_of(settings.model), device=settings.device, exact=settings.exact)


def _slide(
    path: str | Path,
    mpp: float | None,
    override_mpp: bool,
    features: str | Path | None,
    sensitivity: float | None,
    on_progress: OnProgress | None,
) -> tuple[Source, Settings]:
    if not isinstance(path, str | os.PathLike):
        raise wrong("path", path, "it should be one path or a Bag; for several, use grade_all")
    settings = _SlideSettings(
        path=path,
        mpp=mpp,
        override_mpp=override_mpp,
        features=features,
        sensitivity=sensitivity,
        on_progress=on_progress,
    )
    return source_of(settings.path, settings.features), settings.for_slides(settings.sensitivity)
