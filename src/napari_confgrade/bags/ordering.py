"""The order in which a slide's tiles are encoded, so that a grade and its lesions come early."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from napari_confgrade.results.regions import neighbours
from napari_confgrade.slides.tiling import Tiles

Bounds = tuple[float, float, float, float]
"""Left, top, right and bottom, in level-0 pixels."""
OnScreen = Callable[[], Bounds | None]

LARGE = 256  # tiles; a smaller slide is done too soon to need a provisional grade
_COARSE_SHARE, _FEWEST_COARSE = 0.04, 16
_STAGE = 128  # tiles to encode before looking again at what is on screen
# A group holds the neighbours of this many suspicious tiles: one more for every 8 tiles encoded.
_FEWEST_SUSPECTS, _MOST_SUSPECTS, _TILES_PER_SUSPECT = 3, 32, 8
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Priority:
    """Which tiles to encode first in the viewer: those on screen, and those near suspicious ones.

    `suspects` gives the tiles so far that look like part of a lesion, the most suspicious first.
    """

    on_screen: OnScreen
    suspects: Callable[[], np.ndarray]


def coarse_count(tiles: int) -> int:
    """How many of a slide's tiles are encoded before its first provisional grade."""
    return max(round(_COARSE_SHARE * tiles), _FEWEST_COARSE)


def stages(
    tiles: Tiles, priority: Priority | None, due: np.ndarray, done: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the `due` tiles' indices in groups: a sample, then those on screen, then the others.

    With a `priority`, the neighbours of suspicious tiles follow the sample, even if not due. No
    tile comes twice, or is `done` already. Each group is in row order, which is read fastest.
    """
    left = ~done
    if len(tiles) >= LARGE and left.all():
        # Unlike every n-th tile, this sequence cannot fall into step with the rows.
        scattered = np.flatnonzero(due)[(np.arange(due.sum()) * _GOLDEN % 1).argsort()]
        coarse = np.sort(scattered[: coarse_count(len(tiles))])
        left[coarse] = False
        yield coarse
    near = neighbours(tiles) if priority and len(tiles) >= LARGE else None
    while (left & due).any():
        chosen = np.flatnonzero(left & due)
        if priority and near is not None:
            seen = left & in_view(tiles, priority.on_screen())
            wanted = seen if (seen & due).any() else left
            around = near[priority.suspects()]
            is_new = wanted[around] & (around >= 0)
            count = np.clip((~left).sum() // _TILES_PER_SUSPECT, _FEWEST_SUSPECTS, _MOST_SUSPECTS)
            first = np.flatnonzero(is_new.any(axis=1))[:count]
            chosen = np.unique(around[first][is_new[first]])
            chosen = chosen if len(chosen) else np.flatnonzero(wanted & due)[:_STAGE]
        left[chosen] = False
        yield chosen


def in_view(tiles: Tiles, bounds: Bounds | None) -> np.ndarray:
    """A mask of the tiles that overlap `bounds`. With no bounds, none does."""
    if bounds is None:
        return np.zeros(len(tiles), bool)
    across, down = ((tiles.xy + tiles.size > bounds[:2]) & (tiles.xy < bounds[2:])).T
    return across & down
