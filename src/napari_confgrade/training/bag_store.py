"""A cohort's bags in one scratch file, so that training holds only a batch in memory."""

from bisect import bisect
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.encoders.views import MOVED, SCANNED

UNKNOWN = -1  # the label of a tile that no outline grades
_SAMPLE_TILES = 20_000
_DENSE = 4  # tiles are read in one piece if at least one in so many of its rows is wanted


@dataclass(frozen=True)
class _Entry:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    bag: Bag  # without its vectors
    labels: np.ndarray | None


class BagStore:
    """Tile vectors of slides, numbered as they are added, in an open binary scratch `file`.

    Each slide has one or more views: encodings as scanned, on a moved grid, or augmented.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._slides: list[list[_Entry]] = []

    def __len__(self) -> int:
        return len(self._slides)

    def add(self, views: list[Bag], labels: list[np.ndarray] | None = None) -> None:
        """Append a slide's views, the scanned one first. `labels` grade each view's tiles."""
        entries = []
        for number, view in enumerate(views):
            where = self._file.seek(0, 2), view.vectors.shape, view.vectors.dtype
            # Only the views that are graded need their positions.
            rest = replace(view, vectors=np.empty(0), tiles=view.tiles if number <= MOVED else None)
            entries.append(_Entry(*where, rest, labels[number] if labels else None))
            self._file.write(view.vectors.tobytes())
        self._slides.append(entries)

    @property
    def has_positions(self) -> bool:
        return all(entries[0].bag.tiles for entries in self._slides)

    def bag(self, slide: int, view: int = SCANNED) -> Bag:
        """One view of a slide, or its last view if it has too few."""
        entry = self._slides[slide][: view + 1][-1]
        return replace(entry.bag, vectors=self._read(entry))

    def labels(self, slide: int) -> list[np.ndarray]:
        """For each view of a slide, each tile's outlined grade or UNKNOWN."""
        return [
            np.full(entry.shape[0], UNKNOWN, np.int8) if entry.labels is None else entry.labels
            for entry in self._slides[slide]
        ]

    def rows(self, slide: int, tiles: np.ndarray) -> np.ndarray:
        """The vectors of some tiles of a slide, indexed as if its views were concatenated."""
        entry, numbers = self._slides[slide][0], tiles.tolist()
        first, last = min(numbers), max(numbers)
        if last - first < _DENSE * len(numbers):
            return self._read(entry, first, last + 1 - first)[tiles - first]
        return np.concatenate([self._read(entry, number, 1) for number in numbers])

    def views(self, slide: int) -> list[np.ndarray]:
        return [self._read(entry) for entry in self._slides[slide]]

    def random_view(self, slide: int, rng: np.random.Generator, max_tiles: int = 0) -> np.ndarray:
        """The vectors of a random view of a slide, subsampled to `max_tiles` unless that is 0."""
        entries = self._slides[slide]
        return _subsample(self._read(entries[rng.integers(len(entries))]), max_tiles, rng)

    def sample(self, slides: np.ndarray, *, all_views: bool = False) -> np.ndarray:
        """A repeatable sample of about 20,000 vectors at most; augmented ones if `all_views`."""
        rng, views = np.random.default_rng(0), slice(None if all_views else MOVED + 1)
        entries = [entry for slide in slides for entry in self._slides[slide][views]]
        sizes = np.array([entry.shape[0] for entry in entries])
        # What small slides leave of their share goes to the large ones.
        each = bisect(range(sizes.max() + 1), _SAMPLE_TILES, key=lambda n: sizes.clip(0, n).sum())
        return np.concatenate([_subsample(self._read(e), max(each - 1, 1), rng) for e in entries])

    def _read(self, entry: _Entry, first: int = 0, count: int = 0) -> np.ndarray:
        # Read, not mapped: mapped pages would count as this process's memory.
        vectors = np.empty((count or entry.shape[0], *entry.shape[1:]), entry.dtype)
        self._file.seek(entry.offset + first * vectors.strides[0])
        self._file.readinto(vectors)  # type: ignore[attr-defined]
        return vectors


def _subsample(vectors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    if not count or len(vectors) <= count:
        return vectors
    return vectors[rng.choice(len(vectors), count, replace=False)]
