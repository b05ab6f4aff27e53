"""Rendering a synthetic fragment as maps of stain, in seamless blocks at any pixel size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageDraw
from scipy import fft, ndimage

from napari_confgrade.demo.anatomy import Anatomy
from napari_confgrade.demo.cells import Cells
from napari_confgrade.demo.fields import enlarge, mix, noise, ramp

_BODY_REACH = 1.35  # a cell's polygon ends within this many of its radii
_MAX_DENT = 0.15
_MAX_RADIUS_UM = 60
# All slides share two repeating textures: chromatin grain and collagen fibres.
_TEXELS_PER_UM = 3
_MEAN_SHADE = 120
_GRAIN_TEXELS, _FIBRE_TEXELS = 512, 1024  # powers of two, so that a bit mask wraps around


@dataclass(frozen=True)
class Window:
    """A block of pixels to render. `xs` and `ys` are their centres, in µm within the fragment."""

    xs: np.ndarray
    ys: np.ndarray
    mpp: float

    @property
    def edge(self) -> float:
        """How many micrometres a sharp edge spreads to either side."""
        return 1.7 * _softness(self.mpp)

    def canvas(self, value: float) -> np.ndarray:
        return np.full((len(self.ys), len(self.xs)), value, np.float32)

    def cover(self, inside: np.ndarray) -> np.ndarray:
        """Antialias a shape: turn the signed distance to its edge, in µm, into coverage of 0–1."""
        return ramp(inside, -self.edge, self.edge)


def underpaint(rng: np.random.Generator, anatomy: Anatomy) -> np.ndarray:
    """The low-resolution maps that `paint` starts from: distances to edges, and amounts of dye."""
    shape = anatomy.tissue.shape
    pearl = ramp(anatomy.pearl, -12, 2)
    crust = ramp(anatomy.below, rng.uniform(14, 34), 4) * (1 - 0.5 * anatomy.immature)
    keratin = np.maximum(pearl, crust)
    pale = ramp(anatomy.height, 0.3, 0.7) * (1 - anatomy.invasive)
    basophilia = mix(mix(0.19, 0.09, pale), 0.32, anatomy.immature) * (1 - 0.65 * keratin)
    cytoplasm = mix(0.34, 0.29, pale) + 0.12 * anatomy.invasive * (1 - anatomy.immature)
    cytoplasm += 0.24 * keratin + 0.02 * noise(rng, shape, 70)

    wall = ramp(anatomy.lumen, -11, -3)
    loose = np.maximum(0.7 * ramp(anatomy.epithelium, -130, -10), anatomy.inflamed)
    collagen = mix(0.46, 0.3, loose) * np.exp(0.15 * noise(rng, shape, 130))
    collagen *= 1 + 0.1 * noise(rng, shape, 30) + 0.35 * wall
    ground = 0.05 + 0.1 * anatomy.inflamed + 0.05 * anatomy.invasive + 0.04 * wall
    # Keratin borrows the collagen's streaks, laid along the surface or around a pearl.
    inner = anatomy.epithelium > 8
    around_pearl = anatomy.pearl + 1.2 * noise(rng, shape, 14)
    layers = np.where(anatomy.pearl > -20, around_pearl, anatomy.below)
    patches = ramp(noise(rng, shape, 70), 0.1, 0.9)
    crossed = np.maximum(patches, 0.6 * ramp(anatomy.epithelium, -70, -20))
    return np.array(
        [
            np.minimum(anatomy.tissue, -anatomy.lumen),
            anatomy.tissue,
            anatomy.epithelium,
            np.where(inner, 0.6 * anatomy.fibres[0], anatomy.fibres[0]),
            np.where(inner, layers, anatomy.fibres[1]),
            crossed * ~inner,
            collagen,
            ground,
            cytoplasm,
            basophilia,
            keratin,
        ],
        dtype=np.float32,
    )


def paint(fields: np.ndarray, cells: Cells, window: Window) -> np.ndarray:
    """Render a window as four maps: of chromatin, basophilic cytoplasm, protein and blood."""
    maps = enlarge(fields, window.xs, window.ys)
    solid, tissue, epithelium, along, across, crossed, *tones = maps
    collagen, ground, cytoplasm, basophilia, keratin = tones
    grain = _grain(window.xs, window.ys, window.mpp)
    fibres = mix(
        _fibres(along, across, window.mpp),
        _fibres(along + across, 0.8 * (across - along), window.mpp),
        crossed,
    )
    protein, blue = collagen * fibres, ground * (0.4 + 0.6 * fibres)
    if epithelium.max() > -window.edge:
        lining = window.cover(epithelium)
        border, tone = _polygons(cells.bodies, window)
        body = (1 + 0.09 * tone) * (1 - np.minimum(_spots(cells.halos, window), 0.92))
        body = mix(body + 0.36 * border, fibres, 0.6 * keratin)
        protein = mix(protein, cytoplasm * body, lining)
        blue = mix(blue, basophilia * body + 0.04 * border, lining)

    nuclei = np.minimum(_spots(cells.nuclei, window), 1.6) * window.cover(tissue + 1)
    matter = window.cover(solid + 0.4 * grain) * (1 + 0.16 * grain)
    blood = np.minimum(_spots(cells.red_cells, window), 1.4) * window.cover(tissue + 7)
    return np.stack([nuclei * (1 + 0.3 * grain), blue * matter, protein * matter, blood])


def _spots(ellipses: np.ndarray, window: Window) -> np.ndarray:
    """Draw ellipses, such as nuclei, into a map of the window. Overlapping tones add up."""
    column, pixel, u, v = _rasterise(ellipses, window, reach=1 + _MAX_DENT)
    uu, vv = u * u, v * v
    square = uu + vv + 1e-6
    radius = np.sqrt(square)
    lobes = np.clip(column("dent"), -_MAX_DENT, _MAX_DENT) * u * (uu - 3 * vv) / (square * radius)
    slope = np.sqrt((uu / column("long") ** 2 + vv / column("short") ** 2 + 1e-7) / square)
    tone = column("tone") * (1 - column("hollow") * np.maximum(1 - 1.3 * square, 0))
    canvas = window.canvas(0)
    np.add.at(canvas.ravel(), pixel, tone * window.cover((1 + lobes - radius) / slope))
    return canvas


def _polygons(bodies: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Draw cells as Voronoi polygons. Returns a map of their borders, and one of their tones."""
    column, pixel, u, v = _rasterise(bodies, window, reach=_BODY_REACH)
    distance = np.sqrt(u * u + v * v)
    nearest, second, tone = window.canvas(_BODY_REACH), window.canvas(9), window.canvas(0)
    np.minimum.at(nearest.ravel(), pixel, distance)
    own = np.flatnonzero(distance == nearest.take(pixel))
    tone.put(pixel[own], column("tone")[own])
    distance[own] = 9
    np.minimum.at(second.ravel(), pixel, distance)
    # Blur widens a border and thins its dye. A radius is about 9 µm, and both cells recede.
    width = float(np.hypot(0.3, _softness(window.mpp)))
    return ramp((second - nearest) * 4.5, 2.4 * width, 0) * (0.45 / width), tone


def _rasterise(
    ellipses: np.ndarray, window: Window, *, reach: float
) -> tuple[Callable[[str], np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
    """List the window's pixels within `reach` radii of each ellipse, one run of a row at a time.

    Returns a function that gives an ELLIPSE field for each listed pixel, the pixels' flat indices,
    and their two coordinates in the frame where the ellipse is the unit circle.
    """
    xs, ys, mpp = window.xs, window.ys, window.mpp
    table = ellipses
    for name, axis in (("y", ys), ("x", xs)):
        low, high = float(axis[0] - _MAX_RADIUS_UM), float(axis[-1] + _MAX_RADIUS_UM)
        table = table.compress((table[name] > low) & (table[name] < high))
    x, y = (table["x"] - xs[0]) / mpp, (table["y"] - ys[0]) / mpp
    cos, sin = np.cos(table["angle"]), np.sin(table["angle"])
    long, short = ((reach * table[axis] + window.edge) / mpp for axis in ("long", "short"))
    height = np.hypot(long * sin, short * cos)
    rows, heights = _runs(y, height, len(ys))
    owner = np.repeat(np.arange(len(table)), heights)
    dy = rows - y[owner]
    middle = x[owner] + dy * ((long**2 - short**2) * sin * cos / height**2)[owner]
    chord = (long * short / height)[owner] * np.sqrt(np.maximum(1 - (dy / height[owner]) ** 2, 0))
    columns, widths = _runs(middle, chord, len(xs))
    areas = np.bincount(owner, widths, len(table)).astype(int)

    def spread(values: np.ndarray) -> np.ndarray:
        return np.repeat(values.astype(np.float32), areas)

    dx, dy = columns.astype(np.float32) - spread(x), np.repeat(dy.astype(np.float32), widths)
    u = dx * spread(mpp * cos / table["long"]) + dy * spread(mpp * sin / table["long"])
    v = dy * spread(mpp * cos / table["short"]) - dx * spread(mpp * sin / table["short"])
    return lambda name: spread(table[name]), columns + np.repeat(rows * len(xs), widths), u, v


def _runs(middle: np.ndarray, half: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The integers in each range `middle` ± `half`, within [0, limit), joined; and their counts."""
    first, stop = np.clip(np.ceil([middle - half, middle + half]), 0, limit).astype(int)
    counts = stop - first
    return np.repeat(stop - np.cumsum(counts), counts) + np.arange(counts.sum()), counts


def _softness(mpp: float) -> float:
    """The blur of the lens and the pixel together, as a standard deviation in micrometres."""
    return math.hypot(0.22, 0.29 * mpp)


def _grain(xs: np.ndarray, ys: np.ndarray, mpp: float) -> np.ndarray:
    """The chromatin texture, a noise with mean 0, at the grid of `xs` and `ys` in micrometres."""
    return _grain_texture(mpp)[_texel(ys, _GRAIN_TEXELS)].take(_texel(xs, _GRAIN_TEXELS), axis=1)


def _fibres(along: np.ndarray, across: np.ndarray, mpp: float) -> np.ndarray:
    """The collagen texture, with mean 1, at positions in µm along and across its fibres."""
    index = _texel(across, _FIBRE_TEXELS) * _FIBRE_TEXELS + _texel(along, _FIBRE_TEXELS)
    return _fibre_texture(mpp).take(index, mode="clip") * np.float32(1 / _MEAN_SHADE)


def _texel(position: np.ndarray, count: int) -> np.ndarray:
    return (position * _TEXELS_PER_UM).astype(np.int32) & (count - 1)


def _blurred(texture: np.ndarray, sigma_um: float) -> np.ndarray:
    sigma = sigma_um * _TEXELS_PER_UM
    spectrum = ndimage.fourier_gaussian(fft.rfft2(texture), sigma, n=len(texture))
    return fft.irfft2(spectrum).astype(np.float32)


@lru_cache(maxsize=4)
def _grain_texture(mpp: float) -> np.ndarray:
    white = np.random.default_rng(0).standard_normal((_GRAIN_TEXELS, _GRAIN_TEXELS))
    return _blurred(2.6 * _blurred(white, 0.3) + 4 * _blurred(white, 1.1), _softness(mpp))


@lru_cache(maxsize=4)
def _fibre_texture(mpp: float) -> np.ndarray:
    """The collagen texture, blurred for a pixel size. As bytes, it fits in the CPU's cache."""
    texture = _blurred(_bundles(), _softness(mpp))
    return np.clip(texture * (_MEAN_SHADE / texture.mean()), 0, 255).astype(np.uint8)


@cache
def _bundles() -> np.ndarray:
    rng = np.random.default_rng(0)
    image = Image.new("F", (_FIBRE_TEXELS, _FIBRE_TEXELS), 0.45)
    pen = ImageDraw.Draw(image)
    for _ in range(1100):
        length, wave, sway, tone = rng.uniform([20, 13, 0.5, 0.72], [75, 34, 2.2, 1.28])
        run = np.linspace(-length / 2, length / 2, 20)
        spine = run + 1j * (sway * np.sin(run * 2 * np.pi / wave) + rng.normal(0, 0.003) * run**2)
        spread = 1j * np.sqrt(1.05 - (2 * run / length) ** 2)
        turn = np.exp(1j * rng.normal(0, 0.3)) * _TEXELS_PER_UM
        centre = complex(*rng.uniform(0, _FIBRE_TEXELS, 2))
        # A bundle is a few fibres side by side; a pale one is the cleft that it shrank from.
        edges = np.cumsum(rng.uniform(0.7, 2, rng.integers(3, 7)))
        shades = tone * rng.uniform(0.72, 1.28, len(edges) - 1)
        shades[0] *= rng.random() ** 2
        lines = centre + turn * (spine + edges[:, None] * spread)
        _draw_wrapped(pen, np.hstack([lines[:-1], lines[1:, ::-1]]), shades)
    return np.asarray(image)


def _draw_wrapped(pen: ImageDraw.ImageDraw, outlines: np.ndarray, shades: np.ndarray) -> None:
    xs, ys = (
        {part.min() // _FIBRE_TEXELS, part.max() // _FIBRE_TEXELS}
        for part in (outlines.real, outlines.imag)
    )
    for x, y in product(xs, ys):
        shifted = (outlines - complex(x, y) * _FIBRE_TEXELS).view(float)
        for corners, shade in zip(shifted.tolist(), shades.tolist(), strict=True):
            pen.polygon(corners, fill=shade)
