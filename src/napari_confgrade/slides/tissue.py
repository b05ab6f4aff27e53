"""The tissue mask of a slide, which leaves out ink, coverslip edges and black fill."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.chunks import Box, Pixels, read_ahead
from napari_confgrade.slides.ink import MAX_GRAIN, Mask, find_ink, grain, roughness, share
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.units import Level0Pixels, Mpp

MASK_MPP = 8.0
MAX_MASK_PIXELS = 4_000_000
_SPECK_UM2 = 2_500
_HOLE_UM2 = 10_000
_DUST_UM2 = 10_000
_GAP_UM = 24
_CLOSE_MPP, _CLOSE_PX = 4.0, 16
_DEFAULT_GLASS = 245
_BLACK = 10  # darker than any stain or ink
_BLOCK_PX = 2048
_SMALLEST_RETRY_PX = 128
_MAX_FAILED_READS = 2000


@dataclass(frozen=True)
class Tissue:
    """A slide's tissue `mask`, whose pixels each span `downsample` level-0 pixels.

    `excluded` masks the ink and edges that were left out, and `unread` what could not be read.
    """

    mask: Mask
    downsample: float
    excluded: Mask
    unread: Mask
    area_mm2: float
    excluded_mm2: float


def find_tissue(slide: Slide, mpp: float, *, sensitivity: float = 0.5) -> Tissue:
    """Mask what is darker and more coloured than the glass. Raise `sensitivity` for paler stain.

    Raises SlideError for a slide that is not brightfield colour or cannot be read.
    """
    check_colour(slide)
    downsample = max(MASK_MPP / mpp, math.sqrt(slide.width * slide.height / MAX_MASK_PIXELS), 1)
    rgba, unread = _read_overview(slide, downsample)
    overview, scanned = rgba[..., :3], rgba[..., 3] >= 128
    pixel_um = Mpp(downsample * mpp)
    colours = np.moveaxis(overview, 2, 0).astype(np.int16, order="C")
    rough = roughness(colours)
    seen = np.stack([plane[scanned] for plane in colours])
    _check_brightfield(slide, seen, rough[scanned])
    _check_colour_coding(slide, seen)
    filled = black_fill(overview, side=3)

    # From here on the glass is white, whatever the lamp and the scanner made of it.
    glass = _glass_colour(colours, scanned & ~filled & (rough < 2.5))
    colours = (colours * (255 / glass[:, None, None])).astype(np.int16)
    darkness, chroma = 255 - colours.min(axis=0), np.ptp(colours, axis=0)
    strictness = 3 ** (1 - 2 * sensitivity)
    darker = scanned & (darkness > 12 * strictness)
    stained = darker & (chroma > np.clip(darkness / 8, 5 * min(strictness, 1), 8))

    def has_cells(x: int, y: int) -> bool:
        across, down = Level0Pixels((x + 0.5) * downsample), Level0Pixels((y + 0.5) * downsample)
        return _has_cells(slide, Mpp(mpp), across, down)

    ink = find_ink(colours, darker, pixel_um, has_cells)
    stained &= ~ink
    # Grey is tissue only among stain. On its own it is an edge, a shadow, a bubble or dust.
    near = 2 * max(round(2 * _GAP_UM / pixel_um), 1) + 1
    among_stain = share(stained, near) > 0.3 * share(darker & ~ink, near)
    mask = _tidy(darker & ~ink & among_stain, pixel_um) & scanned & ~ink
    grey = scanned & (darkness > 40) & ~among_stain & ~mask
    excluded = darker & ~filled & (ink | _without_small(grey, _DUST_UM2 / pixel_um**2))
    area, excluded_area = (float(each.sum() * (pixel_um / 1000) ** 2) for each in (mask, excluded))
    return Tissue(mask, downsample, excluded, unread, area, excluded_area)


def _read_overview(slide: Slide, downsample: float) -> tuple[Pixels, Mask]:
    """The whole slide as RGBA, shrunk by `downsample`, and a mask of what could not be read.

    A block that fails is tried again in quarters, and at last from finer levels.
    """
    width, height = (max(round(side / downsample), 1) for side in (slide.width, slide.height))
    whole = Box(0, 0, width, height)
    rgba = np.zeros((height, width, 4), np.uint8)
    unread = np.zeros((height, width), bool)
    failures: list[str] = []

    def fill(box: Box, level: int) -> None:
        factor = downsample / slide.levels[level].downsample
        try:
            rgba[box.slices()] = _shrink(slide, level, box, factor)
            return
        except SlideError as error:
            failures.append(error.message)
            if len(failures) > _MAX_FAILED_READS or slide.closed:
                raise
        longest = max(box.width, box.height)
        if longest > 1 and longest * factor > _SMALLEST_RETRY_PX:
            half = math.ceil(longest / 2)
            for cell in Box(0, 0, box.width, box.height).cells(half, half):
                fill(Box(box.x + cell.x, box.y + cell.y, half, half).overlap(box), level)
        elif level:
            fill(box, level - 1)
        else:
            unread[box.slices()] = True

    level = slide.level_for(1.5 * downsample)
    side = max(int(_BLOCK_PX * slide.levels[level].downsample / downsample), 1)
    for _ in read_ahead(lambda cell: fill(cell.overlap(whole), level), whole.cells(side, side)):
        pass
    if unread.all():
        raise SlideError(failures[0])
    return rgba, unread


def _shrink(slide: Slide, level: int, box: Box, factor: float) -> Pixels:
    about = slide.levels[level]
    x, y = min(round(box.x * factor), about.width - 1), min(round(box.y * factor), about.height - 1)
    right, bottom = round((box.x + box.width) * factor), round((box.y + box.height) * factor)
    region = Box(x, y, max(right - x, 1), max(bottom - y, 1)).overlap(about.box)
    image = Image.fromarray(slide.read_scanned(level, region))
    return np.asarray(image.resize(box[2:], Image.Resampling.BOX, reducing_gap=4).convert("RGBA"))


def brightest(pixels: Pixels) -> Pixels:
    """Each RGB pixel's highest channel value: `pixels.max(axis=-1)`, but many times faster."""
    return np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])


def black_fill(pixels: Pixels, side: int) -> Mask:
    """A mask of black patches at least `side` px wide, which converters put in unscanned areas."""
    black = brightest(pixels) < _BLACK
    if not black.any():
        return black
    cores = ndimage.minimum_filter(black, side)
    return ndimage.maximum_filter(cores, side + 2 * (side // 2))  # with their blurred edges


def check_colour(slide: Slide) -> None:
    """Raise SlideError if the slide's reader reports a fluorescence or greyscale image."""
    if not slide.rgb:
        raise _not_brightfield(slide, "a fluorescence or greyscale image")


def _not_brightfield(slide: Slide, kind: str) -> SlideError:
    return SlideError(
        f"{slide.name} is {kind}, which can be viewed but not graded: "
        "use a colour brightfield scan.",
        "not_brightfield",
    )


def _check_brightfield(slide: Slide, colours: Pixels, rough: Pixels) -> None:
    weakest, strongest = colours.min(axis=0), colours.max(axis=0)
    if not weakest.size:
        return
    # Converters fill unscanned areas with black too, but then the rest is light.
    lit = strongest > 3
    red, green, blue = colours
    ground = (weakest < 30) & (np.minimum(red, blue) < green + 15)  # dense H&E is dark, but purple
    if ground.mean() > 0.5 and (weakest[lit] > 80).sum() < 0.25 * lit.sum():
        raise _not_brightfield(slide, "light on a dark ground, like a fluorescence image")
    textured = (rough > 2) & (weakest > 40) & (weakest < weakest.max() - 25)
    marked = lit & (weakest < weakest.max() - 25)
    if (strongest - weakest).max() <= 2 and textured.sum() > 0.4 * marked.sum():
        raise _not_brightfield(slide, "a greyscale image")


def _check_colour_coding(slide: Slide, colours: Pixels) -> None:
    """Raise SlideError if the glass is salmon or magenta, as when RGB and YCbCr are mixed up."""
    red, green, blue = colours
    salmon = (red > 215) & (abs(green - 128) < 5) & (abs(blue - 128) < 5)
    magenta = (red > 251) & (blue > 251) & (abs(green - 122) < 12)
    if red.size and max(salmon.mean(), magenta.mean()) > 0.2:
        raise SlideError(
            f"{slide.name} has false colours, as its header names another colour space (RGB or "
            "YCbCr) than its tiles have: convert it again from the scanner's own file."
        )


def _has_cells(slide: Slide, mpp: Mpp, x: Level0Pixels, y: Level0Pixels) -> bool:
    """Whether the slide at (x, y) has the texture of cells when read at about 4 µm/px."""
    level = slide.level_for(_CLOSE_MPP / mpp)
    downsample = slide.levels[level].downsample
    factor = max(round(_CLOSE_MPP / mpp / downsample), 1)
    side = _CLOSE_PX * factor
    left, top = (round(centre / downsample - side / 2) for centre in (x, y))
    try:
        close = Image.fromarray(slide.read(level, left, top, side, side)).reduce(factor)
    except SlideError:
        return True  # as tissue, it will be counted as lost
    return bool(np.median(grain(np.moveaxis(np.asarray(close), 2, 0))) > MAX_GRAIN)


def _glass_colour(colours: Pixels, smooth: Mask) -> Pixels:
    """Estimate the RGB of bare glass, from the brightest smooth pixels with a neutral colour."""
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
    palest = found[:, brightness > np.percentile(brightness, 90) - 10]
    return np.median(palest, axis=1).astype(np.float32)


def _tidy(mask: Mask, pixel_um: Mpp) -> Mask:
    """Close narrow gaps in a mask, fill lumens and fat cells, and drop specks."""
    size = round(_GAP_UM / pixel_um) | 1
    mask = ndimage.minimum_filter(ndimage.maximum_filter(mask, size), size)
    mask = ~_without_small(~mask, _HOLE_UM2 / pixel_um**2)
    return _without_small(mask, _SPECK_UM2 / pixel_um**2)


def _without_small(mask: Mask, area: float) -> Mask:
    labels, _ = ndimage.label(mask)
    # The second bound spares an image that is itself hardly larger than a speck.
    return mask & (np.bincount(labels.ravel()) >= min(area, mask.size / 4))[labels]
