"""Intervals from resampling patients, whose slides are not independent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_WEIGHTS = 500_000  # held at once
Figures = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """`count` resamplings of the patients; the same ones for every statistic."""

    patients: np.ndarray
    count: int
    seed: int

    def __call__(self, statistic: Callable[[np.ndarray], Figures]) -> dict[str, Any]:
        """Each figure of `statistic(weights)` as {"value", "interval"}, or as a list of those."""
        _, codes = np.unique(self.patients, return_inverse=True)
        patients, rng = codes.max() + 1, np.random.default_rng(self.seed)
        chunks = [statistic(np.ones((len(codes), 1)))]
        size = max(1, MAX_WEIGHTS // len(codes))
        count = self.count if patients > 1 else 0
        for done in range(0, count, size):
            draws = rng.integers(patients, size=(min(size, count - done), patients))
            times = np.array([np.bincount(draw, minlength=patients) for draw in draws], dtype=float)
            chunks.append(statistic(np.ascontiguousarray(times.T[codes])))
        return {
            name: _estimate(np.concatenate([chunk[name] for chunk in chunks], axis=-1))
            for name in chunks[0]
        }


def _estimate(values: np.ndarray) -> Any:
    """The first value with the middle 95% of the others, unless most of them are undefined."""
    if values.ndim > 1:
        return [_estimate(row) for row in values]
    defined = values[1:][~np.isnan(values[1:])]
    enough = len(defined) >= len(values) / 2 and not np.isnan(values[0])
    return {"value": values[0], "interval": np.percentile(defined, [2.5, 97.5]) if enough else None}
