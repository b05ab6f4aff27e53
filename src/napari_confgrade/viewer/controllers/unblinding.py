"""Noting each slide whose grade reaches the screen, since no later answer on it is blind."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.lab.decisions import DecisionLog, Subject, account_log
from napari_confgrade.lab.worklist import RESULTS_FOLDER
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.worklist import WorklistController


class UnblindingController:
    """A sighting goes into the folder's log, and into the account's for every other folder.

    Whoever enters a name in this window is taken to have seen all that it has shown.
    """

    def __init__(self, session: Session, worklist: WorklistController) -> None:
        self._session, self._worklist = session, worklist
        self._shown: set[str] = set()
        events = session.events
        for signal in events.result, events.preview, events.concealed:
            signal.connect(self._see_open_slide)
        worklist.items_changed.connect(self._see_rows)
        for signal in events.reviewer, worklist.opened:
            signal.connect(lambda: self._save(self._shown))

    def see(self, keys: Iterable[str]) -> None:
        """Note slides by their fingerprints, or by `name_key` where their files are unknown."""
        new = set(keys) - self._shown - {""}
        self._shown |= new
        self._save(new)

    def has_seen(self, subject: Subject) -> bool:
        """Outside the folder's log, which checks for itself. What cannot be ruled out counts."""
        if not self._shown.isdisjoint(subject.keys):
            return True
        with suppress(ConfgradeError):
            return account_log().has_seen(subject, self._session.reviewer)
        return True

    def _see_open_slide(self) -> None:
        session = self._session
        if session.shown:
            self.see([session.shown.provenance.fingerprint])
        elif session.maps and session.slide:
            with suppress(SlideError):
                self.see([session.slide.fingerprint])

    def _see_rows(self) -> None:
        """Rows out of sight count too, since the order and the filters tell of them."""
        worklist = self._worklist
        telling = [item for item in worklist.items if item.graded or item.verdict]
        self.see(key for i in telling if not worklist.conceals(i) for key in i.fingerprints)

    def _save(self, keys: set[str]) -> None:
        if not keys:
            return
        session, folder, reviewer = self._session, self._worklist.folder, self._session.reviewer
        logs = [folder.log] if folder else []
        if session.source and not session.store:
            beside = Path(session.source.path).parent / RESULTS_FOLDER
            logs += [DecisionLog(beside)] if beside.is_dir() else []
        for log in logs:
            with suppress(ConfgradeError):  # a folder that is read-only takes no answer either
                log.see(keys, reviewer)
        # Without a worklist nobody was asked for a name, so it may be anyone at this account.
        unnamed = not folder and not session.named
        try:
            account_log().see(keys, "" if unnamed else reviewer)
        except ConfgradeError as error:
            self._worklist.said.emit(error.message)
