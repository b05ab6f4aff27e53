"""A result as a figure. It uses no pyplot, so it sets no backend and opens no window."""

import io
import textwrap
from contextlib import suppress

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from PIL import Image

from napari_confgrade.errors import SlideError
from napari_confgrade.evaluation.canvas import GREY, house_style, short
from napari_confgrade.exports import pictures
from napari_confgrade.results.maps import grade_colours, map_kinds, ramp
from napari_confgrade.results.result import Result
from napari_confgrade.slides.fingerprint import is_other_file
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tissue import Tissue


class NotebookFigure(Figure):
    """Jupyter shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with house_style():
            self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_result(result: Result, headline: str) -> Figure:
    overview, frame, tissue = _overview(result)
    if not overview and result.thumbnail:
        overview = Image.open(io.BytesIO(result.thumbnail))
    kinds = map_kinds(result.scale)[:2] if result.maps.tiles else []
    if result.unfamiliar and kinds and result.maps.novelty is not None:
        kinds[0] = next(kind for kind in map_kinds(result.scale) if kind.shows == "unfamiliarity")
    count = bool(overview) + len(kinds) + 1
    with house_style():
        figure = NotebookFigure(figsize=(max(3.4 * count, 6), 3.6), layout="constrained")
        *views, bars = figure.subplots(1, count, squeeze=False)[0]
        figure.suptitle(textwrap.fill(f"{result.provenance.slide}: {headline}", 35 * max(count, 2)))
        for ax in views:
            ax.set_axis_off()
        if overview:
            views[0].imshow(overview)
            views[0].set_title("Slide")
        for ax, kind in zip(views[bool(overview) :], kinds, strict=True):
            assert result.maps.tiles
            under = (overview, frame) if overview and frame else None
            under = under or pictures.blank_around(result.maps.tiles)
            ax.imshow(pictures.draw_map(result, kind, *under, tissue))
            ax.set_title(kind.title)
            steps = len(kind.ticks) if kind.shows == "grade" else 256
            colours = ListedColormap(ramp(kind.anchors, np.linspace(0, 1, steps)) / 255)
            legend = figure.colorbar(ScalarMappable(cmap=colours), ax=ax, shrink=0.6)
            places = np.linspace(0.5 / steps, 1 - 0.5 / steps, len(kind.ticks))
            legend.set_ticks(places.tolist(), labels=list(map(short, kind.ticks)))
        bars.barh(
            range(len(result.scale)),
            list(result.probabilities.values()),
            color=GREY if result.unfamiliar else grade_colours(result.scale) / 255,
            tick_label=list(map(short, result.scale.grades)),
        )
        bars.set(xlim=(0, 1), title="Only a guess" if result.unfamiliar else "Probability")
    return figure


def _overview(result: Result) -> tuple[Image.Image | None, pictures.Frame | None, Tissue | None]:
    """The slide, what it spans and its tissue, if it is still the file that was graded."""
    with suppress(SlideError), open_slide(result.provenance.path) as slide:
        if not is_other_file(slide.fingerprint, result.provenance.fingerprint):
            image = Image.fromarray(slide.thumbnail(pictures.OVERVIEW_PX))
            return image, (0, 0, slide.width, slide.height), pictures.tissue_of(result, slide)
    return None, None, None
