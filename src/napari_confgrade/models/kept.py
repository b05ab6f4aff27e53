"""A replay buffer: vectors of every grade, kept so that teaching does not make a model forget."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy

from napari_confgrade.confidence.familiarity import standardisation
from napari_confgrade.models.examples import ExampleTiles
from napari_confgrade.models.folder import KEPT, ModelFolder, damaged

MOST_EACH = 96
_AVERAGED, _CANDIDATES = 2, 1024


@dataclass(frozen=True, eq=False)
class KeptExamples:
    """Feature vectors and their grades. Each is a mean of similar tiles, and names no slide."""

    vectors: np.ndarray
    grades: np.ndarray

    @classmethod
    def summarising(cls, vectors: np.ndarray, grades: np.ndarray, each: int = MOST_EACH) -> Self:
        """Up to `each` seeded random tiles of every grade, each averaged with its nearest one."""
        rng, means, found = np.random.default_rng(0), [vectors[:0]], [grades[:0]]
        for grade in np.unique(grades):
            tiles = vectors[rng.permutation(np.flatnonzero(grades == grade))[:_CANDIDATES]]
            mean, std = standardisation(tiles)
            z = (tiles - mean) / std
            distances = np.square(z).sum(axis=1) - 2 * z[:each] @ z.T
            means.append(tiles[distances.argsort(axis=1)[:, :_AVERAGED]].mean(axis=1))
            found.append(np.full(len(distances), grade))
        return cls(np.vstack(means).astype(np.float32), np.concatenate(found))

    @classmethod
    def of(cls, model: ModelFolder) -> Self:
        """A model's examples, which may be none. Raises ModelError if their file is damaged."""
        width, path = model.info.encoder.width, model.path / KEPT
        if not path.exists():  # an older model lacks the file, but may have private example tiles
            shown = ExampleTiles.read(model.examples_path)
            grades = [model.info.scale.grades.index(tile.grade) for tile in shown.tiles]
            vectors = np.array(shown.vectors, np.float32).reshape(-1, width)
            return cls.summarising(vectors, np.array(grades, int))
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            kept = cls(arrays["vectors"].astype(np.float32), arrays["grades"].astype(int))
            on_scale = np.isin(kept.grades, range(len(model.info.scale))).all()
            fits = kept.vectors.shape == (len(kept.grades), width)
            if not (fits and on_scale and np.isfinite(kept.vectors).all()):
                raise ValueError("they are another model's")
        except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
            raise damaged(model.path, f"{KEPT} cannot be read") from error
        return kept

    def __len__(self) -> int:
        return len(self.grades)

    def joined_to(self, newer: "KeptExamples") -> "KeptExamples":
        """These examples and newer ones. Of a grade that has too many, a random choice stays."""
        vectors = np.vstack([self.vectors, newer.vectors])
        grades = np.append(self.grades, newer.grades)
        order = np.random.default_rng(0).permutation(len(grades))
        rows = [row for g in np.unique(grades) for row in order[grades[order] == g][:MOST_EACH]]
        return KeptExamples(vectors[rows], grades[rows])

    def to_files(self) -> dict[str, bytes]:
        """The file that holds them, by its name in the model's folder."""
        fits = abs(self.vectors).max(initial=0) < np.finfo(np.float16).max
        vectors = self.vectors.astype(np.float16 if fits else np.float32)
        return {KEPT: safetensors.numpy.save({"vectors": vectors, "grades": self.grades})}
