"""A model's raw outputs, and every measure of confidence and uncertainty drawn from them."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import entr

from napari_confgrade.errors import ConfgradeError

Index = np.ndarray | slice | list[int]


@dataclass(frozen=True, eq=False)
class Outputs:
    """The risks of N slides. Raises ConfgradeError unless they are all finite.

    `members` is (N, folds, seeds, grades). `passes` holds the MC-dropout risks as
    (N, folds × seeds, passes, grades), fold by fold, or None. `aleatoric` (N,) is the noise
    that a Bayesian image classifier predicts for its own risks.
    """

    members: np.ndarray
    passes: np.ndarray | None = None
    aleatoric: np.ndarray | None = None

    def __post_init__(self) -> None:
        slides, folds, seeds, grades = self.members.shape
        if self.passes is not None:
            expected = (slides, folds * seeds, self.passes.shape[-2], grades)
            if self.passes.shape != expected:
                raise ValueError(f"passes have shape {self.passes.shape}, not {expected}")
        arrays = self.members, self.passes, self.aleatoric
        if not all(np.isfinite(a).all() for a in arrays if a is not None):
            raise ConfgradeError(
                "Some outputs are not finite numbers: remove or regrade those slides."
            )

    @cached_property
    def risks(self) -> np.ndarray:
        """The mean over members, (N, grades)."""
        return self.members.mean(axis=(1, 2), dtype=float)

    @property
    def grades(self) -> np.ndarray:
        """Each slide's grade of least risk; the milder one in a tie."""
        return self.risks.argmin(axis=-1)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Index) -> Self:
        optional = (None if a is None else a[index] for a in (self.passes, self.aleatoric))
        return type(self)(self.members[index], *optional)


@dataclass(frozen=True)
class Measure:
    """How a measure is named and explained, and which way it points."""

    label: str
    tooltip: str
    higher_is_surer: bool = False

    def sureness(self, values: np.ndarray) -> np.ndarray:
        """The values, turned so that higher is surer. Turning twice gives them back."""
        return values if self.higher_is_surer else -values


_OVER_RISKS = " Taken on the raw scores, as published, where it is often no better than chance."
_DROPOUT = "How much the answer wavers when parts of the model are switched off at random."
_ENSEMBLE = "How much separately trained copies of the model disagree, like a panel of readers."
_VARIANCE = "How widely the answers scatter over all repeated readings of the slide."

MEASURES = {
    "confidence": Measure(
        "Confidence",
        "How far the chosen grade leads the runner-up: 0 is a toss-up, 1 is no hesitation. "
        "It is not the chance of being right.",
        higher_is_surer=True,
    ),
    "raw_risk": Measure(
        "Raw risk",
        "The strength of the model's raw score for the chosen grade. Higher is surer; "
        "it has no unit and compares only slides graded by one model.",
        higher_is_surer=True,
    ),
    "top_probability": Measure(
        "Top probability",
        "The probability of the chosen grade. Of slides like the validation slides that score "
        "0.8, about 8 in 10 should be graded right.",
        higher_is_surer=True,
    ),
    "entropy": Measure(
        "Entropy", "How evenly the model spreads its bet over the grades: 0 is all on one grade."
    ),
    "mc_dropout": Measure("MC dropout", _DROPOUT),
    "ensemble": Measure("Ensemble spread", _ENSEMBLE),
    "predictive_variance": Measure("Predictive variance", _VARIANCE),
    "mc_dropout_risk": Measure("MC dropout (risks)", _DROPOUT + _OVER_RISKS),
    "ensemble_risk": Measure("Ensemble spread (risks)", _ENSEMBLE + _OVER_RISKS),
    "predictive_variance_risk": Measure("Predictive variance (risks)", _VARIANCE + _OVER_RISKS),
    "aleatoric": Measure(
        "Aleatoric",
        "How ambiguous the model finds the image itself, which more training would not cure.",
    ),
}


def probabilities(risks: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """softmax(−risks / temperature) over the last axis."""
    risks = np.asarray(risks, dtype=float)
    odds = np.exp((risks.min(axis=-1, keepdims=True) - risks) / temperature)
    return odds / odds.sum(axis=-1, keepdims=True)


def grade_sensitive(p: np.ndarray) -> np.ndarray:
    """The confidence: the largest probability minus the second largest, over the last axis."""
    ordered = np.sort(p, axis=-1)
    return ordered[..., -1] - ordered[..., -2]


def measure(outputs: Outputs, temperature: float = 1.0) -> dict[str, np.ndarray]:
    """Each slide's value of every measure that these outputs allow, in the order of MEASURES."""
    p = probabilities(outputs.risks, temperature)
    values = {
        "confidence": grade_sensitive(p),
        "raw_risk": -outputs.risks.min(axis=-1),
        "top_probability": p.max(axis=-1),
        "entropy": entr(p).sum(axis=-1),
    }
    slides, folds, seeds, grades = outputs.members.shape
    if seeds > 1:
        values["ensemble"] = _spread(probabilities(outputs.members, temperature))
        values["ensemble_risk"] = _spread(outputs.members)
    if outputs.passes is not None:
        count = outputs.passes.shape[2]
        forms = {"": probabilities(outputs.passes, temperature), "_risk": outputs.passes}
        for suffix, passes in forms.items():
            if count > 1:
                values["mc_dropout" + suffix] = _spread(passes)
            if seeds * count > 1:
                # Within a fold, because that is all that out-of-fold validation can see.
                by_fold = passes.reshape(slides, folds, seeds * count, grades)
                variance = by_fold.var(axis=2, dtype=float).sum(axis=-1).mean(axis=-1)
                values["predictive_variance" + suffix] = variance
    if outputs.aleatoric is not None:
        values["aleatoric"] = outputs.aleatoric.astype(float)
    return {name: values[name] for name in MEASURES if name in values}


def default_measure(available: Collection[str]) -> str:
    """The uncertainty measure that flags use unless the user picks another."""
    return next((name for name in ("ensemble", "mc_dropout") if name in available), "entropy")


def _spread(samples: np.ndarray) -> np.ndarray:
    """The root of the variance within groups, pooled: (N, groups, samples, grades) to (N,)."""
    return np.sqrt(samples.var(axis=2, ddof=1, dtype=float).mean(axis=(1, 2)))
