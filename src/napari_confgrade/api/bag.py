"""The public Bag class: a slide's tile vectors."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from napari_confgrade.api.arguments import conflict
from napari_confgrade.bags import bag as bags
from napari_confgrade.records import wrong
from napari_confgrade.slides.tiling import Tiles


class Bag(bags.Bag):
    """A slide as a vector for each tile. Get one from `Model.embed`, or make one from arrays.

    Args:
        vectors: A row for each tile.
        xy: Each tile's top-left corner, in level-0 pixels. Without it there are no maps.
        tile_size: The tiles' side, in level-0 pixels.
        name: The slide's name in the result.
    """

    name: str

    def __init__(
        self,
        vectors: ArrayLike,
        xy: ArrayLike | None = None,
        tile_size: float | None = None,
        *,
        name: str = "bag",
    ) -> None:
        rows = _numbers("vectors", vectors, np.float32)
        if rows.ndim != 2 or not rows.size:
            raise wrong("vectors", rows.shape, "its shape should be (tiles, width)")
        if (xy is None) != (tile_size is None):
            raise conflict("--xy and --tile-size go together: give both, or neither.")
        tiles = None
        if xy is not None:
            corners, side = _numbers("xy", xy, float), _numbers("tile_size", tile_size, float)
            if corners.shape != (len(rows), 2):
                raise wrong("xy", corners.shape, f"its shape should be ({len(rows)}, 2)")
            if side.ndim or side <= 0:
                raise wrong("tile_size", tile_size, "it should be one number above 0")
            tiles = Tiles(corners, float(side))
        super().__init__(rows, tiles)
        object.__setattr__(self, "name", str(name))

    @classmethod
    def of(cls, bag: bags.Bag, name: str) -> Self:
        """Wrap an encoded bag, keeping its counts of lost and blurred tiles for the flag."""
        self = cls.__new__(cls)
        vars(self).update(vars(bag), name=name)
        return self

    @property
    def xy(self) -> np.ndarray | None:
        return self.tiles.xy if self.tiles else None

    @property
    def tile_size(self) -> float | None:
        return self.tiles.size if self.tiles else None

    def __repr__(self) -> str:
        return f"<Bag {self.name}: {len(self):,} × {self.vectors.shape[1]:,}>"


def _numbers(name: str, given: object, dtype: type) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            values: np.ndarray = np.asarray(given).astype(dtype)
    except (TypeError, ValueError, RuntimeError):
        raise wrong(name, given, "it should be an array of numbers") from None
    if not np.isfinite(values).all():
        raise wrong(name, given, "it should hold no NaN or infinity")
    return values
