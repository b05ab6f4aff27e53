"""The slides whose label the model contradicts. Either the model or the label is wrong."""

import numpy as np

from napari_confgrade.confidence.scoring import Scored

# A label is worth a second look if the model finds its own grade this many times as likely.
ODDS = 3
COLUMNS = "slide", "patient", "path", "truth", "grade", "p_truth", "p_grade", "flag"


def by_contradiction(scored: Scored) -> tuple[np.ndarray, int]:
    """Misgraded slides, the surest errors first, and how many favour the wrong grade by ODDS."""
    wrong, p = np.flatnonzero(scored.wrong), scored.probabilities
    given, truth = scored.grades[wrong], scored.cohort.truth[wrong]
    risks = scored.cohort.outputs.risks
    firm = p[wrong, given] >= ODDS * p[wrong, truth]
    # Sorted by risks: probabilities do not compare across folds, which differ in temperature.
    return wrong[np.lexsort((risks[wrong, given] - risks[wrong, truth], ~firm))], int(firm.sum())


def second_look_row(prediction: dict) -> dict:
    """A slide's row of second-look.csv, from its row of predictions.csv."""
    chances = {f"p_{name}": prediction[f"p_{prediction[name]}"] for name in ("truth", "grade")}
    return {name: (prediction | chances)[name] for name in COLUMNS}
