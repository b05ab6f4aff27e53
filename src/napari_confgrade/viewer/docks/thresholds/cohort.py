"""Choosing the labelled cohort that thresholds are tuned on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QWidget

from napari_confgrade.api.evaluating import evaluate as evaluate_model
from napari_confgrade.api.inputs import results_at
from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import DESCRIPTION, Run, run_of_model
from napari_confgrade.models.folder import is_model, open_model
from napari_confgrade.viewer.controllers.tuning import Tuning
from napari_confgrade.viewer.widgets.basic import (
    Alert,
    Text,
    ask_file,
    ask_folder,
    button,
    choice,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.dock import listen
from napari_confgrade.viewer.widgets.fields import TABLES, steady
from napari_confgrade.viewer.widgets.form import Form
from napari_confgrade.viewer.widgets.plots import SMALL
from napari_confgrade.viewer.workspace import Workspace

_OWN, _OPENED, _RUN, _TABLE = range(4)
_HEADINGS = "truth", "slide_column", "patient_column", "site_column"
_OF_TABLE = "scores", "kind", "scale", *_HEADINGS
_EMPTY = (
    "Thresholds decide which slides are accepted and which go to review. To see what they do to "
    "slides with known grades, choose a model in the Grade dock, or open an evaluation or any "
    "model's table of predictions above."
)


class CohortPanel(QWidget):
    """It follows the model's own validation cohort until the user opens another.

    A folder of results is no cohort yet, and goes to `evaluate`.
    """

    def __init__(
        self,
        workspace: Workspace,
        loaded: Callable[[Tuning | None], object],
        evaluate: Callable[[Path], object],
    ) -> None:
        super().__init__()
        self._evaluate = evaluate
        self._workspace, self._loaded, self._worker = workspace, loaded, workspace.loop.worker(self)
        self.path: Path | None = None
        self._run: Run | None = None
        self.source = steady(choice("Slides with known grades, on which to try the thresholds."))
        self.source.setPlaceholderText("Choose a cohort")
        self.source.activated.connect(self._choose)
        self.toggle = button("Notes", "How the cohort was read, and what to beware of.", self._fold)
        self.toggle.setCheckable(True)
        self.status, self.message, self.notes = Text(), Alert(), Text(style=SMALL)
        self._heading = workspace.loop.worker(self)
        offers = {"scale": list(PRESETS)}
        hints = dict.fromkeys(_OF_TABLE, "automatic")
        self.form = Form(evaluate_model, _OF_TABLE, offers=offers, hints=hints)
        self.form["scale"].add_picker("File…", ask_file, "A scale with costs of its own, as JSON")
        self.read = button("Read the table again", "Read it with these choices.", self._read)
        self.columns = stack(self.form, self.read)
        top = row("Cohort", self.source, self.toggle, stretch=1)
        stack(top, self.status, self.message, self.notes, self.columns, into=self, spacing=4)
        listen(self, self._follow_model, workspace.session.events.model)

    def open(self, path: Path | None) -> None:
        """Load the cohort to tune on. With no path, use the model's validation cohort."""
        if path and (results := _results_at(path)):
            self._evaluate(results)
            return
        if path and is_model(path):
            try:
                self._workspace.grading.use_model(open_model(path))
            except ConfgradeError as error:
                self.message.setText(error.message)
                return
            path = None
        self.path, self._run = path, None
        self._show(None)
        if path and not path.is_dir():
            for field in self.form.fields.values():
                field.set("")
            self.form.offer_headings(path, self._heading)
        if path:
            self._read()
        else:
            self._follow_model()

    def _table_options(self) -> dict[str, object]:
        given = self.form.read()
        roles = {name: given.pop(f"{name}_column", None) for name in ("slide", "patient", "site")}
        return given | {"columns": Columns(**roles)}

    def _read(self) -> None:
        if not (path := self.path):
            return
        model, folder = self._workspace.session.model, self._workspace.worklist.folder
        try:
            options = {} if path.is_dir() else self._table_options()
        except ConfgradeError as error:
            self.message.setText(self.form.explain(error.message))
        else:
            results = [folder.store.folder] if folder else []
            self._load(partial(Tuning.open, path, model, results, **options))

    def _follow_model(self) -> None:
        if self.path:
            self._read()
        elif model := self._workspace.session.model:
            self._load(lambda: Tuning.of(run_of_model(model), model))
        self._list()

    def _load(self, read: Callable[[], Tuning]) -> None:
        self._worker.start((read), done=self._show, failed=partial(self._show, None))
        self.status.setText("" if self._run else "Reading the cohort…")

    def _show(self, tuning: Tuning | None, problem: str = "") -> None:
        self._run = run = tuning.run if tuning else None
        self.status.setText("" if run or problem else _EMPTY)
        self.message.setText(self.form.explain(tuning.warning if tuning else problem))
        flawed = self.path and run and run.info.uncertifiable
        self.toggle.setChecked(bool(problem or flawed))
        self._list()
        self._fold()
        self._loaded(tuning)

    def _fold(self) -> None:
        run, unfolded = self._run, self.toggle.isChecked()
        notes = run.info.notes if run else ()
        is_table = bool(self.path and self.path.is_file())
        self.toggle.setVisible(bool(run and (notes or is_table)))
        self.toggle.setText(f"Notes ({len(notes)})" if notes else "Columns")
        bullets = "\n".join(f"• {self.form.explain(note)}" for note in notes)
        self.notes.setText(bullets if unfolded else "")
        self.columns.setVisible(unfolded and is_table)

    def _list(self) -> None:
        model = self._workspace.session.model
        self.source.clear()
        if model:
            self.source.addItem(f"Validation slides of {model.info.name}", _OWN)
        if self.path:
            self.source.addItem(self.path.name, _OPENED)
        self.source.addItem("An evaluation or a folder of results…", _RUN)
        self.source.addItem("A table of predictions…", _TABLE)
        self.source.setCurrentIndex(self.source.findData(_OPENED if self.path else _OWN))

    def _choose(self) -> None:
        chosen = self.source.currentData()
        if chosen == _OWN and self.path:
            self.open(None)
        elif chosen == _RUN:
            ask_folder(self, "Choose an evaluation, a model or reviewed slides", self.open)
        elif chosen == _TABLE:
            ask_file(self, "Choose a table of predictions", self.open, TABLES)
        self._list()


def _results_at(path: Path) -> Path | None:
    is_cohort = not path.is_dir() or is_model(path) or (path / DESCRIPTION).is_file()
    return None if is_cohort else results_at(path)
