"""Clinical figures and paired differences, against independent values and by simulation."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from napari_confgrade.confidence.calibration import reliability
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.flags import CohortObservations
from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.ranges import fit_range_cut, grades_within
from napari_confgrade.confidence.scale import load_scale
from napari_confgrade.confidence.scoring import score
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.clinical import clinical_figures, ruled_out
from napari_confgrade.evaluation.differences import paired_differences, workloads
from napari_confgrade.evaluation.ece import calibration_gaps, difference_limits, ece_limits


def scored(risks, truth, patients=None, scale="a,b"):
    patients = np.arange(len(truth)) if patients is None else patients
    seen = CohortObservations.none(len(truth))
    outputs = Outputs(risks[:, None, None])
    return score(Cohort(load_scale(scale), outputs, truth, patients, None, seen), Policy())


def two_models(rng, count, gaps=(1.0, 1.4), each=1):
    """Scores of unit variance, `gaps` apart by class. A patient's `each` slides are alike."""
    truth, common = rng.integers(2, size=count), rng.normal(size=count)
    patients, models = np.arange(count).repeat(each), {}
    for name, gap in zip("AB", gaps, strict=True):
        lead = gap * (truth - 0.5) + 0.8 * common + 0.6 * rng.normal(size=count)
        models[name] = scored(np.c_[lead, -lead][patients] / 2, truth[patients], patients)
    return models


def differences(models, resamples):
    return {row["metric"]: row for row in paired_differences(models, [0.2], resamples)}


def test_differences_agree_with_delong_and_mcnemar():
    models = two_models(np.random.default_rng(1), 400, (1.0, 1.2))
    found, truth = differences(models, 2000), models["A"].cohort.truth == 1
    a, b = (each.probabilities[:, 1] for each in models.values())
    wins = (b[truth, None] > b[~truth]) * 1.0 - (a[truth, None] > a[~truth])
    error = np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    auc = found["Mean AUC"]
    assert auc["difference"] == pytest.approx(
        metrics.roc_auc_score(truth, b) - metrics.roc_auc_score(truth, a)
    )
    delong = stats.norm.interval(0.95, wins.mean(), error)
    assert (auc["low"], auc["high"]) == pytest.approx(delong, abs=0.003)
    gained = (models["A"].wrong & ~models["B"].wrong).sum()
    lost = (~models["A"].wrong & models["B"].wrong).sum()
    mcnemar = stats.binomtest(gained, gained + lost).pvalue
    assert found["Accuracy"]["p"] == pytest.approx(mcnemar, abs=0.04)


def test_a_model_does_not_differ_from_itself():
    model = two_models(np.random.default_rng(0), 60)["A"]
    for row in paired_differences({"a": model, "b": model}, resamples=50):
        assert (row["difference"], row["low"], row["high"], row["p"]) == (0, 0, 0, 1)


@pytest.mark.parametrize("sharpness", [0.5, 1.1, 3])
def test_ece_intervals_cover_the_truth_beside_a_calibrated_model(sharpness):
    """The leads of `two_models` are calibrated at a gap of 1, so A's true ECE is 0."""
    rng = np.random.default_rng(0)

    def study(count):
        a = two_models(rng, count)["A"]
        return a, scored(a.cohort.outputs.risks * sharpness, a.cohort.truth)

    large = study(200_000)[1]
    true, hits = reliability(large.probabilities, large.cohort.truth).ece, []
    for _ in range(100):
        a, b = (calibration_gaps(model, 200) for model in study(300))
        limits = ece_limits(a), ece_limits(b), difference_limits(a, b)
        low, high = np.transpose([weighted.estimate(*each)["interval"] for each in limits])
        hits.append((low <= [0, true, true]) & (high >= [0, true, true]))
    assert np.mean(hits, axis=0).min() >= 0.92
    if sharpness == 3:
        assert low[2] > 0  # a real difference still shows


def test_paired_intervals_cover_the_true_difference_when_slides_share_patients():
    rng, gaps = np.random.default_rng(0), np.array([1.0, 1.4])
    true = {
        "Mean AUC": np.diff(stats.norm.cdf(gaps / 2**0.5))[0],
        "Accuracy": np.diff(stats.norm.cdf(gaps / 2))[0],
    }
    large = two_models(rng, 200_000).values()
    loads = [workloads(each, np.ones((200_000, 1)), [0.2]).item() for each in large]
    true["Workload at 20% errors"] = loads[1] - loads[0]
    studies = [differences(two_models(rng, 100, each=2), 200) for _ in range(120)]
    for name, value in true.items():
        assert np.mean([s[name]["low"] <= value <= s[name]["high"] for s in studies]) >= 0.89, name


def test_workload_is_what_must_be_reviewed_for_the_rest_to_meet_the_error_rate():
    lead = np.arange(10, 0, -1.0)
    truth = np.array([1, 1, 1, 0, 1, 1, 1, 1, 0, 0])
    model = scored(np.c_[lead, -lead] / 10, truth)
    found = workloads(model, np.ones((10, 1)), [0.05, 0.125, 0.25, 0.3])
    assert found.ravel() == pytest.approx([0.7, 0.2, 0.1, 0])


@pytest.mark.parametrize("scale", ["a,b,c", "unordered:a,b,c"])
def test_clinical_figures_are_scikit_learns(scale):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=300)
    model = scored(rng.normal(size=(300, 3)) - 2 * np.eye(3)[truth], truth, scale=scale)
    groups = (
        {"b or worse": [1, 2], "c": [2]} if scale == "a,b,c" else {"a": [0], "b": [1], "c": [2]}
    )
    figures = clinical_figures(model)
    assert [each["finding"] for each in figures] == list(groups)
    for found, grades in zip(figures, groups.values(), strict=True):
        present, called = np.isin(truth, grades), np.isin(model.grades, grades)
        (npv, ppv), (specificity, sensitivity), *_ = metrics.precision_recall_fscore_support(
            present, called
        )
        values = [found[key].value for key in ("sensitivity", "specificity", "ppv", "npv")]
        assert values == pytest.approx([sensitivity, specificity, ppv, npv])
        exact = stats.binomtest((present & called).sum(), present.sum()).proportion_ci()
        assert found["sensitivity"].interval == pytest.approx(tuple(exact))
        p = model.probabilities[:, grades].sum(axis=1)
        _, recall, cuts = metrics.roc_curve(present, p, drop_intermediate=False)
        for out in found["ruled_out"]:
            assert out["value"] == (p < cuts[np.argmax(recall >= out["sensitivity"])]).mean()


@pytest.mark.parametrize("count", [60, 1000])
@pytest.mark.parametrize("sensitivity", [0.95, 0.99])
def test_the_interval_of_the_share_ruled_out_covers_it(count, sensitivity):
    rng, hits = np.random.default_rng(0), []
    cut = 2 + stats.norm.ppf(1 - sensitivity)
    true = (stats.norm.cdf(cut) + 1 - sensitivity) / 2
    for _ in range(150):
        present = rng.random(count) < 0.5
        found = ruled_out(rng.normal(2.0 * present), present, np.arange(count), sensitivity)
        hits.append(found["interval"][0] <= true <= found["interval"][1])
    assert np.mean(hits) >= 0.95


@pytest.mark.parametrize(("sensitivity", "fewest"), [(0.95, 72), (0.99, 368)])
def test_too_few_positive_patients_show_nothing_ruled_out(sensitivity, fewest):
    for count in fewest - 1, fewest:
        present = np.arange(2 * count) >= count
        found = ruled_out(np.arange(2.0 * count), present, np.arange(2 * count), sensitivity)
        assert (found["interval"][0] > 0) == (count == fewest)


def test_without_an_order_kappa_has_no_weights_and_a_set_skips_classes():
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.full(4, 0.4), 4000)
    truth = (rng.random((4000, 1)) > p.cumsum(axis=1)).sum(axis=1)
    kappa = weighted.kappa(truth, p.argmax(axis=1), np.ones((4000, 1)), ordered=False)
    assert kappa == pytest.approx(metrics.cohen_kappa_score(truth, p.argmax(axis=1)))
    cut = fit_range_cut(p[:2000], truth[:2000], 0.9, ordered=False)
    sets = grades_within(p[2000:], cut, ordered=False)
    assert sets[np.arange(2000), truth[2000:]].mean() == pytest.approx(0.9, abs=0.02)
    torn = np.array([[0.5, 0.02, 0.03, 0.45]])
    assert grades_within(torn, 0.6, ordered=False).tolist() == [[True, False, False, True]]
