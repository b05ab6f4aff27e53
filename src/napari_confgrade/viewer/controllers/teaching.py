"""Teaching while reading: each lesson shows on the open slide at once, and makes a new model."""

import copy
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import shapely
from psygnal import Signal

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.lessons import MODELS, answers_in_results, graded_findings, untaught
from napari_confgrade.lab.signout import Part
from napari_confgrade.lab.worklist import WorklistItem
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.result import Settings
from napari_confgrade.viewer.controllers.findings import FindingController
from napari_confgrade.viewer.controllers.queue import QueueController
from napari_confgrade.viewer.controllers.workers import Task, unused_path
from napari_confgrade.viewer.controllers.worklist import Controller, WorklistController

if TYPE_CHECKING:
    from napari_confgrade.models.correction import Correction
    from napari_confgrade.training.adapting.teacher import FittedLessons, Teacher

_PAUSE_MS = 900  # wait this long for a repaint or another stroke before writing a model
_NO_LESSONS = "too_few_labels", "one_grade"
_IGNORED = "not_learned", "mismatch"  # the notices that a lesson taught nothing


@dataclass(frozen=True)
class TeachingOutcome:
    """The fit to a folder's lessons. If they are too few, `fitted` is None and `why` explains."""

    teacher: "Teacher"
    guarded: bool  # the model in use has a certificate or blind readings, and is never replaced
    fitted: "FittedLessons | None"
    why: str = ""


class TeachingController(Controller):
    """Teaches the model from the open folder's lessons, whenever the reader changes them.

    Each fit starts from the untaught model, so a removed lesson leaves no trace. The open slide
    shows the fit at once, as a draft. It is then written as a new model, the successor.
    """

    changed = Signal()

    def __init__(
        self, worklist: WorklistController, queue: QueueController, findings: FindingController
    ) -> None:
        super().__init__(worklist)
        self._queue, self._findings = queue, findings
        self.learning, self.writing = Task(self.loop.worker()), Task(self.loop.worker(yields=True))
        self._pause = self.loop.timer(self._write)
        self.automatic = True
        self.ungraded: str | None = None  # WKT of a drawn outline that waits for its grade
        self.outcome: TeachingOutcome | None = None
        self.successor: ModelFolder | None = None  # written, and waiting for the reader to switch
        self._teacher: Teacher | None = None
        self._made: list[ModelFolder] = []  # the successors written since this folder was opened
        self._history: list[tuple[Finding | None, Sequence[Finding]]] = []
        self._old_grades: dict[str, str] = {}  # by slide, before teaching began
        self._taught_sign_outs: object = None
        self._awaits_result = self._is_switching = False
        findings.recorded.connect(self._recorded)
        for task in self.learning, self.writing:
            task.changed.connect(self._task_changed)
        worklist.opened.connect(self._forget)
        worklist.items_changed.connect(self._follow_sign_outs)
        self.grading.stored.connect(self._stored)
        self.session.events.model.connect(self._model_changed)
        self.session.events.source.connect(lambda: self.await_grade(None))
        self.session.events.reviewer.connect(lambda: self._history.clear())  # each undoes their own
        self.session.events.settings.connect(self._shapes_changed)

    @property
    def lessons(self) -> list[Finding]:
        """The graded regions that teach, newest first, less other readers' on concealed slides."""
        folder, reviewer = self.worklist.active, self.session.reviewer
        if not folder:
            return []
        hidden = {name for name, item in folder.items.items() if self.worklist.conceals(item)}
        found = reversed(graded_findings(folder.log))
        return [each for each in found if each.is_by(reviewer) or each.slide not in hidden]

    @property
    def regraded(self) -> list[tuple[WorklistItem, str, str]]:
        """The slides whose grade the lessons have changed, each with its old and new grade."""
        return [
            (item, old, item.graded.grade)
            for item in self.worklist.items
            if (old := self._old_grades.get(item.source.name)) and not self.worklist.conceals(item)
            if item.graded and item.graded.grade != old
        ]

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def add_outline(self, outline: shapely.Geometry) -> None:
        """Add a drawn outline to the slide, and apply the next grade key pressed to the outline."""
        self.grading.add_shape(outline, exclude=False)
        self.await_grade(shapely.to_wkt(outline, 2))
        self.session.say("Press a grade's key for this outline, or Esc.")

    def await_grade(self, wkt: str | None) -> None:
        self.ungraded = wkt
        self.changed.emit()

    def grade_outline(self, grade: str) -> None:
        shapes = [shape for shape in self.session.settings.shapes if shape.wkt == self.ungraded]
        self.await_grade(None)
        self.session.say("")
        self._findings.grade_shapes([(shape, grade) for shape in shapes])

    def confirm(self, lesion: Part) -> None:
        """Record that the model's grade for a lesion is right."""
        if lesion.model_grade:
            own = lesion.finding_by(self.session.reviewer)
            self._findings.describe(lesion, "", lesion.model_grade, own.note if own else "")

    def remove(self, lesson: Finding) -> None:
        if not lesson.is_by(self.session.reviewer):
            self.session.say(f"That is {lesson.reviewer}'s lesson, so only they can remove it.")
        elif self._findings.write(None, [lesson]):
            self._drop_shape(lesson)

    def undo(self) -> None:
        """Take back the reader's last change to a lesson."""
        if not (self._history and (folder := self.worklist.active)):
            self.session.say("There is no lesson of this sitting to undo.")
            return
        new, old = self._history[-1]
        try:
            folder.log.record_finding(None, removing=[new] if new else [])
            for finding in old:
                folder.log.record_finding(finding)
        except ConfgradeError as error:
            self.session.say(f"Not undone. {error.message}")
            return
        self._history.pop()
        self._findings.read()
        if new and all(new.wkt != each.wkt for each in old):
            self._drop_shape(new)
        self._lessons_changed()

    def teach(self) -> None:
        """Learn from all the folder's lessons and sign-outs."""
        folder, model = self.worklist.active, self.session.model
        self._awaits_result, self._taught_sign_outs = False, self._sign_outs()
        if folder and model:
            self._pause.stop()
            self.writing.stop()
            self.learning.start(self._learn(model, folder.store.folder.resolve()), self._show)

    def switch(self) -> None:
        """Switch to the taught model, which waits if the old has a certificate or readings."""
        if self.successor:
            self._use(self.successor)

    def _learn(self, model: ModelFolder, results: Path) -> Job[TeachingOutcome]:
        yield Progress("Learning")
        from napari_confgrade.grading.grader import Grader
        from napari_confgrade.training.adapting.teacher import Teacher

        teacher, first = self._teacher, untaught(model, results)
        wanted = first.path, first.info
        if not teacher or (teacher.model.folder.path, teacher.model.info) != wanted:
            self._teacher = teacher = Teacher(Grader(first, device=self.session.device))
        if cache := self.grading.graders.cache:  # the open slide need not be read again
            teacher.cache = copy.copy(cache)
        tally = model.record.standing().tally
        guarded = bool(tally and tally.has_begun)
        features = self.session.model_features
        answers = answers_in_results(results, first.info.scale, features, Settings())
        try:
            return TeachingOutcome(teacher, guarded, (yield from teacher.teach(answers)))
        except ConfgradeError as error:
            if error.code not in _NO_LESSONS:
                raise
            return TeachingOutcome(teacher, guarded, None, error.message)

    def _show(self, outcome: TeachingOutcome) -> None:
        self.outcome, self.successor, fitted = outcome, None, outcome.fitted
        if fitted and fitted.outlines and not outcome.guarded:
            self._draft(outcome.teacher.model.taught(fitted.correction).teaching)
        elif self.grading.graders.draft:
            self._draft(None)
        if fitted:
            self._pause.start(_PAUSE_MS)
            ignored = [note.stage for note in self.learning.notices if note.code in _IGNORED]
            if warning := fitted.harm or " ".join(ignored):
                self.session.say(warning)
        elif not outcome.guarded and self.session.model != outcome.teacher.model.folder:
            self._use(outcome.teacher.model.folder)

    def _draft(self, teaching: "Correction | None") -> None:
        self.grading.graders.draft = teaching
        if self.session.slide and (self.session.result or self.session.progress or teaching):
            self.grading.run(quietly=True)

    def _write(self) -> None:
        from napari_confgrade.training.adapting.job import write_successor

        outcome, model, folder = self.outcome, self.session.model, self.worklist.active
        if outcome and outcome.fitted and model and folder:
            # If the model in use is about to be deleted, its parent becomes the successor's parent.
            replaces = self._is_disposable(model)
            out = unused_path(folder.store.folder.resolve() / MODELS, "taught")

            def job() -> Job[ModelFolder]:
                follows = open_model(model.record.standing().parent) if replaces else model
                assert outcome.fitted
                return (yield from write_successor(outcome.teacher, outcome.fitted, out, follows))

            self.writing.start(job(), partial(self._written, outcome))

    def _written(self, outcome: TeachingOutcome, successor: ModelFolder) -> None:
        self._made.append(successor)
        if outcome.guarded:
            self.successor = successor
            self._tidy()
        else:
            self._use(successor)

    def _use(self, model: ModelFolder) -> None:
        """Switch models and grade everything again, without disturbing what the reader is doing."""
        session, graders = self.session, self.grading.graders
        if not (session.model and session.model.info.blank):
            graded = {i.source.name: i.graded.grade for i in self.worklist.items if i.graded}
            self._old_grades = graded | self._old_grades
        drafted, graders.draft, self.successor = graders.draft, None, None
        # Switching would drop the shapes that were drawn or removed since the last result.
        settings, ungraded, message = session.settings, self.ungraded, session.message
        self._is_switching = True
        self.grading.use_model(model, keep_draft=bool(drafted))
        self._is_switching = False
        session.settings = settings
        self._queue.regrade([i for i in self._queue.stale if i is not self.worklist.current])
        if session.slide:
            self.grading.run(quietly=True)
        session.say(message)
        self._tidy()
        self.await_grade(ungraded)

    def _is_disposable(self, model: ModelFolder) -> bool:
        """Whether this controller wrote the model, and nobody has trusted or audited it since."""
        basis = model.info.policy.thresholds.basis
        is_ours = any(made.path == model.path for made in self._made)
        return is_ours and basis.probation and not basis.count

    def _tidy(self) -> None:
        """Delete the successors that a newer one has replaced. The lessons can make them again."""
        in_use = [each for each in (self.session.model, self.successor) if each]
        needed = {each.path for each in in_use}
        needed |= {Path(each.record.standing().parent) for each in in_use}
        for model in self._made:
            if model.path not in needed and self._is_disposable(model.reopened()):
                for folder in model.path, model.private:
                    shutil.rmtree(folder, ignore_errors=True)
        self._made = [model for model in self._made if model in in_use or model.path in needed]

    def _recorded(self, new: Finding | None, old: Sequence[Finding]) -> None:
        before, after = ({(f.wkt, f.grade) for f in each if f and f.grade} for each in (old, [new]))
        if before != after:
            self._history.append((new, old))
            self._lessons_changed()

    def _lessons_changed(self) -> None:
        session, place = self.session, self.worklist.place
        if self.automatic and not (session.blind or session.concealed):
            # A slide that was opened alone has no stored result yet, which the lesson needs.
            self._awaits_result = bool(place and not place[0].store.entry(place[1].source.name))
            if not self._awaits_result:
                self.teach()
        self.changed.emit()

    def _stored(self) -> None:
        if self._awaits_result:
            self.teach()

    def _sign_outs(self) -> object:
        return [(i.source.name, i.decision.grade) for i in self.worklist.items if i.decision]

    def _follow_sign_outs(self) -> None:
        """Once teaching has begun, teach again at each new slide grade, unless blind or audited."""
        began = self.automatic and self.outcome and not self.outcome.guarded
        is_blind = self.session.blind or self.worklist.under_audit
        if began and not is_blind and self._taught_sign_outs != self._sign_outs():
            self.teach()
        self.changed.emit()

    def _drop_shape(self, lesson: Finding) -> None:
        session = self.session
        if session.source and all(each.wkt != lesson.wkt for each in session.signout.findings):
            kept = [shape for shape in session.settings.shapes if shape.wkt != lesson.wkt]
            if len(kept) < len(session.settings.shapes):
                self.grading.set_shapes(kept)

    def _shapes_changed(self) -> None:
        if self.ungraded and all(s.wkt != self.ungraded for s in self.session.settings.shapes):
            self.await_grade(None)

    def _task_changed(self) -> None:
        if (self.learning.problem or self.writing.problem) and self.grading.graders.draft:
            self._draft(None)  # no successor will follow it
        self.changed.emit()

    def _model_changed(self) -> None:
        if not self._is_switching:
            self._stop()

    def _stop(self) -> None:
        self._pause.stop()
        self.grading.graders.draft = self.outcome = self.successor = None
        self._old_grades, self._made = {}, []
        for task in self.learning, self.writing:
            task.stop()
            task.dismiss()

    def _forget(self) -> None:
        self._history = []
        self._stop()
