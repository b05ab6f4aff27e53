"""Temperature scaling, and how well probabilities match what happens."""

from dataclasses import dataclass

import numpy as np

BINS = 10
TEMPERATURE_BOUNDS = (0.1, 20.0)


def best_temperature(risks: np.ndarray, truth: np.ndarray) -> float:
    """The softmax temperature that maximises the likelihood of the true grades.

    It lies within TEMPERATURE_BOUNDS, and is 1 if no grade is wrong, since there is then no
    optimum.
    """
    from scipy.optimize import minimize_scalar  # slow to import, and grading never needs it

    margins = risks[np.arange(len(truth)), truth, None] - risks
    if (margins <= 0).all():
        return 1.0
    best = minimize_scalar(
        lambda log_t: np.logaddexp.reduce(margins / np.exp(log_t), axis=1).mean(),
        bounds=np.log(TEMPERATURE_BOUNDS),
        method="bounded",
    )
    return float(np.exp(best.x))


@dataclass(frozen=True, eq=False)
class Reliability:
    """A reliability diagram: the mean probability and the observed share in each occupied bin."""

    predicted: np.ndarray
    observed: np.ndarray
    counts: np.ndarray

    @property
    def ece(self) -> float:
        """Expected calibration error: the mean gap, weighted by slides."""
        return float(np.average(abs(self.predicted - self.observed), weights=self.counts))

    @property
    def mce(self) -> float:
        """Maximum calibration error: the widest gap."""
        return float(abs(self.predicted - self.observed).max())


def calibration_bins(probability: np.ndarray) -> np.ndarray:
    """Which of the BINS equal bins, each closed above, a probability falls in."""
    return np.searchsorted(np.arange(1, BINS) / BINS, probability)


def reliability(p: np.ndarray, truth: np.ndarray, *, grade: int | None = None) -> Reliability:
    """The reliability diagram of the predicted grade's probability, or of one `grade`'s."""
    claimed = p.argmax(axis=1) if grade is None else grade
    probability = p[np.arange(len(p)), claimed]
    bins = calibration_bins(probability)
    counts = np.bincount(bins)
    occupied = counts > 0
    predicted, observed = (
        np.bincount(bins, weights)[occupied] / counts[occupied]
        for weights in (probability, truth == claimed)
    )
    return Reliability(predicted, observed, counts[occupied])
