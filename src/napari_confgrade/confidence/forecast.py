"""What a certificate will cost, foretold before the blind readings that earn it."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_confgrade.confidence.sequential import readings_needed
from napari_confgrade.wording import percent

MOST_READINGS = 500  # no lab would go on for longer
_TRUST = 20  # the model's own probabilities count as so many readings
_WORTH_ACCEPTING = 0.2  # of the slides that a certificate is for; fewer save too little work


@dataclass(frozen=True)
class Forecast:
    """The likely outcome of counting towards one target: `max_error` among the slides accepted.

    They are those of one `grade`, or of any if that is empty, and make up `share` of all slides.
    `readings` is the median of the readings still to come, or None if it will probably fail.
    """

    grade: str
    max_error: float
    share: float
    error: float
    readings: int | None
    at_hand: int  # unread slides that could count

    @property
    def slides(self) -> int | None:
        """How many new patients' slides must be graded to find those that are still lacking."""
        if self.readings is None:
            return None
        return math.ceil(max(self.readings - self.at_hand, 0) / self.share)

    @property
    def teach_first(self) -> bool:
        """Whether teaching is a better use of a reader's time than this count."""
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


def belief(doubt: float, checked: int, wrong: int) -> tuple[float, float]:
    """A beta distribution of the error rate, from the model's mean `doubt` and known errors."""
    doubt = float(np.clip(doubt, 1e-3, 1 - 1e-3))
    return _TRUST * doubt + wrong, _TRUST * (1 - doubt) + checked - wrong


def readings_to_come(
    rate: tuple[float, float], checked: int, wrong: int, alpha: float, delta: float
) -> int | None:
    """The median of the further readings until a certificate, or None if over MOST_READINGS.

    `rate` is the error rate's beta distribution now. The sum is exact, over all courses of errors.
    """
    errors = np.arange(int(alpha * (checked + MOST_READINGS)) + 2)
    needed = np.array([_needed(wrong + more, alpha, delta) for more in errors.tolist()])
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


_needed = lru_cache(maxsize=4096)(readings_needed)
