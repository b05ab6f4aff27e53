import numpy as np
import pytest

from napari_confgrade.confidence.assessment import assess
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.flags import FLAGS, CohortObservations
from napari_confgrade.confidence.measures import Outputs
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Policy, Thresholds
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.confidence.scoring import score
from tests.confidence.cohorts import simulated

SURELY_BENIGN = [-9, 0, 1, 2]


def predict(risks, thresholds=None, *, focus_name="", **noticed):
    observations = CohortObservations.none(1)
    for name, value in noticed.items():
        getattr(observations, name)[0] = value
    policy = Policy(
        thresholds=thresholds or Thresholds(), range_cut=0.7, novelty_cut=2, usual_tiles=(20, 50)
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
        ({"lost": 1}, "review", "1 tile could not be read"),
        ({"focus_grade": 3}, "caution", "A small area looks like carcinoma"),
        ({"focus_grade": 3, "focus_name": "fragment 2"}, "caution", "Fragment 2 looks like"),
        ({"blurred": 3}, "accept", "Blur affects 3 tiles"),
        ({"tiles": 5000}, "accept", "far more tissue"),
        ({"tiles": 1}, "accept", "far less tissue"),
    ],
)
def test_findings_count_however_confident_the_model_is(noticed, flag, reason):
    found = predict(SURELY_BENIGN, **noticed)
    assert found.flag == flag
    assert reason in found.reasons[-1]


def test_ordinary_findings_go_unremarked():
    found = predict(SURELY_BENIGN, novelty=2, focus_grade=0, tiles=100)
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
        assert found.range == tuple(scored.ranges[index])
