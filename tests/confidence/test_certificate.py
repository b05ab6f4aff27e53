import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from napari_confgrade.confidence.certificate import GRID, certify, fewest_accepted, growth_needed
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.summary import summarise
from napari_confgrade.confidence.thresholds import Certified, Unreachable, fit_thresholds
from napari_confgrade.errors import ConfgradeError
from tests.confidence.cohorts import prostate, simulated, table


def certificates(n, error_at, alpha=0.05, trials=500):
    """The thresholds certified on cohorts of uniform confidence."""
    rng = np.random.default_rng(n)
    confidence = rng.random((trials, n))
    wrong = rng.random((trials, n)) < error_at(confidence)
    found = [certify(*cohort, alpha, 0.1) for cohort in zip(confidence, wrong, strict=True)]
    return np.array(found, dtype=float)


@pytest.mark.parametrize(("n", "alpha"), [(30, 0.2), (104, 0.05), (300, 0.05), (2000, 0.05)])
def test_an_error_rate_just_above_alpha_is_rarely_certified(n, alpha):
    assert np.isfinite(certificates(n, lambda c: alpha + 0.001, alpha)).mean() <= 0.1


@pytest.mark.parametrize("n", [150, 2000])
def test_certificates_fail_in_at_most_delta_of_trials(n):
    # Above a threshold t the error rate is 0.1 × (1 − t), so those under 0.5 are false.
    found = certificates(n, lambda c: 0.2 * (1 - c))
    assert (found < 0.5).mean() <= 0.1
    if n == 2000:
        assert (found >= 0.5).mean() > 0.5


def test_holm_steps_down_where_bonferroni_would_stop():
    confidence = np.r_[np.full(200, 0.99), np.full(8, 0.01)]
    assert 0.1 / 20 < binom.cdf(5, 208, 0.05) < 0.1 < binom.cdf(7, 208, 0.05)
    for errors, expected in ((5, GRID[0]), (7, GRID[1])):
        assert certify(confidence, np.arange(208) >= 208 - errors, 0.05, 0.1) == expected


def test_the_fewest_cases_are_just_enough():
    n = fewest_accepted(0.05, 0.1)
    assert certify(np.ones(n), np.zeros(n, bool), 0.05, 0.1) == 0
    assert certify(np.ones(n - 1), np.zeros(n - 1, bool), 0.05, 0.1) is None
    assert growth_needed(np.ones(100), np.arange(100) < 6, 0.05, 0.1) is None


def test_a_small_cohort_is_told_how_many_cases_it_takes():
    def cohort(times):
        return table([[0, 9]] * 50 * times, ([1] + [0] * 49) * times)

    with pytest.raises(Unreachable, match=r"50 patients: it takes 104 cases") as refusal:
        fit_thresholds(cohort(1), Policy(), Certified(0.05))
    needed = int(re.search(r"about (\d+)", str(refusal.value))[1])
    assert fit_thresholds(cohort(-(-needed // 50)), Policy(), Certified(0.05)).basis.certified
    with pytest.raises(Unreachable):
        fit_thresholds(cohort(needed // 50 - 1), Policy(), Certified(0.05))


@pytest.mark.parametrize("n", [1, 2, 3, 60])
def test_calibrating_on_too_few_patients_gives_no_certificate(n):
    with pytest.raises(ConfgradeError, match=r"104 cases.*set apart"):
        fit_policy(simulated(n), Certified(0.05))


def test_a_patient_counts_once():
    perfect = table([[0, 9]] * 400, [0] * 400, patients=np.arange(400) // 4)
    with pytest.raises(Unreachable, match="100 patients"):
        fit_thresholds(perfect, Policy(), Certified(0.05))


def test_forced_flags_are_not_accepted_slides():
    cohort = table([[0, 9]] * 200, [1] * 50 + [0] * 150)
    with pytest.raises(Unreachable):
        fit_thresholds(cohort, Policy(), Certified(0.05))
    cohort.observations.lost[:50] = 1
    assert fit_thresholds(cohort, Policy(), Certified(0.05)).basis.certified


def test_only_under_gradings_count_when_asked():
    target = Certified(0.05, errors="under")
    over_graded, under_graded = table([[9, 0]] * 200, [0] * 200), table([[0, 9]] * 200, [1] * 200)
    assert "under-graded" in fit_thresholds(over_graded, Policy(), target).basis.describe()
    with pytest.raises(Unreachable):
        fit_thresholds(under_graded, Policy(), target)


def test_out_of_fold_cohorts_certify_nothing():
    cohort = simulated(2000, folds=5)
    with pytest.raises(ConfgradeError, match="trained the model"):
        fit_policy(cohort, Certified(0.05))
    with pytest.raises(ConfgradeError, match="trained the model"):
        fit_thresholds(cohort, Policy(), Certified(0.05))


def test_patients_who_fitted_the_temperature_certify_nothing():
    cohort = simulated(2000)
    policy = fit_policy(cohort)
    for same in (cohort, cohort[::-1], cohort[::2]):
        assert same.has_fitted(policy)
        with pytest.raises(ConfgradeError, match="calibrated on these patients"):
            fit_thresholds(same, policy, Certified(0.05))
    with pytest.raises(ConfgradeError, match="calibrated on these patients"):
        fit_policy(cohort, Certified(0.05), start=policy, fit_temperature=False)
    assert fit_policy(cohort, Certified(0.05), start=policy).thresholds.basis.certified
    found = fit_thresholds(simulated(2000, seed=1), policy, Certified(0.05))
    assert found.uncertainty == policy.spans["entropy"].usual


def test_a_certificate_uses_no_limit_drawn_from_its_own_patients():
    cohort = simulated(2000)
    policy = fit_policy(cohort, fit_temperature=False)
    assert not cohort.has_fitted(policy)
    assert fit_thresholds(cohort, policy, Certified(0.05)).uncertainty is None
    cohort.observations.novelty[:] = np.arange(2000)
    assert cohort.has_fitted(fit_policy(cohort, fit_temperature=False))


def test_refitting_and_certifying_share_no_patient():
    cohort = simulated(3000, slides_each=2)
    policy = fit_policy(cohort, Certified(0.05))
    assert (policy.range_patients, policy.thresholds.basis.patients) == (500, 1000)

    def moves_temperature(patient):
        truth = np.where(cohort.patients == patient, 3 - cohort.truth, cohort.truth)
        refitted = fit_policy(replace(cohort, truth=truth), Certified(0.05))
        return refitted.temperature != policy.temperature

    assert 3 <= sum(map(moves_temperature, range(24))) <= 14  # a third, not all


def test_whole_policies_keep_their_certificates():
    population, rng = simulated(8000, temperature=2), np.random.default_rng(0)
    rates = []
    for _ in range(40):
        policy = fit_policy(population[rng.integers(8000, size=2000)], Certified(0.05))
        rates.append(summarise(score(population, policy)).errors.value)
    assert np.mean(np.array(rates) > 0.05) <= 0.1


def test_random_halves_of_the_prostate_table(real_data):
    cohort, rng = prostate(real_data)[0], np.random.default_rng(0)
    accepted, errors = [], []
    for _ in range(100):
        half = rng.permutation(len(cohort)) % 2 == 0
        policy = Policy(thresholds=fit_thresholds(cohort[half], Policy(), Certified(0.05)))
        other = summarise(score(cohort[~half], policy)).errors
        accepted.append(other.total / (~half).sum())
        errors.append(other.value)
    assert np.mean(accepted) == pytest.approx(0.63, abs=0.03)
    assert np.mean(np.array(errors) > 0.05) <= 0.1
