"""Restoring a slide as its reader left it: the view, the chosen map and the tissue seen."""

from pathlib import Path

from napari_confgrade.lab.preferences import Place, place_path, read_place, remember_place
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.layers.canvas import OnCanvas
from napari_confgrade.viewer.layers.overview import Survey


class Places(OnCanvas):
    """Saves and restores each reader's position, zoom, map and seen tissue for each slide."""

    def __init__(self, survey: Survey, slides: SlideController) -> None:
        super().__init__(survey.view)
        self._survey = survey
        self._path: Path | None = None
        self._saved: Place | None = None
        self.listen(self.leave, slides.leaving)
        self.follow(self._arrive, "identified")
        self.follow(self._change_reader, "reviewer")

    def save(self) -> None:
        session, view = self.session, self.view
        if self._path and view.flat:
            place = Place(
                centre=tuple(view.middle.tolist()),
                zoom=view.zoom,
                turns=view.turns,
                map_index=session.map_index,
                map_chosen=session.map_chosen,
                seen=tuple(self._survey.views),
            )
            if place != self._saved:
                self._saved = place
                remember_place(self._path, place)

    def leave(self) -> None:
        self.save()
        self._path, self._survey.views = None, []
        if self.view.flat:
            self.view.turn_to(0)

    def _arrive(self) -> None:
        view = self.view
        if (place := self._recall()) and view.flat:
            view.turn_to(place.turns)
            view.centre_on(*place.centre)
            view.camera.zoom = place.zoom / view.mpp
            if place.map_index is not None:
                self.session.map_index, self.session.map_chosen = place.map_index, place.map_chosen

    def _change_reader(self) -> None:
        self.save()
        self._recall()

    def _recall(self) -> Place | None:
        session = self.session
        if not (session.slide and session.identified):
            return None
        self._path = place_path(session.slide.fingerprint, session.reviewer)
        self._saved = read_place(self._path)
        self._survey.views = list(self._saved.seen) if self._saved else []
        self._survey.looked.emit()
        return self._saved
