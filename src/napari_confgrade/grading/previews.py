"""Provisional grades, lesions and partial maps of a slide that is still being encoded."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import shapely

from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.encoding import Encoded
from napari_confgrade.bags.ordering import LARGE, coarse_count
from napari_confgrade.errors import SlideError
from napari_confgrade.grading.prediction import tile_maps
from napari_confgrade.models.heads.protocol import HeadOutput
from napari_confgrade.progress import Notice, Progress
from napari_confgrade.results.result import Preview, TileMaps
from napari_confgrade.results.support import Support, leads

_MAP_SECONDS = 0.5
_GROWTH = 2  # the provisional grade is renewed each time the encoded tiles have doubled
_LESIONS_GROWTH = 1.2  # likewise the lesions, which are slow to find and draw on a large slide
_GRACE = 4  # the first sample's grade is not lowered until this many times its tiles are encoded
_MOST_OUTLINED = 5
_BENIGN_STEP = 50  # added risk per grade, which makes a tile not yet encoded count as surely benign


class Previewer:
    """Adds a provisional grade, and with `maps` the maps so far, to a slide's progress.

    `output_of` runs the model on a bag. `bar` is the lead that a lesion's tiles need, or None if
    the head does not grade by lesions. The notices that pass through are collected in `notices`.
    """

    def __init__(
        self,
        output_of: Callable[..., HeadOutput],
        grades: tuple[str, ...],
        bar: float | None,
        *,
        maps: bool,
    ) -> None:
        self._output_of, self._grades, self._bar, self._maps = output_of, grades, bar, maps
        self._batches: list[np.ndarray] = []
        self._mapped: list[tuple[np.ndarray, ...]] = []
        self._shown_at, self._mapped_batches = -np.inf, 0
        self._graded_tiles = self._searched_tiles = 0
        self._grade: str | None = None
        self._last: Encoded | None = None
        self._outlines: tuple[shapely.Geometry, ...] = ()
        self.notices: list[str] = []

    def __call__(self, step: Progress) -> Progress:
        if isinstance(step, Notice):
            self.notices.append(step.stage)
        if not isinstance(step, Encoded):
            return step
        self._batches.append(step.indices)
        self._last = step
        due = max(coarse_count(step.total), _GROWTH * self._graded_tiles)
        is_early = step.total >= LARGE and step.done < step.total
        is_new = is_early and due <= step.done
        # Later tiles are picked near suspicious ones, a biased sample, so only their lesions count.
        by_lesions = self._bar is not None and self._graded_tiles > 0
        if is_new and not by_lesions:
            self._grade_so_far(step)
        if not self._maps:
            if is_new and by_lesions and step.done >= _GROWTH * self._searched_tiles:
                self._find_lesions(step, self._maps_so_far(step))
            so_far = f"; provisionally {self._grade}" if self._grade else ""
            return replace(step, detail=step.detail + so_far)
        if time.monotonic() - self._shown_at < _MAP_SECONDS and (by_lesions or not is_new):
            return step
        maps, self._shown_at = self._maps_so_far(step), time.monotonic()
        if by_lesions and step.done >= _LESIONS_GROWTH * self._searched_tiles:
            self._find_lesions(step, maps)
        progress = step.stage, step.done, step.total, step.detail
        return Preview(*progress, maps=maps, grade=self._grade, outlines=self._outlines)

    def suspects(self) -> np.ndarray:
        """The indices of the encoded tiles that look like part of a lesion, the worst first."""
        if self._last is None or self._bar is None:
            return np.empty(0, int)
        indices, _, risks = self._outputs_so_far(self._last)
        # Sorted by the worst grade's lead, and then by each milder one's.
        over = (leads(risks) - self._bar).clip(0)
        return indices[np.lexsort(-over.T)[: over.any(axis=1).sum()]]

    def _maps_so_far(self, step: Encoded) -> TileMaps:
        indices, scores, risks = self._outputs_so_far(step)
        return tile_maps(step.tiles, len(step.tiles), indices, scores.T, risks)

    def _outputs_so_far(self, step: Encoded) -> tuple[np.ndarray, ...]:
        """The indices, attention scores and risks of the tiles so far. Each is computed once."""
        if batches := self._batches[self._mapped_batches :]:
            places, self._mapped_batches = np.concatenate(batches), len(self._batches)
            output = self._output_of(Bag(step.vectors[places], None), sampling=False)
            self._mapped.append((places, output.scores.T, output.tile_risks))
            self._mapped = [tuple(map(np.concatenate, zip(*self._mapped, strict=True)))]
        return self._mapped[0]

    def _find_lesions(self, step: Encoded, maps: TileMaps) -> None:
        """Update the provisional lesions and grade, taking the tiles not yet encoded as benign."""
        benign = _BENIGN_STEP * np.arange(len(self._grades))
        risks = np.where(np.isnan(maps.risks), benign, maps.risks)
        lesions = Support(step.tiles, risks, self._bar or 0).lesions()[:_MOST_OUTLINED]
        self._outlines = tuple(lesion.outline(step.tiles) for lesion in lesions)
        grades = [lesion.grade or 0 for lesion in lesions]
        # The sample's grade stands until its suspects have had time to show a lesion.
        if self._grade and step.done < _GRACE * self._graded_tiles:
            grades.append(self._grades.index(self._grade))
        self._grade = self._grades[max(grades, default=0)]
        self._searched_tiles = step.done

    def _grade_so_far(self, step: Encoded) -> None:
        vectors, self._graded_tiles = step.vectors[np.concatenate(self._batches)], step.done
        try:
            output = self._output_of(Bag(vectors, None), sampling=False)
            self._grade = self._grades[output.risks(np.arange(len(vectors))).argmin()]
        except SlideError:  # no tile so far shows a grade
            self._grade = None
