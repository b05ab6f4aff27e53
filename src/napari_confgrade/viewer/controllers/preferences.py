"""Remembering the reviewer, the model and where work stopped, from one day to the next."""

from collections.abc import Sequence
from pathlib import Path

from psygnal import Signal

from napari_confgrade.lab.preferences import (
    Visit,
    read_preferences,
    remember,
    remember_model,
    remember_visit,
)
from napari_confgrade.models.folder import is_model
from napari_confgrade.slides.names import is_url, unsigned
from napari_confgrade.viewer.controllers.worklist import Controller, WorklistController

_SAVE_MS = 3000  # a crash loses the view and layout of at most this long


class PreferencesController(Controller):
    """Saves and restores the user's preferences and recent folders.

    Nothing reopens by itself: whoever sits down next may have to read those slides blind.
    """

    visited = Signal()
    saving = Signal()

    def __init__(self, worklist: WorklistController) -> None:
        super().__init__(worklist)
        session = self.session
        self._saved: Visit | None = None
        self._timer = self.loop.timer(self.save)
        before = read_preferences()
        session.reviewer = before.reviewer or session.reviewer
        session.features = Path(before.features) if before.features else None
        session.device = before.device
        if before.model and is_model(before.model):
            self.grading.use_model(before.model, chosen=False)
        events = session.events
        events.reviewer.connect(lambda: remember(reviewer=session.reviewer))
        events.device.connect(lambda: remember(device=session.device))
        events.model.connect(self._remember_model)
        events.features.connect(self._remember_model)
        worklist.opening.connect(self._recall)
        worklist.opened.connect(self.save)
        self._timer.start(_SAVE_MS)

    def carry_on(self, visit: Visit) -> None:
        """Reopen a recent folder or slide, at the slide where work stopped."""
        if visit.alone:
            self.worklist.open_slide(visit.paths[0], grade=True)
        else:
            self.worklist.open(visit.paths, Path(visit.out) if visit.out else None)

    def save(self) -> None:
        self._timer.start(_SAVE_MS)
        self.saving.emit()
        visit = self._visit()
        if visit and visit != self._saved:
            self._saved = visit
            remember_visit(visit)
            self.visited.emit()

    def _visit(self) -> Visit | None:
        session, folder, item = self.session, self.worklist.folder, self.worklist.current
        if folder and item:
            paths, out = _absolute(folder.paths), str(folder.out.absolute()) if folder.out else None
            return Visit(paths=paths, out=out, slide=item.source.name, blind=session.blind)
        if session.source and session.slide and not session.is_copy and not item:
            return Visit(paths=(session.source.path,), alone=True)
        return None

    def _recall(self, paths: Sequence[str | Path]) -> None:
        self.save()
        visits = (visit for visit in read_preferences().recent if visit.paths == _absolute(paths))
        if visit := next(visits, None):
            self.worklist.first = visit.slide
            if visit.blind:  # it was last read blind, and showing its grades cannot be undone
                self.worklist.set_blind(True)

    def _remember_model(self) -> None:
        model, features = self.session.model, self.session.model_features
        if model:
            remember_model(model)
            remember(model=model.address, features=str(features.absolute()) if features else None)


def _absolute(paths: Sequence[str | Path]) -> tuple[str, ...]:
    return tuple(unsigned(str(path if is_url(path) else Path(path).absolute())) for path in paths)
