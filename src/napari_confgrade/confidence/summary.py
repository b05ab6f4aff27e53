"""What a set of thresholds does to a cohort: the workload, and the errors let through."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from napari_confgrade.confidence.flags import FLAGS, Flag
from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.confidence.scoring import Scored


@dataclass(frozen=True)
class Rate:
    """A proportion of slides, `count` of `total`, which come from this many `patients`."""

    count: int
    total: int
    patients: int

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% Clopper–Pearson interval, with each patient counted as one observation."""
        if self.value is None:
            return None
        yes, no = self.value * self.patients, (1 - self.value) * self.patients
        low = betaincinv(yes, no + 1, 0.025) if yes else 0
        high = betaincinv(yes + 1, no, 0.975) if no else 1
        return float(low), float(high)

    def __str__(self) -> str:
        if self.interval is None:
            return "undefined (no slides)"
        low, high = self.interval
        return f"{self.value:.1%} ({self.count:,} of {self.total:,}; {low:.1%} to {high:.1%})"


@dataclass(frozen=True, eq=False)
class FlagSummary:
    """How many slides got each flag, and the errors among the accepted ones."""

    counts: dict[Flag, int]
    errors: Rate
    under_graded: Rate
    errors_by_grade: tuple[Rate, ...]  # by true grade
    npv: dict[int, Rate]  # for "grade k or worse", k from 1; empty if the scale has no order
    confusion: np.ndarray  # rows are the truth


def rate(event: np.ndarray, among: np.ndarray, patients: np.ndarray) -> Rate:
    """The rate of `event` within the mask `among`. All three arrays have a value per slide."""
    codes = np.sort(patients[among])
    distinct = np.count_nonzero(np.diff(codes)) + bool(len(codes))
    return Rate(int((event & among).sum()), len(codes), int(distinct))


def confusion_matrix(truth: np.ndarray, grades: np.ndarray, count: int) -> np.ndarray:
    """Slides by true grade (rows) and predicted grade, on a scale of `count` grades."""
    cells = truth.astype(int) * count + grades
    return np.bincount(cells, minlength=count**2).reshape(count, count)


def summarise(scored: Scored) -> FlagSummary:
    """Count a scored cohort's flags, and the errors among its accepted slides."""
    truth, patients, count = scored.cohort.truth, scored.cohort.patients, len(scored.cohort.scale)
    grades, accepted, wrong = scored.grades, scored.accepted, scored.wrong
    cuts = range(1, count if scored.cohort.scale.ordered else 0)
    return FlagSummary(
        counts={flag: int((scored.levels == level).sum()) for level, flag in enumerate(FLAGS)},
        errors=rate(wrong, accepted, patients),
        under_graded=rate(grades < truth, accepted, patients),
        errors_by_grade=tuple(rate(wrong, accepted & (truth == k), patients) for k in range(count)),
        npv={k: rate(truth < k, accepted & (grades < k), patients) for k in cuts},
        confusion=confusion_matrix(truth[accepted], grades[accepted], count),
    )


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """At each confidence threshold: the share of slides accepted, and the share of those wrong."""

    confidence: np.ndarray
    accepted: np.ndarray
    errors: np.ndarray


def error_curve(scored: Scored, thresholds: Thresholds) -> ErrorCurve:
    """Sweep the confidence threshold downwards, keeping the uncertainty limit and forced flags."""
    order = scored.by_confidence
    order = order[scored.under(thresholds.moved(confidence=0)).accepted[order]]
    confidence = scored.measures["confidence"][order]
    ends = np.flatnonzero(np.diff(confidence, append=-1))  # tied slides pass together
    errors = scored.wrong[order].cumsum()[ends]
    return ErrorCurve(confidence[ends], (ends + 1) / len(scored.cohort), errors / (ends + 1))
