"""A cohort's bags in one scratch file, so that training holds only a batch in memory."""

from bisect import bisect
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from napari_confgrade.bags.cache import Bag
from napari_confgrade.encoders.views import MOVED, SCANNED

SAMPLE_TILES = 20_000
UNKNOWN = -1  # the label of a tile that no outline grades


@dataclass(frozen=True)
class _Place:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    bag: Bag  # without its vectors
    labels: np.ndarray | None


class BagStore:
    """Slides by number, each with one or more views. `file` is an open binary scratch file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[list[_Place]] = []

    def __len__(self) -> int:
        return len(self._places)

    def add(self, views: list[Bag], labels: list[np.ndarray] | None = None) -> None:
        """Put a slide in the store, with the view as scanned first, and its outlines' grades."""
        places = []
        for number, view in enumerate(views):
            where = self._file.seek(0, 2), view.vectors.shape, view.vectors.dtype
            # Only the views that are graded need their positions.
            rest = replace(view, vectors=np.empty(0), tiles=view.tiles if number <= MOVED else None)
            places.append(_Place(*where, rest, labels[number] if labels else None))
            self._file.write(view.vectors.tobytes())
        self._places.append(places)

    @property
    def has_positions(self) -> bool:
        return all(places[0].bag.tiles for places in self._places)

    def bag(self, slide: int, view: int = SCANNED) -> Bag:
        """A whole slide, in that view or else its last."""
        place = self._places[slide][: view + 1][-1]
        return replace(place.bag, vectors=self._read(place))

    def labels(self, slide: int) -> list[np.ndarray]:
        """For each view, each tile's grade by the outlines."""
        return [
            np.full(place.shape[0], UNKNOWN, np.int8) if place.labels is None else place.labels
            for place in self._places[slide]
        ]

    def rows(self, slide: int, tiles: np.ndarray) -> np.ndarray:
        """The vectors of some tiles, which are given as rows of (view, tile)."""
        first = self._places[slide][0]
        vectors = np.empty((len(tiles), *first.shape[1:]), first.dtype)
        for row, (view, tile) in zip(vectors, tiles.tolist(), strict=True):
            self._file.seek(self._places[slide][view].offset + tile * row.nbytes)
            self._file.readinto(row)  # type: ignore[attr-defined]
        return vectors

    def views(self, slide: int) -> list[np.ndarray]:
        return [self._read(place) for place in self._places[slide]]

    def draw(self, slide: int, rng: np.random.Generator, max_tiles: int) -> np.ndarray:
        """At most `max_tiles` vectors (0 is all) of one of a slide's views."""
        places = self._places[slide]
        return _thin(self._read(places[rng.integers(len(places))]), max_tiles, rng)

    def sample(self, slides: np.ndarray, *, all_views: bool = False) -> np.ndarray:
        """A bounded, repeatable sample of these slides' vectors, by default not restained."""
        rng = np.random.default_rng(0)
        views = slice(None if all_views else MOVED + 1)
        places = [place for slide in slides for place in self._places[slide][views]]
        sizes = np.array([place.shape[0] for place in places])
        # What small slides leave of their share goes to the large ones.
        each = bisect(range(sizes.max() + 1), SAMPLE_TILES, key=lambda n: sizes.clip(0, n).sum())
        each = max(each - 1, 1)
        return np.concatenate([_thin(self._read(place), each, rng) for place in places])

    def _read(self, place: _Place) -> np.ndarray:
        # Read, not mapped: mapped pages would count as this process's memory.
        vectors = np.empty(place.shape, place.dtype)
        self._file.seek(place.offset)
        self._file.readinto(vectors)  # type: ignore[attr-defined]
        return vectors


def _thin(vectors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    if not count or len(vectors) <= count:
        return vectors
    return vectors[rng.choice(len(vectors), count, replace=False)]
