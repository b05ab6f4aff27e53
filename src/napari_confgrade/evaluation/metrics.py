"""All the metrics of a graded cohort, as plain data for metrics.json and the report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.assessment import describe_large_slides
from napari_confgrade.confidence.calibration import Reliability, reliability
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.fitting import cross_fit
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import Rate, confusion_matrix, rate, summarise
from napari_confgrade.evaluation import measures, weighted
from napari_confgrade.evaluation.clinical import clinical_figures
from napari_confgrade.evaluation.contradicted import by_contradiction
from napari_confgrade.evaluation.ece import calibration_gaps, ece_limits
from napari_confgrade.evaluation.probe import probe_by_folds
from napari_confgrade.evaluation.verdict import next_steps, verdict

CONFOUNDING = (
    "Site and grade are confounded: the site alone predicts the grade better than chance, so a "
    "model can score by telling the sites apart. Trust only figures from sites that it never saw."
)
_FEWEST_FOR_KAPPA = 10  # slides of a site
_FEWEST_PATIENTS, _SITE_FOLDS = 10, 5  # for predicting the grade from the site alone


def evaluate_cohort(
    cohort: Cohort,
    policy: Policy,
    *,
    ratings: np.ndarray | None = None,
    sites: Sequence[str] = (),
    studies: Mapping[str, Any] | None = None,
    bootstraps: int = 1000,
) -> dict[str, Any]:
    """The contents of metrics.json: None where undefined, with 95% intervals by patient.

    Out-of-fold cohorts are cross-fitted. `ratings` holds several raters' grades as
    (slides, raters), with NaN or −1 for none.
    `studies` come from training: a "learning_curve", and further entries for "sites".
    """
    names, scored, studies = cohort.scale.grades, cross_fit(cohort, policy), studies or {}
    cross_fitted = cohort.folds is not None and len(np.unique(cohort.folds)) > 1
    overlaps = cohort.overlaps(policy.temperature_from + policy.cuts_from)
    estimates, right = _estimates(scored, bootstraps), ~scored.wrong
    overall = {name: found for name, found in estimates.items() if isinstance(found, dict)}
    agreement = None if ratings is None else measures.rater_agreement(ratings, len(names))
    by_site = _sites(scored, np.array(sites), bootstraps)
    aucs = estimates["or_worse_auc" if cohort.scale.ordered else "grade_auc"]
    clinical = [c | {"auc": auc} for c, auc in zip(clinical_figures(scored), aucs, strict=True)]
    metrics = {
        "n": len(cohort),
        "patients": cohort.patient_count,
        **{name: found["value"] for name, found in overall.items()},
        "intervals": {name: found["interval"] for name, found in overall.items()},
        "grades": names,
        "ordered": cohort.scale.ordered,
        "temperature": policy.temperature,
        "cross_fitted": cross_fitted,
        "in_sample": overlaps and not cross_fitted,
        "bootstraps": bootstraps,
        "seed": weighted.SEED,
        "confusion": confusion_matrix(cohort.truth, scored.grades, len(names)),
        "reliability": reliability(scored.probabilities, cohort.truth),
        "per_grade": [
            {
                "grade": name,
                "n": (cohort.truth == k).sum(),
                **{m: estimates[f"grade_{m}"][k] for m in ("auc", "average_precision")},
                "recall": rate(right, cohort.truth == k, cohort.patients),
                "reliability": reliability(scored.probabilities, cohort.truth, grade=k),
            }
            for k, name in enumerate(names)
        ],
        "or_worse": [
            {"grade": name, "npv": found["npv"], "auc": found["auc"]}
            for name, found in zip(names[1:], clinical, strict=False)
            if cohort.scale.ordered
        ],
        "clinical": clinical,
        "flags": _flags(scored, policy),
        "ranges": _ranges(scored, policy),
        "removed_shares": measures.REMOVED,
        "kept_shares": measures.KEPT,
        "random_removal": measures.random_removal(scored),
        "measures": {
            name: measures.describe_measure(name, scored, agreement, bootstraps)
            for name in scored.measures
        },
        "raters": None if ratings is None else {"n": ratings.shape[1], "agreement": agreement},
        "sites": by_site and by_site | studies.get("sites", {}),
        "learning_curve": studies.get("learning_curve"),
        "contradicted": by_contradiction(scored)[1],
    }
    metrics = _plain(metrics)
    return metrics | {"verdict": verdict(metrics), "next_steps": next_steps(metrics)}


def headline_labels(scale: Scale) -> dict[str, str]:
    """The main metrics' keys in metrics.json, each with its label for tables."""
    kappa = "Quadratic kappa" if scale.ordered else "Kappa"
    labels = {"auc": "Mean AUC", "accuracy": "Accuracy", "kappa": kappa}
    if scale.ordered:  # otherwise it is the share of errors
        labels["mean_cost"] = "Mean cost"
    return labels | {"ece": "ECE", "error_auroc": "Error AUROC"}


def headline_statistics(scored: Scored, weights: np.ndarray) -> weighted.Statistics:
    """The grading metrics and the confidence's error AUROC, under each of the weightings."""
    error_auroc = weighted.auc(-scored.measures["confidence"], scored.wrong, weights)
    return measures.grading_metrics(scored, weights) | {"error_auroc": error_auroc}


def _estimates(scored: Scored, resamples: int) -> dict[str, Any]:
    """Each metric as {"value", "interval"}, or as a list of those if there is one per grade."""
    cohort, right = scored.cohort, ~scored.wrong
    first, second = cohort.outputs.risks.argsort(axis=1, kind="stable")[:, :2].T
    are_neighbours = np.where(cohort.scale.ordered, abs(first - second) == 1, np.nan)

    def statistic(weights: np.ndarray) -> weighted.Statistics:
        precisions, mean_precision = measures.average_precisions(scored, weights)
        return headline_statistics(scored, weights) | {
            "mean_average_precision": mean_precision,
            "grade_average_precision": precisions,
            "neighbours": weighted.mean(are_neighbours, weights),
        }

    lows, highs = ece_limits(calibration_gaps(scored, resamples))
    return weighted.bootstrap(statistic, cohort.patients, resamples) | {
        # A bootstrap would give a few slides that are all right an interval of no width.
        "accuracy": _plain(rate(right, np.ones_like(right), cohort.patients)),
        "ece": weighted.estimate(lows.clip(0, 1), highs.clip(0, 1)),
        # One slide can decide the widest gap, so no interval for it would hold.
        "mce": {"value": reliability(scored.probabilities, cohort.truth).mce, "interval": None},
    }


def _flags(scored: Scored, policy: Policy) -> dict[str, Any]:
    summary, thresholds, cohort = summarise(scored), policy.thresholds, scored.cohort
    checked = ~np.isnan(cohort.observations.novelty) & (policy.novelty_cut is not None)
    return {
        "basis": thresholds.basis.describe(),
        "certified": thresholds.basis.certified,
        "thresholds": thresholds.model_dump(exclude={"basis"}),
        **vars(summary),
        "under_graded": summary.under_graded if cohort.scale.ordered else None,
        "npv": list(summary.npv.values()),
        "large_slides": describe_large_slides(policy, cohort.scale),
        "detection": policy.detection.model_dump(),
        "unfamiliar": rate(scored.unfamiliar, checked, cohort.patients),
    }


def _ranges(scored: Scored, policy: Policy) -> dict[str, Any]:
    truth, patients = scored.cohort.truth, scored.cohort.patients
    held, count = scored.covered, len(scored.cohort.scale)
    return {
        "basis": policy.describe_range(),
        "coverage": rate(held, np.ones_like(held), patients),
        "coverage_by_grade": [rate(held, truth == k, patients) for k in range(count)],
        "mean_width": scored.plausible.sum(axis=1).mean(),
    }


def _sites(scored: Scored, sites: np.ndarray, resamples: int) -> dict[str, Any] | None:
    """Each site's metrics, and how well the site alone predicts the grade. None for one site."""
    if len(set(sites) - {""}) < 2:
        return None
    cohort, truth, alone = scored.cohort, scored.cohort.truth, None
    names, counts = np.unique(sites, return_counts=True)
    if cohort.patient_count >= _FEWEST_PATIENTS and len(set(truth)) > 1:
        folds = patient_folds(cohort.patients, truth, folds=_SITE_FOLDS, seed=weighted.SEED)
        ordered = cohort.scale.ordered
        guesses = probe_by_folds((sites[:, None] == names) * 1.0, truth, folds, ordered)

        def statistic(weights: np.ndarray) -> weighted.Statistics:
            accuracy = weighted.mean(truth == guesses, weights)
            return {"kappa": weighted.kappa(truth, guesses, weights, ordered), "accuracy": accuracy}

        alone = weighted.bootstrap(statistic, cohort.patients, resamples)
    interval = alone["kappa"]["interval"] if alone else None
    return {
        "each": [_site(scored, name, sites) for name in names[(-counts).argsort(stable=True)]],
        "site_alone": alone,
        "held_out": None,  # only training can know these two
        "flattery": None,
        "confounded": interval is not None and interval[0] > 0,
    }


def _site(scored: Scored, name: str, sites: np.ndarray) -> dict[str, Any]:
    cohort, here = scored.cohort, sites == name
    truth, patients = cohort.truth, cohort.patients
    kappa = weighted.kappa(truth, scored.grades, here[:, None] * 1.0, cohort.scale.ordered)
    enough = here.sum() >= _FEWEST_FOR_KAPPA and len(set(truth[here])) > 1
    return {
        "site": name,
        "n": here.sum(),
        "patients": len(set(patients[here])),
        "by_grade": np.bincount(truth[here], minlength=len(cohort.scale)),
        "accuracy": rate(~scored.wrong, here, patients),
        "kappa": kappa[0] if enough else None,
        "accepted": rate(scored.accepted, here, patients),
        "errors": rate(scored.wrong, here & scored.accepted, patients),
        "coverage": rate(scored.covered, here, patients),
    }


def _plain(data: Any) -> Any:
    """Nested data converted to JSON's types, with None for NaN and infinity."""
    match data:
        case Rate():
            return _plain(asdict(data) | {"value": data.value, "interval": data.interval})
        case Reliability():
            return _plain(asdict(data) | {"ece": data.ece, "mce": data.mce})
        case np.ndarray() | np.generic():
            return _plain(data.tolist())
        case dict():
            return {key: _plain(value) for key, value in data.items()}
        case list() | tuple():
            return [_plain(value) for value in data]
        case float() if not math.isfinite(data):
            return None
    return data
