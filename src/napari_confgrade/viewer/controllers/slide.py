"""Opening slides in the background, with their stored settings and results."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from psygnal import Signal

from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.grading.batch import stored_settings
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.outlines import outlines_digest
from napari_confgrade.results.result import Result, Settings
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file, is_quick
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pyramid import warm
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tissue import Tissue, find_tissue
from napari_confgrade.viewer.controllers.grading import GradingController, with_usual_mpp

_LINGER_SECONDS = 0.05
_PRELOADED_PX = 3000  # preloading decodes the pyramid levels with no side longer than this
THUMBNAIL_PX = 320
_ASSUMED_MPP = 0.5  # to show the tissue mask of a slide whose pixel size is unknown
ThumbnailAndTissue = tuple[np.ndarray | None, Tissue | None]
_THUMBNAILS = WeakKeyDictionary[Slide, tuple[float | None, float, ThumbnailAndTissue]]()


@dataclass(frozen=True)
class Opened:
    """A newly opened slide, with its stored result and settings.

    Those are known only once it is `identified`, that is, once its fingerprint has been computed.
    """

    slide: Slide
    stored: Result | None = None
    settings: Settings = field(default_factory=Settings)
    identified: bool = False


class SlideController:
    """Owns the open slide: opens it, changes its settings, and preloads the next one."""

    opened = Signal(object, object)  # the slide that needs a layer, or None, and its pixel size
    leaving = Signal()  # the open slide is about to go, but its settings and map are still in place
    left = Signal(object)  # the slide that was open until now, or None

    def __init__(self, grading: GradingController) -> None:
        self.session, self.grading = grading.session, grading
        self._opening, self._preloading = grading.loop.worker(), grading.loop.worker()
        self._ahead: dict[str, Slide] = {}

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

        With `grade`, a slide that has none is graded. `mpp` is used if the file states no pixel
        size.
        """
        source = source if isinstance(source, Source) else source_of(source)
        self.session.awaiting_maps = True
        self._reset(source, store)
        ahead = self._ahead.pop(source.path, None)
        job = open_source(source, store, mpp, ahead)
        self._opening.start(job, done=partial(self._opened, grade, mpp), failed=self._failed)
        if ahead:  # wait briefly for it, so that the docks do not flash empty
            self._opening.linger(_LINGER_SECONDS)

    def preload(self, sources: dict[Source, float | None]) -> None:
        """Open the slides that are likely to come next, and close those that no longer are."""
        for path in self._ahead.keys() - {source.path for source in sources}:
            self._ahead.pop(path).close()
        new = {each: mpp for each, mpp in sources.items() if each.path not in self._ahead}
        if new:
            job = open_ahead(new, self.session.sensitivity)
            self._preloading.start(job, done=self._ahead.update, failed=lambda _: None)

    def take_usual_mpp(self, mpp: float | None) -> None:
        """Apply the folder's pixel size, unless the file states one or the user typed one."""
        session = self.session
        settings = with_usual_mpp(session.settings, mpp)
        if session.slide and not session.slide.mpp and settings != session.settings:
            self._forget_result()
            session.settings = settings
            if session.model:
                self.grading.run()

    def adopt(self, slide: Slide | None) -> None:
        """Make a slide that already has a napari layer the open one. None closes the open one."""
        self.session.awaiting_maps = False
        self._reset(Source(slide.name, slide.source) if slide else None)
        self.session.slide = slide
        if slide:
            done = partial(setattr, self.session, "identified")
            self._opening.start(lambda: bool(slide.fingerprint), done=done, failed=self.session.say)

    def open_picture(self, name: str, read: Callable[[], Slide], *, grade: bool) -> None:
        """Open a napari image layer as the slide. `read` makes a temporary copy of its pixels."""
        session = self.session

        def done(slide: Slide) -> None:
            session.source, session.slide = Source(slide.name, slide.source), slide
            if grade:
                self.grading.run()

        session.awaiting_maps = False
        self._reset(Source(name, None), is_copy=True)
        self._opening.start(read, done=done, failed=session.say)

    def change_settings(self, **changes: Any) -> None:
        """Set the open slide's pixel size or tissue sensitivity, and drop its result."""
        session = self.session
        settings = session.settings.model_copy(update=changes)
        if settings == session.settings:
            return
        self._forget_result()
        own = {*settings.by_reviewer, *changes}
        if settings.mpp is None:
            own -= {"mpp", "override_mpp"}
        session.settings = settings.model_copy(update={"by_reviewer": tuple(sorted(own))})

    def _forget_result(self) -> None:
        self.grading.cancel()
        self.session.result = None
        self.session.message, self.session.map_chosen = "", False

    def _reset(
        self, source: Source | None, store: ResultStore | None = None, *, is_copy: bool = False
    ) -> None:
        session = self.session
        self._opening.cancel()
        self.leaving.emit()
        self._forget_result()
        self.left.emit(session.slide)
        session.slide, session.settings, session.identified = None, Settings(), False
        session.is_copy, session.store, session.source = is_copy, store, source

    def _opened(self, grade: bool, usual_mpp: float | None, opened: Opened) -> None:
        session, slide, stored = self.session, opened.slide, opened.stored
        mpp = opened.settings.pixel_size(slide.mpp)
        if not (stored and mpp):  # no maps will follow, or the layers' units would differ
            session.awaiting_maps = False
        self.opened.emit(slide, mpp)
        session.settings, session.slide = opened.settings, slide
        if opened.identified:
            self._identified(grade, opened)
        elif session.source:  # show a large file now, and compute its fingerprint meanwhile
            job = partial(identify, slide, session.source, session.store, usual_mpp)
            self._opening.start(job, done=partial(self._identified, grade), failed=session.say)

    def _identified(self, grade: bool, opened: Opened) -> None:
        session, stored = self.session, opened.stored
        session.settings, session.identified = opened.settings, True
        if stored and is_other_file(stored.provenance.fingerprint, opened.slide.fingerprint):
            session.say("The file has changed since it was graded: press Run to grade it again.")
        elif stored and session.model and stored.provenance.model_id != session.model.info.id:
            session.say(
                f"The stored result is from another model, {stored.provenance.model}: "
                "press Run to replace it."
            )
        elif stored and session.model and _is_outdated(stored, session.mpp):
            self.grading.run()
        elif stored:
            self.grading.show(stored)
            self.grading.complete()
        elif grade and session.model:
            self.grading.run()
        session.awaiting_maps = False

    def _failed(self, message: str) -> None:
        self.session.awaiting_maps = False
        self.opened.emit(None, None)
        self.session.say(message)


def _is_outdated(stored: Result, mpp: float | None) -> bool:
    """Whether a stored result used other outline files, or another pixel size from the user."""
    size = stored.provenance.pixel_size
    if stored.provenance.outlines != outlines_digest(stored.provenance.path):
        return True
    return bool(size and mpp and size.source == "user" and not math.isclose(size.mpp, mpp))


def open_ahead(wanted: dict[Source, float | None], sensitivity: float) -> Job[dict[str, Slide]]:
    """Open slides in advance, each with its folder's pixel size. Returns them by path.

    A slide that fails is skipped: the error shows when the user opens it.
    """
    slides = {}
    for source, mpp in wanted.items():
        with suppress(ConfgradeError):
            slide = open_slide(source.path)
            if slide.fingerprint:  # read now, so that a later change of the file is noticed
                warm(slide, _PRELOADED_PX)
                yield from thumbnail_and_tissue(slide, slide.mpp or mpp, sensitivity)
                slides[source.path] = slide
    return slides


def open_source(
    source: Source, store: ResultStore | None, mpp: float | None, ahead: Slide | None
) -> Job[Opened]:
    """Open a slide, or reuse the preloaded one. Also `identify` it, if that is quick."""
    if ahead and ahead.fingerprint != fingerprint_if_there(source.path):
        ahead.close()
    slide = ahead if ahead and not ahead.closed else open_slide(source.path)
    try:
        warm(slide)
        opened = identify(slide, source, store, mpp) if is_quick(source.path) else Opened(slide)
        yield Progress("Opening the slide")
    except BaseException:
        slide.close()
        raise
    return opened


def identify(slide: Slide, source: Source, store: ResultStore | None, mpp: float | None) -> Opened:
    """Hash an open slide, and add its stored result and settings. `mpp` is its folder's default."""
    identified = bool(slide.fingerprint)
    found = store.get(source.name) if store else None
    settings = stored_settings(store, source) if store else Settings()
    settings = settings if slide.mpp else with_usual_mpp(settings, mpp)
    return Opened(slide, found[0].moved_to(source.path) if found else None, settings, identified)


def cached_thumbnail_and_tissue(
    slide: Slide, mpp: float | None, sensitivity: float
) -> ThumbnailAndTissue | None:
    """The slide's thumbnail and tissue mask, if they were already made with these settings."""
    known = _THUMBNAILS.get(slide)
    return known[2] if known and known[:2] == (mpp, sensitivity) else None


def thumbnail_and_tissue(
    slide: Slide, mpp: float | None, sensitivity: float
) -> Job[ThumbnailAndTissue]:
    """Make and cache the slide's thumbnail and tissue mask. Either is None if it fails."""
    thumbnail = tissue = None
    with suppress(SlideError):
        thumbnail = slide.thumbnail(THUMBNAIL_PX)
    yield Progress("Finding the tissue")
    with suppress(SlideError):
        tissue = find_tissue(slide, mpp or _ASSUMED_MPP, sensitivity=sensitivity)
    _THUMBNAILS[slide] = mpp, sensitivity, (thumbnail, tissue)
    return thumbnail, tissue
