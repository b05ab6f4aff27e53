"""The order in which a slide's tiles are encoded, so that a provisional grade comes early."""

from collections.abc import Callable, Iterator

import numpy as np

from napari_confgrade.slides.tiling import Tiles

Bounds = tuple[float, float, float, float]
"""Left, top, right and bottom, in level-0 pixels."""
OnScreen = Callable[[], Bounds | None]

LARGE = 256  # tiles; a smaller slide is done too soon to need a provisional grade
_COARSE_SHARE, _FEWEST_COARSE = 0.04, 16
_STAGE = 192  # tiles to encode before checking again what is on screen
_GOLDEN = (5**0.5 - 1) / 2


def coarse_count(tiles: int) -> int:
    """How many of a slide's tiles are encoded before its first provisional grade."""
    return max(round(_COARSE_SHARE * tiles), _FEWEST_COARSE)


def stages(tiles: Tiles, on_screen: OnScreen | None) -> Iterator[np.ndarray]:
    """Yield tile indices in groups: a sample of the slide, then tiles on screen, then the rest.

    Each tile comes once. Each group is in row order, in which files are read fastest.
    """
    left = np.ones(len(tiles), bool)
    if len(tiles) >= LARGE:
        # Unlike every n-th tile, this sequence cannot fall into step with the rows.
        scattered = (np.arange(len(tiles)) * _GOLDEN % 1).argsort()
        coarse = np.sort(scattered[: coarse_count(len(tiles))])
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
