"""Sequential tests, valid after every reading: one certifies a model, and one monitors it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, count

import numpy as np
from scipy.special import bdtrc, xlogy

DELTA = 0.1
SIGNIFICANCE = 0.01
ALARM_LEVEL = 4
WORSE = 3  # the CUSUM looks for this multiple of the certified error rate
MAX_ERROR = 0.3  # WORSE times this must still be a rate
_GOOD_RATES = np.array([0, 0.25, 0.5])  # a good model's error rates, as multiples of alpha


def log_evidence(checked: int, wrong: int, alpha: float) -> float:
    """The logarithm of an e-value against "the error rate is `alpha` or more".

    By Ville's inequality it ever reaches 1/δ for at most a share δ of such models. It grows with
    `alpha`, so whoever certifies too low a rate has also certified the true one. One δ therefore
    covers every `alpha` at once, and the target may be chosen after the readings.
    """
    right = (checked - wrong) * np.log((1 - _GOOD_RATES * alpha) / (1 - alpha))
    return float(np.logaddexp.reduce(xlogy(wrong, _GOOD_RATES) + right) - np.log(len(_GOOD_RATES)))


@lru_cache(maxsize=4096)  # a forecast asks for every possible number of errors
def readings_needed(wrong: int, alpha: float, delta: float = DELTA) -> int:
    """How many readings it takes to certify a model if `wrong` of them are errors."""
    high = next(2**n for n in count() if certifies(wrong + 2**n, wrong, alpha, delta))
    return bisect_left(
        range(wrong + high), True, wrong, key=lambda n: certifies(n, wrong, alpha, delta)
    )


def certifies(checked: int, wrong: int, alpha: float, delta: float = DELTA) -> bool:
    """Whether these readings show an error rate under `alpha`, with confidence 1 − `delta`."""
    return log_evidence(checked, wrong, alpha) >= -math.log(delta)


def is_out_of_reach(checked: int, wrong: int, alpha: float) -> bool:
    """Whether these errors significantly exceed a rate of `alpha` / 2, too high to certify."""
    return wrong > 1 and bool(bdtrc(wrong - 1, checked, _GOOD_RATES[-1] * alpha) < 0.05)


def cusum(errors: Sequence[bool], alpha: float) -> list[float]:
    """Page's CUSUM for a risen error rate, after each reading. It alarms at ALARM_LEVEL."""
    alpha = min(alpha, MAX_ERROR)
    steps = {True: math.log(WORSE), False: math.log((1 - WORSE * alpha) / (1 - alpha))}
    return list(accumulate(errors, lambda s, wrong: max(0.0, s + steps[wrong]), initial=0.0))[1:]


def is_excess(count: int, total: int, share: float, significance: float = SIGNIFICANCE) -> bool:
    """Whether `count` of `total` is 2 or more and exceeds `share`, by a binomial test."""
    return count > 1 and bool(bdtrc(count - 1, total, share) < significance)
