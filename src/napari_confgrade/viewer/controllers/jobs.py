"""The viewer's work that runs off the GUI thread. Only here does it come to need torch."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from napari_confgrade.bags.visiting import Bounds
from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.grading.batch import grade_into, isolated, stored_settings
from napari_confgrade.models.examples import Example
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Job, Progress
from napari_confgrade.records import changed
from napari_confgrade.results.result import Result, Settings
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_quick
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pyramid import warm
from napari_confgrade.slides.slide import Slide
from napari_confgrade.viewer.controllers.glances import take_glance

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Grader, Memory

_SCREEN_PX = 3000  # no level that is larger shows a whole slide


@dataclass(frozen=True)
class Opened:
    slide: Slide
    stored: Result | None
    settings: Settings
    identified: bool


@dataclass(frozen=True)
class Outcome:
    """There is an `entry` if the slide belongs to a store, and a `problem` if it has no result."""

    entry: Entry | None
    result: Result | None
    problem: str = ""


def with_usual_mpp(settings: Settings, mpp: float | None) -> Settings:
    """With the table's or the folder's pixel size, unless one was typed for this very slide."""
    if not mpp or "mpp" in settings.by_reviewer or settings.override_mpp:
        return settings
    return changed(settings, mpp=mpp)


def open_ahead(wanted: dict[Source, float | None], sensitivity: float) -> Job[dict[str, Slide]]:
    """By path, from sources and their usual pixel sizes. One that fails says why in its turn."""
    slides = {}
    for source, mpp in wanted.items():
        with suppress(ConfgradeError):
            slide = open_slide(source.path)
            if slide.fingerprint:  # taken now, it shows a later change of the file
                warm(slide, _SCREEN_PX)
                yield from take_glance(slide, slide.mpp or mpp, sensitivity)
                slides[source.path] = slide
    return slides


def open_source(
    source: Source, store: ResultStore | None, mpp: float | None, ahead: Slide | None
) -> Job[Opened]:
    """Open a slide and decode its overview. What is stored about it comes too, if that is quick."""
    if ahead and ahead.fingerprint != fingerprint_if_there(source.path):
        ahead.close()
    slide = ahead if ahead and not ahead.closed else open_slide(source.path)
    try:
        warm(slide)
        opened = Opened(slide, None, Settings(), identified=False)
        if is_quick(source.path):
            opened = identify(slide, source, store, mpp)
        yield Progress("Opening the slide")
    except BaseException:
        slide.close()
        raise
    return opened


def identify(slide: Slide, source: Source, store: ResultStore | None, mpp: float | None) -> Opened:
    """Take an open slide's fingerprint, and fetch what is stored about it."""
    identified = bool(slide.fingerprint)
    found = store.get(source.name) if store else None
    settings = stored_settings(store, source) if store else Settings()
    settings = settings if slide.mpp else with_usual_mpp(settings, mpp)
    return Opened(slide, found[0].moved_to(source.path) if found else None, settings, identified)


class Graders:
    """Keeps the last model loaded, for the open slide and the worklist alike."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._model: Grader | None = None
        self._memory: Memory | None = None
        self.device: str | None = None
        self.on_screen: Bounds | None = None

    def grade(
        self, folder: ModelFolder, source: Source, settings: Settings, store: ResultStore | None
    ) -> Job[Outcome]:
        """Grade the open slide, with previews; into the store, if there is one."""
        model, source = (yield from self._load(folder)), _with_file(source)
        entry = result = None
        if store:
            job = grade_into(store, model, source, settings, memory=self._memory)
            entry, result = yield from job
        if result:
            return Outcome(entry, result)
        # A stored failure is worded for the command line, so its cause is sought again.
        try:
            steps = model.steps(source, settings, memory=self._memory)
            return Outcome(entry, (yield from isolated(steps, source.name)))
        except SlideError as error:
            return Outcome(entry, None, error.message)

    def grade_aside(
        self, folder: ModelFolder, source: Source, store: ResultStore, mpp: float | None
    ) -> Job[Entry]:
        model, source = (yield from self._load(folder)), _with_file(source)
        settings = with_usual_mpp(stored_settings(store, source), mpp)
        return (yield from grade_into(store, model, source, settings))[0]

    def find_similar(
        self, folder: ModelFolder, result: Result, tiles: Sequence[int], side: int
    ) -> Job[list[list[tuple[Example, np.ndarray]]]]:
        """For each tile, those of its likenesses that can still be pictured."""
        model, found = (yield from self._load(folder)), []
        from napari_confgrade.grading.likeness import picture_of, similar_tiles

        for examples in similar_tiles(model, result, tiles):
            yield Progress("Finding similar tiles")
            pictures = ((example, picture_of(example, side)) for example in examples)
            found.append([(example, pixels) for example, pixels in pictures if pixels is not None])
        return found

    def _load(self, folder: ModelFolder) -> Job["Grader"]:
        if not self._is_loaded(folder):
            yield Progress("Loading the model")
        with self._lock:
            from napari_confgrade.grading.grader import Grader, Memory

            if self._model is None or not self._is_loaded(folder):
                self._model = Grader(folder, device=self.device, exact=False)
                self._memory = Memory(on_screen=lambda: self.on_screen)
            return self._model

    def _is_loaded(self, folder: ModelFolder) -> bool:
        model = self._model
        wanted = folder.path, folder.info.id, self.device
        return bool(model and (model.folder.path, model.info.id, model.runtime.asked_for) == wanted)


def _with_file(source: Source) -> Source:
    """The slide's own feature file in place of a folder of them."""
    found = source.features and source_of(source.path, source.features, name=source.name).features
    return replace(source, features=found)
