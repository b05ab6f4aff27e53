"""What can be said of a slide while its tiles are still being read."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from napari_confgrade.bags.slides import Encoded
from napari_confgrade.bags.visiting import LARGE, coarse_count
from napari_confgrade.errors import SlideError
from napari_confgrade.grading.prediction import tile_maps
from napari_confgrade.models.heads.protocol import HeadOutput
from napari_confgrade.progress import Progress
from napari_confgrade.results.result import Preview

_MAP_SECONDS = 0.5
_GROWTH = 2  # of the tiles between two provisional grades, so that all cost as much as two more


class Previewer:
    """Adds a large slide's provisional grade to its progress: in words, or with the `maps`."""

    def __init__(
        self, read: Callable[[np.ndarray], HeadOutput], grades: tuple[str, ...], *, maps: bool
    ) -> None:
        self._read, self._grades, self._maps = read, grades, maps
        self._batches: list[np.ndarray] = []
        self._mapped: list[tuple[np.ndarray, ...]] = []
        self._shown, self._judged, self._unmapped = -np.inf, 0, 0
        self._grade: str | None = None

    def __call__(self, step: Progress) -> Progress:
        if not isinstance(step, Encoded):
            return step
        self._batches.append(step.indices)
        due = max(coarse_count(step.total), _GROWTH * self._judged)
        if is_new := step.total >= LARGE and due <= step.done < step.total:
            self._judge(step)
        if not self._maps:
            so_far = f"; provisionally {self._grade}" if self._grade else ""
            return replace(step, detail=step.detail + so_far)
        if time.monotonic() - self._shown < _MAP_SECONDS and not is_new:
            return step
        places, self._unmapped = np.concatenate(self._batches[self._unmapped :]), len(self._batches)
        reading = self._read(step.vectors[places])
        self._mapped.append((places, reading.scores.T, reading.tile_risks))
        indices, scores, risks = map(np.concatenate, zip(*self._mapped, strict=True))
        self._mapped, self._shown = [(indices, scores, risks)], time.monotonic()
        maps = tile_maps(step.tiles, len(step.tiles), indices, scores.T, risks)
        return Preview(step.stage, step.done, step.total, step.detail, maps=maps, grade=self._grade)

    def _judge(self, step: Encoded) -> None:
        vectors, self._judged = step.vectors[np.concatenate(self._batches)], step.done
        try:
            self._grade = self._grades[self._read(vectors).risks(np.arange(len(vectors))).argmin()]
        except SlideError:  # no tile so far shows a grade
            self._grade = None
