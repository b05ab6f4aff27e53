"""The Train dock: a new model from labelled slides."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QProgressBar

from napari_confgrade.api.calling import Outcome
from napari_confgrade.api.settings import missing
from napari_confgrade.api.training import TrainSettings, train_job
from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.encoders.registry import ENCODERS
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.graded import failure_note
from napari_confgrade.progress import Notice, Pace, Progress
from napari_confgrade.training.recipes import DEFAULT_ENCODER, RECIPES
from napari_confgrade.viewer.controllers.workers import as_job
from napari_confgrade.viewer.widgets.basic import (
    Alert,
    Text,
    ask_file,
    ask_folder,
    button,
    row,
)
from napari_confgrade.viewer.widgets.dock import Dock
from napari_confgrade.viewer.widgets.fields import open_in_browser
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.wording import counted, listed

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model

_EMPTY = (
    "Train a model on your own slides. It takes a table with each slide's name, patient and "
    "grade, for at least 10 patients, and no drawn regions."
)
_MOST_NOTICES = 8
_EVERYDAY = "labels", "slides", "features", "corrections", "scale", "encoder", "recipe", "out"
_COLUMNS = "slide_column", "grade_column", "patient_column", "mpp_column"
_SIZES = "folds", "seeds", "epochs", "views", "holdout"
_MORE = "mpp", "override_mpp", *_COLUMNS, *_SIZES, "seed"
_OF_COHORT = {"labels", "slides", "features", "corrections", "scale", *_COLUMNS}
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
        self._training, self._counting = loop.worker(self), loop.worker(self)
        self._notices: list[str] = []
        self._pace = Pace()
        self._typing = QTimer(self, singleShot=True, interval=_TYPING_MS, timeout=self._count)
        self.form = form = Form(TrainSettings, _EVERYDAY, _MORE, offers=_OFFERS, hints=_HINTS)
        form["labels"].add_picker("Folder…", ask_folder, "Images in a folder for each grade")
        form["scale"].add_picker("File…", ask_file, "A scale with costs of its own, as JSON")
        form["encoder"].add_picker("Folder…", ask_folder, "An encoder on this disk")
        self.found = Text(style=SMALL)
        self.start = button("Train", "Start training. You can go on working meanwhile.", self._run)
        self.cancel = button("Cancel", "Stop. What is finished is kept for next time.", self._stop)
        self.bar = QProgressBar()
        self._running = row(self.bar, self.cancel, stretch=0)
        self.status, self.message = Text(), Alert()
        self.summary, self.notices = Text(style=SMALL), Text(style=SMALL)
        self.report = button("Open the report", "The validation, in your browser.", self._report)
        self.use = button("Use this model", "Grade slides with the new model.", self._use)
        self._finished = row(self.report, self.use)
        work = self.start, self._running, self.status, self.message
        self.fill(Text(_EMPTY), form, self.found, *work, self.summary, self._finished, self.notices)
        form.edited.connect(self._edited)
        self._show("")

    def _edited(self, name: str) -> None:
        if name in _OF_COHORT:
            self._counting.cancel()
            self.found.setText("")
            self._typing.start()

    def _count(self) -> None:
        """Say what the table holds, before any long work."""
        if self.form["labels"].value and (settings := self._read()):
            job = as_job(partial(_describe, settings))
            self._counting.start(job, done=self._counted, failed=self._complain)

    def _read(self) -> TrainSettings | None:
        try:
            return self.form.read()
        except ConfgradeError as error:
            self._complain(error.message)
            return None

    def _counted(self, text: str) -> None:
        self.found.setText(text)
        self.message.setText("")

    def _run(self) -> None:
        self._typing.stop()
        if not (settings := self._read()):
            return
        if not settings.out:  # the model would be gone with this window
            self._complain(missing("out").message)
            return
        job = train_job(settings)
        self._counting.cancel()
        self.trained, self._notices, self._pace = None, [], Pace()
        self.notices.setText("")
        self._training.start(job, done=self._done, failed=self._failed, progress=self._step)
        self.bar.reset()
        self._show("Starting…")

    def _stop(self) -> None:
        self._training.cancel()
        self._show("Cancelled. With the same settings, Train goes on where it stopped.")

    def _step(self, progress: Progress) -> None:
        if isinstance(progress, Notice):
            self._notices.append(self.form.explain(progress.stage))
            notices = [f"• {notice}" for notice in self._notices]
            self.notices.setText(listed(notices, most=_MOST_NOTICES, separator="\n"))
            return
        self.bar.setRange(0, progress.total or 1)
        self.bar.setValue(progress.done)
        text = f"{progress.stage}…"
        if progress.total:
            text = f"{progress.stage}: {progress.done:,} of {progress.total:,} done"
        if (left := self._pace.seconds_left(progress)) is not None:
            text += f", about {left / 60:,.0f} min left" if left >= 60 else ", under a minute left"
        self.status.setText(f"{text}\n{progress.detail}".strip())

    def _done(self, outcome: Outcome["Model"]) -> None:
        self.trained = outcome.value
        self._show(f"{self.trained.info.name} is trained. Intervals are 95%, by patient.")
        self.summary.setText(outcome.summary)
        self.message.setText(failure_note(outcome.failed))

    def _failed(self, message: str) -> None:
        self._show("")
        self._complain(message)

    def _complain(self, message: str) -> None:
        self.message.setText(self.form.explain(message))

    def _show(self, status: str) -> None:
        running = self._training.busy
        self.form.setEnabled(not running)
        self.start.setVisible(not running)
        self._running.setVisible(running)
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


def _describe(settings: TrainSettings) -> str:
    files = settings.cohort(settings.labels, corrections=settings.corrections)
    scale = settings.plan().scale
    if files.slides or files.corrections or settings.labels.is_dir():
        labelled = Labelled.read(files, scale)
        cases, scale = tuple(item.case for item in labelled.items), labelled.scale
    else:  # their folder may be yet to come
        labels = read_labels(files.labels, scale, files.columns)
        cases, scale = labels.cases, labels.scale
    slides = Counter(case.grade for case in cases)
    return (
        f"{counted(len(cases), 'slide')} of {counted(len({c.patient for c in cases}), 'patient')}. "
        + ", ".join(f"{grade}: {slides[k]:,}" for k, grade in enumerate(scale.grades))
    )
