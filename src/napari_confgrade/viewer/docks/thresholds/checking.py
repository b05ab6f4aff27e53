"""Evaluating and calibrating the model in use, on the worklist's decisions or a label table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QWidget

from napari_confgrade.api.arguments import missing
from napari_confgrade.api.calibrating import calibrate
from napari_confgrade.confidence.thresholds import Target
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.viewer.controllers import checking
from napari_confgrade.viewer.widgets.basic import Alert, Text, button, choice, row, stack
from napari_confgrade.viewer.widgets.fields import open_in_browser, steady
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.widgets.running import RunningJob
from napari_confgrade.viewer.workspace import Workspace

_DECISIONS, _TABLE = "My decisions", "A label table"
_COLUMNS = "slide_column", "grade_column", "patient_column", "site_column", "mpp_column"
_HINTS = {
    "slides": "the table's folder",
    "features": "in place of slides",
    **dict.fromkeys(_COLUMNS, "by its heading"),
}
_SOURCE_TIP = "The true grades: those decided in the worklist, or a table of slides and grades."
_EVALUATE_TIP = "Measure the model against these grades, and open the report. Nothing changes."
_CALIBRATE_TIP = (
    "Make a copy of the model whose probabilities, ranges and thresholds fit these grades, and "
    "use it. It aims at the target below."
)


class CheckPanel(QWidget):
    """`show_cohort` is given each new evaluation's or model's folder."""

    def __init__(
        self,
        workspace: Workspace,
        target: Callable[[], Target],
        stated_by: Callable[[], str],
        show_cohort: Callable[[Path], object],
    ) -> None:
        super().__init__()
        self._workspace, self._target, self._show_cohort = workspace, target, show_cohort
        self._stated_by = stated_by
        self.source = steady(choice(_SOURCE_TIP, _DECISIONS, _TABLE))
        self.evaluate = button("Evaluate", _EVALUATE_TIP, self.evaluate_on)
        self.calibrate = button("Calibrate", _CALIBRATE_TIP, self._calibrate)
        more = "features", "mpp", "override_mpp", *_COLUMNS
        self.form = Form(calibrate, ("labels", "slides"), more, hints=_HINTS)
        self.job = RunningJob(workspace, self.form.explain, self._stopped)
        self.status, self.message = Text(style=SMALL), Alert()
        self._top = row(self.source, self.evaluate, self.calibrate, stretch=0)
        stack(self._top, self.form, self.job, self.status, self.message, into=self, spacing=4)
        self._heading = workspace.loop.worker(self)
        self.form.edited.connect(self._edited)
        self.source.currentIndexChanged.connect(lambda _: self._update())
        self._update()

    def evaluate_on(self, results: Path | None = None) -> None:
        """On the chosen labels, or on the decisions in another folder of results."""
        self._start(checking.evaluate, self._evaluated, results)

    def _edited(self, name: str) -> None:
        if name == "labels":
            self.form.offer_headings(self.form["labels"].value, self._heading)

    def _calibrate(self) -> None:
        target = self._target()
        job = partial(checking.calibrate, target=target, stated_by=self._stated_by())
        self._start(job, self._calibrated)

    def _start(
        self,
        make: Callable[..., object],
        done: Callable[[Any], object],
        results: Path | None = None,
    ) -> None:
        try:
            if not (model := self._workspace.session.model):
                raise ConfgradeError("There is no model yet: choose one in the Grade dock.")
            job = partial(make, model, self._cohort(model, results))
        except ConfgradeError as error:
            self._stopped(error.message)
        else:
            self.job.start(job, done)
            self._update()

    def _cohort(self, model: ModelFolder, results: Path | None) -> dict[str, Any]:
        """The settings that say where the labels and their slides are."""
        workspace = self._workspace
        features = workspace.session.features if model.info.encoder.kind == "features" else None
        if not results and self.source.currentText() == _TABLE:
            given = self.form.read()
            if "labels" not in given:
                raise missing("labels")
            return {"features": features} | given
        if not results and (folder := workspace.worklist.folder):
            results = folder.store.folder
        if not results:
            raise ConfgradeError(
                "There are no decisions yet: open a folder in the Worklist and decide on some "
                "slides, or choose a label table."
            )
        return {"labels": results, "features": features}

    def _evaluated(self, written: tuple[Path, list[str]]) -> None:
        from napari_confgrade.evaluation.job import REPORT  # the job has imported it

        folder, slides = written
        self._workspace.unblinding.see(slides)
        self._update(f"Evaluated. The report is {folder / REPORT}")
        self.job.notices.setText("")  # the cohort has them as its notes
        self._show_cohort(folder)
        open_in_browser(folder / REPORT)

    def _calibrated(self, model: ModelFolder) -> None:
        self._update(
            f"Calibrated. {model.info.name} is now in use, and lies in {model.path.parent}"
        )
        queue, was_stale = self._workspace.queue, set(self._workspace.queue.stale)
        self._workspace.grading.use_model(model)
        # Learning the lab's look makes it another model, whose vectors are cached.
        queue.regrade([item for item in queue.stale if item not in was_stale])
        self._show_cohort(model.path)

    def _stopped(self, problem: str) -> None:
        self._update()
        self.message.setText(self.form.explain(problem))

    def _update(self, status: str = "") -> None:
        self._top.setEnabled(not self.job.busy)
        self.form.setEnabled(not self.job.busy)
        self.form.setVisible(self.source.currentText() == _TABLE)
        self.status.setText(status)
        self.message.setText("")
