"""Measuring the limit of detection: small lesions planted in large, milder bags, out of fold."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.detection import Detection, Limit
from napari_confgrade.confidence.flags import UNUSUAL_SIZE
from napari_confgrade.grading.focus import find_focus
from napari_confgrade.models.heads.bulk import BulkHead
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.result import TileMaps
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.training.bag_store import BagStore

SLIDE_TILES = 1_000, 10_000, 100_000
LESION_TILES = 2 ** np.arange(10)
CAUGHT = 0.9
_TRIALS, _FEWEST_TRIALS = 40, 10  # for each lesion's grade in each milder one
_BACKGROUND_SLIDES, _TILES_EACH = 3, 128


@dataclass(frozen=True)
class LesionTrials:
    """`heads` has one for each fold of `cohort`, and `margin` is the model's for a focus."""

    store: BagStore
    cohort: Cohort
    heads: list[MilHead | BulkHead]
    margin: float

    def measure(self, tile_mm2: float | None) -> Job[Detection]:
        truth, tiles = self.cohort.truth, self.cohort.observations.tiles
        grades = range(len(self.cohort.scale))
        sizes = np.array([size for size in SLIDE_TILES if size > UNUSUAL_SIZE * tiles.max()])
        if not len(sizes) or len(set(truth)) < len(grades):
            return Detection(tile_mm2=tile_mm2)
        rng = np.random.default_rng(0)
        needed = np.zeros((len(sizes), len(grades)))
        pairs = list(combinations(grades, 2))
        for done, (milder, worse) in enumerate(pairs):
            yield Progress("Measuring the limit of detection", done, len(pairs))
            smallest = self._smallest_caught(milder, worse, sizes, rng)
            needed[:, worse] = np.maximum.accumulate(np.maximum(needed[:, worse], smallest))
        rows = [tuple(int(n) if n < np.inf else None for n in row[1:]) for row in needed]
        largest = dict(zip(rows, sizes.tolist(), strict=True))  # equal limits are stated once
        limits = [Limit(tiles=size, lesions=row) for row, size in largest.items()]
        known = [int(tiles[truth == grade].min()) for grade in grades[1:]]
        return Detection(limits=tuple(limits), known=tuple(known), tile_mm2=tile_mm2)

    def _smallest_caught(
        self, milder: int, worse: int, sizes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """For each size of slide, the lesion from which on nine in ten are caught; or infinity."""
        cohort, trials = self.cohort, []
        assert cohort.folds is not None
        calm = (cohort.truth == milder) & (cohort.outputs.grades == milder)
        for donor in np.resize(rng.permutation(np.flatnonzero(cohort.truth == worse)), _TRIALS):
            fold = cohort.folds[donor]
            if len(hosts := np.flatnonzero(calm & (cohort.folds == fold))):
                chosen = rng.permutation(hosts)[:_BACKGROUND_SLIDES]
                background = np.vstack([self.store.scanned(s, rng, _TILES_EACH) for s in chosen])
                # Any of the donor's tiles, though some are milder: the model's own pick would
                # flatter it.
                lesion = rng.permutation(self.store.scanned(donor, rng, _TILES_EACH))
                trials.append(self._trial(self.heads[fold], lesion, background, milder, sizes))
        counted = [caught for caught in trials if caught is not None]
        if len(counted) < _FEWEST_TRIALS:
            return np.full(len(sizes), np.inf)
        often = np.mean(counted, axis=0) >= CAUGHT
        from_here_on = np.logical_and.accumulate(often[:, ::-1], axis=1)[:, ::-1]
        return np.where(from_here_on, LESION_TILES, np.inf).min(axis=1)

    def _trial(
        self,
        head: MilHead | BulkHead,
        lesion: np.ndarray,
        background: np.ndarray,
        grade: int,
        sizes: np.ndarray,
    ) -> np.ndarray | None:
        """Whether each lesion raises each slide's grade or shows as a focus: (sizes, lesions).

        None if the background alone is misgraded, which would pass for a catch.
        """
        reading, count = head.read(np.vstack([lesion, background])), len(lesion)
        if reading.risks(count + np.arange(len(background))).argmin() != grade:
            return None
        planted = [np.arange(tiles) % count for tiles in LESION_TILES]
        copies = np.zeros((len(sizes), len(planted), count + len(background)), np.float32)
        copies[..., :count] = [np.bincount(tiles, minlength=count) for tiles in planted]
        copies[..., count:] = (sizes[:, None] - LESION_TILES)[..., None] / len(background)
        pooled = reading.mixture_risks(copies.reshape(-1, copies.shape[-1]))
        caught = pooled.argmin(axis=1).reshape(len(sizes), -1) > grade
        for place, tiles in enumerate(planted):
            maps = TileMaps(_block(len(tiles)), np.ones(len(tiles)), reading.tile_risks[tiles])
            if find_focus(grade, maps, [], np.empty(0), self.margin):
                caught[:, place:] = True
                break
        return caught


@lru_cache
def _block(count: int) -> Tiles:
    """So many tiles, packed into a square."""
    side = int(np.ceil(np.sqrt(count)))
    return Tiles(np.column_stack(np.divmod(np.arange(count), side)).astype(float), 1.0)
