"""Targets that a user can set, such as an error rate, and fitting thresholds to them."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from napari_confgrade.confidence.certificate import (
    certify,
    fewest_accepted,
    fewest_within,
    growth_needed,
    is_within,
)
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.measures import MEASURES, default_measure
from napari_confgrade.confidence.policy import (
    ACCEPT_NOTHING,
    CLEAR_CONFIDENCE,
    Basis,
    ErrorKind,
    Policy,
    Span,
    Thresholds,
)
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.confidence.scoring import Scored, score
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.records import changed
from napari_confgrade.wording import counted, percent

# An NPV must rest on a quarter of the negative slides, clipped to these bounds, not on a lucky few.
MIN_ACCEPTED = (5, 20)
USUAL_SHARE = 0.9
FEWEST_FOR_LIMIT = 45  # patients. From fewer, a limit on uncertainty is mostly noise
MIN_SHARE = 1e-6


class Unreachable(ConfgradeError):
    """No thresholds meet the target on this cohort."""


def _check_share(name: str, value: float, *, whole: bool = False) -> None:
    if not (MIN_SHARE <= value < 1 or (whole and value == 1)):
        top = "at most 1" if whole else "below 1"
        raise ConfgradeError(f"The {name} cannot be {value:g}: give a share above 0 and {top}.")


@dataclass(frozen=True)
class EstimatedError:
    """Target: accept as many slides as an upper bound of `alpha` on their error rate allows.

    No slide is accepted under CLEAR_CONFIDENCE.
    """

    alpha: float = 0.05

    def __post_init__(self) -> None:
        _check_share("error rate", self.alpha)


@dataclass(frozen=True)
class Keep:
    """Target: accept at most this share of the slides, tightening both thresholds alike."""

    share: float

    def __post_init__(self) -> None:
        _check_share("share to keep", self.share, whole=True)


@dataclass(frozen=True)
class Npv:
    """Target: this negative predictive value for "`grade` or worse" among accepted slides."""

    npv: float
    grade: int = 1

    def __post_init__(self) -> None:
        _check_share("NPV", self.npv, whole=True)


@dataclass(frozen=True)
class Certified:
    """Target: show with confidence 1 − `delta` that at most `alpha` of accepted slides err."""

    alpha: float
    delta: float = 0.1
    errors: ErrorKind = "any"

    def __post_init__(self) -> None:
        _check_share("error rate", self.alpha)
        _check_share("certificate's chance of failing", self.delta)


Target = EstimatedError | Keep | Npv | Certified


def fit_thresholds(cohort: Cohort, policy: Policy, target: Target) -> Thresholds:
    """The thresholds that meet a target, with the rest of the policy frozen.

    Raises Unreachable if there are none, and ConfgradeError if this cohort may not certify.
    """
    check_suits(target, cohort.scale)
    if isinstance(target, Certified):
        check_may_certify(cohort, policy)
        cohort = cohort.one_per_patient()
    # Without the old thresholds, whose certificate may bar grades that the new ones will accept.
    scored = score(cohort, policy.with_thresholds(Thresholds()))
    name = policy.thresholds.measure
    if name not in scored.measures:
        name = default_measure(scored.measures)
    basis = _basis(cohort, target, policy)

    def within(limit: float | None) -> Scored:
        return scored.under(Thresholds(confidence=0, measure=name, uncertainty=limit))

    match target:
        case EstimatedError():
            limit = _limit(scored, name, 1)
            confidence = _by_error(within(limit), target.alpha)
        case Keep():
            confidence, limit = _by_share(scored, name, target.share)
        case Npv():
            limit = _limit(scored, name, USUAL_SHARE)
            confidence = _by_npv(within(limit), target)
        case Certified():
            # The uncertainty limit must not have been fitted on the patients who certify.
            span = None if cohort.overlaps(policy.cuts_from) else policy.spans.get(name)
            limit = span.usual if span else None
            confidence = _by_certificate(within(limit), target)
    return Thresholds(confidence=confidence, measure=name, uncertainty=limit, basis=basis)


def check_suits(target: Target, scale: Scale) -> None:
    """Raise ConfgradeError if the target needs an order that the scale lacks."""
    is_under = isinstance(target, Certified) and target.errors == "under"
    if not scale.ordered and (is_under or isinstance(target, Npv)):
        raise ConfgradeError(
            "These classes have no order, so none is milder than another: aim at errors of any "
            "kind, or at a share to keep.",
            code="needs_order",
        )


def fit_or_accept_nothing(cohort: Cohort, policy: Policy, target: Target) -> Thresholds:
    """Thresholds that meet the target, or else ones that accept nothing and record the miss."""
    with suppress(Unreachable):
        return fit_thresholds(cohort, policy, target)
    name = policy.thresholds.measure
    return Thresholds(
        confidence=ACCEPT_NOTHING,
        measure=name,
        uncertainty=_limit(score(cohort, policy), name, USUAL_SHARE),
        basis=changed(_basis(cohort, target, policy), reached=False),
    )


def check_may_certify(cohort: Cohort, policy: Policy) -> None:
    """Raise ConfgradeError unless the cohort is new to both the model and the policy."""
    if cohort.folds is not None:
        raise ConfgradeError(
            "These patients trained the model, so they give estimates but no certificate: "
            "calibrate it on other patients.",
            code="trained_on_cohort",
        )
    if cohort.has_fitted(policy):
        raise ConfgradeError(
            "The model was calibrated on these patients, so they give no certificate: use other "
            "patients, or calibrate with --max-error, which sets some of them apart.",
            code="calibrated_on_cohort",
        )


def span_of(name: str, values: np.ndarray) -> Span:
    """A measure's lowest and highest value, and the limit that nine slides in ten pass."""
    return Span(low=values.min(), high=values.max(), usual=_quantile(name, values, USUAL_SHARE))


def target_of(basis: Basis) -> Target | None:
    """The target that thresholds were fitted to. None if set by hand, certified or missed."""
    if not basis.reached:
        return None
    match basis.kind:
        case "error":
            return EstimatedError(basis.level)
        case "keep":
            return Keep(basis.level)
        case "npv":
            return Npv(basis.level, basis.grade)
    return None


def _ranks(sureness: np.ndarray) -> np.ndarray:
    """How many slides are surer than each one. A falling threshold passes them in this order."""
    return np.searchsorted(np.sort(-sureness), -sureness)


def _limit(scored: Scored, name: str, share: float) -> float | None:
    """The uncertainty limit that this share of the slides passes. None if patients are few."""
    has_enough = scored.cohort.patient_count >= FEWEST_FOR_LIMIT
    return _quantile(name, scored.measures[name], share) if has_enough else None


def _quantile(name: str, values: np.ndarray, share: float) -> float:
    """The value of a measure that this share of the slides is at least as sure as."""
    return float(np.quantile(values, 1 - share if MEASURES[name].higher_is_surer else share))


def _basis(cohort: Cohort, target: Target, policy: Policy) -> Basis:
    """The record of a target. Unless it is a certificate, a certified model goes on probation."""
    patients, grades, old = cohort.patient_count, cohort.scale.grades, policy.thresholds.basis
    estimate = Basis(patients=patients, count=old.count, probation=old.probation or old.certified)
    match target:
        case EstimatedError(alpha):
            return changed(estimate, kind="error", level=alpha)
        case Keep(share):
            return changed(estimate, kind="keep", level=share)
        case Npv(npv, grade):
            if not 0 < grade < len(grades):
                raise ConfgradeError(
                    f"An NPV rules out a grade: choose one from {grades[1]} to {grades[-1]}."
                )
            return changed(estimate, kind="npv", level=npv, grade=grade, grade_name=grades[grade])
        case Certified(alpha, delta, kind):
            return Basis(kind="certified", patients=patients, level=alpha, delta=delta, errors=kind)


def _passed(ranks: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
    """For each rank, how many of the slides `among` have that rank or a surer one."""
    return np.bincount(ranks[among], minlength=len(ranks)).cumsum()


def _by_error(scored: Scored, alpha: float) -> float:
    """The lowest confidence threshold at which the error rate's upper bound is within `alpha`."""
    confidence, cohort = scored.measures["confidence"], scored.cohort
    # Toss-ups are left out, or many easy slides would hide their errors in the average.
    clear, ranks = scored.accepted & (confidence >= CLEAR_CONFIDENCE), _ranks(confidence)
    each = cohort.patient_count / len(cohort)  # a patient's slides are not independent
    passed, errors = (each * _passed(ranks, among) for among in (clear, clear & scored.wrong))
    good = np.flatnonzero(is_within(passed, errors, alpha))
    if not len(good):
        raise Unreachable(
            f"No threshold keeps the errors within {percent(alpha)} on so few or so hard slides. "
            f"It takes {fewest_within(alpha):,} patients if all are accepted and right: "
            "add patients, or allow more errors."
        )
    return max(float(np.sort(confidence)[::-1][good[-1]]), CLEAR_CONFIDENCE)


def _by_share(scored: Scored, name: str, share: float) -> tuple[float, float | None]:
    """The confidence threshold and uncertainty limit that together pass at most this share."""
    if share == 1:
        return 0.0, None
    most = math.floor(round(share * len(scored.cohort), 9))
    to_sureness = MEASURES[name].sureness
    confidence, sureness = scored.measures["confidence"], to_sureness(scored.measures[name])
    # Both thresholds relax rank by rank. Tied slides pass together, which may overshoot.
    ranks = np.maximum(_ranks(confidence), _ranks(sureness))
    within = np.flatnonzero(_passed(ranks)[:most] <= most)
    if not len(within):
        raise Unreachable(
            f"These slides are too few or too alike to keep only {percent(share)} of them: "
            "keep a larger share."
        )
    limits = to_sureness(np.sort(sureness)[::-1])
    return float(np.sort(confidence)[::-1][within[-1]]), float(limits[within[-1]])


def _by_npv(scored: Scored, target: Npv) -> float:
    """The lowest confidence threshold that reaches the NPV on enough accepted slides."""
    confidence = scored.measures["confidence"]
    negative = scored.accepted & (scored.grades < target.grade)
    missed = scored.cohort.truth >= target.grade
    passed, errors = (_passed(_ranks(confidence), among) for among in (negative, negative & missed))
    enough = passed >= np.clip(negative.sum() // 4, *MIN_ACCEPTED)
    good = np.flatnonzero(enough & (errors <= np.round((1 - target.npv) * passed, 9)))
    if not len(good):
        raise Unreachable(
            f"No confidence threshold reaches an NPV of {percent(target.npv)} for "
            f"{scored.cohort.scale.grades[target.grade]} or worse on more than a few of "
            "these slides: ask for less, or add patients."
        )
    return float(np.sort(confidence)[::-1][good[-1]])


def _by_certificate(scored: Scored, target: Certified) -> float:
    wrong = scored.grades < scored.cohort.truth if target.errors == "under" else scored.wrong
    candidates = scored.measures["confidence"][scored.accepted], wrong[scored.accepted]
    threshold = certify(*candidates, target.alpha, target.delta)
    if threshold is not None:
        return threshold
    patients = len(scored.cohort)
    growth = growth_needed(*candidates, target.alpha, target.delta)
    if growth is None:
        raise no_certificate(patients, target, "fewer errors than are seen here")
    needed = math.ceil(patients * growth)
    raise no_certificate(patients, target, f"about {needed:,} at the rates seen here")


def no_certificate(patients: int, target: Certified, outlook: str) -> Unreachable:
    """The error for a cohort that gives no certificate. `outlook` says what else it takes."""
    return Unreachable(
        f"No certificate of at most {percent(target.alpha)} errors comes from "
        f"{counted(patients, 'patient')}: it takes {fewest_accepted(target.alpha, target.delta):,} "
        f"cases if all are accepted and right, and {outlook}. Add patients or allow more errors."
    )
