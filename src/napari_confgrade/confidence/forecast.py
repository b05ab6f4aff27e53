"""Forecasting how many blind readings and slides a certificate will take."""

from dataclasses import dataclass

import numpy as np

from napari_confgrade.confidence.sequential import readings_needed
from napari_confgrade.wording import percent

MOST_READINGS = 500  # no lab would go on for longer
_TRUST = 20  # the weight, in readings, of the model's own probabilities
_MOST_TESTED = 100  # caps the weight of validation slides, so that readings can outweigh them
_WORTH_ACCEPTING = 0.2  # a certificate that accepts a smaller share of slides saves too little work


@dataclass(frozen=True)
class Forecast:
    """The likely outcome of trying to certify at most `max_error` errors among accepted slides.

    The certificate is for one `grade`, or for all if that is empty. It would accept `share` of the
    slides, and be wrong on `error` of those. `readings` is the median number of further readings,
    and `slides` how many more must be graded to find them. Both are None if it will probably fail.
    """

    grade: str
    max_error: float
    share: float
    error: float
    readings: int | None
    slides: int | None

    @property
    def teach_first(self) -> bool:
        """Whether to adapt the model first: certifying would likely fail, or accept too little."""
        return self.readings is None or self.share < _WORTH_ACCEPTING

    def describe(self) -> str:
        if not self.share:
            return "It would accept no slide here."
        kind = f" as {self.grade}" if self.grade else ""
        said = f"It would accept {self.share:.0%} of these slides{kind}"
        said += f", and err on about {max(self.error, 0.01):.0%} of those"
        target = f"certifying {percent(self.max_error)}"
        if self.readings is None:
            return f"{said}, so {target} would probably fail."
        more = f"some {self.slides:,} more slides" if self.slides else "no more slides"
        return f"{said}. Expect {target} to take {self.readings:,} more readings, and {more}."


def error_prior(
    doubt: float, tested_doubts: np.ndarray, tested_wrong: np.ndarray
) -> tuple[float, float]:
    """The parameters of a beta prior on the error rate among slides that pass the thresholds.

    `doubt` is the model's mean predicted chance of error on them. It is corrected for
    overconfidence by the validation slides' predicted (`tested_doubts`) and real errors.
    """
    weight = _TRUST + len(tested_wrong)
    surplus = (tested_wrong.sum() - tested_doubts.sum()) / weight
    rate = float(np.clip(max(doubt + surplus, doubt * _TRUST / weight), 1e-3, 1 - 1e-3))
    weight = min(weight, _TRUST + _MOST_TESTED)
    return weight * rate, weight * (1 - rate)


def readings_to_come(
    rate: tuple[float, float], checked: int, wrong: int, alpha: float, delta: float
) -> int | None:
    """The median number of further readings until a certificate, None if over MOST_READINGS.

    `rate` holds the beta parameters of the error rate now. The result is exact, not simulated.
    """
    errors = np.arange(int(alpha * (checked + MOST_READINGS)) + 2)
    needed = np.array([readings_needed(wrong + more, alpha, delta) for more in errors.tolist()])
    chances, certified = (errors == 0).astype(float), 0.0
    for step in range(MOST_READINGS + 1):
        done = needed <= checked + step
        certified += chances[done].sum()
        if certified >= 0.5:
            return step
        chances[done] = 0
        erring = chances * (rate[0] + errors) / (sum(rate) + step)
        chances += np.append(0, erring[:-1]) - erring
    return None
