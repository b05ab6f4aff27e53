"""The rules that flag slides as accept, caution or review, on arrays with a value per slide."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.outputs import Index
from napari_confgrade.confidence.policy import Policy, Thresholds

Flag = Literal["accept", "caution", "review"]
FLAGS: tuple[Flag, ...] = get_args(Flag)
ACCEPT, CAUTION, REVIEW = range(3)  # a flag's level is its place in FLAGS
UNUSUAL_SIZE = 4  # times more, or fewer, tiles than any validation slide had


@dataclass(frozen=True, eq=False)
class CohortObservations:
    """Per-slide facts that can change a flag: tile counts, a worse lesion, and novelty scores."""

    tiles: np.ndarray  # 0 where unknown
    lost: np.ndarray  # tiles that could not be read
    blurred: np.ndarray  # tiles out of focus
    focus_grade: np.ndarray  # the grade of a lesion that is worse than its slide, or -1
    # How unfamiliar these are, or NaN: the median tile, the deciding tiles, the strangest region.
    novelty: np.ndarray
    deciding_novelty: np.ndarray
    region_novelty: np.ndarray

    @classmethod
    def none(cls, n: int) -> Self:
        """Empty observations for `n` slides, for when only their risks are known."""
        counts = {name: np.zeros(n, int) for name in ("tiles", "lost", "blurred")}
        scores = {f"{of}novelty": np.full(n, np.nan) for of in ("", "deciding_", "region_")}
        return cls(focus_grade=np.full(n, -1), **counts, **scores)

    @property
    def has_novelty(self) -> bool:
        return not np.isnan(self.novelty).all()

    def __getitem__(self, index: Index) -> Self:
        return type(self)(**{name: values[index] for name, values in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Overrides:
    """For each rule that bars acceptance at any confidence, a mask of the slides that it bars."""

    unfamiliar: np.ndarray  # the model cannot judge these
    unfamiliar_deciding: np.ndarray
    unfamiliar_region: np.ndarray
    lost: np.ndarray  # some tiles could not be read
    focus: np.ndarray  # a lesion is worse than the slide's grade
    oversized: np.ndarray
    uncertified: np.ndarray  # graded worse than the only grade that the certificate covers

    @property
    def levels(self) -> np.ndarray:
        """The mildest flag level that each slide may get."""
        partly_unfamiliar = self.unfamiliar_deciding | self.unfamiliar_region
        caution = partly_unfamiliar | self.focus | self.oversized | self.uncertified
        return np.select([self.unfamiliar | self.lost, caution], [REVIEW, CAUTION], ACCEPT)


def overrides(risks: np.ndarray, seen: CohortObservations, policy: Policy) -> Overrides:
    """Find the slides that cannot be accepted at any confidence, by rule (see Overrides)."""
    slide_cut, deciding_cut, region_cut = policy.novelty_cuts
    most = policy.usual_tiles[1] if policy.usual_tiles else np.inf
    return Overrides(
        unfamiliar=seen.novelty > slide_cut,
        unfamiliar_deciding=seen.deciding_novelty > deciding_cut,
        unfamiliar_region=seen.region_novelty > region_cut,
        lost=seen.lost > 0,
        focus=seen.focus_grade > risks.argmin(axis=1),
        oversized=seen.tiles > UNUSUAL_SIZE * most,
        uncertified=(risks.argmin(axis=1) > 0) & bool(policy.thresholds.basis.only_grade),
    )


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
    """Each slide's flag, as an index into FLAGS.

    Failing one threshold is caution and failing both is review. No flag is milder than the slide's
    `forced` level, and a model on probation accepts nothing.
    """
    confident, steady = passes(measures, thresholds)
    levels = np.maximum(forced, REVIEW - confident.astype(int) - steady)
    return np.maximum(levels, CAUTION if thresholds.basis.probation else ACCEPT)
