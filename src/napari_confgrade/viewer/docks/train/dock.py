"""The Train dock: a new model from labelled slides."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QProgressBar

from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.graded import failure_note
from napari_confgrade.progress import Job, Notice, Pace, Progress
from napari_confgrade.training.recipes import Plan
from napari_confgrade.viewer.controllers.workers import as_job
from napari_confgrade.viewer.docks.train.plan import CAPTIONS, PlanPanel
from napari_confgrade.viewer.widgets.basic import Alert, Text, button, in_captions, row
from napari_confgrade.viewer.widgets.dock import Dock
from napari_confgrade.viewer.widgets.fields import open_in_browser
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.wording import counted, listed

if TYPE_CHECKING:
    from napari_confgrade.training.job import Trained

_EMPTY = (
    "Train a model on your own slides. It takes a table with each slide's name, patient and "
    "grade, for at least 10 patients, and no drawn regions."
)
_MOST_NOTICES = 8


class TrainDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.trained: Trained | None = None
        loop = self.workspace.loop
        self._training, self._counting = loop.worker(self), loop.worker(self)
        self._notices: list[str] = []
        self._pace = Pace()
        self.plan = plan = PlanPanel()
        self.start = button("Train", "Start training. You can go on working meanwhile.", self._run)
        self.cancel = button("Cancel", "Stop. What is finished is kept for next time.", self._stop)
        self.bar = QProgressBar()
        self._running = row(self.bar, self.cancel, stretch=0)
        self.status, self.message = Text(), Alert()
        self.summary, self.notices = Text(style=SMALL), Text(style=SMALL)
        self.report = button("Open the report", "The validation, in your browser.", self._report)
        self.use = button("Use this model", "Grade slides with the new model.", self._use)
        self._finished = row(self.report, self.use)
        for part in (
            *(Text(_EMPTY), plan, self.start, self._running, self.status, self.message),
            *(self.summary, self._finished, self.notices),
        ):
            self.column.addWidget(part)
        self.column.addStretch(1)
        plan.cohort_changed.connect(self._count)
        self._show("")

    def _count(self) -> None:
        """Say what the table holds, before any long work."""
        self._counting.cancel()
        self.plan.found.setText("")
        try:
            files, scale = self.plan.cohort(), self.plan.scale.read()
        except ConfgradeError as error:
            self._complain(error.message)
            return
        if files and scale:
            job = as_job(partial(_describe, files, scale))
            self._counting.start(job, done=self._counted, failed=self._complain)

    def _counted(self, text: str) -> None:
        self.plan.found.setText(text)
        self.message.setText("")

    def _run(self) -> None:
        try:
            job = _train(*self.plan.read())
        except ConfgradeError as error:
            self._complain(error.message)
            return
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
            self._notices.append(in_captions(progress.stage, CAPTIONS))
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

    def _done(self, trained: "Trained") -> None:
        self.trained = trained
        self._show(f"{trained.model.info.name} is trained.")
        parts = {"On patients left out of training, with 95% intervals": trained.validation}
        if trained.holdout:
            parts["On the hold-out"] = trained.holdout
        lines = []
        for title, evaluation in parts.items():
            lines += [f"{title}:", *(f"   {k}: {v}" for k, v in evaluation.headline().items())]
        lines.append(trained.model.info.policy.thresholds.basis.describe())
        self.summary.setText("\n".join(lines))
        self.message.setText(failure_note(trained.failed))

    def _failed(self, message: str) -> None:
        self._show("")
        self._complain(message)

    def _complain(self, message: str) -> None:
        self.plan.unfold_for(message)
        self.message.setText(in_captions(message, CAPTIONS))

    def _show(self, status: str) -> None:
        running = self._training.busy
        self.plan.setEnabled(not running)
        self.start.setVisible(not running)
        self._running.setVisible(running)
        self._finished.setVisible(self.trained is not None)
        self.summary.setText("")
        self.message.setText("")
        self.status.setText(status)

    def _report(self) -> None:
        from napari_confgrade.evaluation.job import REPORT  # training has imported it

        if self.trained and not open_in_browser(report := self.trained.model.path / REPORT):
            self.message.setText(f"No browser could be started: open {report} yourself.")

    def _use(self) -> None:
        if self.trained:
            self.workspace.grading.use_model(self.trained.model)
            self.status.setText(f"{self.trained.model.info.name} is now the model in use.")


def _train(files: CohortFiles, out: Path, plan: Plan) -> Job["Trained"]:
    from napari_confgrade.training.job import train  # torch loads here, off the GUI thread

    return (yield from train(files, out, plan))


def _describe(files: CohortFiles, scale: Scale) -> str:
    if files.slides or files.corrections or files.labels.is_dir():
        cases = tuple(item.case for item in Labelled.read(files, scale).items)
    else:  # their folder may be yet to come
        cases = read_labels(files.labels, scale, files.columns).cases
    slides = Counter(case.grade for case in cases)
    return (
        f"{counted(len(cases), 'slide')} of {counted(len({c.patient for c in cases}), 'patient')}. "
        + ", ".join(f"{grade}: {slides[k]:,}" for k, grade in enumerate(scale.grades))
    )
