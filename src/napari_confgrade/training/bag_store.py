"""A cohort's bags in one scratch file, so that training holds only a batch in memory."""

from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from napari_confgrade.encoders.cache import Bag

SAMPLE_TILES = 20_000


@dataclass(frozen=True)
class _Place:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class BagStore:
    """Slides by number, each with one or more views. `file` is an open binary scratch file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[list[_Place]] = []
        self._bags: list[Bag] = []

    def __len__(self) -> int:
        return len(self._bags)

    def add(self, views: list[Bag]) -> None:
        """Put a slide in the store, with the view as scanned first."""
        places = []
        for view in views:
            places.append(_Place(self._file.seek(0, 2), view.vectors.shape, view.vectors.dtype))
            self._file.write(view.vectors.tobytes())
        self._places.append(places)
        self._bags.append(replace(views[0], vectors=np.empty(0)))

    def bag(self, slide: int) -> Bag:
        """A slide as scanned, whole."""
        return replace(self._bags[slide], vectors=self._read(self._places[slide][0]))

    def views(self, slide: int) -> list[np.ndarray]:
        return [self._read(place) for place in self._places[slide]]

    def draw(self, slide: int, rng: np.random.Generator, max_tiles: int) -> np.ndarray:
        """At most `max_tiles` vectors (0 is all) of one of a slide's views."""
        places = self._places[slide]
        return _thin(self._read(places[rng.integers(len(places))]), max_tiles, rng)

    def scanned(self, slide: int, rng: np.random.Generator, max_tiles: int) -> np.ndarray:
        """At most `max_tiles` vectors of a slide as scanned."""
        return _thin(self._read(self._places[slide][0]), max_tiles, rng)

    def sample(self, slides: np.ndarray, *, all_views: bool = False) -> np.ndarray:
        """A bounded, repeatable sample of these slides' vectors, by default as scanned."""
        rng = np.random.default_rng(0)
        views = slice(None if all_views else 1)
        places = [place for slide in slides for place in self._places[slide][views]]
        each = max(SAMPLE_TILES // len(places), 1)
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
