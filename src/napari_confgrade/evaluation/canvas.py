"""The look that the report's figures share, and their way into HTML."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.wording import percent

WIDTH = 9.0  # inches
MAX_NAME = 16  # characters of a grade's name that fit a panel

# Okabe and Ito's colours stay apart under every common colour blindness.
BLUE, SKY, GREEN = "#0072b2", "#56b4e9", "#009e73"
RED, ORANGE, PINK = "#d55e00", "#e69f00", "#cc79a7"
GREY = "#8a8a8a"
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}

_LINES = {
    "confidence": ("black", "o"),
    "raw_risk": (ORANGE, "s"),
    "top_probability": (SKY, "^"),
    "entropy": (GREEN, "v"),
    "mc_dropout": (PINK, "D"),
    "ensemble": (BLUE, "P"),
    "predictive_variance": (RED, "X"),
    "aleatoric": (BLUE, "*"),  # such models have no ensemble
}
_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 9,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,  # grade names are the user's
    "svg.fonttype": "none",  # text stays text, in whatever script the browser has fonts for
    "svg.hashsalt": "confgrade",  # the same report twice is the same file
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw and save figures in here, whatever the user's matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def panels(
    count: int, *, columns: int, height: float, shared: bool = False
) -> tuple[Figure, list[Axes]]:
    """A figure of full width with `count` axes, in rows `height` inches high."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, rows * height + 0.4), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for index, ax in enumerate(axes):
        ax.locator_params(nbins=5)
        if shared:  # the caller gives them all the same limits
            ax.tick_params(labelleft=index % columns == 0)
    return figure, axes


def line_of(measure: str) -> dict[str, Any]:
    """How a measure is drawn everywhere. Markers and dashes keep it apart in greyscale."""
    twin = measure.removesuffix("_risk")
    over_risks, main = twin != measure and twin in MEASURES, measure == "confidence"
    other = GREY, "<>hp"[list(MEASURES).index(measure) % 4]
    colour, marker = _LINES.get(twin if over_risks else measure, other)
    return {
        "label": MEASURES[measure].label,
        "color": colour,
        "marker": marker,
        "markersize": 3.5,
        "markevery": (list(MEASURES).index(measure) % 4, 4),  # lines that coincide all show
        "markerfacecolor": "white" if over_risks else colour,
        "linestyle": "--" if over_risks else "-",
        "linewidth": 1.6 if main else 1,
        "zorder": 3 if main else 2,
    }


def add_legend(figure: Figure, lines: Iterable[dict[str, Any]]) -> None:
    """One legend above all panels."""
    handles = [Line2D([], [], **line) for line in lines]
    columns = len(handles) if len(handles) <= 5 else 4
    figure.legend(handles=handles, loc="outside upper center", ncols=columns)


def in_percent(axis: Axis) -> None:
    axis.set_major_formatter(lambda share, _: percent(round(share, 6) + 0))  # + 0: no "-0%"


def short(name: str) -> str:
    """A grade's name, fit for a panel and for XML."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    if name.isdigit():  # alone in a title, it would read as a value
        return f"grade {name}"
    return name if len(name) <= MAX_NAME else name[: MAX_NAME - 1] + "…"


def data_uri(figure: Figure) -> str:
    """The figure as an SVG for an <img>, from where a reader can save it."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
