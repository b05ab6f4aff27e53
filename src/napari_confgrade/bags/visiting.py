"""The order in which a slide's tiles are read, so that an early answer is worth having."""

from collections.abc import Callable, Iterator

import numpy as np

from napari_confgrade.slides.tiling import Tiles

Bounds = tuple[float, float, float, float]
"""Left, top, right and bottom, in level-0 pixels."""
OnScreen = Callable[[], Bounds | None]

LARGE = 256  # tiles: a smaller slide is done too soon to need an early answer
_COARSE_SHARE, _FEWEST_COARSE = 0.04, 16
_STAGE = 192  # tiles that are read before the screen is looked at again
_GOLDEN = (5**0.5 - 1) / 2


def coarse_count(tiles: int) -> int:
    return max(round(_COARSE_SHARE * tiles), _FEWEST_COARSE)


def stages(tiles: Tiles, on_screen: OnScreen | None) -> Iterator[np.ndarray]:
    """Each tile's index once: a few from all over the slide, then those on screen, then the rest.

    Within a stage they go by rows, which is how files are read fastest.
    """
    left = np.ones(len(tiles), bool)
    if len(tiles) >= LARGE:
        # Unlike every n-th tile, this sequence cannot fall into step with the rows.
        coarse = np.sort(
            (np.arange(len(tiles)) * _GOLDEN % 1).argsort()[: coarse_count(len(tiles))]
        )
        left[coarse] = False
        yield coarse
    while left.any():
        chosen = np.flatnonzero(left)
        if on_screen and len(tiles) >= LARGE:
            seen = chosen[_inside(tiles, on_screen())[chosen]]
            chosen = (seen if len(seen) else chosen)[:_STAGE]
        left[chosen] = False
        yield chosen


def _inside(tiles: Tiles, bounds: Bounds | None) -> np.ndarray:
    if bounds is None:
        return np.zeros(len(tiles), bool)
    across, down = ((tiles.xy + tiles.size > bounds[:2]) & (tiles.xy < bounds[2:])).T
    return across & down
