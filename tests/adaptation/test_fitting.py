import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.models.correction import Correction
from napari_confgrade.training.adapting.fitting import Examples, association


def test_a_correction_of_no_risks_is_a_penalised_logistic_regression():
    rng, truth = np.random.default_rng(0), np.arange(30) % 3
    vectors = rng.normal(size=(30, 50)) + np.eye(3, 50)[truth] * 2
    examples = Examples(np.zeros((30, 3)), 2.0, truth, np.arange(30), vectors, np.ones(50))
    found = examples.fit(np.arange(30), 5.0)(np.zeros((30, 3)), vectors)
    centred = vectors - vectors.mean(axis=0)
    inputs = np.column_stack([np.full(30, 2), 5 * centred / np.sqrt((centred**2).sum() / 30)])
    expected = LogisticRegression(fit_intercept=False).fit(inputs, truth).predict_proba(inputs)
    assert probabilities(found, 2.0) == pytest.approx(expected, abs=0.01)


def test_the_association_is_a_z_score_over_shuffles():
    rng = np.random.default_rng(0)
    p, truth = rng.dirichlet(np.ones(4), 20), rng.integers(3, size=20)
    scores = [association(p, rng.permutation(truth)) for _ in range(3000)]
    assert (np.mean(scores), np.std(scores)) == pytest.approx((0, 1), abs=0.06)


def test_two_corrections_join_into_one():
    rng = np.random.default_rng(0)
    first, second = (
        Correction(rng.random(1), rng.normal(size=(5, 3)), rng.normal(size=3)) for _ in "12"
    )
    risks, vectors = rng.normal(size=(4, 3)), rng.normal(size=(4, 5))
    assert second.after(first)(risks, vectors) == pytest.approx(
        second(first(risks, vectors), vectors), abs=1e-5
    )
