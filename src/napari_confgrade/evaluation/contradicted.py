"""The slides whose label the model contradicts: its worst errors, or the table's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pictures import data_uri

# A label is worth a second look if the model finds its own grade this many times as likely.
ODDS = 3
COLUMNS = "slide", "patient", "path", "truth", "grade", "p_truth", "p_grade", "flag"
_PICTURE_PX = 360


def by_contradiction(scored: Scored) -> tuple[np.ndarray, int]:
    """The misgraded slides, the most firmly contradicted first, and how many pass ODDS."""
    wrong, p = np.flatnonzero(scored.wrong), scored.probabilities
    given, truth = scored.grades[wrong], scored.cohort.truth[wrong]
    risks = scored.cohort.outputs.risks
    firm = p[wrong, given] >= ODDS * p[wrong, truth]
    # By risks, as each fold has a temperature of its own, which the others' wrong labels raise.
    return wrong[np.lexsort((risks[wrong, given] - risks[wrong, truth], ~firm))], int(firm.sum())


def described(rows: Sequence[dict[str, Any]], slides: np.ndarray) -> list[dict[str, Any]]:
    """These slides' rows of the predictions table, cut down to COLUMNS."""
    chosen = (rows[slide] for slide in slides)
    whole = (r | {"p_truth": r[f"p_{r['truth']}"], "p_grade": r[f"p_{r['grade']}"]} for r in chosen)
    return [{name: row[name] for name in COLUMNS} for row in whole]


def picture(path: str) -> str:
    """A slide's overview for an <img>; empty for features, and for a file that has gone."""
    try:
        if not (path and Path(path).exists()):
            return ""
        with open_slide(path) as slide:
            return data_uri(Image.fromarray(slide.thumbnail(_PICTURE_PX)))
    except ConfgradeError:
        return ""
