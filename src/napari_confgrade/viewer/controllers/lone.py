"""A slide that was opened alone. Its decisions go where its folder's would."""

from functools import partial
from pathlib import Path

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.grading.batch import stored_settings
from napari_confgrade.lab.worklist import Worklist, load_worklist, results_folder
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.names import is_url
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.workers import EventLoop
from napari_confgrade.viewer.controllers.worklist import WorklistController


class LoneController:
    """Looking at a slide writes nothing beside it. The first decision does."""

    def __init__(
        self,
        session: Session,
        loop: EventLoop,
        grading: GradingController,
        worklist: WorklistController,
    ) -> None:
        self._session, self._grading, self._worklist = session, grading, worklist
        self._worker = loop.worker()
        session.events.slide.connect(self._follow)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def keep_result(self) -> None:
        """Store the result beside the decision from now on, but not over another model's."""
        session, folder = self._session, self._worklist.lone
        if not (folder and session.result and session.source and session.model) or session.store:
            return
        item = folder.items.get(session.source.name)
        if item and (not item.entry or item.entry.model_id == session.model.info.id):
            session.store = folder.store
            if not folder.last_model:
                folder.store.remember(session.model.address)
            self._grading.run(quietly=True)

    def _follow(self) -> None:
        session = self._session
        self._worker.cancel()
        if self._worklist.lone:
            self._worklist.take_lone(None)
        if session.slide and session.source and not (session.is_copy or self._worklist.current):
            job = partial(_look_beside, session.source)
            self._worker.start(job, done=self._take, failed=session.say)

    def _take(self, found: tuple[Worklist, Settings]) -> None:
        session, (folder, stored) = self._session, found
        if session.settings == Settings() != stored:
            session.settings = stored
            if session.result or session.progress:
                self._grading.run()
        self._worklist.take_lone(folder)


def _look_beside(source: Source) -> tuple[Worklist, Settings]:
    path = source.path
    folder = load_worklist(
        [path], results_folder([path if is_url(path) else Path(path).parent]), None
    )
    (item,) = folder.items.values()
    return folder, stored_settings(folder.store, item.source)
