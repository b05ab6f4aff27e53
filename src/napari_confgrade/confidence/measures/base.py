"""What a measure of confidence or uncertainty is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_confgrade.confidence.outputs import Outputs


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
