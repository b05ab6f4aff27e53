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
    """A warning about the grades that no label in `truth` has, or None if there are none."""
    absent = absent_grades(scale, truth)
    if not absent:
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

    Its risk becomes that of the nearest grade that is present, plus a margin, for any input.
    """
    present = np.unique(truth)
    for grade in np.setdiff1d(np.arange(len(scale)), present).tolist():
        nearest = int(present[abs(present - grade).argmin()])
        weight[..., grade] = weight[..., nearest]
        bias[..., grade] = bias[..., nearest] + _MARGIN
