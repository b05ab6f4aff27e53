"""The Thresholds dock's state: the cohort, the thresholds being tried, and saving them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from psygnal import Signal

from napari_confgrade.api.arguments import converted, missing
from napari_confgrade.api.calibrating import calibrate
from napari_confgrade.api.evaluating import evaluate
from napari_confgrade.api.inputs import results_at
from napari_confgrade.api.publishing import compare, paper
from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.confidence.thresholds import Certified, Keep, Npv, Target
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import DESCRIPTION, open_run, run_of_model
from napari_confgrade.lab.cohort import open_cohort
from napari_confgrade.lab.lessons import MODELS
from napari_confgrade.lab.worklist import results_folder
from napari_confgrade.models.folder import ModelFolder, is_model, open_model
from napari_confgrade.models.purpose import describe_trust
from napari_confgrade.progress import Notice, OnProgress
from napari_confgrade.results.store import RESULTS_FILE
from napari_confgrade.viewer.controllers.decisions import UnblindingController
from napari_confgrade.viewer.controllers.queue import QueueController
from napari_confgrade.viewer.controllers.tuning import Tuning, save_thresholds
from napari_confgrade.viewer.controllers.workers import Task, unused_path
from napari_confgrade.viewer.controllers.worklist import Controller, WorklistController

_NO_DECISIONS = (
    "There are no decisions yet: open a folder in the Worklist and decide on some slides, or "
    "choose a label table."
)


class ThresholdsController(Controller):
    """Holds the labelled cohort on which thresholds are tuned, and applies each change.

    If the model in use graded the cohort, the open slide and the worklist are flagged again too.
    """

    loaded = Signal(str)  # why there is no cohort, or a warning about it
    changed = Signal()
    said = Signal(str)
    written = Signal(Path)  # a new report

    def __init__(
        self, worklist: WorklistController, queue: QueueController, unblinding: UnblindingController
    ) -> None:
        super().__init__(worklist)
        self._queue, self._unblinding, self.say = queue, unblinding, self.said.emit
        self._loading, self._fitting, self._finding = (self.loop.worker() for _ in range(3))
        self.checking, self.saving = Task(self.loop.worker()), Task(self.loop.worker())
        self.tuning: Tuning | None = None
        self.path: Path | None = None  # None stands for the model's validation cohort
        self.read_blind = False  # the user states that the labels were read blind
        self._table_options: dict[str, Any] = {}
        self.session.events.policy.connect(self._follow_policy)
        self.session.events.blind.connect(self._forget_pick)

    @property
    def model(self) -> ModelFolder | None:
        """The model in use, if thresholds tuned on this cohort hold for it."""
        model = self.session.model
        return model if self.tuning and self.tuning.suits(model) else None

    @property
    def saved(self) -> Thresholds:
        """The thresholds stored with the model, or else with the cohort."""
        assert self.tuning
        return (self.model or self.tuning.run).info.policy.thresholds

    def open(self, path: Path | None, **table_options: Any) -> None:
        """Load the cohort to tune on. With no path, use the model's validation cohort.

        A model's folder also becomes the model in use. A folder of results is evaluated first.
        """
        if path and is_model(path):
            try:
                self.grading.use_model(open_model(path))
            except ConfgradeError as error:
                self._take(None, error.message)
                return
            path = None
        elif path and path.is_dir() and not (path / DESCRIPTION).is_file() and results_at(path):
            self.evaluate({"labels": results_at(path)})
            return
        self.path, self._table_options = path, table_options
        self.saving.dismiss()
        self._take(None)
        self.reload()

    def reload(self) -> None:
        """Read the cohort again, for the model that is now in use."""
        model, folder = self.session.model, self.worklist.folder
        if self.path:
            results = [folder.store.folder] if folder else []
            job = partial(_read_cohort, self.path, model, results, self._table_options)
        elif model:
            job = partial(_validation_cohort, model)
        else:
            return
        self._loading.start(job, done=self._take, failed=partial(self._take, None))

    def move_to(self, **changes: Any) -> None:
        """Set the `confidence` threshold or the `uncertainty` limit by hand."""
        if self.tuning:
            self.apply(self.tuning.moved(**changes))

    def choose_measure(self, name: str) -> None:
        if self.tuning:
            self.apply(self.tuning.measured_by(name))

    def fit(self, target: Target) -> None:
        """Move the thresholds so that they meet a target on this cohort."""
        if self.tuning:
            job = partial(self.tuning.fitted, target, self.session.model, self._stated_by)
            self._fitting.start(job, done=self.apply, failed=self.say)

    def apply(self, thresholds: Thresholds) -> None:
        if self.tuning:
            self._fitting.cancel()
            self.tuning = self.tuning.under(thresholds)
            self.say("")
            self.saving.dismiss()
            self.changed.emit()
            if self.model:
                self.grading.set_policy(self.tuning.policy)

    def describe_slide(self, index: int) -> str:
        """A cohort slide's name and grades. The reviewer then counts as having seen them."""
        assert self.tuning
        self._unblinding.record_seen([self.tuning.slide_key(index)])
        return self.tuning.describe_slide(index)

    def pick(self, index: int) -> None:
        """Find the file of one of the cohort's slides, and open it."""
        tuning, said = self.tuning, f"{self.describe_slide(index)}."
        assert tuning

        def show(path: str) -> None:
            self.worklist.open_slide(path, grade=self.model is not None)
            learned = " The finished model learned from it, and may now grade it otherwise."
            self.say(said if tuning.run.cohort.folds is None else said + learned)

        listed = {i.source.name: i.source.path for i in self.worklist.items if i.source.slide}
        job = partial(tuning.locate, index, listed, self.path.parent if self.path else None)
        self._finding.start(job, done=show, failed=lambda why: self.say(f"{said} {why}"))

    def save(self, copy: Path | None = None) -> None:
        """Write the thresholds into the model or a new `copy` of it, and use the saved model."""
        tuning, model = self.tuning, self.model
        assert tuning and model

        def done(saved: ModelFolder) -> None:
            if self.session.model is model:
                self.grading.use_model(saved)
            meaning = describe_trust(saved) if tuning.thresholds.basis.kind == "hand" else ""
            self.saving.notices.append(Notice(f"Saved in {saved.path}. {meaning}".strip()))

        job = partial(save_thresholds, model, tuning, self.session.reviewer, copy)
        self.saving.start(job, done)

    def write_report(self, folder: Path) -> None:
        """Write the cohort's report, under the present thresholds, into a new folder."""
        if self.tuning:
            self.saving.start(self.tuning.write_report(folder), partial(self._wrote, self.saving))

    def write_paper(self, folder: Path) -> None:
        """Write the cohort's methods, results and figures, under the present thresholds."""
        if self.tuning:
            job = partial(paper, self.tuning.tuned_run, out=folder)
            self.saving.start(job, lambda _: self._wrote(self.saving, (folder, [])))

    def compare_with(self, other: Path, folder: Path) -> None:
        """Compare the cohort's predictions with a model's, an evaluation's or a table's."""
        from napari_confgrade.evaluation.paper import COMPARISON_REPORT  # slow to import

        if self.tuning:
            job = partial(compare, self.tuning.run, other, out=folder)
            report = folder / COMPARISON_REPORT
            self.saving.start(job, lambda _: self._wrote(self.saving, (report, [])))

    def evaluate(self, cohort: dict[str, Any] | None) -> None:
        """Evaluate the model in use, and open the evaluation as the cohort.

        `cohort` has the arguments that locate the labels. None stands for the worklist's decisions.
        """

        def done(written: tuple[Path, list[str]]) -> None:
            self.checking.notices.clear()  # the cohort shows them as its notes
            self._wrote(self.checking, written)
            self.open(written[0].parent)

        self._run_on(_evaluate, cohort, done)

    def calibrate(self, cohort: dict[str, Any] | None, target: Target) -> None:
        """Fit a copy of the model in use to a target, and use it. `cohort` is as in `evaluate`."""

        def done(model: ModelFolder) -> None:
            said = f"Calibrated. {model.info.name} is now in use, and lies in {model.path.parent}"
            self.checking.notices.insert(0, Notice(said))
            was_stale = set(self._queue.stale)
            self.open(model.path)
            # Calibrating gives the model a new id. Regrading is quick, since features are cached.
            self._queue.regrade([item for item in self._queue.stale if item not in was_stale])

        self._run_on(partial(_calibrate, target, self._stated_by), cohort, done)

    @property
    def _stated_by(self) -> str:
        return (self.session.reviewer or "the user") if self.read_blind else ""

    def _run_on(
        self, job: Callable[..., Any], cohort: dict[str, Any] | None, done: Callable[[Any], object]
    ) -> None:
        if cohort is None and self.worklist.folder:
            cohort = {"labels": self.worklist.folder.store.folder}
        if not self.session.model:
            self.checking.stop("There is no model yet: choose one in the Grade dock.")
        elif cohort is None:
            self.checking.stop(_NO_DECISIONS)
        elif "labels" not in cohort:
            self.checking.stop(missing("labels").message)
        else:
            cohort = {"features": self.session.model_features} | cohort
            self.checking.start(partial(job, self.session.model, cohort), done)

    def _wrote(self, task: Task, written: tuple[Path, list[str]]) -> None:
        report, slides = written
        self._unblinding.record_seen(slides)
        task.notices.append(Notice(f"Saved: {report}"))
        self.written.emit(report)

    def _take(self, tuning: Tuning | None, problem: str = "") -> None:
        self._fitting.cancel()
        self._forget_pick()
        self.tuning = tuning
        self._follow_policy()
        self.loaded.emit(tuning.warning if tuning else problem)
        self.changed.emit()

    def _forget_pick(self) -> None:
        """Stop opening a picked cohort slide, and clear the message, which names its grade."""
        self._finding.cancel()
        self.say("")

    def _follow_policy(self) -> None:
        policy = self.session.policy
        if self.tuning and policy and policy != self.tuning.policy and self.model:
            self.tuning = self.tuning.under(policy.thresholds)
            self.changed.emit()


def _validation_cohort(model: ModelFolder) -> Tuning:
    return Tuning.of(run_of_model(model), model)


def _read_cohort(
    path: Path, model: ModelFolder | None, results: list[Path], options: dict[str, Any]
) -> Tuning:
    if path.is_file():
        options = converted(evaluate, options)
        roles = {role: options.pop(f"{role}_column", None) for role in ("slide", "patient", "site")}
        options["columns"] = Columns(**roles)
    run, warning = open_cohort(path, model, results, **options)
    return Tuning.of(run, model, str(warning or ""))


def _evaluate(
    model: ModelFolder, cohort: dict[str, Any], on_progress: OnProgress
) -> tuple[Path, list[str]]:
    """Evaluate into a new folder. Returns the report, and the keys of the slides it reveals."""
    from napari_confgrade.evaluation.job import REPORT  # slow to import

    out = unused_path(_results_for(cohort["labels"]) / "evaluations", model.info.name)
    evaluate(model.address, out=out, **cohort, on_progress=on_progress)
    return out / REPORT, Tuning.of(open_run(out), model).slide_keys()


def _calibrate(
    target: Target,
    stated_by: str,
    model: ModelFolder,
    cohort: dict[str, Any],
    on_progress: OnProgress,
) -> ModelFolder:
    stem = f"{model.info.name.partition('-calibrated-')[0]}-calibrated"
    out = unused_path(_results_for(cohort["labels"]) / MODELS, stem)
    options = _target_options(target, model.info.scale.grades) | cohort
    options |= {"blind": bool(stated_by), "reviewer": stated_by or None}
    return calibrate(model.address, out=out, **options, on_progress=on_progress).folder


def _results_for(labels: Path) -> Path:
    return labels if (labels / RESULTS_FILE).is_file() else results_folder([labels])


def _target_options(target: Target, grades: tuple[str, ...]) -> dict[str, Any]:
    """A target as the arguments of `calibrate`."""
    match target:
        case Keep(share):
            return {"keep": share}
        case Npv(level, grade):
            return {"npv": level, "npv_grade": grades[min(grade, len(grades) - 1)]}
        case Certified(alpha, delta, errors):
            return {"max_error": alpha, "delta": delta, "errors": errors}
    return {"estimated_error": target.alpha}
