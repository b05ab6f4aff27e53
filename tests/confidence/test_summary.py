import numpy as np
import pytest
from scipy.stats import binomtest

from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Policy, Thresholds
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.summary import Rate, error_curve, summarise
from tests.confidence.cohorts import table


@pytest.fixture
def scored():
    risks = [[0, 9, 9], [0, 9, 9], [0, 5, 5], [5, 0, 5], [3, 3, 0], [0, 0.1, 9], [0, 9, 9]]
    cohort = table(risks, [0, 1, 0, 1, 1, 1, 0], patients=[7, 7, 1, 2, 3, 4, 5])
    cohort.observations.lost[-1] = 1
    return score(cohort, Policy())


def test_summary_by_hand(scored):
    found = summarise(scored)
    assert found.counts == {"accept": 5, "caution": 1, "review": 1}
    assert (found.errors, found.under_graded) == (Rate(2, 5, 4), Rate(1, 5, 4))
    assert found.errors_by_grade == (Rate(0, 2, 2), Rate(2, 3, 3), Rate(0, 0, 0))
    assert found.npv == {1: Rate(2, 3, 2), 2: Rate(4, 4, 3)}
    assert found.confusion.tolist() == [[2, 0, 0], [1, 1, 1], [0, 0, 0]]


def test_nothing_accepted_leaves_rates_undefined(scored):
    errors = summarise(scored.under(Thresholds(confidence=ACCEPT_NOTHING))).errors
    assert (errors.value, errors.interval) == (None, None)
    assert "undefined" in str(errors)
    assert not len(error_curve(scored, Thresholds(uncertainty=-1)).errors)


def test_the_curve_passes_ties_together_and_skips_forced_flags(scored):
    curve = error_curve(scored, Thresholds())
    assert curve.accepted == pytest.approx(np.array([2, 4, 5, 6]) / 7)
    assert curve.errors == pytest.approx([1 / 2, 1 / 4, 2 / 5, 3 / 6])


@pytest.mark.parametrize("count", [0, 3, 20])
def test_intervals_are_exact_and_count_patients(count):
    expected = tuple(binomtest(count, 20).proportion_ci())
    assert Rate(count, 20, 20).interval == pytest.approx(expected)
    assert Rate(5 * count, 100, 20).interval == pytest.approx(expected)
