"""An imported tile classifier's head. It learns nothing: a stated rule pools the tiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.errors import SlideError

NO_GRADE = -1
_WITNESSES_PER_ROOT = 0.6
_LEAST = 1e-7
_ATTENTION_PER_GRADE = 2
_IGNORED = -50.0  # the attention score of a tile that shows no grade


def witnesses(tiles: int) -> int:
    """How many tiles must show a grade to give it to the slide: 2 of 6, 7 of 100, 61 of 10,000."""
    return 1 + int(_WITNESSES_PER_ROOT * tiles**0.5)


@dataclass(frozen=True, eq=False)
class TileHead:
    """Takes log-probabilities of classes. `grades` has each class's grade, or NO_GRADE."""

    grades: np.ndarray

    @classmethod
    def load(
        cls, arrays: dict[str, np.ndarray], *, width: int, grades: int, members: int, dropout: float
    ) -> Self:
        found = arrays["grades"]
        if found.shape != (width,) or set(found.tolist()) - {NO_GRADE} != set(range(grades)):
            raise RuntimeError("the classes do not fit the grades")
        return cls(found)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"grades": self.grades}

    def read(self, vectors: np.ndarray, passes: int = 0) -> "TileReading":
        by_class = np.exp(vectors, dtype=float)
        by_grade = by_class @ (self.grades[:, None] == np.arange(self.grades.max() + 1))
        by_grade[self.grades[by_class.argmax(axis=1)] == NO_GRADE] = np.nan
        return TileReading(by_grade / by_grade.sum(axis=1, keepdims=True))


class TileReading:
    """A tile whose likeliest class is no grade has NaN for its risks, and no say in the slide."""

    def __init__(self, probabilities: np.ndarray) -> None:
        self.tile_risks = _risks(probabilities)
        self._or_worse = probabilities[:, ::-1].cumsum(axis=1)[:, ::-1]
        self._graded = ~np.isnan(probabilities[:, 0])
        self.scores = np.full((1, len(probabilities)), _IGNORED, np.float32)
        if self._graded.any():
            expected = self._or_worse[self._graded, 1:].sum(axis=1)
            self.scores[0, self._graded] = _ATTENTION_PER_GRADE * expected.clip(
                0, _witnessed(expected)
            )

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        if not len(tiles := tiles[self._graded[tiles]]):
            raise SlideError(
                "The model finds only classes that are no grade here: read this slide yourself.",
                "no_tissue",
            )
        return _risks(-np.diff(_witnessed(self._or_worse[tiles]), append=0))

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        return Outputs(self.risks(tiles)[None, None, None], None)


def _witnessed(values: np.ndarray) -> np.ndarray:
    """The highest value that enough tiles reach."""
    return np.sort(values, axis=0)[-witnesses(len(values))]


def _risks(probabilities: np.ndarray) -> np.ndarray:
    return -np.log(probabilities.clip(_LEAST), dtype=np.float32)
