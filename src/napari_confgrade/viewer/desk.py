"""What the docks of one viewer can do: open a slide, choose a model, grade."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from psygnal import Signal
from qtpy.QtCore import QTimer

from napari_confgrade.cohorts.sources import Source, source_of
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.progress import Notice, Progress
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Preview, Result, Settings
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.slides.tissue import find_tissue
from napari_confgrade.viewer.drawing import DrawingPad
from napari_confgrade.viewer.jobs import Graders, Opened, open_source
from napari_confgrade.viewer.microscope import Microscope
from napari_confgrade.viewer.overlays import Overlays
from napari_confgrade.viewer.session import Session
from napari_confgrade.viewer.snapshots import Snapshots
from napari_confgrade.viewer.stage import Stage
from napari_confgrade.viewer.tasks import Lane, as_job

_QUIET_MS = 500


class Desk:
    """Nothing here waits or raises: what goes wrong becomes the session's message."""

    stored = Signal(Entry)

    def __init__(self, viewer: Any) -> None:
        self.viewer, self.session, self.graders = viewer, Session(), Graders()
        self.store: ResultStore | None = None  # where the open slide's result is kept
        self.overlays = Overlays(viewer, self.session)
        self.microscope = Microscope(viewer, self.session, self.overlays)
        self.stage = Stage(viewer, self._slide_changed)
        self._pad = DrawingPad(viewer, self.session)
        self._opening, self._grading, self._masking = Lane(), Lane(yields=True), Lane()
        self._expected: Slide | None = None
        self._quiet = QTimer()
        self._quiet.timeout.connect(self._end_quiet)
        self.session.events.show_tissue.connect(self._update_tissue)
        self._snapshots = Snapshots(viewer, self._follow_picture)
        self.stage.adopt()

    @property
    def busy(self) -> bool:
        return self._opening.busy or self._grading.busy

    @property
    def opening(self) -> bool:
        return self._opening.busy

    def close(self) -> None:
        for lane in self._opening, self._grading, self._masking:
            lane.cancel()
        self._snapshots.close()
        self._quiet.stop()
        self.stage.close()
        self.microscope.close()
        self.overlays.close()
        self.session.progress = self.session.preview = None

    def say(self, message: str) -> None:
        self.session.message = message

    def use_model(self, model: str | Path | ModelFolder, *, chosen: bool = True) -> None:
        """A model that the user has not `chosen` gives way to a worklist's own."""
        try:
            folder = model if isinstance(model, ModelFolder) else open_model(model)
        except ConfgradeError as error:
            self.say(str(error))
            return
        session = self.session
        self.cancel()
        if session.result and session.result.provenance.model_id != folder.info.id:
            session.result = None
        session.message, session.chosen, session.policy = "", chosen, None
        session.model = folder
        self.set_policy(folder.info.policy)
        self._follow_picture()

    def set_policy(self, policy: Policy) -> None:
        """Judge by other thresholds from now on. The open slide's flag follows at once."""
        self.session.policy = policy
        self._show(self.session.result)

    def open(
        self, source: Source | str | Path, *, store: ResultStore | None = None, grade: bool = False
    ) -> None:
        """Open a slide in place of the open one, with its result if `store` has a current one."""
        source = source if isinstance(source, Source) else source_of(source)
        self._reset(source, None, store, sparing=True)

        def failed(message: str) -> None:
            self.overlays.spare(False)
            self.stage.show(None)
            self.say(message)

        job = open_source(source, store)
        self._opening.start(job, done=partial(self._opened, grade), failed=failed)

    def run(self) -> None:
        """Grade the open slide. A second click starts over, and only the last one is heard."""
        self._follow_picture()
        if (
            self._snapshots.layer is not None
        ):  # copied again, since pixels can change without an event
            self._open_picture(self._snapshots.layer, grade=True)
        else:
            self._grade()

    def _grade(self, *, quietly: bool = False) -> None:
        """`quietly` shows no progress at first: drawing it takes longer than grading a shape."""
        session = self.session
        if not (session.source and session.slide):
            self.say("Open a slide first, or drag one into the window.")
        elif not session.model:
            self.say("Choose a model first.")
        else:
            source = self.with_features(session.source)
            job = self.graders.grade(session.model, source, session.settings, self.store)
            self._grading.start(job, done=self._graded, failed=self._failed, progress=self._step)
            session.message = ""
            if quietly:
                self._quiet.start(_QUIET_MS)
            else:
                self._end_quiet()

    def _end_quiet(self) -> None:
        self._quiet.stop()
        if self._grading.busy:
            self.session.progress = Progress("Grading")

    def with_features(self, source: Source) -> Source:
        """The source with the folder of features, where the model takes those."""
        model, folder = self.session.model, self.session.features
        if folder and model and model.info.encoder.kind == "features" and not source.features:
            return Source(source.name, source.slide, str(folder))
        return source

    def cancel(self) -> None:
        self._grading.cancel()
        self.session.progress = self.session.preview = None
        if result := self.session.result:  # shapes that were never graded go
            self.session.settings = result.provenance.settings

    def change_settings(self, **changes: Any) -> None:
        """Another pixel size or sensitivity, under which the old result no longer holds."""
        session = self.session
        if (settings := session.settings.model_copy(update=changes)) != session.settings:
            self.cancel()
            self.overlays.show_tissue(None)
            session.result, session.message = None, ""
            own = {*settings.by_reviewer, *changes}
            own -= {"mpp", "override_mpp"} if settings.mpp is None else set()
            session.settings = settings.model_copy(update={"by_reviewer": tuple(sorted(own))})
            self.stage.set_pixel_size(session.mpp)
            self._update_tissue()

    def draw(self, *, exclude: bool) -> None:
        """Let the user draw one region, to grade it apart or to leave it out."""
        session = self.session

        def drawn(outline: shapely.Geometry) -> None:
            taken = {shape.name for shape in session.settings.shapes}
            names = (f"region {n}" for n in range(1, len(taken) + 2))
            name = next(name for name in names if name not in taken)
            shape = Shape(name=name, wkt=shapely.to_wkt(outline, 2), exclude=exclude)
            self.set_shapes([*session.settings.shapes, shape])

        self._pad.open(drawn)
        source = session.source and self.with_features(session.source)
        if source and session.model and not self.busy:
            job = self.graders.recall(session.model, source, session.settings)
            self._grading.start(job, done=lambda _: None, failed=self.say)

    def set_shapes(self, shapes: Iterable[Shape]) -> None:
        session, shapes = self.session, tuple(shapes)
        if session.result and (tiles := session.result.maps.tiles):
            left_out = [shape.covers(tiles) for shape in shapes if shape.exclude]
            if left_out and len(np.unique(np.concatenate(left_out))) == len(tiles):
                self.say("That would leave out all the tissue: draw a smaller shape.")
                return
        session.settings = session.settings.model_copy(update={"shapes": shapes})
        self._grade(quietly=True)

    def _reset(
        self,
        source: Source | None,
        slide: Slide | None,
        store: ResultStore | None,
        *,
        sparing: bool = False,
    ) -> None:
        session = self.session
        self.overlays.spare(sparing)
        self._opening.cancel()
        self._masking.cancel()
        self.cancel()
        self.overlays.show_tissue(None)
        self._snapshots.discard(session.slide)
        self.store, session.result, session.message = store, None, ""
        session.slide, session.settings, session.source = None, Settings(), source
        session.slide = slide

    def _slide_changed(self, slide: Slide | None) -> None:
        if slide is None or slide is not self._expected:  # the user's doing, in napari
            self._reset(Source(slide.name, slide.source) if slide else None, slide, None)
            self.stage.set_pixel_size(self.session.mpp)
            self._update_tissue()
        self._expected = None

    def _follow_picture(self) -> None:
        """For a whole-image model, any image layer can be the open slide."""
        model, layer = self.session.model, self.stage.picture()
        following = self._snapshots.layer is not None
        if not (model and model.info.whole_image) or layer is None:
            if following:
                self._reset(None, None, None)
        elif (following or not self.opening) and not self._snapshots.is_on(layer):
            self._open_picture(layer, grade=False)

    def _open_picture(self, layer: Any, *, grade: bool) -> None:
        def opened(slide: Slide) -> None:
            self.session.source, self.session.slide = Source(slide.name, slide.source), slide
            if grade:
                self._grade()

        self._reset(Source(layer.name, None), None, None)
        self.stage.release()
        self._opening.start(as_job(self._snapshots.aim(layer)), done=opened, failed=self.say)

    def _opened(self, grade: bool, opened: Opened) -> None:
        session, slide, stored = self.session, opened.slide, opened.stored
        self._expected = slide
        if not (stored and slide.mpp):  # no maps will follow, or the layers' units would differ
            self.overlays.spare(False)
        self.stage.show(slide)
        same_file = stored and stored.provenance.fingerprint == slide.fingerprint
        session.settings, session.slide = opened.settings, slide
        self.stage.set_pixel_size(session.mpp)
        self._update_tissue()
        if stored and not same_file:
            self.say("The file has changed since it was graded: press Run to grade it again.")
        elif stored and session.model and stored.provenance.model_id != session.model.info.id:
            self.say(
                f"The stored result is from another model, {stored.provenance.model}: "
                "press Run to replace it."
            )
        elif stored:
            self._show(stored)
        elif grade and session.model:
            self.run()
        self.overlays.spare(False)

    def _step(self, progress: Progress) -> None:
        if isinstance(progress, Notice):
            self.say(progress.stage)
            return
        if isinstance(progress, Preview):
            self.session.result, self.session.preview = None, progress.maps
        if not self._quiet.isActive():
            self.session.progress = progress

    def _graded(self, outcome: tuple[Entry | None, Result | None]) -> None:
        entry, result = outcome
        self._show(result)
        self.session.progress = self.session.preview = None
        if entry and self.store:
            self.stored.emit(entry)
        if entry and not result:
            self.say(entry.row["message"])

    def _failed(self, message: str) -> None:
        self.session.result = self.session.progress = self.session.preview = None
        self.say(message)

    def _show(self, result: Result | None) -> None:
        policy = self.session.policy
        self.session.result = result.under(policy) if result and policy else result

    def _update_tissue(self) -> None:
        session = self.session
        if session.show_tissue and session.slide:
            sensitivity = session.settings.sensitivity
            if sensitivity is None:
                sensitivity = (session.model.info.tiling if session.model else Tiling()).sensitivity
            # The mask is only shown here, so a usual pixel size may stand in for an unknown one.
            find = partial(find_tissue, session.slide, session.mpp or 0.5, sensitivity=sensitivity)
            self._masking.start(as_job(find), done=self.overlays.show_tissue, failed=self.say)
