"""The Thresholds dock: choosing a cohort, evaluating and calibrating, and saving thresholds."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtGui import QCursor, QResizeEvent
from qtpy.QtWidgets import QMenu

from napari_confgrade.api.calibrating import calibrate
from napari_confgrade.api.evaluating import evaluate
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.viewer.controllers.tuning import Tuning, why_copied
from napari_confgrade.viewer.docks.base import Dock, Panel, TaskPanel
from napari_confgrade.viewer.docks.thresholds.plots import (
    Counts,
    Matrix,
    Scatter,
    TradeOff,
    describe_outcome,
)
from napari_confgrade.viewer.docks.thresholds.targets import HandPanel, TargetPanel
from napari_confgrade.viewer.widgets.controls import button, choice, row, set_items, stack
from napari_confgrade.viewer.widgets.dialogs import (
    TABLES,
    ask_file,
    ask_folder,
    ask_new_file,
    open_in_browser,
)
from napari_confgrade.viewer.widgets.form import COLUMNS, Form
from napari_confgrade.viewer.widgets.plots import CORRECT, OVER, UNDER, key
from napari_confgrade.viewer.widgets.text import SMALL, Alert, Text, tooltip
from napari_confgrade.viewer.workspace import Workspace

_KEY = (
    (CORRECT, "●", "right"),
    (OVER, "▲", "over-graded"),
    (UNDER, "▼", "under-graded"),
    ("", "○", "held"),
    ("", "★", "open"),
)
_UNORDERED_KEY = _KEY[0], (OVER, "▲", "wrong"), *_KEY[3:]
_BASIS_TIP = (
    "An estimate is what happened on these patients, and new ones may do worse. A certificate "
    "allows for that luck, for slides like these. Moving a line drops it."
)
_FIGURES_TIP = (
    "Counted on this cohort, with 95% intervals by patient. Thresholds look better on the slides "
    "that they were chosen on than they will on new ones. The NPV is the share of accepted slides "
    "graded below a grade that truly are below it."
)
_OWN, _OPENED, _RUN, _TABLE = range(4)
_TABLE_OPTIONS = "scores", "kind", "scale", "truth", "slide_column", "patient_column", "site_column"
_EMPTY = (
    "Thresholds decide which slides are accepted and which go to review. To see what they do to "
    "slides with known grades, choose a model in the Grade dock, or open an evaluation or any "
    "model's table of predictions above."
)
_SOURCE_TIP = "The true grades: those decided in the worklist, or a table of slides and grades."
_EVALUATE_TIP = "Measure the model against these grades, and open the report. Nothing changes."
_CALIBRATE_TIP = (
    "Make a copy of the model whose probabilities, ranges and thresholds fit these grades, and "
    "use it. It aims at the target below."
)
_OTHER_COHORT = "The model in use did not grade this cohort, so it cannot take these thresholds."
_ENDS_PROBATION = (
    "With these lines the model leaves probation and accepts slides, on your word alone. "
    "Reset takes that back."
)


class ThresholdsDock(Dock):
    """Tunes the thresholds on a labelled cohort, and shows the share accepted and the errors."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        workspace = self.workspace
        self.tuner = tuner = workspace.thresholds
        self.move_to = tuner.move_to
        self.hand, self.targets = HandPanel(workspace), TargetPanel(tuner)
        self.cohort, self.check = CohortPanel(workspace), CheckPanel(workspace, self.targets)
        self.counts, self.scatter, self.matrix = Counts(), Scatter(tuner), Matrix()
        self.trade_off, self.saving, self.message = TradeOff(), SavePanel(workspace), Alert()
        self.basis = Text(style=f"{SMALL} font-weight: bold;", tip=_BASIS_TIP)
        self.figures = Text(style=SMALL, tip=_FIGURES_TIP)
        self._keys = {True: key(*_KEY), False: key(*_UNORDERED_KEY)}
        parts = [self.counts, self.scatter, *self._keys.values(), self.hand, self.targets]
        parts += [self.message, self.basis, self.figures, self.matrix, self.trade_off, self.saving]
        self._body = stack(*parts, stretch=parts.index(self.trade_off), spacing=3)
        self.fill(self.check, self.cohort, self._body, growing=self._body)

        events = self.session.events
        self.listen(self._update, tuner.changed)
        self.listen(self.message.setText, tuner.said)
        self.listen(open_in_browser, tuner.written)
        self.listen(self.targets.withdraw_statement, tuner.loaded)
        for edited in self.check.form.edited, self.check.source.currentIndexChanged:
            edited.connect(lambda _: self.targets.withdraw_statement())
        self.listen(self._mark_open_slide, events.result, events.concealed)
        self.targets.grade.activated.connect(self._update)
        self.cohort.open(None)

    @property
    def tuning(self) -> Tuning | None:
        return self.tuner.tuning

    def resizeEvent(self, event: QResizeEvent) -> None:
        # A fixed height, or a growing text could resize the plot while a line is being dragged.
        self.scatter.setFixedHeight(max(160, (self.height() - 330) // 2))
        super().resizeEvent(event)

    def _update(self) -> None:
        tuning = self.tuning
        self._body.setVisible(tuning is not None)
        if not tuning:
            return
        set_items(self.targets.grade, tuning.run.info.scale.grades[1:])
        for ordered, legend in self._keys.items():
            legend.setVisible(ordered == tuning.run.info.scale.ordered)
        for view in self.counts, self.scatter, self.hand, self.matrix, self.trade_off, self.saving:
            view.show_tuning(tuning)
        self.basis.setText(tuning.thresholds.basis.describe())
        self.figures.setText(describe_outcome(tuning, self.targets.npv_grade))
        self._mark_open_slide()

    def _mark_open_slide(self) -> None:
        result = self.session.shown
        comparable = result and not result.unfamiliar and self.tuner.model
        self.scatter.mark_open_slide(result.measures if result and comparable else None)


class CohortPanel(Panel):
    """Chooses the labelled cohort to tune on, and shows its notes and its table's columns."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._tuner = workspace.thresholds
        self.source = choice("Slides with known grades, on which to try the thresholds.")
        self.source.setPlaceholderText("Choose a cohort")
        self.source.activated.connect(self._choose)
        self.toggle = button("Notes", "How the cohort was read, and what to beware of.", self._fold)
        self.toggle.setCheckable(True)
        self.status, self.message, self.notes = Text(), Alert(), Text(style=SMALL)
        self.form = Form(evaluate, _TABLE_OPTIONS, **dict.fromkeys(_TABLE_OPTIONS, "automatic"))
        self.form["scale"].add_picker("File…", ask_file, "A scale with costs of its own, as JSON")
        self.read = button("Read the table again", "Read it with these choices.", self._read)
        self.columns = stack(self.form, self.read)
        top = row("Cohort", self.source, self.toggle, stretch=1)
        stack(top, self.status, self.message, self.notes, self.columns, into=self, spacing=4)
        self.listen(self._show, self._tuner.loaded)
        self.listen(self._tuner.reload, self.session.events.model)

    def open(self, path: Path | None) -> None:
        """Clear the column choices, and load a cohort. None is the model's validation cohort."""
        for field in self.form.fields.values():
            field.set("")
        self.form.offer_headings(path, self.worker)
        self._tuner.open(path)

    def _read(self) -> None:
        self._tuner.open(self._tuner.path, **self.form.read())

    def _show(self, problem: str) -> None:
        tuning, path = self._tuner.tuning, self._tuner.path
        waiting = "Reading the cohort…" if path or self.session.model else _EMPTY
        self.status.setText("" if tuning or problem else waiting)
        self.message.setText(problem)
        flawed = (path and tuning.run.info.uncertifiable) if tuning else problem
        self.toggle.setChecked(bool(flawed))
        self._list()
        self._fold()

    def _fold(self) -> None:
        tuning, path, unfolded = self._tuner.tuning, self._tuner.path, self.toggle.isChecked()
        notes = tuning.run.info.notes if tuning else ()
        is_table = bool(path and path.is_file())
        self.toggle.setVisible(bool(tuning and (notes or is_table)))
        self.toggle.setText(f"Notes ({len(notes)})" if notes else "Columns")
        self.notes.setText("\n".join(f"• {note}" for note in notes) if unfolded else "")
        self.columns.setVisible(unfolded and is_table)

    def _list(self) -> None:
        model, path = self.session.model, self._tuner.path
        self.source.clear()
        if model:
            self.source.addItem(f"Validation slides of {model.info.name}", _OWN)
        if path:
            self.source.addItem(path.name, _OPENED)
        self.source.addItem("An evaluation or a folder of results…", _RUN)
        self.source.addItem("A table of predictions…", _TABLE)
        self.source.setCurrentIndex(self.source.findData(_OPENED if path else _OWN))

    def _choose(self) -> None:
        chosen = self.source.currentData()
        if chosen == _OWN and self._tuner.path:
            self.open(None)
        elif chosen == _RUN:
            ask_folder(self, "Choose an evaluation, a model or reviewed slides", self.open)
        elif chosen == _TABLE:
            ask_file(self, "Choose a table of predictions", self.open, TABLES)
        self._list()


class CheckPanel(Panel):
    """Evaluates or calibrates the model in use, on the worklist's decisions or a label table."""

    def __init__(self, workspace: Workspace, targets: TargetPanel) -> None:
        super().__init__(workspace)
        self._tuner = tuner = workspace.thresholds
        self.source = choice(_SOURCE_TIP, "My decisions", "A label table")
        self.evaluate = button("Evaluate", _EVALUATE_TIP, lambda: tuner.evaluate(self._cohort))
        self.calibrate = button(
            "Calibrate", _CALIBRATE_TIP, lambda: tuner.calibrate(self._cohort, targets.target)
        )
        more = "features", "mpp", "override_mpp", "subfolders", *COLUMNS
        self.form = Form(calibrate, ("labels", "slides"), more)
        self.form.follow_labels(self.worker)
        self.job = TaskPanel(workspace, self.form, self._tuner.checking)
        self._top = row(self.source, self.evaluate, self.calibrate, stretch=0)
        stack(self._top, self.form, self.job, into=self, spacing=4)
        self.source.currentIndexChanged.connect(lambda _: self._update())
        self.listen(self._update, self._tuner.checking.changed)
        self._update()

    @property
    def _cohort(self) -> dict[str, Any] | None:
        return self.form.read() if self.source.currentIndex() else None

    def _update(self) -> None:
        self._top.setEnabled(self._tuner.checking.progress is None)
        self.form.setVisible(self._cohort is not None)


class SavePanel(Panel):
    """Saves the thresholds in the model or a copy of it, writes a report, or resets them."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._tuner = tuner = workspace.thresholds
        self._model: ModelFolder | None = None
        self._why_copied = ""
        tip = "Go back to the saved thresholds."
        self.reset = button("Reset", tip, lambda: tuner.apply(tuner.saved))
        self.save = button("Save to the model", "", self._ask_where)
        self.menu, ask = QMenu(self), partial(ask_new_file, self, "Name the new folder")
        for text, action in {
            "Report…": partial(ask, "report", tuner.write_report),
            "Methods, results and figures for a paper…": partial(ask, "paper", tuner.write_paper),
            "Comparison with a model or an evaluation…": partial(self._compare, is_table=False),
            "Comparison with a table of predictions…": partial(self._compare, is_table=True),
        }.items():
            self.menu.addAction(text).triggered.connect(lambda *_, action=action: action())
        tip = "Write this cohort's report, a paper's files, or a comparison with another model."
        self.write = button("Write ▾", tip, lambda: self.menu.popup(QCursor.pos()))
        self.status, self.job = Text(style=SMALL), TaskPanel(workspace, None, tuner.saving)
        stack(row(self.reset, self.save, self.write, stretch=1), self.status, self.job, into=self)

    def show_tuning(self, tuning: Tuning) -> None:
        model, in_use, saved = self._tuner.model, self.session.model, self._tuner.saved
        self.reset.setEnabled(tuning.thresholds != saved)
        self.save.setEnabled(tuning.thresholds != saved and model is not None)
        if model is not self._model:  # it looks at the disk, so not at each step of a drag
            self._model, self._why_copied = model, why_copied(model) if model else ""
        copied = self._why_copied
        self.save.setText("Save as a new model…" if copied else "Save to the model")
        status = ""
        if not model:
            tip = tuning.warning or _OTHER_COHORT
            if in_use and not tuning.warning:
                status = f"{in_use.info.name} did not grade this cohort, so its flags stay."
        elif copied:
            tip = f"{model.info.name} {copied}, so these thresholds go into a copy of it."
        else:
            tip = f"From now on, {model.info.name} flags slides by these, for all who use it."
        if model and saved.basis.probation and not tuning.thresholds.basis.probation:
            status = _ENDS_PROBATION
        self.save.setToolTip(tooltip(tip))
        self.status.setText(status)

    def _compare(self, *, is_table: bool) -> None:
        def ask_where(other: Path) -> None:
            then = partial(self._tuner.compare_with, other)
            ask_new_file(self, "Name the comparison's folder", "comparison", then)

        if is_table:
            ask_file(self, "Choose a table of predictions", ask_where, TABLES)
        else:
            ask_folder(self, "Choose a model or an evaluation", ask_where)

    def _ask_where(self) -> None:
        if self._model and self._why_copied:
            name = f"{self._model.info.name}-tuned"
            ask_new_file(self, "Name the new model's folder", name, self._tuner.save)
        else:
            self._tuner.save()
