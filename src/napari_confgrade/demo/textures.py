"""Fine textures that repeat, blurred to suit a pixel size. Every slide reads the same two."""

import math
from functools import cache, lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageDraw
from scipy import fft, ndimage

_TEXELS_PER_UM = 3
_MEAN_SHADE = 120
_GRAIN_TEXELS, _FIBRE_TEXELS = 512, 1024  # powers of two, so that a bit mask wraps around


def softness(mpp: float) -> float:
    """The blur of the lens and the pixel together, as a standard deviation in micrometres."""
    return math.hypot(0.22, 0.29 * mpp)


def grain(xs: np.ndarray, ys: np.ndarray, mpp: float) -> np.ndarray:
    """Speckle the size of chromatin clumps, around 0, on a grid in micrometres."""
    return _grain(mpp)[_texel(ys, _GRAIN_TEXELS)].take(_texel(xs, _GRAIN_TEXELS), axis=1)


def fibres(along: np.ndarray, across: np.ndarray, mpp: float) -> np.ndarray:
    """Wavy collagen, around 1, at positions in micrometres along and across its bundles."""
    index = _texel(across, _FIBRE_TEXELS) * _FIBRE_TEXELS + _texel(along, _FIBRE_TEXELS)
    return _fibres(mpp).take(index, mode="clip") * np.float32(1 / _MEAN_SHADE)


def _texel(position: np.ndarray, count: int) -> np.ndarray:
    return (position * _TEXELS_PER_UM).astype(np.int32) & (count - 1)


def _blurred(texture: np.ndarray, sigma_um: float) -> np.ndarray:
    spectrum = ndimage.fourier_gaussian(
        fft.rfft2(texture), sigma_um * _TEXELS_PER_UM, n=len(texture)
    )
    return fft.irfft2(spectrum).astype(np.float32)


@lru_cache(maxsize=4)
def _grain(mpp: float) -> np.ndarray:
    white = np.random.default_rng(0).standard_normal((_GRAIN_TEXELS, _GRAIN_TEXELS))
    return _blurred(2.6 * _blurred(white, 0.3) + 4 * _blurred(white, 1.1), softness(mpp))


@lru_cache(maxsize=4)
def _fibres(mpp: float) -> np.ndarray:
    """In bytes, which keeps the texture in the processor's cache while it is read at random."""
    texture = _blurred(_bundles(), softness(mpp))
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
