"""The layers over the slide, kept in step with the session."""

from typing import Any

import numpy as np
import shapely

from napari_confgrade.results.maps import Raster
from napari_confgrade.results.painting import MapPainter
from napari_confgrade.viewer.layers.canvas import OnCanvas, RegionLabels, View
from napari_confgrade.viewer.layers.overview import Survey
from napari_confgrade.viewer.layers.reader import SESSION_KEY, move_layer, placement

RISK, REGIONS, TISSUE = "risk", "regions", "tissue"
MAX_OUTLINES = 40  # thousands of shapes would make the window crawl; the table has them all
MAX_OUTLINE_VERTICES = 20_000
_TISSUE_OPACITY = 0.4
# The map's opacity for tiles below each size in screen pixels. It fades as the user zooms in.
_FADING = {150: 0.85, 220: 0.55, 440: 0.3, np.inf: 0.12}
_EDGES = {"lesion": "#d40000", "drawn": "#000000", "excluded": "#707070", "unfamiliar": "#ff6a00"}
_TISSUE_COLOURS = np.array([[0, 0, 0, 0], [0, 158, 115, 255], [0, 0, 0, 255]], np.uint8)


class Overlays(OnCanvas):
    """The layers over the slide: the chosen map, the regions' outlines and the tissue mask."""

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.survey, self.labels = Survey(view), RegionLabels(view)
        self.smooth, self._lifted = True, False
        self._layers: dict[str, Any] = {}
        self._map: MapPainter | None = None
        self._painted: object = None
        self._outlined: object = None
        self._opacity = max(_FADING.values())
        self.follow(self.update, "result", "preview", "concealed", "map_index", "map_chosen")
        self.follow(self.update, "parts", "finer", "early_outlines", "awaiting_maps")
        self.follow(self._update_visibility, "overlays")
        self.follow(self._update_tissue, "show_tissue")
        self.listen(self._tissue_changed, self.survey.changed)
        self.listen(self._zoomed, view.camera.events.zoom)

    @property
    def raster(self) -> Raster | None:
        """The lookup from a position on the map to its tile. None while no map is shown."""
        return self._map.fine if self._map and self.session.maps else None

    def set_smooth(self, smooth: bool) -> None:
        self.smooth = smooth
        self.update()

    def lift(self, lifted: bool) -> None:
        """Hide or restore all overlays, for a held key, without changing the Show setting."""
        self._lifted = lifted
        self._update_visibility()

    def update(self) -> None:
        """Repaint the map and the outlines if they have changed, or remove them if gone."""
        session = self.session
        maps, kind, slide = session.maps, session.map_kind, session.slide
        if not (maps and maps.tiles and kind and slide):
            self._map = self._outlined = self._painted = None
            self.labels.show_parts(())
            # napari is slow to remove layers, so keep them if the next slide may reuse them.
            if not session.awaiting_maps:
                self._remove(RISK, REGIONS)
            self._update_visibility()
            return
        if not self._map or self._map.tiles is not maps.tiles:
            self._map = MapPainter.of(maps.tiles, (slide.width, slide.height), self.survey.tissue)
        painter, temperature = self._map, session.temperature
        smooth = self.smooth and session.result is not None  # a preview is painted too often
        subject = painter, maps, kind, temperature, smooth
        if subject != self._painted or self._layer(RISK) is None:
            self._painted = subject
            where = placement(session.mpp, painter.fine.corner, painter.fine.step)
            self._put_image(RISK, painter.paint(kind, maps, temperature, smooth=smooth), where)
        self._update_outlines(maps.tiles.size)
        self._zoomed()
        self._update_visibility()

    def _tissue_changed(self) -> None:
        """Redraw the tissue layer for a new tissue mask, and clip the map to it."""
        self._update_tissue()
        if self._map and self.survey.tissue:
            self._map = None
            self.update()

    def _update_tissue(self) -> None:
        tissue = self.survey.tissue
        if tissue is None or not self.session.show_tissue:
            self._remove(TISSUE)
        else:
            picture = _TISSUE_COLOURS[np.where(tissue.excluded, 2, tissue.mask)]
            where = placement(self.session.mpp, step=tissue.downsample)
            self._put_image(TISSUE, picture, where)
        self._update_visibility()

    def _update_visibility(self) -> None:
        if self.session.awaiting_maps and not self.session.maps:
            return
        wanted = (TISSUE if TISSUE in self._layers else RISK), REGIONS  # the mask replaces the map
        has_content = bool(self.session.maps) or TISSUE in self._layers
        shown = has_content and self.session.overlays and not self._lifted
        for name, layer in self._layers.items():
            visible = shown and name in wanted
            if layer.visible != visible:
                layer.visible = visible
        self.labels.setVisible(shown and bool(self.labels.labels))

    def _update_outlines(self, tile_size: float) -> None:
        parts, early = self.session.parts, self.session.early_outlines
        if (parts or early) is self._outlined:
            return
        self._outlined = parts or early
        self.labels.show_parts(parts)
        if not (parts or early):
            self._remove(REGIONS)
            return
        outlines = [] if parts else [(outline, "lesion") for outline in early]
        # Fragments get no outline unless a reader graded them: the map's edge shows them.
        edged = [p for p in parts if (p.kind in _EDGES or p.findings) and not p.deleted]
        for part in sorted(edged, key=lambda part: not part.findings)[:MAX_OUTLINES]:
            kind = "drawn" if part.findings and part.kind != "excluded" else part.kind
            outlines.append((part.outline, "excluded" if part.by == "overruled" else kind))
        paths: list[np.ndarray] = []
        colours = []
        for outline, edge in outlines:
            for ring in shapely.get_rings(shapely.get_parts(outline.simplify(tile_size / 100))):
                if sum(len(path) for path in paths) > MAX_OUTLINE_VERTICES:
                    break
                paths.append(np.array(ring.coords)[:, ::-1] - 0.5)
                colours.append(_EDGES[edge])
        where, layer = placement(self.session.mpp), self._layer(REGIONS)
        if layer is None:
            layer = self._add(REGIONS, self.viewer.add_shapes, None, ndim=2, opacity=1, **where)
        else:
            if layer.nshapes:
                layer.data = []
            move_layer(layer, where)
        if paths:
            layer.add_paths(paths, edge_color=colours, edge_width=self._outline_width())
        layer.editable = False

    @property
    def _zoomed_in(self) -> bool:
        """Whether the zoom is beyond the one at which the whole slide fits."""
        slide, (height, width) = self.session.slide, self.viewer.canvas.size
        return bool(slide and self.view.zoom > min(width / slide.width, height / slide.height))

    def _outline_width(self) -> float:
        """An outline width of 2 to 4 screen pixels, in level-0 pixels. Stepped, for speed."""
        return float(2 ** np.ceil(np.log2(1.8 / self.view.zoom)))

    def _zoomed(self, _: object = None) -> None:
        maps = self.session.shown.maps if self.session.shown else self.session.maps
        side = maps.tiles.size * self.view.zoom if maps and maps.tiles and self._zoomed_in else 0
        opacity = next(opacity for below, opacity in _FADING.items() if side < below)
        before, self._opacity = self._opacity, opacity
        layer = self._layers.get(RISK)
        # Any assignment redraws the canvas, and an opacity that the user has set stays.
        if layer is not None and opacity != before and layer.opacity == before:
            layer.opacity = opacity
        layer, width = self._layers.get(REGIONS), self._outline_width()
        if layer is not None and layer.nshapes and layer.edge_width[0] != width:
            layer.edge_width = width
            layer.refresh()

    def _layer(self, name: str) -> Any:
        """Our layer of this name, or None if it was never added or the user has deleted it."""
        layer = self._layers.get(name)
        return layer if layer is not None and layer in self.viewer.layers else None

    def _put_image(self, name: str, picture: np.ndarray, where: dict[str, Any]) -> None:
        layer = self._layer(name)
        if layer is None:
            opacity = _TISSUE_OPACITY if name == TISSUE else self._opacity
            look = {"rgb": True, "opacity": opacity, "interpolation2d": "linear"}
            self._add(name, self.viewer.add_image, picture, **look, **where)
            return
        if not np.array_equal(layer.data, picture):
            layer.data = picture
        move_layer(layer, where)

    def _add(self, name: str, add: Any, data: Any, **options: Any) -> Any:
        # A new layer takes the selection, and with it the user's drawing tool.
        selection = self.viewer.layers.selection
        active = selection.active
        self._layers[name] = add(data, name=name, metadata={SESSION_KEY: self.session}, **options)
        selection.active = active
        return self._layers[name]

    def _remove(self, *names: str) -> None:
        present = [layer for layer in map(self._layer, names) if layer is not None]
        self._layers = {name: layer for name, layer in self._layers.items() if name not in names}
        if present:
            with self.viewer.layers.batched_update():  # napari then collects garbage only once
                for layer in present:
                    self.viewer.layers.remove(layer)
