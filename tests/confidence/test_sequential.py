import numpy as np
import pytest

from napari_confgrade.confidence import sequential
from napari_confgrade.confidence.forecast import error_prior, readings_to_come
from napari_confgrade.confidence.sequential import certifies, cusum, readings_needed


@pytest.mark.parametrize(
    ("alpha", "needed"), [(0.05, [56, 115, 150, 183]), (0.1, [27, 56, 74, 90])]
)
def test_the_readings_that_certify(alpha, needed):
    assert [readings_needed(wrong, alpha) for wrong in range(4)] == needed
    for wrong, checked in enumerate(needed):
        assert certifies(checked, wrong, alpha) and not certifies(checked - 1, wrong, alpha)


def test_the_evidence_is_the_mean_of_three_likelihood_ratios():
    ratios = [(q / 0.05) ** 2 * ((1 - q) / 0.95) ** 38 for q in (0, 0.0125, 0.025)]
    assert np.exp(sequential.log_evidence(40, 2, 0.05)) == pytest.approx(np.mean(ratios))


@pytest.mark.parametrize("alpha", [0.05, 0.1])
def test_a_model_just_over_the_target_is_rarely_certified_however_often_one_looks(alpha):
    wrong = (np.random.default_rng(0).random((3000, 1000)) < 1.02 * alpha).cumsum(axis=1)
    needed = np.array([readings_needed(count, alpha) for count in range(wrong.max() + 1)])
    ever = (np.arange(1, 1001) >= needed[wrong]).any(axis=1)
    assert 0.03 < ever.mean() <= sequential.DELTA


@pytest.mark.parametrize(
    ("rate", "reads", "runs"), [(0.05, 1470, 150), (0.15, 50, 600), (0.25, 21, 600)]
)
def test_the_mean_reads_until_an_alarm(rate, reads, runs):
    rng = np.random.default_rng(0)
    paths = (cusum((rng.random(6 * reads) < rate).tolist(), 0.05) for _ in range(runs))
    found = [1 + np.argmax(np.array([*path, np.inf]) >= sequential.ALARM_LEVEL) for path in paths]
    assert np.mean(found) == pytest.approx(reads, rel=2.5 / runs**0.5)


def test_the_evidence_grows_with_the_target_so_one_delta_covers_all():
    alphas = np.linspace(0.001, 0.3, 40)
    for checked, wrong in (10, 0), (60, 2), (300, 40):
        assert (np.diff([sequential.log_evidence(checked, wrong, a) for a in alphas]) > 0).all()


@pytest.mark.parametrize(("rate", "checked", "wrong"), [((1, 60), 0, 0), ((3, 50), 20, 1)])
def test_the_forecast_is_the_median_of_simulated_counts(rate, checked, wrong):
    rng = np.random.default_rng(0)
    errors = wrong + (rng.random((4000, 500)) < rng.beta(*rate, (4000, 1))).cumsum(axis=1)
    needed = np.array([readings_needed(count, 0.1) for count in range(errors.max() + 1)])
    done = checked + np.arange(1, 501) >= needed[errors]
    chances, median = (
        np.maximum.accumulate(done, axis=1).mean(axis=0),
        readings_to_come(rate, checked, wrong, 0.1, 0.1),
    )
    assert chances[median - 2] < 0.52 and chances[median - 1] > 0.48
    assert readings_to_come((10, 40), checked, wrong, 0.1, 0.1) is None


def test_the_forecast_corrects_the_models_own_probabilities_by_its_validation():
    def rate(doubt, tested, wrong):
        errors, agreements = error_prior(doubt, np.full(tested, 0.01), np.arange(tested) < wrong)
        assert errors + agreements == pytest.approx(min(20 + tested, 120))
        return errors / (errors + agreements)

    assert rate(0.01, 0, 0) == pytest.approx(0.01)
    assert rate(0.01, 980, 40) == pytest.approx(0.04, abs=0.001)
    assert rate(0.1, 980, 40) == pytest.approx(0.13, abs=0.001)  # in a lab that it finds harder


def test_a_target_is_out_of_reach_after_early_errors_but_not_after_one():
    assert not sequential.is_out_of_reach(2, 1, 0.05)
    assert sequential.is_out_of_reach(10, 2, 0.05)
    assert not sequential.is_out_of_reach(100, 2, 0.05)
