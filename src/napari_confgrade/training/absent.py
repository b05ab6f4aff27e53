"""Grades of the scale that no training slide has. A model never gives them."""

from typing import Any

import numpy as np

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.progress import Notice
from napari_confgrade.wording import listed

# Far behind any rival, yet finite: a later cohort that has the grade can still be calibrated on.
_MARGIN = 20


def absent_grades(scale: Scale, truth: np.ndarray) -> list[str]:
    return [grade for index, grade in enumerate(scale.grades) if index not in truth]


def absence_note(scale: Scale, truth: np.ndarray) -> Notice | None:
    if not (absent := absent_grades(scale, truth)):
        return None
    grades = ("the grades " if absent[1:] else "the grade ") + listed(absent, most=len(scale))
    them = "them" if absent[1:] else "it"
    return Notice(
        f"No training patient has {grades}, so the model cannot give {them}: such a slide will "
        "get another grade, and may be accepted with it.",
        code="absent_grades",
    )


def rule_out(weight: Any, bias: Any, scale: Scale, truth: np.ndarray) -> None:
    """Change a last layer, with grades on its last axis, so that no absent grade can win.

    Its risk becomes that of the nearest grade that was met, plus a margin, for any input.
    """
    met = np.unique(truth)
    for grade in np.setdiff1d(np.arange(len(scale)), met).tolist():
        nearest = int(met[abs(met - grade).argmin()])
        weight[..., grade] = weight[..., nearest]
        bias[..., grade] = bias[..., nearest] + _MARGIN
