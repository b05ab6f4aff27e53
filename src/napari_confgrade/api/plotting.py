"""A result as a figure. It uses no pyplot, so it sets no backend and opens no window."""

import io
import textwrap

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from napari_confgrade.evaluation.canvas import GREY, house_style, short
from napari_confgrade.exports import pictures
from napari_confgrade.results.maps import grade_colours, ramp
from napari_confgrade.results.result import Result


class NotebookFigure(Figure):
    """A Figure that displays itself in Jupyter, which a plain one does only with pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with house_style():
            self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_result(result: Result, headline: str) -> Figure:
    with pictures.graded_slide(result) as (slide, overview, _):
        maps, _frame = pictures.draw_maps(result, slide, overview)
    title, count = f"{result.provenance.slide}: {headline}", bool(overview) + len(maps) + 1
    with house_style():
        figure = NotebookFigure(figsize=(max(3.4 * count, 6), 3.6), layout="constrained")
        *views, bars = figure.subplots(1, count, squeeze=False)[0]
        figure.suptitle(textwrap.fill(title, 35 * max(count, 2)))
        for ax in views:
            ax.set_axis_off()
        if overview:
            views[0].imshow(overview)
            views[0].set_title("Slide")
        for ax, (kind, image) in zip(views[bool(overview) :], maps, strict=True):
            ax.imshow(image)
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
