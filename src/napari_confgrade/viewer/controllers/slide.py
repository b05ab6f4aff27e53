"""The open slide: which one it is, its settings, and its tissue mask."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from psygnal import Signal

from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.results.outlines import outlines_digest
from napari_confgrade.results.result import Result, Settings
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import is_other_file
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tissue import find_tissue
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.jobs import (
    Opened,
    identify,
    open_ahead,
    open_source,
    with_usual_mpp,
)
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.workers import EventLoop

_LINGER_SECONDS = 0.05


class SlideController:
    opened = Signal(object, object)  # the slide that needs a layer, or None, and its pixel size
    left = Signal(object)  # the slide that was open until now, or None

    def __init__(self, session: Session, loop: EventLoop, grading: GradingController) -> None:
        self._session, self._grading = session, grading
        self._opening, self._masking = loop.worker(), loop.worker()
        self._expecting, self._ahead = loop.worker(), dict[str, Slide]()
        session.events.show_tissue.connect(self._find_tissue)

    @property
    def opening(self) -> bool:
        return self._opening.busy

    def open(
        self,
        source: Source | str | Path,
        *,
        store: ResultStore | None = None,
        grade: bool = False,
        mpp: float | None = None,
    ) -> None:
        """Open a slide in place of the open one, with its result if `store` has a current one.

        `mpp` is for a file that states none.
        """
        source = source if isinstance(source, Source) else source_of(source)
        self._session.awaiting_maps = True
        self._reset(source, store)
        job = open_source(source, store, mpp, ahead := self._ahead.pop(source.path, None))
        self._opening.start(job, done=partial(self._opened, grade, mpp), failed=self._failed)
        if ahead:  # or the docks would flash empty
            self._opening.linger(_LINGER_SECONDS)

    def expect(self, sources: dict[Source, float | None]) -> None:
        """Open the slides that are likely to come next, and close those that no longer are."""
        for path in self._ahead.keys() - {source.path for source in sources}:
            self._ahead.pop(path).close()
        if new := {each: mpp for each, mpp in sources.items() if each.path not in self._ahead}:
            job = open_ahead(new, self._session.sensitivity)
            self._expecting.start(job, done=self._ahead.update, failed=lambda _: None)

    def take_usual_mpp(self, mpp: float | None) -> None:
        """The folder's pixel size, which gives way to the file's and to a typed one."""
        session = self._session
        settings = with_usual_mpp(session.settings, mpp)
        if session.slide and not session.slide.mpp and settings != session.settings:
            self._forget_result()
            session.settings = settings
            if session.model:
                self._grading.run()

    def adopt(self, slide: Slide | None) -> None:
        """Take up the slide, or none, that the user has chosen among napari's layers."""
        self._session.awaiting_maps = False
        self._reset(Source(slide.name, slide.source) if slide else None)
        self._session.slide = slide
        self._find_tissue()
        if slide:
            identified = partial(setattr, self._session, "identified")
            self._opening.start(
                lambda: bool(slide.fingerprint), done=identified, failed=self._session.say
            )

    def open_picture(self, name: str, read: Callable[[], Slide], *, grade: bool) -> None:
        """Open a copy of an image that has a layer already."""
        session = self._session

        def done(slide: Slide) -> None:
            session.source, session.slide = Source(slide.name, slide.source), slide
            if grade:
                self._grading.run()

        session.awaiting_maps = False
        self._reset(Source(name, None), is_copy=True)
        self._opening.start((read), done=done, failed=session.say)

    def change_settings(self, **changes: Any) -> None:
        """Another pixel size or sensitivity, under which the old result no longer holds."""
        session = self._session
        settings = session.settings.model_copy(update=changes)
        if settings == session.settings:
            return
        self._forget_result()
        own = {*settings.by_reviewer, *changes}
        if settings.mpp is None:
            own -= {"mpp", "override_mpp"}
        session.settings = settings.model_copy(update={"by_reviewer": tuple(sorted(own))})
        self._find_tissue()

    def _forget_result(self) -> None:
        self._masking.cancel()
        self._grading.cancel()
        self._session.tissue = self._session.result = None
        self._session.message, self._session.map_chosen = "", False

    def _reset(
        self, source: Source | None, store: ResultStore | None = None, *, is_copy: bool = False
    ) -> None:
        session = self._session
        self._opening.cancel()
        self._forget_result()
        self.left.emit(session.slide)
        session.slide, session.settings, session.identified = None, Settings(), False
        session.is_copy, session.store, session.source = is_copy, store, source

    def _opened(self, grade: bool, usual_mpp: float | None, opened: Opened) -> None:
        session, slide, stored = self._session, opened.slide, opened.stored
        mpp = opened.settings.pixel_size(slide.mpp)
        if not (stored and mpp):  # no maps will follow, or the layers' units would differ
            session.awaiting_maps = False
        self.opened.emit(slide, mpp)
        session.settings, session.slide = opened.settings, slide
        self._find_tissue()
        if opened.identified:
            self._identified(grade, opened)
        elif session.source:  # a large file is on screen while it is read through
            job = partial(identify, slide, session.source, session.store, usual_mpp)
            self._opening.start(job, done=partial(self._identified, grade), failed=session.say)

    def _identified(self, grade: bool, opened: Opened) -> None:
        session, stored = self._session, opened.stored
        session.settings, session.identified = opened.settings, True
        if stored and is_other_file(stored.provenance.fingerprint, opened.slide.fingerprint):
            session.say("The file has changed since it was graded: press Run to grade it again.")
        elif stored and session.model and stored.provenance.model_id != session.model.info.id:
            session.say(
                f"The stored result is from another model, {stored.provenance.model}: "
                "press Run to replace it."
            )
        elif stored and session.model and _is_outdated(stored, session.mpp):
            self._grading.run()
        elif stored:
            self._grading.show(stored)
        elif grade and session.model:
            self._grading.run()
        session.awaiting_maps = False

    def _failed(self, message: str) -> None:
        self._session.awaiting_maps = False
        self.opened.emit(None, None)
        self._session.say(message)

    def _find_tissue(self) -> None:
        session = self._session
        if session.show_tissue and session.slide:
            mpp = session.mpp or 0.5  # the mask is only shown here, so a usual size will do
            job = partial(find_tissue, session.slide, mpp, sensitivity=session.sensitivity)
            self._masking.start(job, done=partial(setattr, session, "tissue"), failed=session.say)


def _is_outdated(stored: Result, mpp: float | None) -> bool:
    """Whether the folder's pixel size, or the outlines beside the slide, have changed since."""
    size = stored.provenance.pixel_size
    if stored.provenance.outlines != outlines_digest(stored.provenance.path):
        return True
    return bool(size and mpp and size.source == "user" and not math.isclose(size.mpp, mpp))
