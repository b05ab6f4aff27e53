"""Grading the open slide: the model, its thresholds, and the shapes that the user draws."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from psygnal import Signal

from napari_confgrade.bags.ordering import Bounds
from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.grading.batch import failing_alone, grade_into, stored_settings
from napari_confgrade.models.examples import Example
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import changed
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Preview, Result, Settings, TileMaps
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.slide import Slide
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.workers import EventLoop

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Grader, SlideCache
    from napari_confgrade.models.correction import Correction

_QUIET_MS = 500
# A slide's row in the results folder, if it has one, and its result or what prevented one.
GradingOutcome = tuple[Entry | None, Result | SlideError]


class GradingController:
    """Chooses the model and thresholds, and grades the open slide in the background."""

    stored = Signal(Entry)

    def __init__(self, session: Session, loop: EventLoop) -> None:
        self.session, self.loop, self.graders = session, loop, Graders()
        self._worker = loop.worker(yields=True)
        self._preparing = loop.worker(yields=True)
        self._refining = loop.worker(yields=True)
        self._refined: TileMaps | None = None  # the maps that the finer ones are made from
        session.events.result.connect(self._drop_finer)
        self._quiet = loop.timer(self._end_quiet)
        self._count: tuple[int, int] | None = None
        session.events.preview.connect(self._end_provisional)
        session.events.device.connect(partial(setattr, self.graders, "device"), max_args=1)

    def use_model(
        self, model: str | Path | ModelFolder, *, chosen: bool = True, keep_draft: bool = False
    ) -> None:
        """Switch models. Unless it was `chosen`, the next folder's own model may replace it.

        With `keep_draft`, the result on screen stays until the caller has graded the slide again.
        """
        session = self.session
        try:
            folder = model if isinstance(model, ModelFolder) else open_model(model)
        except ConfgradeError as error:
            session.say(error.message)
            return
        self.cancel()
        is_outdated = session.result and session.result.provenance.model_id != folder.info.id
        if is_outdated and not keep_draft:
            session.result, session.map_chosen = None, False
        session.message, session.chosen, session.policy = "", chosen, None
        self._count = None
        session.model = folder
        self.set_policy(folder.info.policy)

    def prepare(self) -> None:
        """Load the model while the user chooses slides. If that fails, grading will say why."""

        def tell(step: Progress) -> None:
            if isinstance(step, Notice):
                self.session.say(step.stage)

        if self.session.model:
            job = self.graders.prepare(self.session.model)
            self._preparing.start(job, done=lambda _: None, failed=lambda _: None, progress=tell)

    def set_policy(self, policy: Policy) -> None:
        """Judge by other thresholds from now on. The open slide's flag follows at once."""
        self.session.policy = policy
        self.show(self.session.result)

    def show_count(self, count: tuple[int, int] | None) -> None:
        """Quote this count of (blind readings, errors) in the reason for the open slide's flag."""
        if count != self._count:
            self._count = count
            self.show(self.session.result)

    def show(self, result: Result | None) -> None:
        """Make this the open slide's result, flagged by the thresholds now in force."""
        policy, model = self.session.policy, self.session.model
        if result and model and result.provenance.model_id != model.info.id:
            policy = None  # a taught draft must not borrow the standing of the model in use
        if policy and self._count:
            basis = policy.thresholds.basis.counted(*self._count)
            policy = policy.with_thresholds(changed(policy.thresholds, basis=basis))
        self.session.result = result.under(policy) if result and policy else result

    def run(self, *, quietly: bool = False) -> None:
        """Grade the open slide, in place of any grading that is under way.

        `quietly` delays the progress bar, which takes longer to paint than a shape takes to grade.
        """
        session = self.session
        if not (session.source and session.slide):
            session.say("Open a slide first, or drag one into the window.")
        elif not session.model:
            session.say("Choose a model first.")
        else:
            job = self._job(session.store)
            self._worker.start(job, done=self._graded, failed=self._failed, progress=self._step)
            session.message = ""
            if quietly:
                self._quiet.start(_QUIET_MS)
            else:
                self._end_quiet()

    def _job(self, store: ResultStore | None, **changes: object) -> Job[GradingOutcome]:
        """The job that grades the open slide, with these changes to its settings."""
        session = self.session
        assert session.model and session.source
        source = session.with_features(session.source)
        settings = session.settings.model_copy(update=changes)
        return self.graders.grade(session.model, source, settings, store)

    def cancel(self) -> None:
        session = self.session
        self._worker.cancel()
        self._refining.cancel()
        session.progress = session.preview = None
        if session.result:  # drop the shapes that were never graded
            session.settings = session.result.provenance.settings

    def refine(self, bounds: Bounds) -> None:
        """Make the map finer within these bounds, from overlapping tiles."""
        session, result = self.session, self.session.shown

        def finish(maps: TileMaps | None, message: str = "") -> None:
            session.finer, session.progress, session.message = maps, None, message

        if not (result and session.slide and session.model):
            session.say("Grade the slide with its model first.")
            return
        self._refined, session.progress = result.maps, Progress("Making a finer map")
        job = self.graders.refine(session.model, session.slide, result.maps, bounds)
        step = partial(setattr, session, "progress")
        self._refining.start(job, done=finish, failed=partial(finish, session.finer), progress=step)

    def _drop_finer(self) -> None:
        session = self.session
        if self._refined and not (session.result and session.result.maps is self._refined):
            self._refining.cancel()
            self._refined = session.finer = None

    def expect_shape(self) -> None:
        """Encode all the slide's tiles ahead, so that a shape being drawn is graded at once."""
        session = self.session
        if session.source and session.slide and session.model and not self._worker.busy:
            job = self._job(None, every_tile=True)
            self._worker.start(job, done=lambda _: None, failed=session.say)

    def add_shape(self, outline: shapely.Geometry, *, exclude: bool) -> None:
        """Add a drawn outline, to be graded on its own or to `exclude` from the slide."""
        shapes = self.session.settings.shapes
        taken = {shape.name for shape in shapes}
        names = (f"region {number}" for number in range(1, len(taken) + 2))
        name = next(name for name in names if name not in taken)
        shape = Shape(name=name, wkt=shapely.to_wkt(outline, 2), exclude=exclude)
        self.set_shapes([*shapes, shape])

    def set_shapes(self, shapes: Iterable[Shape]) -> None:
        """Replace the slide's shapes and grade it again, unless they exclude all its tissue."""
        session, shapes = self.session, tuple(shapes)
        tiles = session.result.maps.tiles if session.result else None
        if tiles:
            left_out = [shape.covers(tiles) for shape in shapes if shape.exclude]
            if left_out and len(np.unique(np.concatenate(left_out))) == len(tiles):
                session.say("That would leave out all the tissue: draw a smaller shape.")
                return
        session.settings = session.settings.model_copy(update={"shapes": shapes})
        self.run(quietly=True)

    def _end_provisional(self) -> None:
        if not self.session.preview:
            self.session.provisional, self.session.early_outlines = None, ()

    def _end_quiet(self) -> None:
        self._quiet.stop()
        if self._worker.busy:
            self.session.progress = Progress("Grading")

    def _step(self, progress: Progress) -> None:
        session = self.session
        if isinstance(progress, Notice):
            session.say(progress.stage)
            return
        if isinstance(progress, Preview):
            session.result, session.preview = None, progress.maps
            session.provisional, session.early_outlines = progress.grade, progress.outlines
        if not self._quiet.isActive():
            session.progress = progress

    def _graded(self, graded: GradingOutcome) -> None:
        entry, outcome = graded
        self.show(outcome if isinstance(outcome, Result) else None)
        self.session.progress = self.session.preview = None
        if entry:
            self.stored.emit(entry)
        if isinstance(outcome, SlideError):
            self.session.say(outcome.message)
        self.complete()

    def complete(self) -> None:
        """If some tiles were only screened, grade again with all encoded, as teaching needs."""
        session = self.session
        is_screened = session.result and session.result.maps.screened is not None
        if is_screened and session.source and session.model:
            job = self._job(session.store, every_tile=True)
            self._worker.start(job, done=self._graded, failed=session.say)

    def _failed(self, message: str) -> None:
        session = self.session
        session.result = session.progress = session.preview = None
        session.say(message)


class Graders:
    """Runs grading jobs, and keeps the last model loaded for the open slide and the worklist."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._model: Grader | None = None
        self.cache: SlideCache | None = None
        self.draft: Correction | None = None  # lessons applied to the open slide, in no model yet
        self.device: str | None = None
        self.on_screen: Bounds | None = None

    def grade(
        self, folder: ModelFolder, source: Source, settings: Settings, store: ResultStore | None
    ) -> Job[GradingOutcome]:
        """Grade the open slide, into the store if given. A `draft`'s result is only returned."""
        model, source = (yield from self._load(folder)), _with_file(source)
        entry, draft = None, self.draft
        if store:
            entry, outcome = yield from grade_into(store, model, source, settings, cache=self.cache)
            if not draft:
                return entry, outcome
        if draft:
            job = model.draft(draft).infer(source, settings, self.cache)
        else:
            job = model.steps(source, settings, cache=self.cache)
        try:
            return entry, (yield from failing_alone(job, source.name))
        except SlideError as error:
            return entry, error

    def prepare(self, folder: ModelFolder) -> Job[None]:
        model = yield from self._load(folder)
        if model.encoder:
            yield from model.encoder.prepare(model.info.tiling.size_px)
        if model.screen:
            yield from model.screen.encoder.prepare(model.screen.tiling.size_px)

    def grade_aside(
        self, folder: ModelFolder, source: Source, store: ResultStore, mpp: float | None
    ) -> Job[Entry]:
        """Grade a slide that is not open into the store, with its stored settings."""
        model, source = (yield from self._load(folder)), _with_file(source)
        settings = with_usual_mpp(stored_settings(store, source), mpp)
        return (yield from grade_into(store, model, source, settings))[0]

    def refine(
        self, folder: ModelFolder, slide: Slide, maps: TileMaps, bounds: Bounds
    ) -> Job[TileMaps]:
        model = yield from self._load(folder)
        from napari_confgrade.grading.finer import finer_maps

        return (yield from finer_maps(model, slide, maps, bounds))

    def find_similar(
        self, folder: ModelFolder, result: Result, tiles: Sequence[int], side: int
    ) -> Job[list[list[tuple[Example, np.ndarray]]]]:
        """For each tile, the most similar labelled tiles whose pixels can still be read."""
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
            from napari_confgrade.grading.grader import Grader, SlideCache

            if self._model is None or not self._is_loaded(folder):
                self._model = Grader(folder, device=self.device, exact=False)
                self.cache = self.cache or SlideCache(on_screen=lambda: self.on_screen)
            return self._model

    def _is_loaded(self, folder: ModelFolder) -> bool:
        model = self._model
        wanted = folder.path, folder.info.id, self.device
        return bool(model and (model.folder.path, model.info.id, model.runtime.asked_for) == wanted)


def _with_file(source: Source) -> Source:
    """If the source's `features` is a folder, replace it by this slide's file in that folder."""
    found = source.features and source_of(source.path, source.features, name=source.name).features
    return replace(source, features=found)


def with_usual_mpp(settings: Settings, mpp: float | None) -> Settings:
    """The settings with the folder's pixel size, unless the user typed one for this slide."""
    if not mpp or "mpp" in settings.by_reviewer or settings.override_mpp:
        return settings
    return changed(settings, mpp=mpp)
