"""Applying a policy to a whole cohort."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.flags import ACCEPT, flag_levels, overrides
from napari_confgrade.confidence.measures import measure
from napari_confgrade.confidence.outputs import Index, probabilities
from napari_confgrade.confidence.policy import Policy, Thresholds
from napari_confgrade.confidence.ranges import plausible_grades

PER_SLIDE = "grades", "probabilities", "plausible", "unfamiliar", "forced", "levels"


@dataclass(frozen=True, eq=False)
class Scored:
    """A cohort's grades, measures, ranges and flags under a policy, with a value for each slide.

    `levels` are the flags, as indices into FLAGS, and `forced` the mildest at any confidence.
    """

    cohort: Cohort
    grades: np.ndarray
    probabilities: np.ndarray
    measures: dict[str, np.ndarray]
    plausible: np.ndarray  # a mask, (slides, grades)
    unfamiliar: np.ndarray
    forced: np.ndarray
    levels: np.ndarray

    def __getitem__(self, index: Index) -> Self:
        parts = {name: getattr(self, name)[index] for name in ("cohort", *PER_SLIDE)}
        return type(self)(measures={k: v[index] for k, v in self.measures.items()}, **parts)

    @property
    def covered(self) -> np.ndarray:
        """Whether each slide's true grade is among its plausible ones."""
        return self.plausible[np.arange(len(self.cohort)), self.cohort.truth]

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
        """A copy flagged by other thresholds. Measures, ranges and `forced` are not recomputed."""
        return replace(self, levels=flag_levels(self.measures, self.forced, thresholds))


def score(cohort: Cohort, policy: Policy) -> Scored:
    """Grade, measure and flag every slide of a cohort."""
    risks, seen = cohort.outputs.risks, cohort.observations
    p = probabilities(risks, policy.temperature)
    measures = measure(cohort.outputs, policy.temperature)
    held = overrides(risks, seen, policy)
    return Scored(
        cohort,
        cohort.outputs.grades,
        p,
        measures,
        plausible_grades(risks, p, measures, seen, policy, cohort.scale.ordered),
        held.unfamiliar,
        held.levels,
        flag_levels(measures, held.levels, policy.thresholds),
    )
