"""What the reader says about the regions that they draw on the open slide."""

from psygnal import Signal

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.findings import Finding
from napari_confgrade.results.regions import Shape
from napari_confgrade.slides.fingerprint import is_other_file
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.lone import LoneController
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.worklist import WorklistController


class FindingController:
    changed = Signal()

    def __init__(
        self,
        session: Session,
        grading: GradingController,
        worklist: WorklistController,
        lone: LoneController,
    ) -> None:
        self._session, self._grading, self._worklist, self._lone = session, grading, worklist, lone
        self._known: dict[str, Finding] = {}
        self._subject: object = None
        worklist.changed.connect(self._follow)
        session.events.slide.connect(self._follow)
        session.events.identified.connect(self._follow)
        session.events.result.connect(self._restore)

    def of(self, shape: Shape | None) -> Finding | None:
        return self._known.get(shape.wkt) if shape else None

    def describe(self, shape: Shape, name: str, grade: str, note: str) -> bool:
        """Whether it was saved. The shape takes the name too."""
        session, name = self._session, name.strip() or shape.name
        if not self._record(shape, name, grade, note, removed=False):
            return False
        self._lone.keep_result()
        renamed = shape.model_copy(update={"name": name})
        self._grading.set_shapes(renamed if s == shape else s for s in session.settings.shapes)
        return True

    def remove(self, shape: Shape) -> None:
        if not self.of(shape) or self._record(shape, shape.name, "", "", removed=True):
            self._grading.set_shapes(s for s in self._session.settings.shapes if s != shape)

    def _record(self, shape: Shape, name: str, grade: str, note: str, *, removed: bool) -> bool:
        session, place = self._session, self._worklist.place
        if not (place and session.slide):
            session.say("Not saved: this image is not a file. Save it, and open that.")
            return False
        folder, item = place
        where = item.source.name, session.slide.fingerprint, shape.wkt, session.mpp
        try:
            folder.log.record_finding(
                Finding(*where, name, grade, note, session.reviewer), removed=removed
            )
        except ConfgradeError as error:
            session.say(f"Not saved. {error.message}")
            return False
        self._read()
        return True

    def _follow(self) -> None:
        place = self._worklist.place
        if (
            subject := (place and place[1], self._session.slide, self._session.identified)
        ) != self._subject:
            self._subject = subject
            self._read()
            self._restore()

    def _read(self) -> None:
        place, slide, found = self._worklist.place, self._session.slide, []
        try:
            if place and slide and self._session.identified:
                found = place[0].log.findings(place[1].source.name)
                found = [f for f in found if not is_other_file(f.fingerprint, slide.fingerprint)]
        except ConfgradeError as error:
            self._session.say(error.message)
        self._known = {each.wkt: each for each in found}
        self.changed.emit()

    def _restore(self) -> None:
        """A result gets its shapes a moment after the log does, and may have missed one."""
        session = self._session
        drawn = {shape.wkt for shape in session.settings.shapes}
        lost = [Shape(name=f.name, wkt=wkt) for wkt, f in self._known.items() if wkt not in drawn]
        if lost and session.result and session.slide:
            self._grading.set_shapes([*session.settings.shapes, *lost])
