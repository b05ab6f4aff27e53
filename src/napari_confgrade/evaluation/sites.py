"""A cohort's figures site by site, and how much of the grade the site alone gives away."""

from typing import Any

import numpy as np

from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import rate
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.bootstrap import Bootstrap
from napari_confgrade.evaluation.probe import probe_by_folds

_FEWEST_PATIENTS = 10
CONFOUNDING = (
    "Site and grade are confounded: the site alone predicts the grade better than chance, so a "
    "model can score by telling the sites apart. Trust only figures from sites that it never saw."
)
_FOLDS = 5
_FEWEST_FOR_KAPPA = 10  # slides of a site


def describe_sites(
    scored: Scored, sites: np.ndarray, bootstrap: Bootstrap
) -> dict[str, Any] | None:
    """None unless there are two sites. Slides with no site form a row named ""."""
    if len(set(sites) - {""}) < 2:
        return None
    names, counts = np.unique(sites, return_counts=True)
    alone = _site_alone(scored, sites, bootstrap)
    return {
        "each": [
            _of_site(scored, name, sites == name) for name in names[(-counts).argsort(stable=True)]
        ],
        "site_alone": alone,
        "held_out": None,  # only training can know these two
        "flattery": None,
        "confounded": alone is not None and _beats_chance(alone["kappa"]),
    }


def _of_site(scored: Scored, name: str, here: np.ndarray) -> dict[str, Any]:
    cohort, (low, high) = scored.cohort, scored.ranges.T
    truth, patients = cohort.truth, cohort.patients
    telling = here.sum() >= _FEWEST_FOR_KAPPA and len(set(truth[here])) > 1
    return {
        "site": name,
        "n": here.sum(),
        "patients": len(set(patients[here])),
        "by_grade": np.bincount(truth[here], minlength=len(cohort.scale)),
        "accuracy": rate(~scored.wrong, here, patients),
        "kappa": weighted.kappa(truth, scored.grades, here[:, None] * 1.0)[0] if telling else None,
        "accepted": rate(scored.accepted, here, patients),
        "errors": rate(scored.wrong, here & scored.accepted, patients),
        "coverage": rate((low <= truth) & (truth <= high), here, patients),
    }


def _site_alone(scored: Scored, sites: np.ndarray, bootstrap: Bootstrap) -> dict[str, Any] | None:
    """Of grades guessed from the site's other patients, with no look at the slide."""
    cohort, truth = scored.cohort, scored.cohort.truth
    if cohort.patient_count < _FEWEST_PATIENTS or len(set(truth)) < 2:
        return None
    folds = patient_folds(cohort.patients, truth, folds=_FOLDS, seed=bootstrap.seed)
    guesses = probe_by_folds((sites[:, None] == np.unique(sites)) * 1.0, truth, folds)
    return bootstrap(
        lambda weights: {
            "kappa": weighted.kappa(truth, guesses, weights),
            "accuracy": weighted.mean(truth == guesses, weights),
        }
    )


def _beats_chance(kappa: dict[str, Any]) -> bool:
    return kappa["interval"] is not None and bool(kappa["interval"][0] > 0)
