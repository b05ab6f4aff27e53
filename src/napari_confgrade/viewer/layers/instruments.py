"""What a reader has at hand on the canvas, by key and by button."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import QApplication, QPushButton

from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.layers.inset import Inset
from napari_confgrade.viewer.layers.microscope import Microscope
from napari_confgrade.viewer.layers.overlays import Overlays
from napari_confgrade.viewer.layers.ruler import Ruler
from napari_confgrade.viewer.layers.survey import CLOSE_POWER

POWERS = {"Q": 2, "W": 10, "R": 20, "E": 40}
_REST_MS = 300  # a view that only flew past was not looked at


class Instruments(QObject):
    def __init__(
        self,
        session: Session,
        overlays: Overlays,
        microscope: Microscope,
        fit: Callable[[], object],
    ) -> None:
        super().__init__()
        self._session, self._overlays, self._microscope = session, overlays, microscope
        self._view, self._survey = overlays.view, overlays.survey
        self.ruler = Ruler(self._view, session)
        self.keys: dict[str, Callable[[], object]] = {"G": self._lift_maps}
        self.buttons: dict[str, QPushButton] = {}
        self._add("F", "Fit", "The whole slide", fit)
        for key, power in POWERS.items():
            self._add(key, f"{power}×", f"Go to {power}×", partial(microscope.magnify, power))
        self._add("M", "Ruler", "Measure a length, or put the ruler away", self.ruler.toggle)
        self._add("I", "▾", "Hide or show the overview", lambda: self.inset.toggle())
        self.buttons["M"].setCheckable(True)
        self.ruler.toggled.connect(self.buttons["M"].setChecked)
        self.inset = Inset(self._view, session, self._survey, self.buttons.values())
        self._rest = QTimer(self, singleShot=True, interval=_REST_MS, timeout=self._note_view)
        self._view.moved.connect(self._rest.start)
        self._survey.changed.connect(self._follow_slide)
        session.events.slide.connect(self._put_ruler_away)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Waits for the release of the key that lifts the maps, which another window may get."""
        released = event.type() == QEvent.Type.KeyRelease and not event.isAutoRepeat()
        if (released and event.key() == Qt.Key.Key_G) or (
            event.type() == QEvent.Type.WindowDeactivate
        ):
            QApplication.instance().removeEventFilter(self)
            self._overlays.lift(False)
        return False

    def close(self) -> None:
        with suppress(RuntimeError):  # as Python exits, Qt may have deleted it
            self._rest.stop()
        self._survey.changed.disconnect(self._follow_slide)
        self._session.events.slide.disconnect(self._put_ruler_away)
        self._view.discard(self.inset, self.ruler, self)

    def _add(self, key: str, text: str, tip: str, action: Callable[[], object]) -> None:
        self.keys[key], self.buttons[key] = action, QPushButton(text)
        self.buttons[key].setToolTip(f"{tip} ({key})")
        self.buttons[key].clicked.connect(lambda *_: action())
        self.buttons[key].setFocusPolicy(Qt.FocusPolicy.NoFocus)

    def _lift_maps(self) -> None:
        QApplication.instance().installEventFilter(self)
        self._overlays.lift(True)

    def _put_ruler_away(self) -> None:
        self.ruler.put_away()

    def _follow_slide(self) -> None:
        for key in POWERS:
            self.buttons[key].setEnabled(self._session.mpp is not None)
        self.inset.renew()
        self._rest.start()

    def _note_view(self) -> None:
        if self._view.flat and (self._microscope.magnification or 0) >= CLOSE_POWER:
            self._survey.look_at(*self._view.bounds)
            self.inset.renew()
