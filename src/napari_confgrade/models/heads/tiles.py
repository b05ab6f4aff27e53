"""Grading a slide from its tiles' own risks: by counting tiles, or by its worst lesion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.errors import SlideError
from napari_confgrade.models.heads.protocol import HeadShape
from napari_confgrade.results.support import Support, risks_with
from napari_confgrade.slides.tiling import Tiles

NO_GRADE = -1
_TILES_PER_ROOT = 0.6
_LEAST = 1e-7
_ATTENTION_PER_GRADE = 2
_SOFTENING = 2  # a temperature, without which all confident tiles would tie in attention
_IGNORED = -50.0  # the attention score of a tile that shows no grade


def tiles_needed(tiles: int) -> int:
    """How many tiles must show a grade for the slide to get it: 2 of 6, 7 of 100."""
    return 1 + int(_TILES_PER_ROOT * tiles**0.5)


@dataclass(frozen=True, eq=False)
class TileHead:
    """The head of an imported classifier. It sums each tile's class probabilities by grade.

    `grades` holds each class's index on the scale, or NO_GRADE.
    """

    grades: np.ndarray

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], shape: HeadShape) -> Self:
        found = arrays["grades"]
        graded = set(found.tolist()) - {NO_GRADE}
        if found.shape != (shape.width,) or graded != set(range(shape.grades)):
            raise RuntimeError("the classes do not fit the grades")
        return cls(found)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"grades": self.grades}

    def run(self, vectors: np.ndarray, passes: int = 0) -> "TileOutput":
        by_class = np.exp(vectors, dtype=float)
        by_grade = by_class @ (self.grades[:, None] == np.arange(self.grades.max() + 1))
        by_grade[self.grades[by_class.argmax(axis=1)] == NO_GRADE] = np.nan
        risks = _risks(by_grade / by_grade.sum(axis=1, keepdims=True))
        return TileOutput(risks, lambda tiles: risks[None, None, tiles])


class TileOutput:
    """A HeadOutput that gives a bag the worst grade that enough of its tiles show.

    Tiles with NaN risks are ignored. `sample` returns, for some tiles, every member's risks without
    dropout and then in each MC pass: (1 + passes, members, tiles, grades).
    """

    def __init__(self, risks: np.ndarray, sample: Callable[[np.ndarray], np.ndarray]) -> None:
        self.tile_risks, self._sample = risks, sample
        self._or_worse = _or_worse(risks)
        self._graded = ~np.isnan(risks[:, 0])
        self.scores = np.full((1, len(risks)), _IGNORED, np.float32)
        if self._graded.any():
            expected = self._or_worse[self._graded, 1:].sum(axis=1)
            cap = expected[_deciding_tile(expected)]
            self.scores[0, self._graded] = _ATTENTION_PER_GRADE * expected.clip(0, cap)

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        or_worse = self._or_worse[self._gradable(tiles)]
        return _risks(-np.diff(or_worse[_deciding_tile(or_worse)].diagonal(), append=0))

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        # Centre the members' risks at the deciding tiles on the ensemble's risks for the slide.
        samples = self._where_decided(self._gradable(tiles))
        samples = (samples - samples[0].mean(axis=0) + self.risks(tiles)).astype(np.float32)
        passes = samples[None, 1:].swapaxes(1, 2) if len(samples) > 1 else None
        return Outputs(samples[0].reshape(1, folds, -1, samples.shape[-1]), passes)

    def shifted(self, shifts: np.ndarray) -> "TileOutput":
        """An output with `shifts` (tiles, grades) added to every member's risks for the tiles."""
        shifts = shifts.astype(np.float32)
        return TileOutput(self.tile_risks + shifts, lambda some: self._sample(some) + shifts[some])

    def by_lesions(self, tiles: Tiles, kept: np.ndarray, bar: float) -> "LesionOutput":
        """An output that pools by lesions, given the tiles' positions. Only `kept` tiles count."""
        risks = np.full_like(self.tile_risks, np.nan)
        risks[kept] = self.tile_risks[kept]
        return LesionOutput(Support(tiles, risks, bar), self._sample)

    def _where_decided(self, tiles: np.ndarray) -> np.ndarray:
        """The slide's risks for each MC pass and member, from only the tiles that decide it."""
        or_worse = _or_worse(self._sample(tiles[_deciding_tile(self._or_worse[tiles])]))
        return _risks(-np.diff(or_worse.diagonal(axis1=2, axis2=3), append=0))

    def _gradable(self, tiles: np.ndarray) -> np.ndarray:
        tiles = tiles[self._graded[tiles]]
        if not len(tiles):
            raise SlideError(
                "The model finds only classes that are no grade here: read this slide yourself.",
                "no_tissue",
            )
        return tiles


class LesionOutput(TileOutput):
    """A HeadOutput that gives a slide, or a part of one, the grade of its worst lesion."""

    def __init__(self, support: Support, sample: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(support.risks, sample)
        self._support = support
        if self._graded.any():
            chances = probabilities(risks_with(support.leads[self._graded], 0), _SOFTENING)
            expected = chances @ np.arange(chances.shape[1])
            self.scores[0, self._graded] = _ATTENTION_PER_GRADE * expected

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        return self._support.risks_of(self._gradable(tiles))

    def _where_decided(self, tiles: np.ndarray) -> np.ndarray:
        near = self._support.near[tiles[self._support.leads[tiles].argmax(axis=0)]]
        samples = self._sample(near.ravel())
        leads = self._support.pooled_leads(
            samples.reshape(*samples.shape[:2], *near.shape, -1), near
        )
        return risks_with(leads.diagonal(axis1=2, axis2=3), 0)


def _or_worse(risks: np.ndarray) -> np.ndarray:
    """For each grade, the probability of that grade or a worse one."""
    return probabilities(risks)[..., ::-1].cumsum(axis=-1)[..., ::-1]


def _deciding_tile(values: np.ndarray) -> np.ndarray:
    """For each column, the index of the tile with the `tiles_needed`-th highest value."""
    return np.argsort(values, axis=0)[-tiles_needed(len(values))]


def _risks(probabilities: np.ndarray) -> np.ndarray:
    return -np.log(probabilities.clip(_LEAST), dtype=np.float32)
