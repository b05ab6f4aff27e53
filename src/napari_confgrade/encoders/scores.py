"""Checking a classifier's probabilities, and turning them into tile vectors."""

import numpy as np

_LEAST = 1e-7  # keeps a certain tile's risks finite
_ROUNDING = 0.02  # by how much rounded probabilities may miss a sum of 1


def log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(_LEAST, 1), dtype=np.float32)


def are_probabilities(scores: np.ndarray) -> bool:
    """Whether scores lie in 0–1 and, with several columns, each row sums to 1, within rounding."""
    sums_to_one = scores.shape[1] == 1 or abs(scores.sum(axis=1) - 1).max() <= _ROUNDING
    return bool(sums_to_one and scores.min() >= 0 and scores.max() <= 1 + _ROUNDING)
