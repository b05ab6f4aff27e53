"""The one rule that flags slides, for a single slide and for a whole cohort alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np

from napari_confgrade.confidence.measures import MEASURES, Index
from napari_confgrade.confidence.policy import Policy, Thresholds

Flag = Literal["accept", "caution", "review"]
FLAGS: tuple[Flag, ...] = get_args(Flag)
ACCEPT, CAUTION, REVIEW = range(3)  # a flag's level is its place in FLAGS


@dataclass(frozen=True, eq=False)
class CohortObservations:
    """What grading noticed about each of N slides, beside their risks."""

    tiles: np.ndarray  # 0 where unknown
    lost: np.ndarray
    blurred: np.ndarray
    novelty: np.ndarray  # how unfamiliar the slide is; NaN where unavailable
    focus_grade: np.ndarray  # the worst grade that a small part confidently has, or -1

    @classmethod
    def none(cls, n: int) -> Self:
        """The observations of slides known only by their risks."""
        tiles, lost, blurred = np.zeros((3, n), dtype=int)
        return cls(tiles, lost, blurred, np.full(n, np.nan), np.full(n, -1))

    @property
    def has_novelty(self) -> bool:
        return not np.isnan(self.novelty).all()

    def __getitem__(self, index: Index) -> Self:
        return type(self)(**{name: values[index] for name, values in vars(self).items()})


def unfamiliar(observations: CohortObservations, policy: Policy) -> np.ndarray:
    """Which slides look unlike the training slides."""
    return observations.novelty > (np.inf if policy.novelty_cut is None else policy.novelty_cut)


def forced_levels(
    grades: np.ndarray, observations: CohortObservations, policy: Policy
) -> np.ndarray:
    """The mildest flag level that each slide may get, however confident it is."""
    caution = np.where(observations.focus_grade > grades, CAUTION, ACCEPT)
    return np.where(unfamiliar(observations, policy) | (observations.lost > 0), REVIEW, caution)


def passes(
    measures: Mapping[str, np.ndarray], thresholds: Thresholds
) -> tuple[np.ndarray, np.ndarray]:
    """Which slides are confident enough, and which are within the uncertainty limit.

    No slide is within a limit on a measure that is unavailable.
    """
    confident = measures["confidence"] >= thresholds.confidence
    values, limit = measures.get(thresholds.measure), thresholds.uncertainty
    if limit is None or values is None:
        return confident, np.full(confident.shape, limit is None)
    higher_is_surer = MEASURES[thresholds.measure].higher_is_surer
    return confident, values >= limit if higher_is_surer else values <= limit


def flag_levels(
    measures: Mapping[str, np.ndarray], forced: np.ndarray, thresholds: Thresholds
) -> np.ndarray:
    """Each slide's flag, as an index into FLAGS: one level for each threshold that it fails."""
    confident, steady = passes(measures, thresholds)
    return np.maximum(forced, REVIEW - confident.astype(int) - steady)
