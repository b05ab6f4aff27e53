"""Provisional grades and partial maps of a slide that is still being encoded."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from napari_confgrade.bags.cache import Bag
from napari_confgrade.bags.slides import Encoded
from napari_confgrade.bags.visiting import LARGE, coarse_count
from napari_confgrade.errors import SlideError
from napari_confgrade.grading.prediction import tile_maps
from napari_confgrade.models.heads.protocol import HeadOutput
from napari_confgrade.progress import Notice, Progress
from napari_confgrade.results.result import Preview

_MAP_SECONDS = 0.5
_GROWTH = 2  # the provisional grade is renewed each time the encoded tiles have doubled


class Previewer:
    """Adds a provisional grade, and with `maps` the maps so far, to a slide's progress.

    `read` is `Grader.read`. The notices that pass through are collected in `notices`.
    """

    def __init__(
        self, read: Callable[..., HeadOutput], grades: tuple[str, ...], *, maps: bool
    ) -> None:
        self._read, self._grades, self._maps = read, grades, maps
        self._batches: list[np.ndarray] = []
        self._mapped: list[tuple[np.ndarray, ...]] = []
        self._shown, self._graded_tiles, self._unmapped = -np.inf, 0, 0
        self._grade: str | None = None
        self.notices: list[str] = []

    def __call__(self, step: Progress) -> Progress:
        if isinstance(step, Notice):
            self.notices.append(step.stage)
        if not isinstance(step, Encoded):
            return step
        self._batches.append(step.indices)
        due = max(coarse_count(step.total), _GROWTH * self._graded_tiles)
        is_new = step.total >= LARGE and due <= step.done < step.total
        if is_new:
            self._grade_so_far(step)
        if not self._maps:
            so_far = f"; provisionally {self._grade}" if self._grade else ""
            return replace(step, detail=step.detail + so_far)
        if time.monotonic() - self._shown < _MAP_SECONDS and not is_new:
            return step
        places, self._unmapped = np.concatenate(self._batches[self._unmapped :]), len(self._batches)
        output = self._read(Bag(step.vectors[places], None), sampling=False)
        self._mapped.append((places, output.scores.T, output.tile_risks))
        indices, scores, risks = map(np.concatenate, zip(*self._mapped, strict=True))
        self._mapped, self._shown = [(indices, scores, risks)], time.monotonic()
        maps = tile_maps(step.tiles, len(step.tiles), indices, scores.T, risks)
        return Preview(step.stage, step.done, step.total, step.detail, maps=maps, grade=self._grade)

    def _grade_so_far(self, step: Encoded) -> None:
        vectors, self._graded_tiles = step.vectors[np.concatenate(self._batches)], step.done
        try:
            output = self._read(Bag(vectors, None), sampling=False)
            self._grade = self._grades[output.risks(np.arange(len(vectors))).argmin()]
        except SlideError:  # no tile so far shows a grade
            self._grade = None
