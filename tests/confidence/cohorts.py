"""Cohorts for tests. The simulated ones are calibrated at a known temperature."""

from dataclasses import replace

import numpy as np

from napari_confgrade.cohorts.predictions import read_predictions
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.flags import CohortObservations
from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.confidence.scale import Scale


def scale_of(count):
    return Scale(grades=[f"g{k}" for k in range(count)])


def table(risks, truth, *, patients=None, folds=None, observations=None):
    risks, n = np.asarray(risks, dtype=float), len(risks)
    return Cohort(
        scale_of(risks.shape[1]),
        Outputs(risks[:, None, None]),
        np.asarray(truth),
        np.arange(n) if patients is None else np.asarray(patients),
        folds,
        observations or CohortObservations.none(n),
    )


def simulated(n, *, grades=4, seed=0, temperature=1.0, seeds=1, passes=0, folds=0, slides_each=1):
    rng = np.random.default_rng(seed)
    severity = rng.uniform(-0.5, grades - 0.5, (n, 1))
    risks = rng.uniform(1, 8, (n, 1)) * (severity - np.arange(grades)) ** 2
    members = temperature * (risks[:, None, None] + rng.normal(0, 0.3, (n, 1, seeds, grades)))
    noise = rng.normal(0, 0.3, (n, seeds, passes, grades))
    outputs = Outputs(members, members[:, 0, :, None] + noise if passes else None)
    cumulative = probabilities(outputs.risks, temperature).cumsum(axis=1)
    truth = (rng.random((n, 1)) > cumulative[:, :-1]).sum(axis=1)
    patients = np.arange(n) // slides_each
    fold = patients % folds if folds else None
    return Cohort(scale_of(grades), outputs, truth, patients, fold, CohortObservations.none(n))


def prostate(real_data, suffix=""):
    """One of the public prostate tables as a cohort, with its raters' grades."""
    found = read_predictions(real_data / "tables" / f"prostate-predictions{suffix}.csv")
    return replace(table(found.risks, found.truth), scale=found.scale), found.ratings
