"""Keeping track of where the model stands in this lab, and taking the next step."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from psygnal import Signal

from napari_confgrade.api.adapting import suggest
from napari_confgrade.lab.audit import Audit
from napari_confgrade.lab.trial import SUGGESTED
from napari_confgrade.lab.worklist import OFFERED, Item
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Notice, Progress, Summary
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.lab import jobs
from napari_confgrade.viewer.controllers.queue import QueueController
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.workers import EventLoop, Work
from napari_confgrade.viewer.controllers.worklist import WorklistController

T = TypeVar("T")
_IN_THE_STEP = {"no_slide_due", "none_passes", "not_blind"}  # its own text says these


class LabController:
    """It counts whenever the model is under audit, so an alarm needs no open dock.

    One job runs at a time, since several of them write to the model.
    """

    changed = Signal()

    def __init__(
        self,
        session: Session,
        loop: EventLoop,
        grading: GradingController,
        worklist: WorklistController,
        queue: QueueController,
    ) -> None:
        self.session, self.worklist, self.queue = session, worklist, queue
        self._grading, self._worker = grading, loop.worker()
        self.status: jobs.Status | None = None
        self.watched: Audit | None = None  # the last with a certificate, which outlasts its alarm
        self.suggested: list[Item] | None = None  # None unless slides are being read for adapting
        self.progress: Progress | None = None
        self.problem = ""
        self._notes: list[Notice] = []
        self._wanted = False
        self._basis: object = None  # all that the status was found from
        worklist.items_changed.connect(self._refresh)
        worklist.opened.connect(self._forget)
        session.events.model.connect(self._forget)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    @property
    def notes(self) -> list[str]:
        """From the last thing that was done, and from the count."""
        notes = dict.fromkeys([*self._notes, *(self.status.notes if self.status else ())])
        return [note.stage for note in notes if note.code not in _IN_THE_STEP]

    def refresh(self) -> None:
        """Find the status afresh, and from now on for any model."""
        self._wanted, self._basis = True, None
        self._refresh()

    def open(self, folder: Path) -> None:
        """Blind, so that the slides which adapting leaves over can still certify."""
        self._notes = []
        self.worklist.set_blind(True)
        self.worklist.open([folder])

    def start_blank(self, **options: Any) -> None:
        """Make a model that only encodes, from a `scale` and any `encoder` or `features`."""
        self.session.features = options.get("features") or self.session.features
        self._act(jobs.start_blank(self._results, **options), self._use)

    def regrade(self) -> None:
        self.queue.regrade(self.queue.stale)

    def suggest(self) -> None:
        folder, labels = self.worklist.folder, self.status.labels if self.status else 0

        def offer(names: list[str]) -> None:
            if folder and folder is self.worklist.folder:
                self.suggested = [folder.items[n] for n in names if n in folder.items]
                self.read_suggested()

        count = SUGGESTED - labels if labels < SUGGESTED else SUGGESTED
        self._act(partial(suggest, self._results, count), offer)

    def read_suggested(self) -> None:
        self.worklist.set_blind(True)
        self.worklist.offer([item.source.name for item in self.suggested or []])
        if item := next((row for row in self.worklist.rows if not row.decided), None):
            self.worklist.show(item)

    def stop_suggesting(self) -> None:
        self.suggested = None
        self.worklist.offer([])

    def adapt(self) -> None:
        takes_features = self._model.info.encoder.kind == "features"
        features = self.session.features if takes_features else None
        self._act(partial(jobs.adapt, self._model, self._results, features), self._use)

    def go_back(self) -> None:
        if self.status and self.status.parent:
            self._notes = []
            self._use(self.status.parent)

    def put_on_probation(self) -> None:
        copying = partial(jobs.copy_on_probation, self._model, self._results)
        self._act(copying, lambda audit: self._use(audit.model))

    def read_drawn(self) -> None:
        if not (self.status and self.status.audit and (due := self.status.audit.due)):
            return
        folder = self.worklist.folder
        if folder and due.folder == self._results and (item := folder.items.get(due.name)):
            self.worklist.offer([due.name])
            self.worklist.show(item)
        else:
            self.open(due.folder)

    def count_afresh(self, **target: Any) -> None:
        """Begin a new count, for another `max_error` or `confidence` if one is given."""
        restarting = partial(jobs.run_audit, self._model, self._results, restart=True, **target)
        self._act(restarting, lambda audit: self._use(audit.model))

    def write_report(self, path: Path, then: Callable[[Path], object]) -> None:
        def done(_: Audit) -> None:
            self._notes = [Notice(f"Saved: {path}")]
            then(path)

        self._act(partial(jobs.run_audit, self._model, self._results, report=path), done)

    @property
    def _model(self) -> ModelFolder:
        assert self.session.model
        return self.session.model

    @property
    def _results(self) -> Path:
        assert self.worklist.folder
        return self.worklist.folder.store.folder.resolve()

    def _use(self, model: ModelFolder | str) -> None:
        self._grading.use_model(model)
        self.regrade()

    def _act(self, job: Work[T], then: Callable[[T], object]) -> None:
        def done(outcome: T) -> None:
            self.progress = None
            then(outcome)
            self.refresh()

        def failed(message: str) -> None:
            self.progress, self.problem = None, message
            self.refresh()

        self.progress, self.problem, self._notes = Progress("Starting"), "", []
        self._worker.start(job, done=done, failed=failed, progress=self._step)
        self.changed.emit()

    def _step(self, progress: Progress) -> None:
        if isinstance(progress, Notice):
            self._notes.append(progress)
        elif not isinstance(progress, Summary):
            self.progress = progress
        self.changed.emit()

    def _forget(self) -> None:
        model = self.session.model
        if self.watched and not (model and model.path == self.watched.model.path):
            self.watched = None
        self.status, self._basis, self.problem = None, None, ""
        self.stop_suggesting()
        self._refresh()

    def _refresh(self) -> None:
        model, items = self.session.model, self.worklist.items
        is_wanted = self._wanted or self.worklist.under_audit
        if model and items and is_wanted and not self.busy and not self.queue.waiting:
            basis = model, [(item.entry, item.decision, item.patient) for item in items]
            if basis != self._basis:
                self._basis = basis
                read = [i.decision.fingerprint for i in items if i.decision and i.decision.grade]
                job = partial(jobs.find_status, model, self._results, read)
                self._worker.start(job, done=partial(self._take, basis), failed=self._unknown)
        self.changed.emit()

    def _take(self, basis: object, status: jobs.Status) -> None:
        if basis is self._basis:  # or another model or folder has been opened since
            if status.audit and status.audit.earned:
                self.watched = status.audit
            if status.audit and status.audit.earned and status.model != self.session.model:
                self.worklist.said.emit(status.audit.describe())
            if status.model != self.session.model:  # a certificate or an alarm has come
                self._notes = list(status.notes)
                self._grading.use_model(status.model, chosen=self.session.chosen)
            else:
                self.status = status
                self._follow(status.audit)
        self._refresh()

    def _follow(self, audit: Audit | None) -> None:
        """Show the count in the open slide's reason, and put the drawn slide next in the rows."""
        self._grading.show_count(audit.tally.score if audit else None)
        folder, due = self.worklist.folder, audit.due if audit else None
        if not (folder and due and folder.offered) or self.suggested is not None:
            return
        if due.folder == self._results and due.name not in folder.offered:
            folder.offered.append(due.name)
            if self.worklist.filter == OFFERED:
                self.worklist.arrange()

    def _unknown(self, message: str) -> None:
        self.status, self.problem = None, message
        self._refresh()
