"""Keeping thresholds: in the model, in a copy of it, or in a report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QWidget

from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.models.purpose import describe_trust
from napari_confgrade.viewer.controllers.tuning import Tuning, save_thresholds, why_copied
from napari_confgrade.viewer.widgets.basic import Text, ask_new_file, button, row, stack, tooltip
from napari_confgrade.viewer.widgets.fields import open_in_browser
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.workspace import Workspace

_ENDS_PROBATION = (
    "With these lines the model leaves probation and accepts slides, on your word alone. "
    "Reset takes that back."
)


class SavePanel(QWidget):
    def __init__(self, workspace: Workspace, apply: Callable[[Thresholds], object]) -> None:
        super().__init__()
        self._workspace = workspace
        self._saving, self._reporting = workspace.loop.worker(self), workspace.loop.worker(self)
        self._tuning: Tuning | None = None
        self._model: ModelFolder | None = None  # the one in use, if the thresholds suit it
        self._saved, self._why_copied = Thresholds(), ""
        self.reset = button("Reset", "Go back to the saved thresholds.", lambda: apply(self._saved))
        self.save = button("Save to the model", "", self._ask_where)
        tip = "Write the cohort's report, predictions and thresholds into a new folder."
        ask = partial(ask_new_file, self, "Name the report's folder", "report", self.write_report)
        self.report = button("Report…", tip, ask)
        self.status = Text(style=SMALL)
        stack(row(self.reset, self.save, self.report, stretch=1), self.status, into=self)

    def show_tuning(self, tuning: Tuning) -> None:
        old, self._tuning, in_use = self._tuning, tuning, self._workspace.session.model
        model = in_use if tuning.suits(in_use) else None
        if model is not self._model or not old:
            self._model, self._why_copied = model, why_copied(model) if model else ""
            self.save.setText("Save as a new model…" if self._why_copied else "Save to the model")
            self.save.setToolTip(tooltip(self._explain()))
        if in_use and not (model or tuning.warning):
            self.status.setText(f"{in_use.info.name} did not grade this cohort, so its flags stay.")
        elif not (model and old and old.policy == tuning.policy):
            self.status.setText("")
        self._saved = (model.info.policy if model else tuning.run.info.policy).thresholds
        moved = tuning.thresholds != self._saved
        self.reset.setEnabled(moved)
        self.save.setEnabled(moved and model is not None)
        if model and self._saved.basis.probation and not tuning.thresholds.basis.probation:
            self.status.setText(_ENDS_PROBATION)

    def save_to(self, copy: Path | None) -> None:
        """Into the model itself or a new folder. Either way, the saved model comes into use."""
        if not ((tuning := self._tuning) and (model := self._model)):
            return

        def done(saved: ModelFolder) -> None:
            if self._workspace.session.model is model:
                self._workspace.grading.use_model(saved)
            meaning = describe_trust(saved) if tuning.thresholds.basis.kind == "hand" else ""
            self.status.setText(f"Saved in {saved.path}. {meaning}".strip())

        job = partial(save_thresholds, model, tuning, self._workspace.session.reviewer, copy)
        self._saving.start(job, done=done, failed=self.status.setText)

    def write_report(self, folder: Path) -> None:
        def done(written: tuple[Path, list[str]]) -> None:
            report, slides = written
            self._workspace.unblinding.see(slides)
            self.status.setText(f"Saved: {report}")
            open_in_browser(report)

        if self._tuning:
            self.status.setText("Writing the report…")
            job = self._tuning.write_report(folder)
            self._reporting.start(job, done=done, failed=self.status.setText)

    def _explain(self) -> str:
        if self._tuning and self._tuning.warning:
            return self._tuning.warning
        if not self._model:
            return "The model in use did not grade this cohort, so it cannot take these thresholds."
        name = self._model.info.name
        if self._why_copied:
            return f"{name} {self._why_copied}, so these thresholds go into a copy of it."
        return f"From now on, {name} flags slides by these thresholds, for all who use it."

    def _ask_where(self) -> None:
        if self._model and self._why_copied:
            name = f"{self._model.info.name}-tuned"
            ask_new_file(self, "Name the new model's folder", name, self.save_to)
        else:
            self.save_to(None)
