"""How well each measure of confidence singles out the slides that are graded wrongly."""

from typing import Any

import numpy as np

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.bootstrap import Bootstrap, Figures
from napari_confgrade.evaluation.performance import Performance

REMOVED = np.arange(19) / 20  # shares of the slides
KEPT = np.arange(1, 11) / 10  # Carneiro's Z
RANDOM_ORDERS = 40
KEEP_FOLDS = 5


def describe_measure(
    name: str, scored: Scored, bootstrap: Bootstrap, agreement: np.ndarray | None
) -> dict[str, Any]:
    """Every figure about one measure. `agreement` is the raters' on each slide, NaN if unknown."""
    values, turn = scored.measures[name], MEASURES[name].sureness
    sureness, performance = turn(values), Performance.of(scored)
    passing = _passing(sureness, scored)
    both = passing & _passing(scored.measures["confidence"], scored)
    removal = performance.overall(_remaining(sureness))
    return {
        "label": MEASURES[name].label,
        **bootstrap(lambda w: {"error_auroc": weighted.auc(-sureness, scored.wrong, w)}),
        "halves": _halves(performance, surer_half(sureness), bootstrap),
        "removal": removal | {"threshold": turn(np.quantile(sureness, REMOVED))},
        "keep": {"alone": _keep(performance, passing), "both": _keep(performance, both)},
        "by_grade": [
            _distribution(values[performance.truth == k]) for k in range(len(performance.costs))
        ],
        "agreement_rho": None if agreement is None else _rho(sureness, agreement, bootstrap),
    }


def random_removal(scored: Scored, seed: int) -> Figures:
    """The metrics as slides are removed blindly: the mean over orders, where most define it."""
    rng, performance = np.random.default_rng(seed), Performance.of(scored)
    orders = [rng.permutation(len(scored.cohort)) for _ in range(RANDOM_ORDERS)]
    runs = [performance.overall(_remaining(order)) for order in orders]
    means = {}
    for name in runs[0]:
        values = np.array([run[name] for run in runs])
        defined = (~np.isnan(values)).sum(axis=0)
        means[name] = weighted.ratio(np.nansum(values, 0), defined * (defined > len(runs) / 2))
    return means


def surer_half(sureness: np.ndarray) -> np.ndarray:
    """The slides above the median. Those tied with it go where the split comes out more even."""
    median = np.median(sureness)
    return min(sureness >= median, sureness > median, key=lambda h: abs(2 * h.sum() - len(h)))


def rater_agreement(ratings: np.ndarray, grade_count: int) -> np.ndarray:
    """The share of each slide's raters who gave its commonest grade; NaN for fewer than two.

    Whatever is no grade, such as NaN or −1, is a missing rating.
    """
    votes = np.array([(ratings == grade).sum(axis=1) for grade in range(grade_count)])
    raters = votes.sum(axis=0)
    return weighted.ratio(votes.max(axis=0), raters * (raters > 1))


def _halves(performance: Performance, surer: np.ndarray, bootstrap: Bootstrap) -> dict[str, Any]:
    halves = {"low": ~surer, "high": surer}

    def statistic(weights: np.ndarray) -> Figures:
        low, high = (
            performance[half].overall(weights[half]) | performance[half].or_worse_auc(weights[half])
            for half in halves.values()
        )
        return {name: np.array([low[name], high[name], high[name] - low[name]]) for name in low}

    figures = bootstrap(statistic)
    low, high, gap = ({name: three[i] for name, three in figures.items()} for i in range(3))
    for found, half in zip((low, high), halves.values(), strict=True):
        found.update(n=half.sum(), confusion=performance[half].confusion())
    return {"low": low, "high": high, "gap": gap}


def _remaining(sureness: np.ndarray) -> np.ndarray:
    """Weights without each REMOVED share of the least sure. Tied slides share their fate."""
    ordered = np.sort(sureness)
    below = np.searchsorted(ordered, sureness)[:, None]
    up_to = np.searchsorted(ordered, sureness, side="right")[:, None]
    removed = np.floor(np.round(REMOVED * len(sureness), 9))
    return np.clip((up_to - removed) / (up_to - below), 0, 1)


def _passing(sureness: np.ndarray, scored: Scored) -> np.ndarray:
    """Which slides pass a threshold that keeps each KEPT share of the other folds' slides."""
    folds = scored.cohort.folds
    if folds is None:
        folds = np.unique(scored.cohort.patients, return_inverse=True)[1] % KEEP_FOLDS
    passing = np.ones((len(sureness), len(KEPT)), dtype=bool)
    for fold in np.unique(folds):
        here = folds == fold
        others = sureness if here.all() else sureness[~here]
        passing[here, :-1] = sureness[here, None] >= np.quantile(others, 1 - KEPT[:-1])
    return passing


def _keep(performance: Performance, passing: np.ndarray) -> Figures:
    weights = passing.astype(float)
    return {
        "kept": weights.mean(axis=0),
        "accuracy": performance.accuracy(weights),
        "mean_average_precision": performance.precision(weights)["mean_average_precision"],
    }


def _distribution(values: np.ndarray) -> dict[str, Any] | None:
    if not len(values):
        return None
    low, q1, median, q3, high = np.percentile(values, [5, 25, 50, 75, 95])
    return {"mean": values.mean(), "p5": low, "p25": q1, "median": median, "p75": q3, "p95": high}


def _rho(sureness: np.ndarray, agreement: np.ndarray, bootstrap: Bootstrap) -> dict[str, Any]:
    rated = ~np.isnan(agreement)
    pairs = sureness[rated], agreement[rated]
    return bootstrap(lambda w: {"rho": weighted.spearman(*pairs, w[rated])})["rho"]
