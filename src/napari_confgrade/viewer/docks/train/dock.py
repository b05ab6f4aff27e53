"""The Train dock: a new model from labelled slides."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from qtpy.QtCore import QTimer

from napari_confgrade.api.arguments import missing
from napari_confgrade.api.training import train
from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.cohorts.labels import read_labels, unordered_grades
from napari_confgrade.confidence.scale import DEFAULT_SCALE, PRESETS, Scale
from napari_confgrade.encoders.registry import ENCODERS, own_mpp
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.graded import failure_note
from napari_confgrade.lab.preferences import remember_model
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training.absent import absence_note
from napari_confgrade.training.recipes import DEFAULT_ENCODER, RECIPES
from napari_confgrade.viewer.docks.train.grades import GradeOrder
from napari_confgrade.viewer.widgets.basic import (
    Alert,
    Text,
    ask_file,
    ask_folder,
    button,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.dock import Dock
from napari_confgrade.viewer.widgets.fields import open_in_browser
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.widgets.running import RunningJob
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model

_EMPTY = (
    "Train a model on your own slides. It takes a table with each slide's name, patient and "
    "grade, for at least 10 patients. Nothing needs outlining."
)
_EVERYDAY = "labels", "slides", "features", "corrections", "scale", "encoder", "tile_mpp"
_COLUMNS = "slide_column", "grade_column", "patient_column", "mpp_column", "site_column"
_SIZES = "folds", "seeds", "epochs", "views", "holdout"
_SHOWN = *_EVERYDAY, "split_by", "recipe", "out"
_MORE = "slide_table", "sheet", "outlines", "mpp", "override_mpp", *_COLUMNS, *_SIZES, "seed"
_OF_COHORT = {
    "labels",
    "slides",
    "features",
    "corrections",
    "scale",
    "slide_table",
    "sheet",
    *_COLUMNS,
}
_OFFERS = {
    "scale": list(PRESETS),
    "encoder": [record.name for record in ENCODERS],
    "recipe": list(RECIPES),
}
_HINTS = {
    "slides": "the table's folder",
    "features": "in place of slides",
    "scale": "from the labels",
    "encoder": DEFAULT_ENCODER,
    **dict.fromkeys(_COLUMNS, "by its heading"),
    **dict.fromkeys(_SIZES, "the recipe's"),
}
_TYPING_MS = 400


class TrainDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.trained: Model | None = None
        loop = self.workspace.loop
        self._counting, self._heading = loop.worker(self), loop.worker(self)
        self._typing = QTimer(self, singleShot=True, interval=_TYPING_MS, timeout=self._count)
        self.form = form = Form(train, _SHOWN, _MORE, offers=_OFFERS, hints=_HINTS)
        form["labels"].add_picker("Folder…", ask_folder, "Images in a folder for each grade")
        form["scale"].add_picker("File…", ask_file, "A scale with costs of its own, as JSON")
        form["encoder"].add_picker("Folder…", ask_folder, "An encoder on this disk")
        self.found = Text(style=SMALL)
        self.start = button("Train", "Start training. You can go on working meanwhile.", self._run)
        self.order, self.job = GradeOrder(), RunningJob(self.workspace, form.explain, self._stopped)
        self.status, self.message, self.summary = Text(), Alert(), Text(style=SMALL)
        self.report = button("Open the report", "The validation, in your browser.", self._report)
        self.use = button("Use this model", "Grade slides with the new model.", self._use)
        self.second_look = button("", "Open those slides in the Worklist.", self._look_again)
        self._finished = stack(row(self.report, self.use), self.second_look)
        work = self.start, self.status, self.message, self.summary, self._finished, self.job
        self.fill(Text(_EMPTY), form, self.order, self.found, *work)
        form.edited.connect(self._edited)
        self.order.changed.connect(self._count)
        self._edited("encoder")
        self._show("")

    def _edited(self, name: str) -> None:
        if name == "encoder":
            own = _own_mpp(self.form["encoder"].value or DEFAULT_ENCODER)
            hint = f"{own:g}, the encoder's own" if own else f"{Tiling().mpp:g}"
            self.form["tile_mpp"].line.setPlaceholderText(hint)
        if name in ("labels", "scale", "grade_column", "sheet"):
            self.order.chosen = None
        if name == "labels":
            self.form.offer_headings(self.form["labels"].value, self._heading)
        if name in _OF_COHORT:
            self._counting.cancel()
            self.found.setText("")
            self._typing.start()

    def _count(self) -> None:
        """Say what the table holds, before any long work."""
        if self.form["labels"].value and (settings := self._read()):
            job = partial(_describe, settings, named=bool(self.form["scale"].value))
            self._counting.start(job, done=self._counted, failed=self._complain)

    def _read(self) -> dict[str, Any] | None:
        try:
            chosen = {"scale": self.order.chosen} if self.order.chosen else {}
            return self.form.read(device=self.session.device, **chosen)
        except ConfgradeError as error:
            self._complain(error.message)
            return None

    def _counted(self, found: "_Found") -> None:
        self.found.setText(found.counts)
        self.order.offer(found.grades, settled=not found.problem)
        self._complain(found.problem)

    def _run(self) -> None:
        self._typing.stop()
        if not (settings := self._read()):
            return
        for name in "labels", "out":  # without a folder, the model would be gone with this window
            if name not in settings:
                self._complain(missing(name).message)
                return
        self._counting.cancel()
        self.trained = None
        self.job.start(partial(train, **settings), self._done)
        self._show("")

    def _stopped(self, problem: str) -> None:
        self._show(
            "" if problem else "Cancelled. With the same settings, Train goes on where it stopped."
        )
        self._complain(problem)

    def _done(self, model: "Model") -> None:
        self.trained = model
        remember_model(model.folder)
        self._show(f"{model.info.name} is trained. Intervals are 95%, by patient.")
        self.summary.setText(self.job.summary.stage)
        self.message.setText(failure_note(self.job.summary.failed))
        doubted = model.validation.metrics["contradicted"] if model.validation else 0
        self.second_look.setText(f"Look again at {counted(doubted, 'label')}")
        self.second_look.setVisible(bool(doubted and model.encoder))

    def _look_again(self) -> None:
        if self.trained:
            self.workspace.worklist.open([self.trained.folder.second_look_path])
            self.bring_forward("Worklist")

    def _complain(self, message: str) -> None:
        self.message.setText(self.form.explain(message))

    def _show(self, status: str) -> None:
        running = self.job.busy
        self.form.setEnabled(not running)
        self.start.setVisible(not running)
        self.order.setEnabled(not running)
        self._finished.setVisible(self.trained is not None)
        self.summary.setText("")
        self.message.setText("")
        self.status.setText(status)

    def _report(self) -> None:
        if self.trained and not open_in_browser(report := self.trained.folder.report_path):
            self.message.setText(f"No browser could be started: open {report} yourself.")

    def _use(self) -> None:
        if self.trained:
            self.workspace.grading.use_model(self.trained.folder)
            self.status.setText(f"{self.trained.info.name} is now the model in use.")


class _Found(NamedTuple):
    counts: str
    grades: Sequence[str]
    problem: str = ""


def _own_mpp(encoder: str) -> float | None:
    with suppress(ConfgradeError):  # training will say what is wrong with it
        return own_mpp(encoder)
    return None


def _describe(given: dict[str, Any], *, named: bool) -> _Found:
    """What the form's table holds. A `named` scale was typed, and not put in order by hand."""
    roles = {name.removesuffix("_column"): given.get(name) for name in (*_COLUMNS, "sheet")}
    columns = Columns(**roles, slide_table=given.get("slide_table"))  # type: ignore[arg-type]
    places = given["labels"], given.get("slides"), given.get("features")
    files = CohortFiles(*places, columns, corrections=given.get("corrections"))
    try:
        return _counts(files, given.get("scale", DEFAULT_SCALE), named=named)
    except ConfgradeError:
        if "scale" in given or not (grades := unordered_grades(files.labels, files.columns)):
            raise
        return _Found("", grades, "Only you can tell the order of these grades: put them in order.")


def _counts(files: CohortFiles, scale: Scale, *, named: bool) -> _Found:
    if files.slides or files.corrections or files.labels.is_dir():
        labelled = Labelled.read(files, scale)
        cases, scale = tuple(item.case for item in labelled.items), labelled.scale
    else:  # their folder may be yet to come
        labels = read_labels(files.labels, scale, files.columns)
        cases, scale = labels.cases, labels.scale
    slides = Counter(case.grade for case in cases)
    counts = (
        f"{counted(len(cases), 'slide')} of {counted(len({c.patient for c in cases}), 'patient')}. "
    )
    counts += ", ".join(f"{grade}: {slides[k]:,}" for k, grade in enumerate(scale.grades))
    if absent := absence_note(scale, np.array(list(slides))):
        counts += f". {absent}"
    # A named scale has costs and spellings that a plain list of its grades would lose.
    is_own = not named and scale not in PRESETS.values()
    return _Found(counts, scale.grades if is_own else ())
