"""A cohort under a policy, measured once so that thresholds can move freely."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.flags import ACCEPT, flag_levels, forced_levels, unfamiliar
from napari_confgrade.confidence.measures import measure, probabilities
from napari_confgrade.confidence.policy import Policy, Thresholds
from napari_confgrade.confidence.ranges import grade_ranges


@dataclass(frozen=True, eq=False)
class Scored:
    """Per-slide arrays. `forced` and `levels` are indices into FLAGS."""

    cohort: Cohort
    grades: np.ndarray
    probabilities: np.ndarray
    measures: dict[str, np.ndarray]
    ranges: np.ndarray
    unfamiliar: np.ndarray
    forced: np.ndarray
    levels: np.ndarray

    @property
    def accepted(self) -> np.ndarray:
        return self.levels == ACCEPT

    @property
    def wrong(self) -> np.ndarray:
        return self.grades != self.cohort.truth

    @cached_property
    def by_confidence(self) -> np.ndarray:
        """The slides' indices, most confident first."""
        return np.argsort(-self.measures["confidence"])

    def under(self, thresholds: Thresholds) -> Self:
        """The same slides flagged by other thresholds; quick enough for a drag."""
        return replace(self, levels=flag_levels(self.measures, self.forced, thresholds))


def score(cohort: Cohort, policy: Policy) -> Scored:
    """Grade, measure and flag every slide of a cohort."""
    grades = cohort.outputs.grades
    p = probabilities(cohort.outputs.risks, policy.temperature)
    measures = measure(cohort.outputs, policy.temperature)
    forced = forced_levels(grades, cohort.observations, policy)
    return Scored(
        cohort,
        grades,
        p,
        measures,
        grade_ranges(p, policy.range_cut),
        unfamiliar(cohort.observations, policy),
        forced,
        flag_levels(measures, forced, policy.thresholds),
    )
