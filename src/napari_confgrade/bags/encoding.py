"""Encoding a slide's tiles, some at a time, into the rows of one array."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.ordering import Priority, stages
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.views import Augmentation
from napari_confgrade.progress import Job, Progress
from napari_confgrade.slides.damage import check_lost
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import TileBatch, Tiles, Tiling, read_tiles


@dataclass(frozen=True, kw_only=True)
class Encoded(Progress):
    """Progress after a batch of tiles. The rows of `vectors` at `indices` were just filled."""

    tiles: Tiles
    indices: np.ndarray
    vectors: np.ndarray


def empty_bag(tiles: Tiles, width: int, excluded_mm2: float = 0.0, dtype: str = "float32") -> Bag:
    """A bag in which every tile is still to be encoded."""
    vectors = np.zeros((len(tiles), width), dtype)
    return Bag(vectors, tiles, excluded_mm2=excluded_mm2, screened=np.ones(len(tiles), bool))


class Encoding:
    """Fills in the vectors of a slide's unfinished bag, `begun`: those marked as `screened`.

    `done` marks the tiles that were encoded or found unreadable. Tiles of `priority` come early,
    and `vary` augments the pixels for training.
    """

    def __init__(
        self,
        slide: Slide,
        tiling: Tiling,
        encoder: Encoder,
        begun: Bag,
        *,
        priority: Priority | None = None,
        vary: Augmentation | None = None,
    ) -> None:
        assert begun.tiles and begun.screened is not None
        self.slide, self.tiles, self.vectors = slide, begun.tiles, begun.vectors
        self.done, self.lost = ~begun.screened, np.zeros(len(begun), bool)
        self._tiling, self._encoder, self._begun = tiling, encoder, begun
        self._priority, self._vary, self._blurred = priority, vary, begun.blurred
        self._started, self._done_at_start = time.perf_counter(), int(self.done.sum())

    def bag(self) -> Bag:
        """The bag so far, without the tiles that could not be read."""
        screened = None if self.done.all() else ~self.done
        lost = int(self.lost.sum())
        bag = replace(self._begun, lost=lost, blurred=self._blurred, screened=screened)
        return bag.only(np.flatnonzero(~self.lost)) if lost else bag

    def encode(self, wanted: np.ndarray | bool = True) -> Job[None]:
        """Encode the tiles of a mask, or all. Raises SlideError if too many cannot be read."""
        due = wanted & ~self.done
        if not due.any():
            return
        yield from self._encoder.load()
        size = None if self._tiling.unresized else self._tiling.size_px
        order: Iterable[np.ndarray] = [np.flatnonzero(due)]  # augmentations follow the row order
        if not self._vary:
            order = stages(self.tiles, self._priority, due, self.done)
        with closing(self._batches(order)) as batches:
            for batch in batches:
                self.done[batch.indices], self.lost[batch.indices] = True, batch.lost
                check_lost(self.slide.name, int(self.lost.sum()), len(self.tiles))
                if batch.lost.all():
                    continue
                indices, pixels = batch.indices[~batch.lost], batch.pixels[~batch.lost]
                pixels = self._vary(pixels) if self._vary else pixels
                self.vectors[indices] = self._encoder(pixels, size)
                self._blurred += int(batch.blurred.sum())
                yield self.progress(indices)

    def progress(self, indices: np.ndarray) -> Encoded:
        """A progress report that these tiles are encoded, with the rate and the time left."""
        done, total = int(self.done.sum()), len(self.tiles)
        detail = str(self._encoder.runtime)
        if done > self._done_at_start:
            rate = (done - self._done_at_start) / (time.perf_counter() - self._started)
            left = timedelta(seconds=round((total - done) / rate))
            detail += f", {rate:.0f} tiles/s, {left} left"
        counts = "Reading tiles", done, total, detail
        return Encoded(*counts, tiles=self.tiles, indices=indices, vectors=self.vectors)

    def _batches(self, order: Iterable[np.ndarray]) -> Generator[TileBatch]:
        """Read each group of indices in turn. The batches' indices refer to all the tiles."""
        runtime = self._encoder.runtime
        resize = bool(self._vary) or not runtime.resizes
        for stage in order:
            batches = read_tiles(
                self.slide,
                self.tiles[stage],
                self._tiling,
                batch_size=runtime.tiles_at_once,
                resize=resize,
            )
            with closing(batches):
                for batch in batches:
                    yield batch._replace(indices=stage[batch.indices])
