"""My lab: adapting the model to a lab, and counting the blind readings that certify it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from psygnal import Signal

from napari_confgrade.api.adapting import adapt, suggest
from napari_confgrade.api.arguments import converted, missing
from napari_confgrade.api.auditing import audit
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.lab.audit import Audit
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.lessons import MODELS
from napari_confgrade.lab.trial import SUGGESTED
from napari_confgrade.lab.worklist import OFFERED, WorklistItem
from napari_confgrade.models.folder import ModelFolder, is_model, open_model
from napari_confgrade.models.writing import copy_model
from napari_confgrade.progress import SHOWN, Job, Notice, OnProgress, Progress
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_code
from napari_confgrade.viewer.controllers.queue import QueueController
from napari_confgrade.viewer.controllers.workers import Task, unused_path
from napari_confgrade.viewer.controllers.worklist import Controller, WorklistController

_IN_THE_STEP = {"no_slide_due", "none_passes", "not_blind"}  # notices that the dock's text repeats


@dataclass(frozen=True)
class Status:
    """What My lab knows of a model and the open folder: the slides read, and its `audit`, if any.

    `read` names the slides that any reader has decided on, even where blind mode hides that.
    `labels` counts those with a reader's grade whose patients the model has not learned from.
    """

    model: ModelFolder
    labels: int
    read: frozenset[str]
    parent: str = ""
    audit: Audit | None = None
    notes: tuple[Notice, ...] = ()


class LabController(Controller):
    """Runs My lab's actions, and audits the model again after each new grade or decision.

    It does so even with the dock closed, so an alarm is never missed. One job runs at a time, since
    several of them write to the model.
    """

    changed = Signal()

    def __init__(self, worklist: WorklistController, queue: QueueController) -> None:
        super().__init__(worklist)
        self.queue, self._worker = queue, self.loop.worker()
        self.task = Task(self._worker)
        self.status: Status | None = None
        self.watched: Audit | None = None  # the last audit with a certificate, kept after an alarm
        self.suggested: list[WorklistItem] | None = None  # to read for adapting, while that lasts
        self._wanted = False
        self._inputs: object = None  # the model and rows that the status was computed from
        self.task.changed.connect(self._task_changed)
        worklist.items_changed.connect(self._refresh)
        worklist.opened.connect(self._forget)
        self.session.events.model.connect(self._forget)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    @property
    def notes(self) -> list[str]:
        """The warnings from the last action and from the audit."""
        notes = dict.fromkeys([*self.task.notices, *(self.status.notes if self.status else ())])
        return [note.stage for note in notes if note.code not in _IN_THE_STEP]

    @property
    def unread(self) -> int:
        """How many of the graded slides no reader has decided on."""
        return sum(bool(item.graded) and not self.is_read(item) for item in self.worklist.items)

    def is_read(self, item: WorklistItem) -> bool:
        return item.decided or bool(self.status and item.source.name in self.status.read)

    def refresh(self) -> None:
        """Compute the status again, and keep it current even for a model that is not audited."""
        self._wanted, self._inputs = True, None
        self._refresh()

    def open(self, folder: Path) -> None:
        """Open a folder blind, so that its unread slides can still count for a certificate."""
        self.task.notices = []
        self.worklist.set_blind(True)
        self.worklist.open([folder])

    def start_blank(
        self,
        scale: Scale | str | None = None,
        encoder: str | None = None,
        features: Path | None = None,
    ) -> None:
        """Start with no model: make and use an untrained one, which encodes slides for teaching."""
        self.session.features = features or self.session.features
        options = {"scale": scale, "encoder": encoder, "features": self.session.features}
        self.task.start(_blank(self._new_model("blank"), options), self._use)

    def suggest(self) -> None:
        folder, labels = self.worklist.folder, self.status.labels if self.status else 0

        def offer(names: list[str]) -> None:
            if folder and folder is self.worklist.folder:
                self.suggested = [folder.items[n] for n in names if n in folder.items]
                self.read_suggested()

        count = SUGGESTED - labels if labels < SUGGESTED else SUGGESTED
        count = max(min(count, self.unread), 1)
        self.task.start(partial(suggest, self._results, count), offer)

    def read_suggested(self) -> None:
        self.worklist.set_blind(True)
        self.worklist.offer([item.source.name for item in self.suggested or []])
        unread = [row for row in self.worklist.rows if not self.is_read(row)]
        if unread:
            self.worklist.show(unread[0])

    def stop_suggesting(self) -> None:
        self.suggested = None
        self.worklist.offer([])

    def adapt(self) -> None:
        """Make a new model from this folder's readings, and use it."""
        features, out = self.session.model_features, self._new_model("my-lab")
        job = partial(adapt, self._model.address, self._results, features=features, out=out)
        self.task.start(job, lambda model: self._use(model.folder))

    def go_back(self) -> None:
        if self.status and self.status.parent:
            self.task.notices = []
            self._use(self.status.parent)

    def put_on_probation(self) -> None:
        """Use a copy of the model, and start counting blind readings to certify it."""
        parent, results, out = self._model, self._results, self._new_model("my-lab")

        def job(on_progress: OnProgress) -> Audit:
            return run_audit(copy_model(parent, out, how="adapted"), results, on_progress)

        self.task.start(job, lambda audit: self._use(audit.model))

    def read_sampled(self) -> None:
        """Open the slide that was sampled at random for the next blind reading."""
        folder, due = self.worklist.folder, self._audit.due if self._audit else None
        if not due:
            return
        if folder and due.folder == self._results and due.name in folder.items:
            self.worklist.offer([due.name])
            self.worklist.show(folder.items[due.name])
        else:
            self.open(due.folder)

    def count_afresh(self, **target: Any) -> None:
        """Restart the certification count, with another `max_error` or `confidence` if given."""
        benign_first = bool(self._audit and self._audit.tally.attempt.first_grade)
        self._audit_with(restart=True, **{"benign_first": benign_first} | target)

    def retarget(self, **target: Any) -> None:
        """Change the target. The readings are kept only for a new `max_error` while uncertified."""
        if self._audit and not self._audit.earned and target.keys() == {"max_error"}:
            self._audit_with(**target)
        else:
            self.count_afresh(**target)

    def certify_benign_first(self) -> None:
        """Certify the mildest grade before the others. This restarts a count that has begun."""
        has_begun = bool(self._audit and self._audit.tally.has_begun)
        self._audit_with(benign_first=True, restart=has_begun)

    def _audit_with(self, **options: Any) -> None:
        job = partial(run_audit, self._model, self._results, **options)
        self.task.start(job, lambda audit: self._use(audit.model))

    def write_report(self, path: Path, then: Callable[[Path], object]) -> None:
        def done(_: Audit) -> None:
            self.task.notices = [Notice(f"Saved: {path}")]
            then(path)

        self.task.start(partial(run_audit, self._model, self._results, report=path), done)

    @property
    def _audit(self) -> Audit | None:
        return self.status.audit if self.status else None

    @property
    def _model(self) -> ModelFolder:
        assert self.session.model
        return self.session.model

    @property
    def _results(self) -> Path:
        assert self.worklist.folder
        return self.worklist.folder.store.folder.resolve()

    def _new_model(self, stem: str) -> Path:
        return unused_path(self._results / MODELS, stem)

    def _use(self, model: ModelFolder | str) -> None:
        self.grading.use_model(model)
        self.queue.regrade_stale()

    def _task_changed(self) -> None:
        if self.task.progress:
            self.changed.emit()
        else:
            self.refresh()

    def _forget(self) -> None:
        model = self.session.model
        if self.watched and not (model and model.path == self.watched.model.path):
            self.watched = None
        self.status, self._inputs, self.task.problem = None, None, ""
        self.stop_suggesting()
        self._refresh()

    def _refresh(self) -> None:
        model, items = self.session.model, self.worklist.items
        is_wanted = self._wanted or self.worklist.under_audit
        if model and items and is_wanted and not self.busy and not self.queue.waiting:
            inputs = model, [(item.entry, item.decision, item.patient) for item in items]
            if inputs != self._inputs:
                self._inputs = inputs
                job = partial(find_status, model, self._results)
                self._worker.start(
                    job, done=partial(self._take, inputs), failed=self._status_failed
                )
        self.changed.emit()

    def _take(self, inputs: object, status: Status) -> None:
        if inputs is self._inputs:  # otherwise it is out of date, and is computed again
            certified = status.audit if status.audit and status.audit.earned else None
            self.watched = certified or self.watched
            if status.model != self.session.model:  # a certificate or an alarm has come
                if certified:
                    self.say(certified.describe())
                self.task.notices = list(status.notes)
                self.grading.use_model(status.model, chosen=self.session.chosen)
            else:
                self.status = status
                self._follow(status.audit)
        self._refresh()

    def _follow(self, audit: Audit | None) -> None:
        """Show the audit's count with the open slide, and add its next sample to My lab's list."""
        self.grading.show_count(audit.tally.score if audit else None)
        folder, due = self.worklist.folder, audit.due if audit else None
        if not (folder and due and folder.offered) or self.suggested is not None:
            return
        if due.folder == self._results and due.name not in folder.offered:
            folder.offered.append(due.name)
            if self.worklist.filter == OFFERED:
                self.worklist.arrange()

    def _status_failed(self, message: str) -> None:
        self.status, self.task.problem = None, message
        self._refresh()


def find_status(model: ModelFolder, results: Path) -> Status:
    """Find which slides have been read, and audit the model if it is being certified or watched."""
    model, log = model.reopened(), DecisionLog(results)
    decided, patients = [d for d in log.latest_decisions().values() if d.verdict], log.patients()
    codes = {each.slide: fingerprint_code(each.fingerprint) for each in decided if each.grade}
    owned = [(code, patients.get(name, name)) for name, code in codes.items()]
    labels = model.learned_from(owned).count(False)
    parent, read = model.record.standing().parent, frozenset(each.slide for each in decided)
    if not (parent and is_model(parent)) or open_model(parent).info.blank:
        parent = ""
    if not (model.info.policy.thresholds.basis.count and _folders(model, results)):
        return Status(model, labels, read, parent)
    notes: list[Notice] = []

    def note(step: Progress) -> object:  # the worker's on_progress could cancel the audit halfway
        if isinstance(step, Notice):
            notes.append(step)
        return SHOWN

    found = run_audit(model, results, note)
    return Status(found.model, labels, read, parent, found, tuple(notes))


def run_audit(model: ModelFolder, results: Path, on_progress: OnProgress, **options: Any) -> Audit:
    """Call `audit` on this results folder and on all that the model was audited on before."""
    return audit(_folders(model, results), model=model.address, on_progress=on_progress, **options)


def _blank(out: Path, options: dict[str, Any]) -> Job[ModelFolder]:
    options = converted(adapt, options)
    if "scale" not in options:
        raise missing("scale")
    yield Progress("Loading the encoder")
    from napari_confgrade.training.adapting.blank import blank_model  # torch loads here

    return (yield from blank_model(out, **options))


def _folders(model: ModelFolder, results: Path) -> tuple[Path, ...]:
    """The results folders to audit: of this one and earlier ones, those that the model graded."""
    stores = map(ResultStore, dict.fromkeys([*model.record.standing().folders, results]))
    return tuple(
        store.folder
        for store in stores
        if any(entry.model_id == model.info.id for entry in store.entries().values())
    )
