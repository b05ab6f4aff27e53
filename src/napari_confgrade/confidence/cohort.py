"""Labelled slides, reduced to what calibration needs: no names, no pixels."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_confgrade.confidence.flags import CohortObservations
from napari_confgrade.confidence.outputs import Index, Outputs
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError

SKETCH_SIZE = 32


@dataclass(frozen=True, eq=False)
class Cohort:
    """N slides' outputs, true grades and anonymous patient codes.

    `folds` is set when the outputs are out of fold, and `codes` holds a part of each file's
    fingerprint where that is known. Raises ConfgradeError if the parts disagree.
    """

    scale: Scale
    outputs: Outputs
    truth: np.ndarray
    patients: np.ndarray
    folds: np.ndarray | None
    observations: CohortObservations
    codes: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not len(self):
            raise ConfgradeError("The cohort has no graded slide: give at least one.")
        observed = vars(self.observations).values()
        columns = [self.truth, self.patients, self.folds, self.codes, *observed]
        if any(column.shape != (len(self),) for column in columns if column is not None):
            raise ConfgradeError("The cohort's columns differ in length: build it again.")
        count = len(self.scale)
        known = (self.truth >= 0) & (self.truth < count)
        if self.outputs.members.shape[-1] != count or not known.all():
            raise ConfgradeError(
                f"The cohort does not fit a scale of {count} grades: give its own scale."
            )

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, index: Index) -> Self:
        names = "outputs", "truth", "patients", "folds", "observations", "codes"
        columns = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return replace(self, **{name: column[index] for name, column in columns.items()})

    @cached_property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))

    def one_per_patient(self, seed: int = 0) -> Self:
        """A random sample of one slide for each patient, independent of grades and outputs."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        _, first = np.unique(self.patients[shuffled], return_index=True)
        return self[np.sort(shuffled[first])]

    def sketch(self) -> tuple[int, ...]:
        """A MinHash sketch of the cohort: the smallest checksums of its slides' outputs and files.

        It names no slide, but lets `overlaps` recognise a reordered, extended or halved cohort.
        """
        return tuple(sorted(self._checksums)[:SKETCH_SIZE])

    def overlaps(self, sketch: Iterable[int]) -> bool:
        """Whether this cohort shares a slide with the one whose `sketch` is given."""
        return not self._checksums.isdisjoint(sketch)

    def has_fitted(self, policy: Policy) -> bool:
        """Whether any of these slides were used to fit the policy's temperature or novelty cut.

        If so, they cannot certify thresholds under that policy.
        """
        cut_here = self.observations.has_novelty and self.overlaps(policy.cuts_from)
        return cut_here or self.overlaps(policy.temperature_from)

    @cached_property
    def _checksums(self) -> set[int]:
        first_member = np.ascontiguousarray(self.outputs.members[:, 0, 0], dtype="<f4")
        # Files too, since outputs differ in their last bits between devices and precisions.
        files = [] if self.codes is None else (self.codes % 2**32).tolist()
        return {*map(zlib.crc32, first_member), *files}
