"""Fitting a policy (temperature, cuts and thresholds) to a cohort, and cross-validating it."""

import math
from typing import Any

import numpy as np

from napari_confgrade.confidence.calibration import best_temperature
from napari_confgrade.confidence.certificate import fewest_accepted
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.flags import CohortObservations
from napari_confgrade.confidence.measures import default_measure, measure
from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.confidence.policy import Policy, Thresholds
from napari_confgrade.confidence.ranges import conformal_cut, fit_range_cut
from napari_confgrade.confidence.scoring import PER_SLIDE, Scored, score
from napari_confgrade.confidence.thresholds import (
    Certified,
    EstimatedError,
    Target,
    Unreachable,
    check_may_certify,
    fit_or_accept_nothing,
    fit_thresholds,
    no_certificate,
    span_of,
    target_of,
)

DEFAULT_TARGET = EstimatedError()
FALSE_ALARMS = 0.025  # the share of familiar slides that may be called unfamiliar
ALL_FALSE_ALARMS = 0.04  # the same, counting slides whose deciding tiles are called unfamiliar
REFITTING_SHARE = 1 / 3  # the share of patients set aside for calibration when certifying
_CUTS = "novelty_cut", "deciding_cut", "region_cut"


def fit_policy(
    cohort: Cohort,
    target: Target = DEFAULT_TARGET,
    *,
    start: Policy | None = None,
    fit_temperature: bool = True,
    seed: int = 0,
) -> Policy:
    """Fit the temperature, the range and novelty cuts, and thresholds that meet the target.

    What is not refitted comes from `start`. Raises ConfgradeError if the target is out of reach,
    except for an EstimatedError, which then gives thresholds that accept nothing.
    """
    if isinstance(target, Certified):
        return _fit_and_certify(cohort, target, start, fit_temperature, seed)
    policy = _fit_cuts(cohort, start, fit_temperature, seed)
    fit = fit_or_accept_nothing if isinstance(target, EstimatedError) else fit_thresholds
    return policy.with_thresholds(fit(cohort, policy, target))


def cross_fit(cohort: Cohort, policy: Policy, *, seed: int = 0) -> Scored:
    """Score each fold under a policy refitted on the other folds, to the same target.

    A cohort without two folds is simply scored with `policy`.
    """
    if cohort.folds is None or len(np.unique(cohort.folds)) < 2:
        return score(cohort, policy)
    target = target_of(policy.thresholds.basis)
    start = policy.model_copy(update=dict.fromkeys(_CUTS))  # they have seen every fold
    parts = []
    for fold in np.unique(cohort.folds):
        others = cohort[cohort.folds != fold]
        refitted = _fit_cuts(others, start, bool(policy.temperature_from), seed)
        thresholds = (
            fit_or_accept_nothing(others, refitted, target) if target else policy.thresholds
        )
        parts.append(score(cohort[cohort.folds == fold], refitted.with_thresholds(thresholds)))
    places = np.argsort(np.argsort(cohort.folds, kind="stable"))
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts])[places] for name in PER_SLIDE
    }
    measures = {
        name: np.concatenate([part.measures[name] for part in parts])[places]
        for name in parts[0].measures
    }
    return Scored(cohort, measures=measures, **arrays)


def refitting_slides(cohort: Cohort, target: Target, seed: int = 0) -> np.ndarray:
    """A mask of the slides to fit the temperature and cuts on.

    That is all of them, unless the target is a certificate, which needs patients of its own.
    """
    patients = np.random.default_rng(seed).permutation(np.unique(cohort.patients))
    share = REFITTING_SHARE if isinstance(target, Certified) else 1
    return np.isin(cohort.patients, patients[: math.floor(len(patients) * share)])


def check_enough_patients(patients: int, target: Certified) -> None:
    """Raise Unreachable if so few patients could not give the certificate even with no errors."""
    needed = fewest_accepted(target.alpha, target.delta)
    if patients - math.floor(patients * REFITTING_SHARE) < needed:
        raise no_certificate(patients, target, "half as many again for calibration")


def _fit_and_certify(
    cohort: Cohort, target: Certified, start: Policy | None, fit_temperature: bool, seed: int
) -> Policy:
    check_may_certify(cohort, start if start and not fit_temperature else Policy())
    refitting = refitting_slides(cohort, target, seed)
    policy = start or Policy()
    if refitting.any():
        policy = _fit_cuts(cohort[refitting], start, fit_temperature, seed)
    # Skip the overlap check: the patients are disjoint, but equal outputs could trigger it.
    apart = policy.model_copy(update={"temperature_from": (), "cuts_from": ()})
    try:
        return policy.with_thresholds(fit_thresholds(cohort[~refitting], apart, target))
    except Unreachable as error:
        raise Unreachable(
            f"{error} These numbers leave out the third of a cohort that is set apart for "
            "calibration, so bring half as many again."
        ) from error


def _fit_cuts(cohort: Cohort, start: Policy | None, fit_temperature: bool, seed: int) -> Policy:
    """Fit all of a policy except its thresholds, for which only the measure is chosen."""
    old = start or Policy()
    temperature = old.temperature
    if fit_temperature:
        temperature = best_temperature(cohort.outputs.risks, cohort.truth)
    measures = measure(cohort.outputs, temperature)
    name = old.thresholds.measure
    if start is None or name not in measures:
        name = default_measure(measures)
    single = cohort.one_per_patient(seed)  # a patient's slides are not independent
    p = probabilities(single.outputs.risks, temperature)
    tiles = cohort.observations.tiles[cohort.observations.tiles > 0]
    return Policy(
        temperature=temperature,
        thresholds=Thresholds(measure=name, basis=old.thresholds.basis),
        range_cut=fit_range_cut(p, single.truth, old.range_coverage, cohort.scale.ordered),
        range_coverage=old.range_coverage,
        range_patients=len(single),
        **_novelty_cuts(single.observations, old),
        detection=old.detection,
        usual_tiles=(int(tiles.min()), int(tiles.max())) if len(tiles) else old.usual_tiles,
        spans={name: span_of(name, values) for name, values in measures.items()},
        temperature_from=cohort.sketch() if fit_temperature else old.temperature_from,
        cuts_from=cohort.sketch(),
    )


def _novelty_cuts(seen: CohortObservations, old: Policy) -> dict[str, Any]:
    """Keep the old novelty cuts, or fit them if there are none. A refit could admit anything."""
    if old.novelty_cut is not None:
        return {name: getattr(old, name) for name in _CUTS}
    slide = _cut(seen.novelty, FALSE_ALARMS)
    alarmed = seen.novelty > (np.inf if slide is None else slide)
    deciding = _cut(np.where(alarmed, np.inf, seen.deciding_novelty), ALL_FALSE_ALARMS)
    return dict(zip(_CUTS, (slide, deciding, _cut(seen.region_novelty, FALSE_ALARMS)), strict=True))


def _cut(novelty: np.ndarray, false_alarms: float) -> float | None:
    """The novelty that this share of slides exceeds, or the highest if they are too few."""
    novelty = novelty[~np.isnan(novelty)]
    cut = conformal_cut(novelty, 1 - false_alarms)
    if cut is not None and cut < np.inf:
        return cut
    # Too few to promise the rate. More false alarms are better than no alarm at all.
    return max(novelty[novelty < np.inf].tolist(), default=None)
