"""A microscope's habits: the magnification, going to a place, and what is under the pointer."""

from typing import Any

import numpy as np

from napari_confgrade.results.maps import describe_tile
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.layers.overlays import Overlays

# By the scanners' convention, 40× is 0.25 µm to a pixel, so 1× is 10 µm.
UM_PER_PIXEL_AT_1X = 10


class Microscope:
    def __init__(self, viewer: Any, session: Session, overlays: Overlays) -> None:
        self._viewer, self._session, self._overlays = viewer, session, overlays
        self._camera, self._text = viewer.scene.camera, viewer.canvas.overlays.text
        self._hovered = ""
        self._camera.events.zoom.connect(self._update_text)
        viewer.cursor.events.position.connect(self._hover)
        for signal in "slide", "settings", "result", "concealed", "overlays", "awaiting_maps":
            session.events[signal].connect(self._forget_tile)

    @property
    def magnification(self) -> float | None:
        return self._camera.zoom * UM_PER_PIXEL_AT_1X if self._session.mpp else None

    def magnify(self, power: float) -> None:
        if self._session.mpp:
            self._camera.zoom = power / UM_PER_PIXEL_AT_1X

    def go_to(self, left: float, top: float, right: float, bottom: float) -> None:
        """Fill the canvas with a rectangle in level-0 pixels, and a margin."""
        mpp = self._session.mpp or 1.0
        self._camera.center = ((top + bottom - 1) / 2 * mpp, (left + right - 1) / 2 * mpp)
        extent = np.array([bottom - top, right - left]) * mpp
        self._camera.zoom = 0.85 * float((np.array(self._viewer.canvas.size) / extent).min())

    def go_to_tile(self, tile: int) -> None:
        if (maps := self._session.maps) and maps.tiles:
            (x, y), size = maps.tiles.xy[tile], maps.tiles.size
            self.go_to(x - size / 4, y - size / 4, x + 1.25 * size, y + 1.25 * size)

    def close(self) -> None:
        self._camera.events.zoom.disconnect(self._update_text)
        self._viewer.cursor.events.position.disconnect(self._hover)

    def _hover(self, _: object = None) -> None:
        session, raster, hovered = self._session, self._overlays.raster, ""
        if raster and session.maps and session.scale and session.overlays:
            y, x = np.array(self._viewer.cursor.position[-2:]) / (session.mpp or 1.0) + 0.5
            if (tile := raster.tile(x, y)) is not None:
                hovered = describe_tile(session.maps, tile, session.scale, session.temperature)
        if hovered and session.result and session.result.unfamiliar:
            hovered = f"Only a guess. {hovered}"
        if hovered != self._hovered:
            self._hovered = hovered
            self._update_text()

    def _forget_tile(self) -> None:
        self._hovered = ""
        self._update_text()

    def _update_text(self, _: object = None) -> None:
        if self._session.awaiting_maps:  # each change of the text has napari lay out its overlays
            return
        power = self.magnification if self._session.slide else None
        lines = [f"{power:.{0 if power >= 9.95 else 1}f}×" if power else "", self._hovered]
        text = "\n".join(filter(None, lines))
        if text != self._text.text:
            self._text.update({"text": text, "visible": bool(text), "box": True, "font_size": 8})
