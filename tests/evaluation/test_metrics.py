import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import metrics as sk

from napari_confgrade.confidence.calibration import reliability
from napari_confgrade.confidence.fitting import cross_fit, fit_policy
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.confidence.scoring import score
from napari_confgrade.evaluation.measures import rater_agreement
from napari_confgrade.evaluation.metrics import evaluate_cohort
from tests.confidence.cohorts import prostate, simulated, table


def evaluate(cohort, policy=None, *, bootstraps=20, **options):
    found = evaluate_cohort(cohort, policy or Policy(), bootstraps=bootstraps, **options)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    return found


@pytest.mark.parametrize("count", [2, 4, 6])
def test_metrics_match_scikit_learn(count):
    cohort = simulated(300, grades=count)
    found, scored = evaluate(cohort), score(cohort, Policy())
    truth, grades, p = cohort.truth, scored.grades, scored.probabilities
    one_hot = np.eye(count)[truth]
    expected = {
        "n": 300,
        "accuracy": sk.accuracy_score(truth, grades),
        "kappa": sk.cohen_kappa_score(truth, grades, weights="quadratic"),
        "auc": sk.roc_auc_score(one_hot, p),
        "mean_average_precision": sk.average_precision_score(one_hot, p),
        "mean_cost": sk.mean_absolute_error(truth, grades) / (count - 1),
        "ece": reliability(p, truth).ece,
        "error_auroc": sk.roc_auc_score(truth == grades, scored.measures["confidence"]),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert found["confusion"] == sk.confusion_matrix(truth, grades).tolist()
    recalls = [grade["recall"]["value"] for grade in found["per_grade"]]
    assert recalls == pytest.approx(sk.recall_score(truth, grades, average=None))
    for k, grade in enumerate(found["or_worse"], start=1):
        assert grade["npv"]["value"] == pytest.approx(sk.precision_score(truth < k, grades < k))
        assert grade["auc"]["value"] == pytest.approx(sk.roc_auc_score(truth >= k, p[:, k:].sum(1)))


@pytest.mark.parametrize(("name", "sign"), [("confidence", 1), ("ensemble", -1)])
def test_halves_and_removal_take_the_least_sure_first(name, sign):
    cohort = simulated(200, seeds=3)
    found, scored = evaluate(cohort)["measures"][name], score(cohort, Policy())
    right = ~scored.wrong[np.argsort(sign * scored.measures[name])]
    low, high, gap = (half["accuracy"]["value"] for half in found["halves"].values())
    assert (low, high, gap) == pytest.approx((right[:100].mean(), right[100:].mean(), high - low))
    assert found["removal"]["accuracy"] == pytest.approx(
        [right[n:].mean() for n in range(0, 190, 10)]
    )
    assert found["error_auroc"]["value"] > 0.7
    assert found["keep"]["alone"]["kept"] == pytest.approx(np.arange(1, 11) / 10, abs=0.05)
    assert found["by_grade"][2]["mean"] == pytest.approx(
        scored.measures[name][cohort.truth == 2].mean()
    )


def test_costs_are_read_with_the_truth_in_rows():
    scale = Scale(grades=["a", "b"], costs=[[0, 1], [5, 0]])
    assert evaluate(replace(table([[0, 1]], [1]), scale=scale))["mean_cost"] == 5


def test_intervals_resample_patients_not_slides():
    cohort = simulated(200)
    once = evaluate(cohort, bootstraps=1000)
    accuracy, (low, high) = once["accuracy"], once["intervals"]["accuracy"]
    assert high - low == pytest.approx(3.92 * np.sqrt(accuracy * (1 - accuracy) / 200), rel=0.15)
    copies = evaluate(cohort[np.tile(np.arange(200), 4)], bootstraps=1000)
    assert (copies["n"], copies["patients"]) == (800, 200)
    for name, interval in once["intervals"].items():
        assert copies["intervals"][name] == pytest.approx(interval), name


def test_shuffled_grades_score_at_chance():
    cohort = simulated(1000)
    found = evaluate(replace(cohort, truth=np.random.default_rng(0).permutation(cohort.truth)))
    assert (found["auc"], found["kappa"]) == pytest.approx((0.5, 0), abs=0.07)
    assert found["random_removal"]["accuracy"] == pytest.approx([found["accuracy"]] * 19, abs=0.03)


def test_out_of_fold_figures_are_cross_fitted():
    cohort = simulated(200, folds=4, temperature=3)
    policy = fit_policy(cohort)
    found, crossed = evaluate(cohort, policy), cross_fit(cohort, policy)
    assert (found["cross_fitted"], found["in_sample"]) == (True, False)
    assert found["ece"] == pytest.approx(reliability(crossed.probabilities, cohort.truth).ece)
    assert found["flags"]["counts"]["accept"] == crossed.accepted.sum()
    plain = evaluate(replace(cohort, folds=None), policy)
    assert (plain["cross_fitted"], plain["in_sample"]) == (False, True)
    assert plain["ece"] != found["ece"]
    assert not evaluate(simulated(50, seed=1), policy)["in_sample"]


def test_an_absent_grade_is_undefined_and_left_out_of_means():
    cohort = simulated(200)
    found = evaluate(cohort[cohort.truth != 2])
    aucs = [grade["auc"]["value"] for grade in found["per_grade"]]
    assert aucs.pop(2) is None
    assert found["auc"] == pytest.approx(np.mean(aucs))


def test_a_half_that_lacks_a_grade_has_no_mean_auc():
    risks = [[0, 9, 9], [9, 9, 0], [9, 9, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    halves = evaluate(table(risks, [0, 2, 2, 0, 1, 2]))["measures"]["confidence"]["halves"]
    assert [half["auc"]["value"] for half in halves.values()] == [1, None, None]


def test_tied_slides_give_no_measure_an_edge():
    found = evaluate(table([[0, 1]] * 20, [1] * 5 + [0] * 15))["measures"]["confidence"]
    assert found["error_auroc"]["value"] == 0.5
    assert found["removal"]["accuracy"] == pytest.approx([0.75] * 19)
    assert found["halves"]["gap"]["accuracy"]["value"] is None


def test_slides_that_are_all_right_leave_room_for_errors():
    found = evaluate(table([[0, 1], [1, 0]] * 5, [0, 1] * 5))
    assert found["intervals"]["accuracy"] == pytest.approx([0.025 ** (1 / 10), 1])
    assert found["per_grade"][0]["recall"]["interval"] == pytest.approx([0.025 ** (1 / 5), 1])


def test_one_patient_gives_no_bootstrap_interval():
    found = evaluate(simulated(10, slides_each=10))
    assert np.ptp(found["intervals"].pop("accuracy")) > 0.95
    assert set(found["intervals"].values()) == {None}


def test_agreement_skips_missing_ratings():
    ratings = np.array([[1, 1, 1], [0, 1, -1], [2, np.nan, np.nan], [0, 2, 2]])
    assert rater_agreement(ratings, 3) == pytest.approx([1, 0.5, np.nan, 2 / 3], nan_ok=True)
    cohort = simulated(4, grades=3)
    entropy = score(cohort, Policy()).measures["entropy"][[0, 1, 3]]
    rho = evaluate(cohort, ratings=ratings)["measures"]["entropy"]["agreement_rho"]
    assert rho["value"] == pytest.approx(spearmanr(-entropy, [1, 0.5, 2 / 3]).statistic)


def test_reference_figures_of_the_prostate_tables(real_data):
    found = evaluate(prostate(real_data)[0])
    low, high, _ = (
        h["accuracy"]["value"] for h in found["measures"]["confidence"]["halves"].values()
    )
    figures = found["accuracy"], found["error_auroc"], low, high
    assert figures == pytest.approx((0.837, 0.884, 0.681, 0.993), abs=0.001)
    panel, ratings = prostate(real_data, "-panel")
    rho = evaluate(panel, ratings=ratings)["measures"]["confidence"]["agreement_rho"]
    assert rho["value"] == pytest.approx(0, abs=0.01)
