"""The layers over the slide, kept in step with the session."""

from typing import Any

import numpy as np
import shapely

from napari_confgrade.confidence.outputs import grade_sensitive, probabilities
from napari_confgrade.exports.parts import is_guess, why_ungraded
from napari_confgrade.results.maps import Raster, map_kinds, rasterise
from napari_confgrade.results.regions import Region
from napari_confgrade.results.result import Result
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.layers.reader import placement
from napari_confgrade.viewer.layers.writer import SESSION_KEY

RISK, ATTENTION, REGIONS, TISSUE = "risk", "attention", "regions", "tissue"
MAX_OUTLINES = 40  # thousands of shapes would make the window crawl; the table has them all
MAX_OUTLINE_VERTICES = 20_000
_OPACITY, _FADED = 0.4, 0.1
_FADE_AT_PX = 220  # with tiles this large on screen, the user is reading the stain
_EDGES = {"fragment": "#303030", "drawn": "#0050d0", "excluded": "#808080", "unfamiliar": "#c000c0"}
_TISSUE_COLOURS = np.array([[0, 0, 0, 0], [0, 158, 115, 255], [0, 0, 0, 255]], np.uint8)


class Overlays:
    def __init__(self, viewer: Any, session: Session) -> None:
        self._viewer, self._session = viewer, session
        self._layers: dict[str, Any] = {}
        self._rastered: tuple[Tiles, Raster] | None = None
        self._outlined: object = None
        events = session.events
        for field in "result", "preview", "concealed", "map_index", "map_chosen":
            events[field].connect(self.update)
        events.overlays.connect(self._update_visibility)
        events.show_tissue.connect(self._update_tissue)
        events.tissue.connect(self._update_tissue)
        events.awaiting_maps.connect(self._drop_unused)
        self._opacity = _OPACITY
        viewer.scene.camera.events.zoom.connect(self._zoomed)

    def close(self) -> None:
        self._viewer.scene.camera.events.zoom.disconnect(self._zoomed)

    @property
    def raster(self) -> Raster | None:
        maps = self._session.maps
        if maps is None or maps.tiles is None:
            return None
        if not self._rastered or self._rastered[0] is not maps.tiles:
            self._rastered = maps.tiles, rasterise(maps.tiles)
        return self._rastered[1]

    def update(self) -> None:
        session, raster = self._session, self.raster
        maps, kind, scale = session.maps, session.map_kind, session.scale
        if not (raster and maps and kind and scale and session.slide):
            self._outlined = None
            if not session.awaiting_maps:  # else only hidden: napari is slow to make layers
                self._remove(RISK, ATTENTION, REGIONS)
            self._update_visibility()
            return
        by_grade, attention, *_ = map_kinds(scale)
        where = placement(session.mpp, raster.corner, raster.step)
        for name, shown in (ATTENTION, attention), (RISK, by_grade if kind == attention else kind):
            self._put_image(name, raster.image(shown.colours(maps, session.temperature)), where)
        self._update_outlines(session.shown)
        self._zoomed()
        self._update_visibility()

    def _drop_unused(self) -> None:
        if not (self._session.awaiting_maps or self._session.maps):
            self.update()

    def _update_tissue(self) -> None:
        tissue = self._session.tissue
        if tissue is None or not self._session.show_tissue:
            self._remove(TISSUE)
        else:
            picture = _TISSUE_COLOURS[np.where(tissue.excluded, 2, tissue.mask)]
            where = placement(self._session.mpp, step=tissue.downsample)
            self._put_image(TISSUE, picture, where)
        self._update_visibility()

    def _update_visibility(self) -> None:
        kind = self._session.map_kind
        chosen = ATTENTION if kind and kind.shows == "attention" else RISK
        wanted = TISSUE if TISSUE in self._layers else chosen, REGIONS
        shown = self._session.overlays and (self._session.maps or TISSUE in self._layers)
        for name, layer in self._layers.items():
            if layer.visible != (visible := bool(shown) and name in wanted):
                layer.visible = visible

    def _update_outlines(self, result: Result | None) -> None:
        subject = result and (id(result.maps), result.provenance, result.policy.temperature)
        if subject == self._outlined:  # a moved threshold changes no outline
            return
        self._outlined = subject
        if not result or not (tiles := result.maps.tiles):
            self._remove(REGIONS)
            return
        paths: list[np.ndarray] = []
        labels, colours = [], []
        for region in result.regions[:MAX_OUTLINES]:
            outline = region.outline(tiles).simplify(tiles.size / 100)
            for number, ring in enumerate(shapely.get_rings(shapely.get_parts(outline))):
                if sum(len(path) for path in paths) > MAX_OUTLINE_VERTICES:
                    break
                paths.append(np.array(ring.coords)[:, ::-1] - 0.5)
                labels.append("" if number else _label(region, result))
                colours.append(_EDGES[region.kind])
        where, layer = placement(self._session.mpp), self._layers.get(REGIONS)
        if layer is None or layer not in self._viewer.layers:
            text = {"anchor": "center", "size": 9, "color": "#202020"}
            add = self._viewer.add_shapes
            layer = self._add(REGIONS, add, None, ndim=2, opacity=1, text=text, **where)
        else:
            layer.data = []
            _place(layer, where)
        if paths:
            on_top = [int(colour != _EDGES["fragment"]) for colour in colours]
            layer.add_paths(
                paths, edge_color=colours, edge_width=self._outline_width(), z_index=on_top
            )
            layer.text.string = labels
        layer.editable = False

    @property
    def _zoom(self) -> float:
        """Screen pixels to a level-0 pixel."""
        return self._viewer.scene.camera.zoom * (self._session.mpp or 1.0)

    def _outline_width(self) -> float:
        """One to two screen pixels, in steps, since each change has napari rebuild the outlines."""
        return float(2 ** np.ceil(np.log2(1.1 / self._zoom)))

    def _zoomed(self, _: object = None) -> None:
        maps = self._session.maps
        close = maps and maps.tiles and maps.tiles.size * self._zoom >= _FADE_AT_PX
        before, self._opacity = self._opacity, _FADED if close else _OPACITY
        for name in self._layers.keys() & {RISK, ATTENTION}:
            # Any assignment redraws the canvas, and an opacity that the user has set stays.
            if self._opacity != before and self._layers[name].opacity == before:
                self._layers[name].opacity = self._opacity
        layer, width = self._layers.get(REGIONS), self._outline_width()
        if layer is not None and layer.edge_width[:1] != [width]:
            layer.edge_width = width
            layer.refresh()

    def _put_image(self, name: str, picture: np.ndarray, where: dict[str, Any]) -> None:
        layer = self._layers.get(name)
        if layer is None or layer not in self._viewer.layers:
            opacity = _OPACITY if name == TISSUE else self._opacity
            self._add(name, self._viewer.add_image, picture, rgb=True, opacity=opacity, **where)
            return
        if not np.array_equal(layer.data, picture):
            layer.data = picture
        _place(layer, where)

    def _add(self, name: str, add: Any, data: Any, **options: Any) -> Any:
        # A new layer takes the selection, and with it the user's drawing tool.
        selection = self._viewer.layers.selection
        active = selection.active
        self._layers[name] = add(data, name=name, metadata={SESSION_KEY: self._session}, **options)
        selection.active = active
        return self._layers[name]

    def _remove(self, *names: str) -> None:
        ours = [self._layers.pop(name) for name in names if name in self._layers]
        if present := [layer for layer in ours if layer in self._viewer.layers]:
            with self._viewer.layers.batched_update():  # napari then collects garbage only once
                for layer in present:
                    self._viewer.layers.remove(layer)


def _place(layer: Any, where: dict[str, Any]) -> None:
    if (tuple(layer.scale), tuple(layer.translate)) != (where["scale"], where["translate"]):
        layer.scale, layer.translate = where["scale"], where["translate"]
        layer.units = where["units"]


def region_verdict(region: Region, result: Result) -> tuple[str, float | None]:
    """A region's grade and confidence, or why it has none."""
    if region.risks is None:
        return why_ungraded(region.kind), None
    grade = result.scale.grades[region.risks.argmin()]
    if is_guess(region, result):
        return f"guess: {grade}", None
    confidence = grade_sensitive(probabilities(region.risks, result.policy.temperature))
    return grade, float(confidence)


def _label(region: Region, result: Result) -> str:
    if region.kind == "unfamiliar":
        return region.name
    if is_guess(region, result):
        return "" if region.kind == "fragment" else region.name
    return f"{region.name.removeprefix('fragment ')}: {region_verdict(region, result)[0]}"
