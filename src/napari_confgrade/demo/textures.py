"""Fine textures that repeat, blurred to suit a pixel size. Every slide reads the same two."""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw
from scipy import fft, ndimage

_TEXELS_PER_UM = 3
_GRAIN_TEXELS, _FIBRE_TEXELS = 512, 1024  # powers of two, so that a bit mask wraps around


def softness(mpp: float) -> float:
    """The blur of the lens and the pixel together, as a standard deviation in micrometres."""
    return float(np.hypot(0.22, 0.29 * mpp))


def grain(xs: np.ndarray, ys: np.ndarray, mpp: float) -> np.ndarray:
    """Speckle the size of chromatin clumps, around 0, on a grid in micrometres."""
    return _grain(mpp)[_texel(ys, _GRAIN_TEXELS)].take(_texel(xs, _GRAIN_TEXELS), axis=1)


def fibres(along: np.ndarray, across: np.ndarray, mpp: float) -> np.ndarray:
    """Wavy collagen, around 1, at positions in micrometres along and across its bundles."""
    index = _texel(across, _FIBRE_TEXELS) * _FIBRE_TEXELS + _texel(along, _FIBRE_TEXELS)
    return _fibres(mpp).take(index)


def _texel(position: np.ndarray, count: int) -> np.ndarray:
    return np.floor(position * _TEXELS_PER_UM).astype(np.int32) & (count - 1)


def _blurred(texture: np.ndarray, sigma_um: float) -> np.ndarray:
    spectrum = ndimage.fourier_gaussian(
        fft.rfft2(texture), sigma_um * _TEXELS_PER_UM, n=len(texture)
    )
    return fft.irfft2(spectrum).astype(np.float32)


@lru_cache(maxsize=4)
def _grain(mpp: float) -> np.ndarray:
    white = np.random.default_rng(0).standard_normal((_GRAIN_TEXELS, _GRAIN_TEXELS))
    return _blurred(4 * _blurred(white, 0.3) + 4 * _blurred(white, 1.1), softness(mpp))


@lru_cache(maxsize=4)
def _fibres(mpp: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    image = Image.new("F", (_FIBRE_TEXELS, _FIBRE_TEXELS), 0.3)
    pen = ImageDraw.Draw(image)
    for _ in range(620):
        length, wave, sway, tone = rng.uniform([25, 16, 0.6, 0.7], [95, 42, 2.8, 1.3])
        run = np.linspace(-length / 2, length / 2, 24)
        spine = run + 1j * (sway * np.sin(run * 2 * np.pi / wave) + rng.normal(0, 0.003) * run**2)
        spread = 1j * np.sqrt(1.05 - (2 * run / length) ** 2)
        turn = np.exp(1j * rng.normal(0, 0.3)) * _TEXELS_PER_UM
        centre = complex(*rng.uniform(0, _FIBRE_TEXELS, 2))
        # A bundle is a few fibres side by side; a pale one is the cleft that it shrank from.
        edges = np.cumsum(rng.uniform(0.9, 2.6, rng.integers(3, 7)))
        shades = tone * rng.uniform(0.72, 1.28, len(edges) - 1)
        shades[0] *= rng.choice([0.05, 0.3, 1])
        for near, far, shade in zip(edges, edges[1:], shades, strict=False):
            outline = np.concatenate([spine + near * spread, (spine + far * spread)[::-1]])
            _draw_wrapped(pen, centre + turn * outline, float(shade))
    texture = _blurred(np.asarray(image), softness(mpp))
    return texture / texture.mean()


def _draw_wrapped(pen: ImageDraw.ImageDraw, outline: np.ndarray, shade: float) -> None:
    corners = outline.view(float).reshape(-1, 2)
    low, high = corners.min(axis=0) // _FIBRE_TEXELS, corners.max(axis=0) // _FIBRE_TEXELS
    for shift in {(x, y) for x in (low[0], high[0]) for y in (low[1], high[1])}:
        pen.polygon((corners - np.multiply(shift, _FIBRE_TEXELS)).ravel().tolist(), fill=shade)
