"""The matplotlib style that all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style

GREY = "#8a8a8a"
_LONGEST_NAME = 16  # characters of a grade's name that fit a panel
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
    """Apply the product's matplotlib style in place of the user's. Save figures inside it too."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def short(name: str) -> str:
    """A grade's name as a plot's label: shortened, and without characters that SVG forbids."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    if name.isdigit():  # alone in a title, it would read as a value
        return f"grade {name}"
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
