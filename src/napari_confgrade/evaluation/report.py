"""The cohort report: one HTML file that needs nothing else."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.contradicted import ODDS, by_contradiction, second_look_row
from napari_confgrade.evaluation.metrics import CONFOUNDING
from napari_confgrade.evaluation.runs import Run, prediction_rows
from napari_confgrade.evaluation.templating import render
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pictures import data_uri

_PICTURED, _MOST_LISTED = 8, 30  # of the worst errors
_PICTURE_PX = 360
Plots = Callable[[], dict[str, str]]


def render_report(
    metrics: dict[str, Any], run: Run, plots: Plots, *, title: str, notes: Sequence[str] = ()
) -> str:
    """A run's report as HTML. It names and pictures the worst errors if the run has their names.

    `plots()` returns the figures, as `plot_all` does. `notes` are warnings to show at the top.
    """
    wrong, firm = by_contradiction(run.scored)
    rows, errors = prediction_rows(run), []
    for rank, slide in enumerate(wrong[: np.clip(firm, _PICTURED, _MOST_LISTED)]):
        picture = _picture(rows[slide]["path"]) if rank < _PICTURED else ""
        errors.append(second_look_row(rows[slide]) | {"row": slide + 1, "picture": picture})
    return render(
        "report.html",
        m=metrics,
        title=title,
        notes=notes,
        images=plots(),
        known_measures=MEASURES,
        errors=errors,
        odds=ODDS,
        confounding=CONFOUNDING,
    )


def _picture(path: str) -> str:
    """A slide's thumbnail as a data URI; empty for a file of features, or one that has gone."""
    if path and Path(path).exists():
        with suppress(ConfgradeError), open_slide(path) as slide:
            return data_uri(Image.fromarray(slide.thumbnail(_PICTURE_PX)))
    return ""
