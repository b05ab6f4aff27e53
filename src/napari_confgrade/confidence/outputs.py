"""A model's raw outputs (risks), and the probabilities computed from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_confgrade.errors import ConfgradeError

Index = np.ndarray | slice | list[int]


@dataclass(frozen=True, eq=False)
class Outputs:
    """An ensemble's risks for N slides: an unbounded score per grade, where lower is likelier.

    `members` is (N, folds, seeds, grades). `passes` holds the MC-dropout risks as (N, folds ×
    seeds, passes, grades), fold by fold. `aleatoric` (N,) is the noise that a Bayesian image
    classifier predicts for its own risks. Raises ConfgradeError unless all are finite.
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


def probabilities(risks: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """softmax(−risks / temperature) over the last axis."""
    risks = np.asarray(risks, dtype=float)
    odds = np.exp((risks.min(axis=-1, keepdims=True) - risks) / temperature)
    return odds / odds.sum(axis=-1, keepdims=True)


def grade_sensitive(p: np.ndarray) -> np.ndarray:
    """The confidence: the largest probability minus the second largest, over the last axis."""
    ordered = np.sort(p, axis=-1)
    return ordered[..., -1] - ordered[..., -2]
