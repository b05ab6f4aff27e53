"""Every figure about a labelled cohort, as plain data for metrics.json and the report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from napari_confgrade.confidence.assessment import describe_large_slides
from napari_confgrade.confidence.calibration import Reliability, reliability
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.fitting import cross_fit
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import Rate, rate, summarise
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation import comparison, weighted
from napari_confgrade.evaluation.bootstrap import Bootstrap, Figures
from napari_confgrade.evaluation.contradicted import by_contradiction
from napari_confgrade.evaluation.performance import Performance
from napari_confgrade.evaluation.sites import describe_sites
from napari_confgrade.evaluation.verdict import next_steps, verdict


def evaluate_cohort(
    cohort: Cohort,
    policy: Policy,
    *,
    ratings: np.ndarray | None = None,
    sites: Sequence[str] = (),
    studies: Mapping[str, Any] | None = None,
    bootstraps: int = 1000,
    seed: int = 0,
) -> dict[str, Any]:
    """The figures as JSON-ready data: None where undefined, with 95% intervals by patient.

    Out-of-fold cohorts are cross-fitted. `ratings` holds several raters' grades as
    (slides, raters), with NaN or −1 for none; any other shape raises ConfgradeError.
    `studies` are what only training can know: "learning_curve", and more about "sites".
    """
    if ratings is not None and (ratings.ndim != 2 or len(ratings) != len(cohort)):
        raise ConfgradeError("The raters' grades do not match the slides: give one row per slide.")
    names, scored = cohort.scale.grades, cross_fit(cohort, policy, seed=seed)
    cross_fitted = cohort.folds is not None and len(np.unique(cohort.folds)) > 1
    bootstrap = Bootstrap(cohort.patients, bootstraps, seed)
    figures = bootstrap(lambda weights: _figures(scored, weights))
    single = {name: found for name, found in figures.items() if isinstance(found, dict)}
    agreement = None if ratings is None else comparison.rater_agreement(ratings, len(names))
    studies = studies or {}
    by_site = describe_sites(scored, np.array(sites), bootstrap)
    metrics = _plain(
        {
            "n": len(cohort),
            "patients": cohort.patient_count,
            **{name: found["value"] for name, found in single.items()},
            "intervals": {name: found["interval"] for name, found in single.items()},
            "grades": names,
            "temperature": policy.temperature,
            "cross_fitted": cross_fitted,
            "in_sample": not cross_fitted and _in_sample(cohort, policy),
            "bootstraps": bootstraps,
            "seed": seed,
            "confusion": Performance.of(scored).confusion(),
            "reliability": reliability(scored.probabilities, cohort.truth),
            "per_grade": [
                {
                    "grade": name,
                    "n": (cohort.truth == k).sum(),
                    **_pick(figures, "grade_", k),
                    "reliability": reliability(scored.probabilities, cohort.truth, grade=k),
                }
                for k, name in enumerate(names)
            ],
            "or_worse": [
                {"grade": name, **_pick(figures, "or_worse_", k)}
                for k, name in enumerate(names[1:])
            ],
            "flags": _flags(scored, policy),
            "ranges": _ranges(scored, policy),
            "removed_shares": comparison.REMOVED,
            "kept_shares": comparison.KEPT,
            "random_removal": comparison.random_removal(scored, seed),
            "measures": {
                name: comparison.describe_measure(name, scored, bootstrap, agreement)
                for name in scored.measures
            },
            "raters": None if ratings is None else {"n": ratings.shape[1], "agreement": agreement},
            "sites": by_site and by_site | studies.get("sites", {}),
            "learning_curve": studies.get("learning_curve"),
            "contradicted": by_contradiction(scored)[1],
        }
    )
    return metrics | {"verdict": verdict(metrics), "next_steps": next_steps(metrics)}


def _figures(scored: Scored, weights: np.ndarray) -> Figures:
    performance, wrong = Performance.of(scored), scored.wrong
    ece, mce = weighted.calibration_errors(scored.probabilities.max(axis=1), ~wrong, weights)
    first, second = scored.cohort.outputs.risks.argsort(axis=1, kind="stable")[:, :2].T
    is_grade = performance.truth == np.arange(len(scored.cohort.scale))[:, None]
    return {
        **performance.overall(weights),
        **performance.or_worse_auc(weights),
        **performance.precision(weights),
        "ece": ece,
        "mce": mce,
        "error_auroc": weighted.auc(-scored.measures["confidence"], wrong, weights),
        "neighbours": weighted.mean(abs(first - second) == 1, weights),
        "grade_recall": weighted.share(~wrong, is_grade, weights),
    }


def _pick(figures: dict[str, Any], prefix: str, index: int) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): found[index]
        for name, found in figures.items()
        if name.startswith(prefix)
    }


def _in_sample(cohort: Cohort, policy: Policy) -> bool:
    return cohort.overlaps(policy.temperature_from + policy.cuts_from)


def _flags(scored: Scored, policy: Policy) -> dict[str, Any]:
    summary, thresholds, cohort = summarise(scored), policy.thresholds, scored.cohort
    checked = ~np.isnan(cohort.observations.novelty) & (policy.novelty_cut is not None)
    return {
        "basis": thresholds.basis.describe(),
        "certified": thresholds.basis.certified,
        "thresholds": thresholds.model_dump(exclude={"basis"}),
        **vars(summary),
        "npv": list(summary.npv.values()),
        "large_slides": describe_large_slides(policy, cohort.scale),
        "detection": policy.detection.model_dump(),
        "unfamiliar": rate(scored.unfamiliar, checked, cohort.patients),
    }


def _ranges(scored: Scored, policy: Policy) -> dict[str, Any]:
    truth, patients, (low, high) = scored.cohort.truth, scored.cohort.patients, scored.ranges.T
    held, count = (low <= truth) & (truth <= high), len(scored.cohort.scale)
    return {
        "basis": policy.describe_range(),
        "coverage": rate(held, np.ones_like(held), patients),
        "coverage_by_grade": [rate(held, truth == k, patients) for k in range(count)],
        "mean_width": (high - low + 1).mean(),
    }


def _plain(data: Any) -> Any:
    """The same data in the types that JSON has."""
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
