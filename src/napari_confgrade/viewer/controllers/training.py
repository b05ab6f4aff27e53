"""The Train dock's state: what the label table holds, the training job, and the new model."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from napari_confgrade.api.arguments import converted, missing
from napari_confgrade.api.training import train
from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.cohorts.labels import read_labels, unordered_grades
from napari_confgrade.confidence.scale import DEFAULT_SCALE, PRESETS, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.graded import failure_note
from napari_confgrade.lab.preferences import remember_model
from napari_confgrade.training.absent import absence_note
from napari_confgrade.viewer.controllers.workers import Task, Worker
from napari_confgrade.viewer.controllers.worklist import Controller, WorklistController
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model

_COLUMNS = "slide", "grade", "patient", "mpp", "site", "fold", "split"
_LAYOUT = "sheet", "slide_table", "subfolders", "splits"


class TablePreview(NamedTuple):
    """What a label table holds. It lists `grades` if the user may put them in another order."""

    counts: str
    grades: Sequence[str]
    problem: str = ""


class TrainingController(Controller):
    """Runs `train`, and keeps the model that it returns."""

    def __init__(self, worklist: WorklistController, worker: Worker) -> None:
        super().__init__(worklist)
        self.task = Task(worker)
        self.trained: Model | None = None

    def start(self, settings: dict[str, Any]) -> None:
        """Run `train` with these arguments. `out` is required, so that the model is kept."""
        for name in "labels", "out":
            if name not in settings:
                self.task.stop(missing(name).message)
                return
        self.trained = None
        self.task.start(partial(train, device=self.session.device, **settings), self._done)

    def _done(self, model: "Model") -> None:
        self.trained = model
        self.task.problem = failure_note(self.task.summary.failed)
        remember_model(model.folder)


def preview_table(given: dict[str, Any], *, named: bool) -> TablePreview:
    """Count a label table's slides, patients and grades, from the arguments for `train`.

    `named` means that the user typed the scale, so its grades are not offered for reordering.
    """
    given = converted(train, given)
    roles: dict[str, Any] = {role: given.get(f"{role}_column") for role in _COLUMNS}
    roles |= {name: given.get(name) for name in _LAYOUT}
    columns = Columns(**roles)
    places = given["labels"], given.get("slides"), given.get("features")
    files = CohortFiles(*places, columns, corrections=given.get("corrections"))
    try:
        return _counts(files, given.get("scale", DEFAULT_SCALE), named=named)
    except ConfgradeError:
        grades = None if "scale" in given else unordered_grades(files.labels, files.columns)
        if not grades:
            raise
        problem = (
            "Only you can tell the order of these grades: put them in order, or tick No order."
        )
        return TablePreview("", grades, problem)


def _counts(files: CohortFiles, scale: Scale, *, named: bool) -> TablePreview:
    if files.slides or files.corrections or files.labels.is_dir():
        labelled = Labelled.read(files, scale)
        cases, scale = tuple(item.case for item in labelled.items), labelled.scale
    else:  # the slides' folder may not have been chosen yet
        labels = read_labels(files.labels, scale, files.columns)
        cases, scale = labels.cases, labels.scale
    slides = Counter(case.grade for case in cases)
    patients = len({case.patient for case in cases})
    counts = f"{counted(len(cases), 'slide')} of {counted(patients, 'patient')}. "
    counts += ", ".join(f"{grade}: {slides[k]:,}" for k, grade in enumerate(scale.grades))
    absent = absence_note(scale, np.array(list(slides)))
    if absent:
        counts += f". {absent}"
    # A named scale has costs and spellings that a plain list of its grades would lose.
    is_own = not named and scale not in PRESETS.values()
    return TablePreview(counts, scale.grades if is_own else ())
