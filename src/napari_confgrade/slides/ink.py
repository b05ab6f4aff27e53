"""Finding marker pen in a low-resolution image of a slide, whose glass has been made white.

Ink is one dye, and lies on the coverslip, out of focus. Tissue is a mix of stains, with cells.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_confgrade.slides.chunks import Pixels
from napari_confgrade.slides.units import Mpp

Mask = NDArray[np.bool_]

MAX_GRAIN = 2.0  # in grey levels; stained cells have 4 or more at 8 µm/px
_EVEN_GRAIN = 0.8
_REACH_UM = 100
_MIN_CORE_UM2 = 10_000
_MAX_WIDTH_UM = 3_000
_MAX_CORES = 12
_FAINT = 0.2  # optical density
_SAME_HUE = np.cos(np.radians(10))


def find_ink(
    colours: Pixels, darker: Mask, pixel_um: Mpp, has_cells: Callable[[int, int], bool]
) -> Mask:
    """A mask of the ink in a (3, height, width) image, among the pixels `darker` than glass.

    `has_cells(x, y)` says whether the slide shows cells at a pixel, at a higher magnification.
    """
    window = 2 * max(round(_REACH_UM / pixel_um), 2) + 1
    ink = _green_blue_black_ink(colours, darker, window)
    texture = grain(colours)
    even = ndimage.minimum_filter(np.ptp(colours, axis=0) > 50, 5) & (texture < _EVEN_GRAIN)
    density = -np.log(colours.clip(8, 255).astype(np.float32) / 255)
    cores, _ = ndimage.label(even & ~ink & ~_like_eosin(density))
    sizes = np.bincount(cores.ravel())[1:]
    for number in np.argsort(-sizes)[:_MAX_CORES]:
        if sizes[number] < max(_MIN_CORE_UM2 / pixel_um**2, 25):
            break
        core = cores == number + 1
        rows, columns = np.nonzero(core)
        places = np.linspace(0, len(rows), 5, dtype=int)[1:-1]
        if ink[core].mean() > 0.5 or all(has_cells(columns[n], rows[n]) for n in places):
            continue
        ink |= _strokes(density, core, darker & ~ink, texture, window, pixel_um)
    return ink


def grain(colours: Pixels) -> Pixels:
    """A map of fine texture, in each pixel's smoothest direction: high in cells, low in ink."""
    grey = colours.mean(axis=0, dtype=np.float32)
    padded = np.pad(grey, 1, mode="edge")
    least = np.full_like(grey, np.inf)
    for down, across in (0, 1), (1, 0), (1, 1), (1, -1):
        neighbours = sum(np.roll(padded, (side * down, side * across), (0, 1)) for side in (1, -1))
        bend = np.abs(np.asarray(neighbours)[1:-1, 1:-1] / 2 - grey)
        np.minimum(least, ndimage.uniform_filter(bend, 5), out=least)
    return least


def roughness(colours: Pixels) -> Pixels:
    """The standard deviation of the grey in each pixel's 3 × 3 neighbourhood."""
    grey = colours.mean(axis=0, dtype=np.float32)
    variance = ndimage.uniform_filter(grey**2, 3) - ndimage.uniform_filter(grey, 3) ** 2
    return np.sqrt(variance.clip(0))


def share(mask: Mask, window: int) -> Pixels:
    """For each pixel, the share of the `window` × `window` square around it that is in `mask`."""
    return ndimage.uniform_filter(mask.astype(np.float32), window).round(4)


def _green_blue_black_ink(colours: Pixels, darker: Mask, window: int) -> Mask:
    """A mask of green, blue and black ink: areas of those colours too smooth to be cells."""
    red, green, blue = colours
    # Haematoxylin can be as blue or as dark as ink, so those colours have to be smoother.
    greenish = green > red + 25
    bluish = (blue > red + 40) & (green > red - 15)
    blackish = (colours.max(axis=0) < 110) & (np.ptp(colours, axis=0) < 30)
    inky = darker & (greenish | bluish | blackish)
    inside = ndimage.minimum_filter(inky, 5)
    if not inside.any():
        return inside
    even = inside & (roughness(colours) < np.where(greenish, 8, 3.5))
    cores = even & (share(even, window) > np.maximum(0.4 * share(inside, window), 0.03))
    # Only green is followed beyond the cores: blue would lead into the tissue that it touches.
    followed = ndimage.binary_propagation(cores, mask=darker & greenish)
    return ndimage.maximum_filter(followed | (inky & ndimage.maximum_filter(cores, 9)), 5)


def _like_eosin(density: Pixels) -> Mask:
    """A mask of eosin-pink pixels, so that smooth colloid and mucus are not taken for ink."""
    red, green, blue = density
    return (red < 0.3) & (red < 0.4 * green) & (blue < 0.66 * green)


def _strokes(
    density: Pixels, core: Mask, darker: Mask, texture: Pixels, window: int, pixel_um: Mpp
) -> Mask:
    """Grow a smooth patch, `core`, into a mask of all pen strokes of its colour, even on tissue."""
    dye = _hue(density[:, core])
    strength = np.linalg.norm(density, axis=0)
    coloured = darker & (strength > _FAINT)
    pure = coloured & (np.tensordot(dye, density, 1) > _SAME_HUE * strength)
    in_tissue = share(coloured & ~pure, window) > 0.2 * share(coloured, window)
    patches, _ = ndimage.label(pure & ~in_tissue)
    own = np.bincount(patches[core]).argmax()
    stroke = patches == own
    wide = ndimage.minimum_filter(stroke, round(_MAX_WIDTH_UM / pixel_um) + 1, mode="nearest")
    # Tissue has an even spot here and there, and a stroke has many.
    if not own or wide.any() or (texture[stroke] < _EVEN_GRAIN).mean() < 0.1:
        return np.zeros_like(stroke)
    rims = np.where(patches, 0, ndimage.maximum_filter(patches, window))
    on_glass = _mostly(~coloured, rims, patches.max())
    smooth = _mostly(texture < 2 * MAX_GRAIN, patches, patches.max())
    ink = stroke | ((patches > 0) & (on_glass & smooth)[patches])
    tissue = coloured & ~ndimage.maximum_filter(ink, window)
    if tissue.any():
        # Optical densities add up, so ink on tissue shows as far more of the dye than is usual.
        unmixing = np.linalg.pinv(np.column_stack([dye, _hue(density[:, tissue])]), rcond=0.05)
        amount = ndimage.uniform_filter(np.tensordot(unmixing[0], density, 1), window // 3 | 1)
        usual, high = np.percentile(amount[tissue], [50, 75])
        covered = amount > usual + max(4 * (high - usual), _FAINT)
        streaks = ndimage.maximum_filter(ink | covered, window)
        ink |= covered & ndimage.binary_propagation(ndimage.minimum_filter(ink, 3), mask=streaks)
    return ndimage.maximum_filter(ink, 3)


def _hue(densities: Pixels) -> Pixels:
    typical = np.median(densities, axis=1)
    return typical / np.linalg.norm(typical)


def _mostly(mask: Mask, labels: Pixels, count: int) -> Mask:
    """For each label from 0 to `count`, whether `mask` holds most of its pixels."""
    return np.bincount(labels.ravel(), mask.ravel() - 0.5, count + 1) > 0
