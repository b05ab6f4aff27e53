"""Slides graded from their tiles' own risks, such as an imported classifier gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.errors import SlideError
from napari_confgrade.results.support import Support, risks_with
from napari_confgrade.slides.tiling import Tiles

NO_GRADE = -1
_WITNESSES_PER_ROOT = 0.6
_LEAST = 1e-7
_ATTENTION_PER_GRADE = 2
_SOFTENING = 2  # or sure tiles would tie in attention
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

    def read(self, vectors: np.ndarray, passes: int = 0) -> "TileOutput":
        by_class = np.exp(vectors, dtype=float)
        by_grade = by_class @ (self.grades[:, None] == np.arange(self.grades.max() + 1))
        by_grade[self.grades[by_class.argmax(axis=1)] == NO_GRADE] = np.nan
        risks = _risks(by_grade / by_grade.sum(axis=1, keepdims=True))
        return TileOutput(risks, lambda tiles: risks[None, None, tiles])


class TileOutput:
    """Tiles with no positions: a slide has the worst grade that enough of them show.

    A tile with NaN for its risks has no say. For some tiles, `sample` gives every member's risks
    and then their MC passes: (1 + passes, members, tiles, grades).
    """

    def __init__(self, risks: np.ndarray, sample: Callable[[np.ndarray], np.ndarray]) -> None:
        self.tile_risks, self._sample = risks, sample
        self._or_worse = _or_worse(risks)
        self._graded = ~np.isnan(risks[:, 0])
        self.scores = np.full((1, len(risks)), _IGNORED, np.float32)
        if self._graded.any():
            expected = self._or_worse[self._graded, 1:].sum(axis=1)
            self.scores[0, self._graded] = _ATTENTION_PER_GRADE * expected.clip(
                0, expected[_witness(expected)]
            )

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        or_worse = self._or_worse[self._with_a_say(tiles)]
        return _risks(-np.diff(or_worse[_witness(or_worse)].diagonal(), append=0))

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        # The members scatter about the ensemble's risks, as they do where those are decided.
        samples = self._where_decided(self._with_a_say(tiles))
        samples = (samples - samples[0].mean(axis=0) + self.risks(tiles)).astype(np.float32)
        passes = samples[None, 1:].swapaxes(1, 2) if len(samples) > 1 else None
        return Outputs(samples[0].reshape(1, folds, -1, samples.shape[-1]), passes)

    def by_lesions(self, tiles: Tiles, kept: np.ndarray, bar: float) -> "LesionOutput":
        """The same tiles, now that their positions are known. Only the `kept` have a say."""
        risks = np.full_like(self.tile_risks, np.nan)
        risks[kept] = self.tile_risks[kept]
        return LesionOutput(Support(tiles, risks, bar), self._sample)

    def _where_decided(self, tiles: np.ndarray) -> np.ndarray:
        """The slide's risks by each member and pass, from the tiles that decide the ensemble's."""
        or_worse = _or_worse(self._sample(tiles[_witness(self._or_worse[tiles])]))
        return _risks(-np.diff(or_worse.diagonal(axis1=2, axis2=3), append=0))

    def _with_a_say(self, tiles: np.ndarray) -> np.ndarray:
        if not len(tiles := tiles[self._graded[tiles]]):
            raise SlideError(
                "The model finds only classes that are no grade here: read this slide yourself.",
                "no_tissue",
            )
        return tiles


class LesionOutput(TileOutput):
    """A slide, or a part of one, has the grade of its worst lesion."""

    def __init__(self, support: Support, sample: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(support.risks, sample)
        self._support = support
        if self._graded.any():
            chances = probabilities(risks_with(support.leads[self._graded], 0), _SOFTENING)
            expected = chances @ np.arange(chances.shape[1])
            self.scores[0, self._graded] = _ATTENTION_PER_GRADE * expected

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        return self._support.risks_of(self._with_a_say(tiles))

    def _where_decided(self, tiles: np.ndarray) -> np.ndarray:
        near = self._support.near[tiles[self._support.leads[tiles].argmax(axis=0)]]
        samples = self._sample(near.ravel())
        leads = self._support.borne_out(samples.reshape(*samples.shape[:2], *near.shape, -1), near)
        return risks_with(leads.diagonal(axis1=2, axis2=3), 0)


def _or_worse(risks: np.ndarray) -> np.ndarray:
    return probabilities(risks)[..., ::-1].cumsum(axis=-1)[..., ::-1]


def _witness(values: np.ndarray) -> np.ndarray:
    """Which tile has the highest value that enough tiles reach, for each column."""
    return np.argsort(values, axis=0)[-witnesses(len(values))]


def _risks(probabilities: np.ndarray) -> np.ndarray:
    return -np.log(probabilities.clip(_LEAST), dtype=np.float32)
