from dataclasses import replace

import numpy as np
import pytest

from napari_confgrade.confidence.fitting import cross_fit, fit_policy
from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.thresholds import Keep, Npv
from napari_confgrade.errors import ConfgradeError
from tests.confidence.cohorts import simulated, table


def test_a_policy_holds_on_new_patients():
    policy = fit_policy(simulated(3000, temperature=2, seeds=3, passes=2))
    assert policy.temperature == pytest.approx(2, rel=0.1)
    assert policy.thresholds.measure == "ensemble"
    new = score(simulated(3000, temperature=2, seeds=3, passes=2, seed=1), policy)
    assert new.wrong[new.accepted].mean() == pytest.approx(0.05, abs=0.02)
    assert set(new.levels) == {0, 1, 2}


def test_a_useless_model_accepts_nothing_and_says_so():
    cohort = table([[0, 999]] * 30, [1] * 30)
    policy = fit_policy(cohort, fit_temperature=False)
    assert not score(cohort, policy).accepted.any()
    assert "no slide is accepted" in policy.thresholds.basis.describe()
    assert Policy.model_validate_json(policy.model_dump_json()) == policy
    with pytest.raises(ConfgradeError, match="NPV"):
        fit_policy(cohort, Npv(0.9))


@pytest.mark.parametrize("n", [1, 2, 4])
def test_a_tiny_cohort_promises_nothing(n):
    cohort = simulated(n, folds=2)
    policy = fit_policy(cohort)
    scored = cross_fit(cohort, policy)
    assert not scored.accepted.any()
    assert scored.plausible.all()
    assert "spans every grade" in policy.describe_range()


@pytest.mark.parametrize("n", [39, 250])
def test_familiar_slides_are_rarely_called_unfamiliar(n):
    cohort, rng, cuts = simulated(n), np.random.default_rng(0), []
    for _ in range(150):
        cohort.observations.novelty[:] = rng.random(n)
        cuts.append(fit_policy(cohort, Keep(1), fit_temperature=False).novelty_cut)
    assert 1 - np.mean(cuts) == pytest.approx(0.025, abs=0.007)


def test_what_a_cohort_cannot_refit_is_kept():
    start, cohort = Policy(temperature=3, novelty_cut=7, usual_tiles=(2, 9)), simulated(20)
    kept = fit_policy(cohort, start=start, fit_temperature=False)
    assert (kept.temperature, kept.novelty_cut, kept.usual_tiles) == (3, 7, (2, 9))
    cohort.observations.novelty[:] = cohort.observations.tiles[:] = np.arange(20)
    refitted = fit_policy(cohort, start=start)
    assert (refitted.novelty_cut, refitted.usual_tiles) == (7, (1, 19))  # the cut is never raised


@pytest.mark.parametrize("target", [Keep(0.6), Npv(0.97, 2)])
def test_each_fold_is_scored_by_the_others(target):
    cohort = simulated(300, folds=3, seeds=2, temperature=2)
    cohort.observations.novelty[:] = np.random.default_rng(0).random(300)
    crossed = cross_fit(cohort, fit_policy(cohort, target))
    for fold in range(3):
        here = cohort.folds == fold
        expected = score(cohort[here], fit_policy(cohort[~here], target))
        for name in ("levels", "plausible", "probabilities", "unfamiliar"):
            assert (getattr(crossed, name)[here] == getattr(expected, name)).all()
        assert (crossed.measures["ensemble"][here] == expected.measures["ensemble"]).all()


def test_cross_fitting_leaves_alone_what_was_not_fitted():
    cohort = simulated(200, folds=4, temperature=3)
    policy = fit_policy(cohort, fit_temperature=False)
    policy = policy.with_thresholds(policy.thresholds.moved(confidence=0.8))
    crossed = cross_fit(cohort, policy)
    assert crossed.probabilities == pytest.approx(probabilities(cohort.outputs.risks))
    assert (crossed.levels == score(cohort, policy).levels).all()


def test_one_slide_per_patient_is_chosen_blindly():
    cohort = simulated(60, slides_each=3)
    chosen = cohort.one_per_patient()
    assert chosen.patients.tolist() == list(range(20))
    relabelled = replace(cohort, truth=3 - cohort.truth).one_per_patient()
    assert (relabelled.outputs.risks == chosen.outputs.risks).all()


@pytest.mark.parametrize(
    ("risks", "truth", "message"),
    [
        (np.zeros((0, 2)), [], "no graded slide"),
        ([[0, 1]], [0, 1], "differ in length"),
        ([[0, 1]], [2], "scale of 2 grades"),
    ],
)
def test_a_broken_cohort_is_refused(risks, truth, message):
    with pytest.raises(ConfgradeError, match=message):
        table(risks, truth)


def test_thresholds_that_accept_nothing_do_so_in_every_fold():
    cohort = table([[0, 9]] * 60, [1] * 20 + [0] * 40, folds=np.arange(60) // 20)
    assert not cross_fit(cohort, fit_policy(cohort)).accepted.any()


def test_default_thresholds_accept_no_toss_up_however_many_slides_are_easy():
    risks = [[0, 9]] * 200 + [[0, 0.1 * n] for n in range(1, 9)]
    cohort = table(risks, [0] * 204 + [1] * 4)
    policy = fit_policy(cohort, fit_temperature=False)
    assert policy.thresholds.confidence == 0.5
    assert score(cohort, policy).accepted.tolist() == [True] * 200 + [False] * 8
    assert fit_policy(cohort, Keep(1), fit_temperature=False).thresholds.confidence == 0


def test_the_deciding_tiles_add_few_false_alarms():
    rng, rates = np.random.default_rng(0), []
    cohort, new = simulated(250), simulated(2000)
    for _ in range(30):
        for seen in cohort.observations, new.observations:
            seen.novelty[:], seen.deciding_novelty[:] = rng.random((2, len(seen.novelty)))
        policy = fit_policy(cohort, Keep(1), fit_temperature=False)
        rates.append((score(new, policy).forced > 0).mean())
    assert np.mean(rates) == pytest.approx(0.04, abs=0.008)
