"""Every measure of confidence and uncertainty, by the name of its column in results.csv."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from napari_confgrade.confidence.outputs import Outputs, grade_sensitive, probabilities

Transform = Callable[[np.ndarray], np.ndarray]  # from risks to whatever a spread is taken over
Spread = Callable[[Outputs, Transform], np.ndarray | None]


@dataclass(frozen=True)
class Measure:
    """How a measure is named, explained and computed, and which way it points.

    `compute` takes N slides' outputs and the temperature, and gives N values, or None if
    these outputs do not allow the measure.
    """

    label: str
    tooltip: str
    compute: Callable[[Outputs, float], np.ndarray | None]
    higher_is_surer: bool = False

    def sureness(self, values: np.ndarray) -> np.ndarray:
        """The values, negated if need be so that higher is surer. It is its own inverse."""
        return values if self.higher_is_surer else -values


def _pooled_spread(samples: np.ndarray) -> np.ndarray | None:
    """The pooled standard deviation within groups: (N, groups, samples, grades) to (N,)."""
    if samples.shape[2] < 2:
        return None
    return np.sqrt(samples.var(axis=2, ddof=1, dtype=float).mean(axis=(1, 2)))


def _predictive_variance(outputs: Outputs, transform: Transform) -> np.ndarray | None:
    if outputs.passes is None:
        return None
    # Within a fold, because that is all that out-of-fold validation can see.
    slides, folds, _, grades = outputs.members.shape
    by_fold = transform(outputs.passes).reshape(slides, folds, -1, grades)
    if by_fold.shape[2] < 2:
        return None
    return by_fold.var(axis=2, dtype=float).sum(axis=-1).mean(axis=-1)


def _over_probabilities(label: str, tooltip: str, spread: Spread) -> Measure:
    return Measure(label, tooltip, lambda out, t: spread(out, lambda r: probabilities(r, t)))


def _over_risks(label: str, tooltip: str, spread: Spread) -> Measure:
    tooltip += " Taken on the raw scores, as published, where it is often no better than chance."
    return Measure(f"{label} (risks)", tooltip, lambda outputs, _: spread(outputs, np.asarray))


_SPREADS: dict[str, tuple[str, str, Spread]] = {
    "mc_dropout": (
        "MC dropout",
        "How much the answer wavers when parts of the model are switched off at random.",
        lambda out, to: None if out.passes is None else _pooled_spread(to(out.passes)),
    ),
    "ensemble": (
        "Ensemble spread",
        "How much separately trained copies of the model disagree, like a panel of readers.",
        lambda outputs, transform: _pooled_spread(transform(outputs.members)),
    ),
    "predictive_variance": (
        "Predictive variance",
        "How widely the answers scatter over all the model's repeated passes over the slide.",
        _predictive_variance,
    ),
}

MEASURES = {
    "confidence": Measure(
        "Confidence",
        "How far the chosen grade leads the runner-up: 0 is a toss-up, 1 is no hesitation. "
        "It is not the chance of being right.",
        lambda outputs, temperature: grade_sensitive(probabilities(outputs.risks, temperature)),
        higher_is_surer=True,
    ),
    "raw_risk": Measure(
        "Raw risk",
        "The strength of the model's raw score for the chosen grade. Higher is surer; "
        "it has no unit and compares only slides graded by one model.",
        lambda outputs, _: -outputs.risks.min(axis=-1),
        higher_is_surer=True,
    ),
    "top_probability": Measure(
        "Top probability",
        "The probability of the chosen grade. Of slides like the validation slides that score "
        "0.8, about 8 in 10 should be graded right.",
        lambda outputs, temperature: probabilities(outputs.risks, temperature).max(axis=-1),
        higher_is_surer=True,
    ),
    "entropy": Measure(
        "Entropy",
        "How evenly the model spreads its bet over the grades: 0 is all on one grade.",
        lambda outputs, temperature: entr(probabilities(outputs.risks, temperature)).sum(axis=-1),
    ),
    **{name: _over_probabilities(*spread) for name, spread in _SPREADS.items()},
    **{f"{name}_risk": _over_risks(*spread) for name, spread in _SPREADS.items()},
    "aleatoric": Measure(
        "Aleatoric",
        "How ambiguous the model finds the image itself, which more training would not cure.",
        lambda outputs, _: None if outputs.aleatoric is None else outputs.aleatoric.astype(float),
    ),
}


def measure(outputs: Outputs, temperature: float = 1.0) -> dict[str, np.ndarray]:
    """Every measure that can be computed from these outputs, by name, with a value per slide."""
    values = {name: each.compute(outputs, temperature) for name, each in MEASURES.items()}
    return {name: found for name, found in values.items() if found is not None}


def default_measure(available: Collection[str]) -> str:
    """The uncertainty measure that flags use unless the user picks another."""
    return next((name for name in ("ensemble", "mc_dropout") if name in available), "entropy")
