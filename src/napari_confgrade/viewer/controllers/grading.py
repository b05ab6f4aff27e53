"""Grading the open slide: the model, its thresholds, and the shapes that the user draws."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from psygnal import Signal

from napari_confgrade.confidence.policy import Policy
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.progress import Notice, Progress
from napari_confgrade.records import changed
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Preview, Result
from napari_confgrade.results.store import Entry
from napari_confgrade.viewer.controllers.jobs import Graders, Outcome
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.workers import EventLoop

_QUIET_MS = 500


class GradingController:
    stored = Signal(Entry)

    def __init__(self, session: Session, loop: EventLoop) -> None:
        self._session, self.graders = session, Graders()
        self._worker = loop.worker(yields=True)
        self._quiet = loop.timer(self._end_quiet)
        self._count: tuple[int, int] | None = None
        session.events.preview.connect(self._end_provisional)
        session.events.device.connect(partial(setattr, self.graders, "device"), max_args=1)

    def use_model(self, model: str | Path | ModelFolder, *, chosen: bool = True) -> None:
        """A model that the user has not `chosen` gives way to a worklist's own."""
        session = self._session
        try:
            folder = model if isinstance(model, ModelFolder) else open_model(model)
        except ConfgradeError as error:
            session.say(error.message)
            return
        self.cancel()
        if session.result and session.result.provenance.model_id != folder.info.id:
            session.result, session.map_chosen = None, False
        session.message, session.chosen, session.policy = "", chosen, None
        self._count = None
        session.model = folder
        self.set_policy(folder.info.policy)

    def set_policy(self, policy: Policy) -> None:
        """Judge by other thresholds from now on. The open slide's flag follows at once."""
        self._session.policy = policy
        self.show(self._session.result)

    def show_count(self, count: tuple[int, int] | None) -> None:
        """The readings and errors so far, which a slide on probation gives as its reason."""
        if count != self._count:
            self._count = count
            self.show(self._session.result)

    def show(self, result: Result | None) -> None:
        policy = self._session.policy
        if policy and self._count:
            basis = policy.thresholds.basis.counted(*self._count)
            policy = policy.with_thresholds(changed(policy.thresholds, basis=basis))
        self._session.result = result.under(policy) if result and policy else result

    def run(self, *, quietly: bool = False) -> None:
        """Grade the open slide. A second call starts over, and only the last one is heard.

        `quietly` shows no progress at first: drawing it takes longer than grading a shape.
        """
        session = self._session
        if not (session.source and session.slide):
            session.say("Open a slide first, or drag one into the window.")
        elif not session.model:
            session.say("Choose a model first.")
        else:
            source = session.with_features(session.source)
            job = self.graders.grade(session.model, source, session.settings, session.store)
            self._worker.start(job, done=self._graded, failed=self._failed, progress=self._step)
            session.message = ""
            if quietly:
                self._quiet.start(_QUIET_MS)
            else:
                self._end_quiet()

    def cancel(self) -> None:
        session = self._session
        self._worker.cancel()
        session.progress = session.preview = None
        if session.result:  # shapes that were never graded go
            session.settings = session.result.provenance.settings

    def expect_shape(self) -> None:
        """Read the slide's vectors into memory, so that a shape about to be drawn is instant."""
        session = self._session
        if session.source and session.slide and session.model and not self._worker.busy:
            source = session.with_features(session.source)
            job = self.graders.grade(session.model, source, session.settings, None)
            self._worker.start(job, done=lambda _: None, failed=session.say)

    def add_shape(self, outline: shapely.Geometry, *, exclude: bool) -> None:
        """Grade a region apart, or leave it out."""
        shapes = self._session.settings.shapes
        taken = {shape.name for shape in shapes}
        names = (f"region {number}" for number in range(1, len(taken) + 2))
        name = next(name for name in names if name not in taken)
        shape = Shape(name=name, wkt=shapely.to_wkt(outline, 2), exclude=exclude)
        self.set_shapes([*shapes, shape])

    def set_shapes(self, shapes: Iterable[Shape]) -> None:
        session, shapes = self._session, tuple(shapes)
        if session.result and (tiles := session.result.maps.tiles):
            left_out = [shape.covers(tiles) for shape in shapes if shape.exclude]
            if left_out and len(np.unique(np.concatenate(left_out))) == len(tiles):
                session.say("That would leave out all the tissue: draw a smaller shape.")
                return
        session.settings = session.settings.model_copy(update={"shapes": shapes})
        self.run(quietly=True)

    def _end_provisional(self) -> None:
        if not self._session.preview:
            self._session.provisional = None

    def _end_quiet(self) -> None:
        self._quiet.stop()
        if self._worker.busy:
            self._session.progress = Progress("Grading")

    def _step(self, progress: Progress) -> None:
        session = self._session
        if isinstance(progress, Notice):
            session.say(progress.stage)
            return
        if isinstance(progress, Preview):
            session.result, session.preview = None, progress.maps
            session.provisional = progress.grade
        if not self._quiet.isActive():
            session.progress = progress

    def _graded(self, outcome: Outcome) -> None:
        self.show(outcome.result)
        self._session.progress = self._session.preview = None
        if outcome.entry:
            self.stored.emit(outcome.entry)
        if outcome.problem:
            self._session.say(outcome.problem)

    def _failed(self, message: str) -> None:
        session = self._session
        session.result = session.progress = session.preview = None
        session.say(message)
