"""Recording the reviewer's decisions, and which grades they have seen."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from psygnal import Signal

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.grading.batch import stored_settings
from napari_confgrade.lab.decisions import Decision, DecisionLog, Verdict, account_log
from napari_confgrade.lab.verdicts import Subject
from napari_confgrade.lab.worklist import RESULTS_FOLDER, Worklist, load_worklist, results_folder
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.names import is_url
from napari_confgrade.viewer.controllers.worklist import Controller, WorklistController

NOT_A_FILE = "Not saved: this image is not a file. Save it, and open that."
_GLANCE_MS = 200  # a decision this soon after a slide appears was not meant for it


class UnblindingController(Controller):
    """Logs each slide whose grade reaches the screen: no later answer on it counts as blind.

    It goes into the folder's log, and into one for the computer account, which spans folders.
    Whoever enters a name in this window counts as having seen all that the window has shown.
    """

    def __init__(self, worklist: WorklistController) -> None:
        super().__init__(worklist)
        self._shown: set[str] = set()
        events = self.session.events
        for signal in events.result, events.preview, events.concealed:
            signal.connect(self._see_open_slide)
        worklist.items_changed.connect(self._see_rows)
        for signal in events.reviewer, worklist.opened:
            signal.connect(lambda: self._save(self._shown))

    def record_seen(self, keys: Iterable[str]) -> None:
        """Log slides as seen, by fingerprint, or by `name_key` where the file is unknown."""
        new = set(keys) - self._shown - {""}
        self._shown |= new
        self._save(new)

    def has_seen(self, subject: Subject) -> bool:
        """Whether this window or login has shown the slide's grade. True if the log is damaged."""
        if not self._shown.isdisjoint(subject.keys):
            return True
        with suppress(ConfgradeError):
            return account_log().has_seen(subject, self.session.reviewer)
        return True

    def _see_open_slide(self) -> None:
        session = self.session
        if session.shown:
            self.record_seen([session.shown.provenance.fingerprint])
        elif session.maps and session.slide:
            with suppress(SlideError):
                self.record_seen([session.slide.fingerprint])

    def _see_rows(self) -> None:
        """Log every unconcealed row, even off screen: the order and filters reveal grades."""
        worklist = self.worklist
        telling = [item for item in worklist.items if item.graded or item.verdict]
        self.record_seen(key for i in telling if not worklist.conceals(i) for key in i.fingerprints)

    def _save(self, keys: set[str]) -> None:
        if not keys:
            return
        session, folder, reviewer = self.session, self.worklist.folder, self.session.reviewer
        logs = [folder.log] if folder else []
        if session.source and not session.store:
            beside = Path(session.source.path).parent / RESULTS_FOLDER
            logs += [DecisionLog(beside)] if beside.is_dir() else []
        for log in logs:
            with suppress(ConfgradeError):  # a folder that is read-only takes no answer either
                log.record_seen(keys, reviewer)
        # Without a worklist nobody was asked for a name, so it may be anyone at this account.
        unnamed = not folder and not session.named
        try:
            account_log().record_seen(keys, "" if unnamed else reviewer)
        except ConfgradeError as error:
            self.worklist.said.emit(error.message)


class SingleSlideController(Controller):
    """Lets a slide opened outside the worklist take decisions, in its own folder's results.

    Nothing is written beside the slide until the first decision.
    """

    def __init__(self, worklist: WorklistController) -> None:
        super().__init__(worklist)
        self._worker = self.loop.worker()
        self.session.events.slide.connect(self._follow)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def keep_result(self) -> None:
        """Start storing this slide's result with its decisions, unless another model's is there."""
        session, folder = self.session, self.worklist.single
        if not (folder and session.result and session.source and session.model) or session.store:
            return
        item = folder.items.get(session.source.name)
        if item and (not item.entry or item.entry.model_id == session.model.info.id):
            session.store = folder.store
            if not folder.last_model:
                folder.store.set_last_model(session.model.address)
            self.grading.run(quietly=True)

    def _follow(self) -> None:
        session = self.session
        self._worker.cancel()
        if self.worklist.single:
            self.worklist.take_single(None)
        if session.slide and session.source and not (session.is_copy or self.worklist.current):
            job = partial(_single_worklist, session.source)
            self._worker.start(job, done=self._take, failed=session.say)

    def _take(self, found: tuple[Worklist, Settings]) -> None:
        session, (folder, stored) = self.session, found
        if session.settings == Settings() and stored != Settings():
            session.settings = stored
            if session.result or session.progress:
                self.grading.run()
        self.worklist.take_single(folder)


def _single_worklist(source: Source) -> tuple[Worklist, Settings]:
    """A worklist of this one slide, on the results beside it, and the slide's stored settings."""
    home = source.path if is_url(source.path) else Path(source.path).parent
    folder = load_worklist([source.path], results_folder([home]), None)
    (item,) = folder.items.values()
    return folder, stored_settings(folder.store, item.source)


class DecisionController(Controller):
    """Saves the reviewer's verdicts and notes on the open slide, and undoes them."""

    said = Signal(str)

    def __init__(
        self,
        worklist: WorklistController,
        unblinding: UnblindingController,
        single: SingleSlideController,
    ) -> None:
        super().__init__(worklist)
        self._unblinding, self._single, self.say = unblinding, single, self.said.emit
        self.settling = False  # the next verdict is the readers' consensus
        self.slides.leaving.connect(lambda: setattr(self, "settling", False))
        # Keys pressed while napari built the layers arrive late, and must decide nothing.
        # So the waiting time starts only once the window responds again.
        self._glance = self.loop.timer(lambda: None)
        self._responding = self.loop.timer(lambda: self._glance.start(_GLANCE_MS))
        self.session.events.slide.connect(lambda: self._responding.start(0))

    @property
    def ready(self) -> bool:
        """Whether the open slide has been on screen for long enough to be judged."""
        opening = self.slides.opening or self._single.busy
        return not (opening or self._responding.isActive() or self._glance.isActive())

    def toggle_settling(self) -> None:
        """Take the next verdict as the consensus of the slide's readers, or stop doing so."""
        decision, wanted = self.session.decision, not self.settling
        self.settling = wanted and bool(decision and len(decision.readings) > 1)
        if wanted and not self.settling:
            self.say("A consensus takes two readers' answers, shown with Blind off.")
        else:
            self.say("Give the grade that the readers have agreed on." if wanted else "")

    def agree(self) -> None:
        if self.session.shown and self.session.shown.unfamiliar:
            self.say("The model cannot judge this slide, so there is nothing to agree with.")
        elif self.session.shown:
            self.decide("agree", self.session.shown.grade)
        elif self.session.source:
            self.say("There is no grade on screen to agree with: give your own.")

    def give_grade(self, grade: str) -> None:
        self.decide("graded", grade)

    def decide(self, verdict: Verdict, grade: str | None = None) -> None:
        """Save a verdict, and open the next undecided slide.

        The slide stays open if that reveals the model's grade, if another reader differs, or if a
        region has a worse grade.
        """
        session, source = self.session, self.session.source
        reveals = session.concealed
        if self.settling and verdict != "second_opinion":
            verdict = "consensus"
        if source and not self.ready:
            self.say(f"Not saved: {source.name} was still opening.")
            return
        if source and grade and not session.slide:
            self.say(f"Not saved: {source.name} cannot be shown, so it takes no grade.")
            return

        def write(log: DecisionLog, subject: Subject) -> Decision:
            blind = (session.blind or reveals) and not self._unblinding.has_seen(subject)
            return log.decide(subject, session.reviewer, verdict, grade=grade, blind=blind)

        decision = self._write(write)
        if not decision:
            return
        self.settling = False
        decision = session.decision or decision  # in blind mode, without the other readers'
        said = f"Saved. {decision.slide}, {decision.describe()}."
        if reveals and not decision.blind:
            said += " It does not count as blind, since you were shown the model's grade before."
        doubts = session.signout.contradictions(session.scale) if session.scale else []
        if doubts or not self.worklist.current:
            self.say(" ".join([said, *doubts[:1]]))
            return
        following = self.worklist.next_undecided()
        self.say(said if following else f"{said} That was the last one.")
        if following and not (reveals or decision.disputed):
            self.worklist.show(following)

    def note(self, text: str) -> None:
        if self._write(lambda log, subject: log.note(subject, self.session.reviewer, text)):
            self.say("The note is saved.")

    def undo(self) -> None:
        """Withdraw this reviewer's last decision or note, and go back to its slide."""
        worklist, folder = self.worklist, self.worklist.active
        if not folder:
            return
        try:
            slide = folder.log.undo(self.session.reviewer)
        except ConfgradeError as error:
            self.say(error.message)
            return
        worklist.read_decisions()
        self.say(f"Undone: {slide}." if slide else "There is nothing of yours to undo.")
        item = None if worklist.single else folder.items.get(slide or "")
        if item and item is not worklist.current:
            worklist.show(item)

    def _write(self, write: Callable[[DecisionLog, Subject], Decision]) -> Decision | None:
        session, place = self.session, self.worklist.place
        if not place and session.source:
            self.say(NOT_A_FILE if session.is_copy else "Not saved: it is not open.")
        if not place or self.slides.opening:
            return None
        folder, item = place
        if session.slide:
            item.fingerprint = session.slide.fingerprint
        subject = Subject(item.source.name, item.source.path, item.fingerprint, session.result)
        try:
            decision = write(folder.log, subject)
        except ConfgradeError as error:
            self.say(f"Not saved. {error.message}")
            return None
        self.worklist.take_decision(item, decision)
        self._single.keep_result()
        return decision
