import numpy as np
import pytest
from pydantic import ValidationError
from scipy.stats import binom

from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.policy import Basis, Policy, Thresholds
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.summary import summarise
from napari_confgrade.confidence.thresholds import (
    Certified,
    EstimatedError,
    Keep,
    Npv,
    fit_thresholds,
)
from napari_confgrade.errors import ConfgradeError
from tests.confidence.cohorts import simulated, table


def flagged(cohort, target, **options):
    thresholds = fit_thresholds(cohort, Policy(thresholds=Thresholds(**options)), target)
    return thresholds, score(cohort, Policy(thresholds=thresholds))


@pytest.mark.parametrize("grades", [2, 4, 6])
def test_estimated_thresholds_are_the_laxest(grades):
    cohort = simulated(300, grades=grades, seeds=3)
    cohort.observations.lost[::7] = 1
    _, scored = flagged(cohort, EstimatedError(0.08), measure="ensemble")
    confidence, whole = scored.measures["confidence"], cohort.observations.lost == 0
    candidates = [whole & (confidence >= max(least, 0.5)) for least in np.sort(confidence)[::-1]]
    best = [s for s in candidates if binom.cdf(scored.wrong[s].sum(), s.sum(), 0.08) <= 0.05][-1]
    assert (scored.accepted == best).all()


@pytest.mark.parametrize("measure", ["entropy", "ensemble_risk", "raw_risk"])
@pytest.mark.parametrize("share", [0.29, 0.5, 0.9])
def test_each_threshold_keeps_the_share(measure, share):
    thresholds, scored = flagged(simulated(100, seeds=2), Keep(share), measure=measure)
    assert scored.accepted.mean() <= share
    assert scored.under(thresholds.moved(uncertainty=None)).accepted.mean() == share
    assert scored.under(thresholds.moved(confidence=0)).accepted.mean() == share


def test_keeping_everything_keeps_unseen_slides_too():
    thresholds, _ = flagged(simulated(5), Keep(1))
    assert score(simulated(500, seed=1), Policy(thresholds=thresholds)).accepted.all()


def test_tied_slides_never_overshoot_a_target():
    cohort = table([[0, 9]] * 10 + [[0, 1]] * 10, [0] * 18 + [1] * 2)
    for target in (Keep(0.75), EstimatedError(0.26), Npv(0.95)):
        assert flagged(cohort, target)[1].accepted.sum() == 10
    assert flagged(cohort, Npv(0.9))[1].accepted.all()
    with pytest.raises(ConfgradeError, match="too few or too alike"):
        flagged(cohort, Keep(0.25))


@pytest.mark.parametrize("grade", [1, 3])
def test_the_npv_threshold_is_the_laxest(grade):
    thresholds, scored = flagged(simulated(400), Npv(0.995, grade))
    assert summarise(scored).npv[grade].value >= 0.995
    confidence = scored.measures["confidence"]
    laxer = confidence[confidence < thresholds.confidence]
    assert len(laxer)
    for value in laxer:
        assert summarise(scored.under(thresholds.moved(confidence=value))).npv[grade].value < 0.995


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (EstimatedError(), {}, "allow more errors"),
        (Npv(0.9), {}, "NPV of 90% for g1 or worse"),
        (Npv(0.9, grade=2), {}, "choose one from g1"),
    ],
)
def test_impossible_requests_are_explained(target, options, message):
    with pytest.raises(ConfgradeError, match=message):
        flagged(table([[0, 1]] * 20, [1] * 20), target, **options)


@pytest.mark.parametrize("target", [EstimatedError, Keep, Npv, Certified])
@pytest.mark.parametrize("value", [0, -1, 5, float("nan")])
def test_targets_are_shares(target, value):
    with pytest.raises(ConfgradeError, match="give a share"):
        target(value)


@pytest.mark.parametrize("target", [EstimatedError(), Keep(0.5), Npv(0.95), Certified(0.1)])
def test_a_basis_says_what_it_is_and_survives_json(target):
    policy = fit_policy(simulated(1200, slides_each=2), target)
    certified = isinstance(target, Certified)
    opening = "Certificate from 400 patients" if certified else "Estimate from 600 patients"
    assert policy.thresholds.basis.describe().startswith(opening)
    assert Policy.model_validate_json(policy.model_dump_json()) == policy


def test_moving_a_threshold_drops_the_certificate():
    thresholds = fit_policy(simulated(900), Certified(0.1)).thresholds
    assert thresholds.moved(confidence=thresholds.confidence).basis.certified
    for change in ({"confidence": 0.123}, {"uncertainty": None}, {"measure": "raw_risk"}):
        moved = thresholds.moved(**change)
        assert moved.basis.describe().startswith("Estimate from 600 patients")
    assert moved.uncertainty is None  # a limit on entropy means nothing for another measure


@pytest.mark.parametrize(
    "fields", [{"confidence": 1.1}, {"uncertainty": float("inf")}, {"measure": "luck"}, {"x": 1}]
)
def test_thresholds_reject_nonsense(fields):
    with pytest.raises(ValidationError):
        Thresholds().moved(**fields)


def test_a_few_lucky_slides_make_no_estimate():
    cohort = table([[0, 9]] * 10 + [[0, 1]] * 90, [0] * 10 + [0, 1] * 45)
    with pytest.raises(ConfgradeError, match="It takes 59 patients"):
        flagged(cohort, EstimatedError())


def test_a_default_keeps_its_promise_on_new_patients():
    new, kept = simulated(4000, seed=999), []
    for seed in range(40):
        scored = score(new, fit_policy(simulated(400, seed=seed)))
        kept.append(scored.accepted.any() and scored.wrong[scored.accepted].mean() <= 0.05)
    assert np.mean(kept) >= 0.85


def test_a_small_cohort_gets_no_limit_on_uncertainty_and_says_what_it_lacks():
    thresholds = fit_policy(simulated(20, seeds=3)).thresholds
    assert thresholds.uncertainty is None and thresholds.confidence > 1
    assert "59 patients" in thresholds.basis.describe()


def test_a_certificate_for_benign_slides_hides_no_errors_from_the_next_one():
    risks = np.repeat([[0, 9], [9, 0]], 300, axis=0)
    cohort = table(risks, np.zeros(600, int))  # each slide that is not called benign is wrong
    benign_only = Basis(kind="certified", level=0.05, only_grade="g0")
    with pytest.raises(ConfgradeError, match="No certificate"):
        flagged(cohort, Certified(0.05), basis=benign_only)
