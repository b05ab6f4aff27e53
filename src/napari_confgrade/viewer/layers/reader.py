"""napari's hooks for opening slides, for the sample data, and for saving a result."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from napari.utils.notifications import show_error
from qtpy.QtWidgets import QFileDialog

from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.slides.opening import looks_like_slide, open_slide
from napari_confgrade.slides.pyramid import as_zarr
from napari_confgrade.slides.slide import Slide

SLIDE_KEY = "confgrade_slide"
SESSION_KEY = "confgrade_session"
LayerData = tuple[Any, dict[str, Any], str]


def get_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    """napari's reader hook: `read_slides` if every path looks like a slide, or else None."""
    paths = path if isinstance(path, list) else [path]
    return read_slides if all(map(looks_like_slide, paths)) else None


def read_slides(path: str | list[str]) -> list[LayerData]:
    layers = []
    for source in path if isinstance(path, list) else [path]:
        try:
            slide = open_slide(source)
        except SlideError as error:  # raised, it would reach the user inside a traceback
            show_error(error.message)
        else:
            layers.append(slide_layer(slide))
    viewer = napari.current_viewer()
    if layers and viewer:
        show_scale_bar(viewer)
    return layers or [(None,)]  # type: ignore[list-item]  # napari's word for "nothing to add"


def add_slide(viewer: Any, path: str | Path) -> Any:
    """Open a slide or image, add it to the viewer, and return its layer. Raises SlideError."""
    data, options, _ = slide_layer(open_slide(path))
    show_scale_bar(viewer)
    return viewer.add_image(data, **options)


def ask_for_slide() -> None:
    if path := QFileDialog.getOpenFileName(None, "Open an image as a slide")[0]:
        try:
            add_slide(napari.current_viewer(), path)
        except SlideError as error:
            show_error(error.message)


def sample_slide() -> list[LayerData]:
    from napari_confgrade.demo.cases import sample_path

    return read_slides(str(sample_path()))


def slide_layer(slide: Slide) -> LayerData:
    levels = as_zarr(slide)
    name = slide.name.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")  # no markup
    options = {
        "name": name,
        "rgb": True,
        "multiscale": len(levels) > 1,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "metadata": {SLIDE_KEY: slide},
    }
    return levels if len(levels) > 1 else levels[0], options | placement(slide.mpp), "image"


def placement(
    mpp: float | None, corner: Any = (0.0, 0.0), step: float = 1.0
) -> dict[str, tuple[Any, Any]]:
    """The scale, translation and units that align a napari layer with the slide.

    `corner` (x, y) and `step`, the size of the layer's pixels, are in level-0 pixels. napari places
    the centres of pixels, and the centre of the slide's first pixel is at zero.
    """
    size, (x, y) = mpp or 1.0, corner
    return {
        "scale": (step * size,) * 2,
        "translate": ((y + (step - 1) / 2) * size, (x + (step - 1) / 2) * size),
        "units": ("µm" if mpp else "pixel",) * 2,
    }


def move_layer(layer: Any, where: dict[str, Any]) -> None:
    """Apply a `placement` to an existing layer. An unchanged position is skipped, for speed."""
    if (tuple(layer.scale), tuple(layer.translate)) != (where["scale"], where["translate"]):
        layer.scale, layer.translate = where["scale"], where["translate"]
    layer.units = where["units"]  # they can differ at the same scale


def show_scale_bar(viewer: Any) -> None:
    bar = viewer.canvas.overlays.scale_bar
    bar.visible = bar.box = True


def write_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save the result behind a layer as a report, GeoJSON or a table, by the path's ending."""
    from napari_confgrade.exports.registry import export_file

    session = meta["metadata"].get(SESSION_KEY)
    if session is None or session.shown is None:
        raise ConfgradeError(
            f"The layer {meta['name']} holds no grades: select the risk or regions layer "
            "of a graded slide."
        )
    export_file(Path(path), session.shown, session.signout)
    return [path]
