import numpy as np
import pytest

from napari_confgrade.confidence.assessment import assess
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.flags import FLAGS, CohortObservations
from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Policy, Thresholds
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.confidence.scoring import score
from tests.confidence.cohorts import simulated

SURELY_BENIGN = [-9, 0, 1, 2]


def predict(risks, thresholds=None, *, focus_name="a small area", policy=None, **noticed):
    observations = CohortObservations.none(1)
    for name, value in noticed.items():
        getattr(observations, name)[0] = value
    defaults = {"range_cut": 0.7, "novelty_cut": 2, "deciding_cut": 3, "region_cut": 4}
    policy = Policy(
        thresholds=thresholds or Thresholds(),
        **defaults | {"usual_tiles": (20, 50)} | (policy or {}),
    )
    outputs = Outputs(np.array([[[risks]]], dtype=float))
    return assess(outputs, observations, PRESETS["dysplasia"], policy, focus_name=focus_name)


@pytest.mark.parametrize(
    ("confidence", "limit", "flag", "reasons"),
    [
        (0.4, 1.0, "accept", ["prefers low-grade to benign"]),
        (0.5, 1.0, "caution", ["confidence 0.44, needs 0.50"]),
        (0.444, None, "caution", ["confidence 0.4439, needs 0.4440"]),
        (0.4, 0.9, "caution", ["Entropy 0.99, limit 0.90"]),
        (0.5, 0.9, "review", ["confidence 0.44", "Entropy 0.99"]),
        (ACCEPT_NOTHING, 1.0, "caution", ["accepts no slide"]),
    ],
)
def test_each_failed_threshold_raises_the_flag(confidence, limit, flag, reasons):
    found = predict([0.2, -1, 0.5, 2], Thresholds(confidence=confidence, uncertainty=limit))
    assert (found.grade, found.runner_up, found.range, found.flag) == (1, 0, (0, 1), flag)
    assert all(part in reason for part, reason in zip(reasons, found.reasons, strict=True))


@pytest.mark.parametrize(
    ("noticed", "flag", "reason"),
    [
        ({"novelty": 2.1}, "review", "unlike those the model learned from"),
        ({"deciding_novelty": 3.1}, "caution", "The tissue that decides the grade is unlike"),
        ({"region_novelty": 4.1}, "caution", "The tissue in a region is unlike"),
        ({"lost": 1}, "review", "1 tile could not be read"),
        ({"focus_grade": 3}, "caution", "A small area looks like carcinoma"),
        ({"focus_grade": 3, "focus_name": "fragment 2"}, "caution", "Fragment 2 looks like"),
        ({"blurred": 3}, "accept", "Blur affects 3 tiles"),
        ({"tiles": 201}, "caution", "far more tissue"),
        ({"tiles": 1}, "accept", "far less tissue"),
    ],
)
def test_observations_count_however_confident_the_model_is(noticed, flag, reason):
    found = predict(SURELY_BENIGN, **noticed)
    assert found.flag == flag
    assert reason in found.reasons[-1]


def test_ordinary_observations_go_unremarked():
    found = predict(
        SURELY_BENIGN, novelty=2, deciding_novelty=3, region_novelty=4, focus_grade=0, tiles=200
    )
    assert (found.flag, len(found.reasons)) == ("accept", 1)


def test_a_limit_that_cannot_be_checked_is_not_passed():
    found = predict(SURELY_BENIGN, Thresholds(measure="ensemble", uncertainty=1))
    assert found.flag == "caution"
    assert "unavailable" in found.reasons[0]


def test_a_tie_has_no_confidence():
    found = predict([3, 1, 1, 3])
    assert (found.grade, found.runner_up, found.confidence, found.range) == (1, 2, 0, (1, 2))
    assert found.flag != "accept"


@pytest.mark.parametrize("grades", [2, 6])
def test_a_slide_is_flagged_as_it_is_in_its_cohort(grades):
    cohort, rng = simulated(150, grades=grades, seeds=3, passes=2), np.random.default_rng(0)
    cohort.observations.novelty[:] = rng.random(150)
    cohort.observations.focus_grade[::5] = 1
    policy = fit_policy(cohort)
    scored = score(cohort, policy)
    for index in range(150):
        slide = cohort[[index]]
        found = assess(slide.outputs, slide.observations, cohort.scale, policy)
        assert (found.grade, found.flag) == (scored.grades[index], FLAGS[scored.levels[index]])
        assert found.range == tuple(np.flatnonzero(scored.plausible[index])[[0, -1]])


def test_an_unfamiliar_slide_leads_with_that_and_may_have_any_grade():
    found = predict([9, 9, 9, 0], novelty=9)
    assert (found.unfamiliar, found.range) == (True, (0, 3))
    assert found.reasons[0].startswith("This model cannot judge this slide")


@pytest.mark.parametrize(("tiles", "usual", "odd"), [((1, 50), 2.2, 3.1), ((20, 50), 9, 11)])
def test_a_model_stored_without_the_newer_cuts_is_guarded_too(tiles, usual, odd):
    old = {"deciding_cut": None, "region_cut": None, "usual_tiles": tiles}
    assert predict(SURELY_BENIGN, policy=old, deciding_novelty=usual).flag == "accept"
    assert predict(SURELY_BENIGN, policy=old, deciding_novelty=odd).flag == "caution"
    assert predict(SURELY_BENIGN, policy=old, region_novelty=odd).flag == "caution"


@pytest.mark.parametrize(
    ("p", "thresholds", "noticed", "expected"),
    [
        ([0.47, 0.14, 0.1, 0.29], Thresholds(), {}, (0, 3)),
        ([0.47, 0.14, 0.1, 0.29], Thresholds(confidence=0.1), {}, (0, 3)),
        ([0.01, 0.01, 0.83, 0.15], Thresholds(confidence=0.9), {}, (2, 3)),
        ([0.01, 0.01, 0.83, 0.15], Thresholds(uncertainty=0.1), {}, (2, 3)),
        ([0.01, 0.01, 0.83, 0.15], Thresholds(), {}, (2, 2)),
        ([0.01, 0.01, 0.83, 0.15], Thresholds(confidence=ACCEPT_NOTHING), {}, (2, 2)),
        ([0.97, 0.01, 0.01, 0.01], Thresholds(), {"focus_grade": 2}, (0, 2)),
    ],
)
def test_the_range_holds_every_grade_that_the_reasons_name(p, thresholds, noticed, expected):
    assert predict(-np.log(p), thresholds, policy={"range_cut": 0}, **noticed).range == expected


def test_a_benign_slide_states_the_limit_of_detection():
    detection = Detection(smallest=(4, None, 2), among=500, tile_mm2=0.05)
    found = predict(SURELY_BENIGN, policy={"detection": detection}, tiles=200)
    assert found.flag == "accept"
    assert "0.2 mm² for low-grade, not reached for high-grade, 0.1 mm²" in found.reasons[-1]


def test_only_the_three_weightiest_reasons_are_given():
    noticed = {"novelty": 9, "lost": 1, "focus_grade": 3, "blurred": 2, "tiles": 999}
    reasons = predict([0, 0.1, 1, 1], **noticed).reasons
    starts = "This model cannot judge", "1 tile could not be read", "A small area looks like"
    assert all(reason.startswith(start) for reason, start in zip(reasons, starts, strict=True))
