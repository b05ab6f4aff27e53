"""Example tiles from a model's labelled slides, for showing users similar tissue.

They are stored in the model's private folder as positions and vectors, without pixels.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.confidence.familiarity import standardisation
from napari_confgrade.files import write_atomically
from napari_confgrade.results.arrays import pack, unpack
from napari_confgrade.slides.fingerprint import is_other_file

_MOST_TILES, _MOST_OF_A_SLIDE = 6000, 24


@dataclass(frozen=True)
class Example:
    """Where one tile of a labelled slide is, in level-0 pixels. `grade` is the slide's label."""

    slide: str
    path: str
    fingerprint: str
    grade: str
    x: float
    y: float
    size: float


@dataclass(frozen=True, eq=False)
class ExampleTiles:
    """A searchable set of training tiles: where each one is, and its feature vector. No pixels."""

    tiles: Sequence[Example] = ()
    vectors: Sequence[np.ndarray] = ()

    @classmethod
    def of_slide(
        cls, bag: Bag, risks: np.ndarray, grade: int, among: int, slide: tuple[str, str, str, str]
    ) -> Self:
        """The tiles of one slide whose `risks` most favour its `grade`.

        `among` is the cohort's number of slides, which limits each one's share. `slide` holds its
        name, path, fingerprint and grade name.
        """
        if bag.tiles is None:
            return cls()
        lead = np.delete(risks, grade, axis=1).min(axis=1) - risks[:, grade]
        best = (-lead).argsort()[: np.clip(_MOST_TILES // among, 1, _MOST_OF_A_SLIDE)]
        # A slide's milder parts would pass for examples of its grade.
        best = best[(lead[best] > 0) | (best == best[0])]
        tiles = [Example(*slide, x, y, bag.tiles.size) for x, y in bag.tiles.xy[best].tolist()]
        return cls(tiles, list(bag.vectors[best]))

    @classmethod
    def joined(cls, parts: Sequence["ExampleTiles"]) -> Self:
        return cls([t for p in parts for t in p.tiles], [v for p in parts for v in p.vectors])

    @classmethod
    def read(cls, path: Path) -> Self:
        """Load a file of examples. An absent or damaged one gives no examples, and no error."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = unpack(path.read_bytes())
            rows = json.loads(stored["tiles"].tobytes())
            return cls([Example(*row) for row in rows], list(stored["vectors"]))
        return cls()

    def write(self, path: Path) -> None:
        if self.tiles:
            rows = json.dumps([list(vars(tile).values()) for tile in self.tiles]).encode()
            vectors = np.array(self.vectors, np.float16)
            write_atomically(path, pack(tiles=np.frombuffer(rows, np.uint8), vectors=vectors))

    def nearest(self, vectors: np.ndarray, count: int, exclude: str) -> list[list[Example]]:
        """For each vector, the `count` most similar examples, each from a different slide.

        The slide with the fingerprint `exclude` is skipped.
        """
        known = np.array(self.vectors, np.float32)
        mean, std = standardisation(known)
        known = (known - mean) / std
        known /= np.linalg.norm(known, axis=1, keepdims=True).clip(1e-6)
        found = []
        for likeness in (vectors - mean) / std @ known.T:
            by_slide: dict[str, Example] = {}
            for tile in (self.tiles[place] for place in (-likeness).argsort()):
                if len(by_slide) == count:
                    break
                if not exclude or is_other_file(tile.fingerprint or "-", exclude):
                    by_slide.setdefault(tile.fingerprint, tile)
            found.append(list(by_slide.values()))
        return found
