"""Where the tissue is, and what only looks like it: ink, coverslip edges and black fill."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.chunks import Pixels
from napari_confgrade.slides.overview import read_overview
from napari_confgrade.slides.slide import Slide

Mask = NDArray[np.bool_]

MASK_MPP = 8.0
MAX_MASK_PIXELS = 4_000_000
_SPECK_UM2 = 2_500
_HOLE_UM2 = 10_000
_GAP_UM = 24
_INK_REACH_UM = 100
_DEFAULT_GLASS = 245


@dataclass(frozen=True)
class Tissue:
    """Masks whose pixels each span `downsample` level-0 pixels, from the slide's corner.

    `excluded` is what was darker than glass and left out. `unread` could not be read at all.
    """

    mask: Mask
    downsample: float
    excluded: Mask
    unread: Mask
    area_mm2: float
    excluded_mm2: float


def find_tissue(slide: Slide, mpp: float, *, sensitivity: float = 0.5) -> Tissue:
    """What is stained, judged against the slide's own glass; `sensitivity` finds paler stain.

    Raises SlideError for a slide that is not brightfield colour or cannot be read.
    """
    check_colour(slide)
    downsample = max(MASK_MPP / mpp, math.sqrt(slide.width * slide.height / MAX_MASK_PIXELS), 1)
    overview = read_overview(slide, downsample)
    pixel_um = downsample * mpp
    colours = np.moveaxis(overview.pixels, 2, 0).astype(np.int16, order="C")
    roughness = _roughness(colours.mean(axis=0, dtype=np.float32))
    scanned = overview.scanned
    _check_brightfield(slide, colours, scanned, roughness)

    # From here on the glass is white, whatever the lamp and the scanner made of it.
    glass = _glass(colours, scanned & (roughness < 2.5))
    colours = (colours * (255 / glass[:, None, None])).astype(np.int16)
    darkness, chroma = 255 - colours.min(axis=0), np.ptp(colours, axis=0)
    strictness = 3 ** (1 - 2 * sensitivity)
    darker = scanned & (darkness > 12 * strictness)
    stained = darker & (chroma > np.clip(darkness / 8, 5 * min(strictness, 1), 8))

    def pixels(micrometres: float) -> int:
        return max(round(micrometres / pixel_um), 1)

    ink = _ink(colours, darker, roughness, pixels(_INK_REACH_UM))
    stained &= ~ink
    # Grey is tissue only among stain. On its own it is an edge, a shadow, a bubble or dust.
    near = 2 * pixels(2 * _GAP_UM) + 1
    among_stain = _share(stained, near) > 0.3 * _share(darker & ~ink, near)
    mask = _tidy(darker & ~ink & among_stain, pixel_um, pixels(_GAP_UM)) & scanned & ~ink
    excluded = ink | (scanned & (darkness > 40) & ~among_stain & ~mask)
    excluded &= darker
    area, excluded_area = (float(each.sum() * (pixel_um / 1000) ** 2) for each in (mask, excluded))
    return Tissue(mask, downsample, excluded, overview.unread, area, excluded_area)


def check_colour(slide: Slide) -> None:
    """Raise SlideError unless the header says that the slide is in ordinary colour."""
    if not slide.rgb:
        raise _not_brightfield(slide, "a fluorescence or greyscale image")


def _not_brightfield(slide: Slide, kind: str) -> SlideError:
    return SlideError(
        f"{slide.name} is {kind}, which can be viewed but not graded: "
        "use a colour brightfield scan.",
        "not_brightfield",
    )


def _check_brightfield(slide: Slide, colours: Pixels, scanned: Mask, roughness: Pixels) -> None:
    weakest, strongest = colours.min(axis=0)[scanned], colours.max(axis=0)[scanned]
    if not weakest.size:
        return
    # Converters fill unscanned areas with black too, but then the rest is light.
    lit = strongest > 3
    if (weakest < 30).mean() > 0.5 and (weakest[lit] > 80).sum() < 0.25 * lit.sum():
        raise _not_brightfield(slide, "light on a dark ground, like a fluorescence image")
    textured = (roughness[scanned] > 2) & (weakest > 40) & (weakest < weakest.max() - 25)
    marked = lit & (weakest < weakest.max() - 25)
    if (strongest - weakest).max() <= 2 and textured.sum() > 0.4 * marked.sum():
        raise _not_brightfield(slide, "a greyscale image")


def _roughness(grey: Pixels) -> Pixels:
    """The standard deviation of each pixel's 3 × 3 neighbourhood."""
    variance = ndimage.uniform_filter(grey**2, 3) - ndimage.uniform_filter(grey, 3) ** 2
    return np.sqrt(variance.clip(0))


def _glass(colours: Pixels, smooth: Mask) -> Pixels:
    """The colour of the brightest large, even area that is neither pink nor blue."""
    step = max(smooth.shape) // 500 + 1
    found = colours[:, ::step, ::step][:, smooth[::step, ::step]]
    total = smooth[::step, ::step].size
    red, green, blue = found
    tint = np.ptp(found, axis=0)
    clear = (found.min(axis=0) > 140) & (tint < 45) & (blue - red < 15)
    clear &= green >= np.minimum(red, blue) - 8
    # Pure white may be padding around greyer or yellower glass.
    greyer = clear & ((tint <= 10) | (2 * green >= red + blue)) & (found.min(axis=0) < 253)
    found = found[:, greyer if greyer.sum() > 0.1 * total else clear]
    if found.shape[1] < 0.01 * total:
        return np.full(3, _DEFAULT_GLASS, np.float32)
    brightness = found.mean(axis=0)
    brightest = found[:, brightness > np.percentile(brightness, 90) - 10]
    return np.median(brightest, axis=1).astype(np.float32)


def _ink(colours: Pixels, darker: Mask, roughness: Pixels, reach: int) -> Mask:
    """Green, blue and black that is too even to be cells, with its blurred rim."""
    red, green, blue = colours
    # Haematoxylin can be as blue or as dark as ink, so those colours have to be smoother.
    greenish = green > red + 25
    bluish = (blue > red + 40) & (green > red - 15)
    blackish = (colours.max(axis=0) < 110) & (np.ptp(colours, axis=0) < 30)
    inky = darker & (greenish | bluish | blackish)
    inside = ndimage.minimum_filter(inky, 5)
    even = inside & (roughness < np.where(greenish, 8, 3.5))
    if not even.any():
        return even
    window = 2 * reach + 1
    cores = even & (_share(even, window) > np.maximum(0.4 * _share(inside, window), 0.03))
    # Only green is followed beyond the cores: blue would lead into the tissue that it touches.
    followed = darker & greenish & ndimage.maximum_filter(cores, window)
    return ndimage.maximum_filter(followed | (inky & ndimage.maximum_filter(cores, 9)), 5)


def _share(mask: Mask, window: int) -> Pixels:
    return ndimage.uniform_filter(mask.astype(np.float32), window).round(4)


def _tidy(mask: Mask, pixel_um: float, gap: int) -> Mask:
    """Join what belongs together, fill lumens and fat cells, and drop specks."""
    size = gap | 1
    mask = ndimage.minimum_filter(ndimage.maximum_filter(mask, size), size)
    mask = ~_without_small(~mask, _HOLE_UM2 / pixel_um**2)
    return _without_small(mask, _SPECK_UM2 / pixel_um**2)


def _without_small(mask: Mask, area: float) -> Mask:
    labels, _ = ndimage.label(mask)
    # The second bound spares an image that is itself hardly larger than a speck.
    return mask & (np.bincount(labels.ravel()) >= min(area, mask.size / 4))[labels]
