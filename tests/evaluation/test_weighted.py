import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import metrics

from napari_confgrade.evaluation import weighted


@pytest.mark.parametrize("seed", range(5))
def test_a_weighting_equals_the_repeated_slides(seed):
    rng = np.random.default_rng(seed)
    truth, grades = rng.choice([0, 1, 3], (2, 60))  # a grade is absent
    scores, positive = rng.random(60).round(1), truth > 0  # and scores tie
    weights = rng.poisson(1, (60, 3)).astype(float)
    found = [
        weighted.auc(scores, positive, weights),
        weighted.average_precision(scores, positive, weights),
        weighted.kappa(truth, grades, weights),
        weighted.spearman(scores, truth, weights),
    ]
    for column, times in enumerate(weights.T):
        some = np.repeat(np.arange(60), times.astype(int))
        expected = [
            metrics.roc_auc_score(positive[some], scores[some]),
            metrics.average_precision_score(positive[some], scores[some]),
            metrics.cohen_kappa_score(
                truth[some], grades[some], weights="quadratic", labels=range(4)
            ),
            spearmanr(scores[some], truth[some]).statistic,
        ]
        assert [values[column] for values in found] == pytest.approx(expected)


def test_undefined_metrics_are_nan():
    same, none, weights = np.full(3, 5), np.zeros(3, bool), np.array([[1.0, 0]] * 3)
    assert np.isnan(weighted.auc(same, none, weights)).all()
    assert np.isnan(weighted.auc(same, ~none, weights)).all()
    assert np.isnan(weighted.average_precision(same, none, weights)).all()
    assert np.isnan(weighted.kappa(same, same, weights)).all()
    assert np.isnan(weighted.spearman(same, np.arange(3), weights)).all()
