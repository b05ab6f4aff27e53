"""Choosing the labelled cohort that thresholds are tuned on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import Run, open_run, run_of_model
from napari_confgrade.models.folder import is_model, open_model
from napari_confgrade.viewer.desk import Desk
from napari_confgrade.viewer.docks.base import listen
from napari_confgrade.viewer.docks.columns import CAPTIONS, ColumnsPanel
from napari_confgrade.viewer.docks.fields import TABLES, steady, with_captions
from napari_confgrade.viewer.docks.plots import SMALL
from napari_confgrade.viewer.docks.widgets import (
    Message,
    Text,
    ask_file,
    ask_folder,
    button,
    choice,
    row,
)
from napari_confgrade.viewer.tasks import Lane, as_job
from napari_confgrade.viewer.tuning import Tuning

_OWN, _OPENED, _RUN, _TABLE = range(4)
_EMPTY = (
    "Thresholds decide which slides are accepted and which go to review. To see what they do to "
    "slides with known grades, choose a model in the Grade dock, or open an evaluation or any "
    "model's table of predictions above."
)


class CohortPanel(QWidget):
    """It follows the model's own validation cohort until the user opens another."""

    def __init__(self, desk: Desk, loaded: Callable[[Tuning | None], object]) -> None:
        super().__init__()
        self._desk, self._loaded, self._lane = desk, loaded, Lane(self)
        self.path: Path | None = None
        self._run: Run | None = None
        self.source = steady(choice("Slides with known grades, on which to try the thresholds."))
        self.source.setPlaceholderText("Choose a cohort")
        self.source.activated.connect(self._choose)
        self.toggle = button("Notes", "How the cohort was read, and what to beware of.", self._fold)
        self.toggle.setCheckable(True)
        self.status, self.message, self.notes = Text(), Message(), Text(style=SMALL)
        self.columns = ColumnsPanel(self._read)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        top = row("Cohort", self.source, self.toggle, stretch=1)
        for part in top, self.status, self.message, self.notes, self.columns:
            layout.addWidget(part)
        listen(self, self._follow_model, desk.session.events.model)

    @property
    def busy(self) -> bool:
        return self._lane.busy or self.columns.busy

    def open(self, path: Path | None) -> None:
        """A table, a run or a model, which comes into use. None is the model's own cohort."""
        if path and is_model(path):
            try:
                self._desk.use_model(open_model(path))
            except ConfgradeError as error:
                self.message.setText(str(error))
                return
            path = None
        self.path, self._run = path, None
        self._show(None)
        if path and not path.is_dir():
            self.columns.start_over(path)
        if path:
            self._read()
        else:
            self._follow_model()

    def _read(self) -> None:
        if not (path := self.path):
            return
        try:
            options = {} if path.is_dir() else self.columns.options()
        except ConfgradeError as error:
            self.message.setText(str(error))
        else:
            self._load(partial(open_run, path, **options))

    def _follow_model(self) -> None:
        model, run = self._desk.session.model, self._run
        if self.path and run:
            self._load(lambda: run)
        elif self.path and self._lane.busy:
            self._read()
        elif model and not self.path:
            self._load(partial(run_of_model, model))
        self._list()

    def _load(self, read: Callable[[], Run]) -> None:
        model = self._desk.session.model
        job = as_job(lambda: Tuning.of(read(), model))
        self._lane.start(job, done=self._show, failed=partial(self._show, None))
        self.status.setText("" if self._run else "Reading the cohort…")

    def _show(self, tuning: Tuning | None, problem: str = "") -> None:
        self._run = run = tuning.run if tuning else None
        self.status.setText("" if run or problem else _EMPTY)
        self.message.setText(with_captions(problem, CAPTIONS))
        flawed = self.path and run and run.info.uncertifiable
        self.toggle.setChecked(bool(problem or flawed))
        self._list()
        self._fold()
        self._loaded(tuning)

    def _fold(self) -> None:
        run, unfolded = self._run, self.toggle.isChecked()
        notes = run.info.notes if run else ()
        is_table = bool(self.path and self.path.is_file() and not (run and run.info.model_id))
        self.toggle.setVisible(bool(run and (notes or is_table)))
        self.toggle.setText(f"Notes ({len(notes)})" if notes else "Columns")
        self.notes.setText(with_captions("\n".join(f"• {n}" for n in notes), CAPTIONS) * unfolded)
        self.columns.setVisible(unfolded and is_table)

    def _list(self) -> None:
        model = self._desk.session.model
        self.source.clear()
        if model:
            self.source.addItem(f"Validation slides of {model.info.name}", _OWN)
        if self.path:
            self.source.addItem(self.path.name, _OPENED)
        self.source.addItem("An evaluate or calibrate folder…", _RUN)
        self.source.addItem("A table of predictions…", _TABLE)
        self.source.setCurrentIndex(self.source.findData(_OPENED if self.path else _OWN))

    def _choose(self) -> None:
        chosen = self.source.currentData()
        if chosen == _OWN and self.path:
            self.open(None)
        elif chosen == _RUN:
            ask_folder(self, "Choose the folder that evaluate or calibrate wrote", self.open)
        elif chosen == _TABLE:
            ask_file(self, "Choose a table of predictions", self.open, TABLES)
        self._list()
