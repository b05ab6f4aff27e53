"""Grading metrics, and how they change as each confidence measure sets unsure slides aside.

"Sureness" is a measure's value, negated where needed so that higher always means more confident.
"""

from typing import Any

import numpy as np

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import confusion_matrix
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.weighted import Statistics, bootstrap

REMOVED = np.arange(19) / 20  # shares of the slides
KEPT = np.arange(1, 11) / 10  # shares of the slides to keep: Z in Carneiro et al.
_RANDOM_ORDERS = 40
_KEEP_FOLDS = 5


def grading_metrics(scored: Scored, weights: np.ndarray, subset: Any = ...) -> Statistics:
    """Accuracy, kappa, mean cost, one-vs-rest AUCs, and the NPV and AUC of "grade k or worse".

    `subset` is a mask of the slides to use. The mean AUC is over the grades of the whole cohort,
    so it is NaN for a subset that lacks one of them.
    """
    cohort, costs = scored.cohort, np.array(scored.cohort.scale.costs)
    truth, grades, p = cohort.truth[subset], scored.grades[subset], scored.probabilities[subset]
    weights, cuts = weights[subset], np.arange(1, len(costs) * cohort.scale.ordered)
    aucs = np.array([weighted.auc(p[:, k], truth == k, weights) for k in range(len(costs))])
    or_worse_aucs = [weighted.auc(p[:, k:].sum(axis=1), truth >= k, weights) for k in cuts]
    return {
        "accuracy": weighted.mean(truth == grades, weights),
        "kappa": weighted.kappa(truth, grades, weights, cohort.scale.ordered),
        "mean_cost": weighted.mean(costs[truth, grades], weights),
        "auc": aucs[np.unique(cohort.truth)].mean(axis=0),
        "grade_auc": aucs,
        "or_worse_npv": weighted.share(truth < cuts[:, None], grades < cuts[:, None], weights),
        "or_worse_auc": np.reshape(or_worse_aucs, (len(cuts), weights.shape[1])),
    }


def average_precisions(scored: Scored, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each grade's average precision, and their mean over the grades that the cohort has."""
    truth, by_grade = scored.cohort.truth, enumerate(scored.probabilities.T)
    each = np.array([weighted.average_precision(p, truth == k, weights) for k, p in by_grade])
    return each, each[np.unique(truth)].mean(axis=0)


def describe_measure(
    name: str, scored: Scored, agreement: np.ndarray | None, resamples: int
) -> dict[str, Any]:
    """How well one confidence measure finds errors, as its entry in metrics.json."""
    values, to_sureness = scored.measures[name], MEASURES[name].sureness
    sureness, cohort = to_sureness(values), scored.cohort

    def statistic(weights: np.ndarray) -> Statistics:
        found = {"error_auroc": weighted.auc(-sureness, scored.wrong, weights)}
        if agreement is not None:
            rated = ~np.isnan(agreement)
            pairs = sureness[rated], agreement[rated]
            found["agreement_rho"] = weighted.spearman(*pairs, weights[rated])
        return found

    passing = _passing(sureness, scored)
    both = passing & _passing(scored.measures["confidence"], scored)
    removal = grading_metrics(scored, _remaining(sureness))
    return {
        "label": MEASURES[name].label,
        "agreement_rho": None,
        **bootstrap(statistic, cohort.patients, resamples),
        "halves": _halves(scored, surer_half(sureness), resamples),
        "removal": removal | {"threshold": to_sureness(np.quantile(sureness, REMOVED))},
        "keep": {"alone": _of_kept(scored, passing), "both": _of_kept(scored, both)},
        "by_grade": [_distribution(values[cohort.truth == k]) for k in range(len(cohort.scale))],
    }


def random_removal(scored: Scored) -> Statistics:
    """The metrics as slides are removed at random, averaged over many orders of removal.

    A metric is NaN unless most of the orders define it.
    """
    rng, means = np.random.default_rng(weighted.SEED), {}
    orders = [rng.permutation(len(scored.cohort)) for _ in range(_RANDOM_ORDERS)]
    runs = [grading_metrics(scored, _remaining(order)) for order in orders]
    for name in runs[0]:
        values = np.array([run[name] for run in runs])
        defined = (~np.isnan(values)).sum(axis=0)
        means[name] = weighted.ratio(np.nansum(values, 0), defined * (defined > len(runs) / 2))
    return means


def surer_half(sureness: np.ndarray) -> np.ndarray:
    """A mask of the slides above the median. Ties go to the side that makes the halves closer."""
    median = np.median(sureness)
    return min(sureness >= median, sureness > median, key=lambda h: abs(2 * h.sum() - len(h)))


def rater_agreement(ratings: np.ndarray, grade_count: int) -> np.ndarray:
    """The share of each slide's raters who gave its commonest grade; NaN for fewer than two.

    `ratings` is (slides, raters), with NaN or −1 where a rater gave no grade.
    """
    votes = np.array([(ratings == grade).sum(axis=1) for grade in range(grade_count)])
    raters = votes.sum(axis=0)
    return weighted.ratio(votes.max(axis=0), raters * (raters > 1))


def _halves(scored: Scored, surer: np.ndarray, resamples: int) -> dict[str, Any]:
    """The metrics of the less sure half of the slides and of the surer half, and their gap."""

    def statistic(weights: np.ndarray) -> Statistics:
        low, high = (grading_metrics(scored, weights, half) for half in (~surer, surer))
        return {name: np.array([low[name], high[name], high[name] - low[name]]) for name in low}

    cohort = scored.cohort
    estimates = bootstrap(statistic, cohort.patients, resamples)
    low, high, gap = ({name: three[i] for name, three in estimates.items()} for i in range(3))
    for found, half in (low, ~surer), (high, surer):
        confusion = confusion_matrix(cohort.truth[half], scored.grades[half], len(cohort.scale))
        found.update(n=half.sum(), confusion=confusion)
    return {"low": low, "high": high, "gap": gap}


def _remaining(sureness: np.ndarray) -> np.ndarray:
    """For each share in REMOVED, weights that drop that share of least sure slides. Ties split."""
    ordered = np.sort(sureness)
    below = np.searchsorted(ordered, sureness)[:, None]
    up_to = np.searchsorted(ordered, sureness, side="right")[:, None]
    removed = np.floor(np.round(REMOVED * len(sureness), 9))
    return np.clip((up_to - removed) / (up_to - below), 0, 1)


def _passing(sureness: np.ndarray, scored: Scored) -> np.ndarray:
    """For each share in KEPT, which slides pass the threshold that keeps it in the other folds."""
    folds = scored.cohort.folds
    if folds is None:
        folds = np.unique(scored.cohort.patients, return_inverse=True)[1] % _KEEP_FOLDS
    passing = np.ones((len(sureness), len(KEPT)), dtype=bool)
    for fold in np.unique(folds):
        here = folds == fold
        others = sureness if here.all() else sureness[~here]
        passing[here, :-1] = sureness[here, None] >= np.quantile(others, 1 - KEPT[:-1])
    return passing


def _of_kept(scored: Scored, passing: np.ndarray) -> Statistics:
    weights = passing.astype(float)
    return {
        "kept": weights.mean(axis=0),
        "accuracy": weighted.mean(~scored.wrong, weights),
        "mean_average_precision": average_precisions(scored, weights)[1],
    }


def _distribution(values: np.ndarray) -> dict[str, Any] | None:
    if not len(values):
        return None
    low, q1, median, q3, high = np.percentile(values, [5, 25, 50, 75, 95])
    return {"mean": values.mean(), "p5": low, "p25": q1, "median": median, "p75": q3, "p95": high}
