"""The viewer's work that runs off the GUI thread. Only here does it come to need torch."""

import threading
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.errors import SlideError
from napari_confgrade.grading.batch import grade_into, isolated, stored_settings
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.result import Result, Settings
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pyramid import warm
from napari_confgrade.slides.slide import Slide

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Grader, Memory


@dataclass(frozen=True)
class Opened:
    slide: Slide
    stored: Result | None
    settings: Settings


@dataclass(frozen=True)
class Outcome:
    """There is an `entry` if the slide belongs to a store, and a `problem` if it has no result."""

    entry: Entry | None
    result: Result | None
    problem: str = ""


def open_source(source: Source, store: ResultStore | None) -> Job[Opened]:
    """Open a slide, decode its overview, and fetch what is stored about it."""
    slide = open_slide(source.path)
    try:
        warm(slide)
        found = store.get(source.name) if store else None
        settings = stored_settings(store, source) if store else Settings()
        yield Progress("Opening the slide", detail=slide.fingerprint)
    except BaseException:
        slide.close()
        raise
    return Opened(slide, found[0].moved_to(source.path) if found else None, settings)


class Graders:
    """Keeps the last model loaded, for the open slide and the worklist alike."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._model: Grader | None = None
        self._memory: Memory | None = None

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

    def grade_aside(self, folder: ModelFolder, source: Source, store: ResultStore) -> Job[Entry]:
        model, source = (yield from self._load(folder)), _with_file(source)
        return (yield from grade_into(store, model, source, stored_settings(store, source)))[0]

    def _load(self, folder: ModelFolder) -> Job["Grader"]:
        if self._model is None or self._model.folder != folder:
            yield Progress("Loading the model")
        with self._lock:
            from napari_confgrade.grading.grader import Grader, Memory

            if self._model is None or self._model.folder != folder:
                self._model, self._memory = Grader(folder, device=None, exact=False), Memory()
            return self._model


def _with_file(source: Source) -> Source:
    """The slide's own feature file in place of a folder of them."""
    found = source.features and source_of(source.path, source.features, name=source.name).features
    return replace(source, features=found)
