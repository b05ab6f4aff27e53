import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss

from napari_confgrade.confidence.calibration import (
    TEMPERATURE_BOUNDS,
    best_temperature,
    reliability,
)
from napari_confgrade.confidence.outputs import probabilities
from tests.confidence.cohorts import simulated


@pytest.mark.parametrize(("grades", "temperature"), [(2, 0.4), (4, 2.2), (6, 5)])
def test_temperature_is_recovered_and_maximises_likelihood(grades, temperature):
    cohort = simulated(5000, grades=grades, temperature=temperature)
    risks = cohort.outputs.risks
    found = best_temperature(risks, cohort.truth)
    assert found == pytest.approx(temperature, rel=0.1)
    losses = [log_loss(cohort.truth, probabilities(risks, found * f)) for f in (0.99, 1, 1.01)]
    assert np.argmin(losses) == 1


def test_temperature_stays_sane_without_an_optimum():
    risks = np.array([[0, 3.0], [3, 0], [0, 0.001]])
    low, high = TEMPERATURE_BOUNDS
    assert best_temperature(risks, np.array([0, 1, 0])) == 1
    assert low <= best_temperature(risks, np.array([0, 1, 1])) < 1
    assert 1 < best_temperature(risks, np.array([1, 0, 1])) <= high


@pytest.mark.parametrize("grade", [None, 2])
def test_reliability_matches_scikit_learn(grade):
    cohort = simulated(500)
    p = probabilities(cohort.outputs.risks, 0.5)
    hit, probability = (
        (p.argmax(axis=1) == cohort.truth, p.max(axis=1))
        if grade is None
        else (cohort.truth == grade, p[:, grade])
    )
    observed, predicted = calibration_curve(hit, probability, n_bins=10)
    found = reliability(p, cohort.truth, grade=grade)
    assert found.observed == pytest.approx(observed)
    assert found.predicted == pytest.approx(predicted)


def test_calibration_errors_by_hand():
    found = reliability(np.array([[1, 0], [1, 0], [1, 0], [0.4, 0.6]]), np.array([0, 0, 1, 1]))
    assert found.ece == pytest.approx((3 * (1 / 3) + 0.4) / 4)
    assert found.mce == pytest.approx(0.4)
