"""Recording what the reviewer says about the worklist's open slide."""

from collections.abc import Callable

from psygnal import Signal

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.decisions import Decision, DecisionLog, Subject, Verdict
from napari_confgrade.viewer.controllers.lone import LoneController
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.controllers.unblinding import UnblindingController
from napari_confgrade.viewer.controllers.workers import EventLoop
from napari_confgrade.viewer.controllers.worklist import WorklistController

_GLANCE_MS = 200  # nobody judges a slide sooner


class DecisionController:
    said = Signal(str)

    def __init__(
        self,
        session: Session,
        loop: EventLoop,
        slides: SlideController,
        worklist: WorklistController,
        unblinding: UnblindingController,
        lone: LoneController,
    ) -> None:
        self._session, self._slides, self._worklist = session, slides, worklist
        self._lone = lone
        self._unblinding, self._say = unblinding, self.said.emit
        # Keys that were pressed while napari built the layers come next, and must judge nothing.
        # So the glance starts only once the window responds again.
        self._glance = loop.timer(lambda: None)
        self._responding = loop.timer(lambda: self._glance.start(_GLANCE_MS))
        session.events.slide.connect(lambda: self._responding.start(0))

    @property
    def ready(self) -> bool:
        """Whether the open slide has been on screen for long enough to be judged."""
        opening = self._slides.opening or self._lone.busy
        return not (opening or self._responding.isActive() or self._glance.isActive())

    def agree(self) -> None:
        if self._session.shown and self._session.shown.unfamiliar:
            self._say(
                "The model cannot judge this slide: there is nothing to agree with. Give a grade."
            )
        elif self._session.shown:
            self.decide("agree", self._session.shown.grade)
        elif self._session.source:
            self._say("There is no grade on screen to agree with: give your own.")

    def give_grade(self, grade: str) -> None:
        self.decide("graded", grade)

    def decide(self, verdict: Verdict, grade: str | None = None) -> None:
        """Record a decision, and go on to the next undecided slide unless there is a reveal."""
        session, source = self._session, self._session.source
        reveals = session.concealed
        if source and not self.ready:
            self._say(f"Not saved: {source.name} was still opening.")
            return
        if source and grade and not session.slide:
            self._say(f"Not saved: {source.name} cannot be shown, so it takes no grade.")
            return

        def write(log: DecisionLog, subject: Subject) -> Decision:
            blind = (session.blind or reveals) and not self._unblinding.has_seen(subject)
            return log.decide(subject, session.reviewer, verdict, grade=grade, blind=blind)

        if not (decision := self._write(write)):
            return
        said = f"Saved. {decision.slide}, {decision.describe()}."
        if reveals and not decision.blind:
            said += " It does not count as blind, since you were shown the model's grade before."
        if not self._worklist.current:
            self._say(said)
            return
        following = self._worklist.next_undecided()
        self._say(said if following else f"{said} That was the last one.")
        if following and not reveals:
            self._worklist.show(following)

    def note(self, text: str) -> None:
        if self._write(lambda log, subject: log.note(subject, self._session.reviewer, text)):
            self._say("The note is saved.")

    def undo(self) -> None:
        """Withdraw this reviewer's last decision or note, and go back to its slide."""
        worklist = self._worklist
        if not (folder := worklist.lone or worklist.folder):
            return
        try:
            slide = folder.log.undo(self._session.reviewer)
        except ConfgradeError as error:
            self._say(error.message)
            return
        worklist.read_decisions()
        self._say(f"Undone: {slide}." if slide else "There is nothing of yours to undo.")
        item = None if worklist.lone else folder.items.get(slide or "")
        if item and item is not worklist.current:
            worklist.show(item)

    def _write(self, write: Callable[[DecisionLog, Subject], Decision]) -> Decision | None:
        session, place = self._session, self._worklist.place
        if not place and session.source:
            cause = (
                "this image is not a file. Save it, and open that"
                if session.is_copy
                else "it is not open"
            )
            self._say(f"Not saved: {cause}.")
        if not place or self._slides.opening:
            return None
        folder, item = place
        if session.slide:
            item.fingerprint = session.slide.fingerprint
        subject = Subject(item.source.name, item.source.path, item.fingerprint, session.result)
        try:
            decision = write(folder.log, subject)
        except ConfgradeError as error:
            self._say(f"Not saved. {error.message}")
            return None
        self._worklist.take_decision(item, decision)
        self._lone.keep_result()
        return decision
