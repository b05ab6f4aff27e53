"""Data augmentation: random changes to tiles that imitate other labs' stains and scanners."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

VIEWS_VERSION = 4  # part of the cache's key: raise it when a seed gives other pixels
SCANNED, MOVED = 0, 1  # view 1 only shifts the grid; later views also change the pixels

# Optical densities of haematoxylin and eosin (Ruifrok and Johnston), and what is left over.
_H, _E = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_STAINS = np.array([v / np.linalg.norm(v) for v in (_H, _E, np.cross(_H, _E))])
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_MAX_ZOOM = 1.3
_MAX_BLUR_PX = 0.9
_RECOLOURED_SHARE = 0.6
_GLASS = 232  # a pixel whose every channel is brighter keeps its colour


class Augmentation:
    """One seeded augmentation of a slide: a shift of its tile grid, and a change to each tile.

    Each tile's rotation, stain and focus are sampled separately, so one view imitates many labs.
    """

    def __init__(self, seed: list[int]) -> None:
        self._rng = np.random.default_rng(seed)
        self.shift: tuple[float, float] = tuple(self._rng.random(2))  # in tiles

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Randomly rotate, flip, restain, zoom and blur square uint8 tiles (B, H, W, 3)."""
        return np.stack([self._augment(tile) for tile in pixels])

    def _augment(self, tile: np.ndarray) -> np.ndarray:
        turn = int(self._rng.integers(8))
        tile = np.ascontiguousarray(np.rot90(tile[::-1] if turn > 3 else tile, turn))
        stain = self._recolour if self._rng.random() < _RECOLOURED_SHARE else self._restain
        return self._rescan(stain(tile))

    def _restain(self, tile: np.ndarray) -> np.ndarray:
        """Vary the strength and hue of the tile's haematoxylin and eosin."""
        rng, density = self._rng, _DENSITY.take(tile.reshape(-1, 3).T)
        # The palest pixels show the lamp's tint, which a scanner would have balanced away.
        tint = np.percentile(density[:, ::17], 1, axis=1, keepdims=True)
        strength = np.exp(rng.uniform(-0.7, 0.4) + rng.normal(0, 0.2, (3, 1)))
        stains = strength * (_STAINS + rng.normal(0, 0.07, (3, 3)))
        mixing = np.linalg.solve(_STAINS, stains).T.astype(np.float32)
        density = mixing @ (density - rng.random() * tint)
        density += rng.normal(0.03, 0.03, (3, 1)).astype(np.float32)
        light = (256 * np.exp(-density) - 0.5).clip(0, 255).astype(np.uint8)
        return light.T.reshape(tile.shape)

    def _recolour(self, tile: np.ndarray) -> np.ndarray:
        """Give the tissue a random mean and spread of colour, after Reinhard et al. 2001.

        A head then cannot learn grades from a lab's staining.
        """
        rng, image = self._rng, Image.fromarray(tile)
        darkest = np.minimum.reduce([tile[..., channel] for channel in range(3)])
        tissue = Image.fromarray(darkest).point(lambda value: min(max(_GLASS - value, 0) * 13, 255))
        colours = image.convert("YCbCr")
        sample = np.asarray(colours)[::4, ::4][np.asarray(tissue)[::4, ::4] > 127]
        if len(sample) < 2:
            return tile
        # From pale and grey to dark and vivid, and from violet to red.
        darkness, hue = rng.random(), rng.uniform(0.3, 1.5)
        saturation = 12 * 2 ** (darkness + rng.uniform(0, 1.3))
        mean = [190 - 105 * darkness, *(128 + saturation * np.array([np.cos(hue), np.sin(hue)]))]
        spread = [26 + 12 * darkness + rng.uniform(0, 16), *saturation * rng.uniform(0.18, 0.4, 2)]
        gain = np.minimum(np.array(spread) / (sample.std(axis=0) + 1), 2.5)
        table = ((np.arange(256)[:, None] - sample.mean(axis=0)) * gain + mean).clip(0, 255)
        changed = colours.point(table.T.ravel().round().astype(int).tolist()).convert("RGB")
        return np.asarray(Image.composite(changed, image, tissue))

    def _rescan(self, tile: np.ndarray) -> np.ndarray:
        """Randomly zoom, blur or sharpen, and JPEG-compress the tile."""
        rng, side = self._rng, len(tile)
        seen = round(side * _MAX_ZOOM ** rng.uniform(-1, 1))
        margin = max(seen - side, 0)
        tile = np.pad(tile, [(0, margin), (0, margin), (0, 0)], mode="reflect")
        top, left = rng.integers(len(tile) - seen + 1, size=2)
        image = Image.fromarray(tile[top : top + seen, left : left + seen]).resize((side, side))
        blur = rng.uniform(-_MAX_BLUR_PX, _MAX_BLUR_PX)
        if blur > 0:
            image = image.filter(ImageFilter.GaussianBlur(blur))
        else:
            image = ImageEnhance.Sharpness(image).enhance(1 - 2 * blur)
        packed = io.BytesIO()
        image.save(packed, "JPEG", quality=int(rng.integers(40, 100)))
        return np.asarray(Image.open(packed))


def stained_noise(count: int, side: int) -> np.ndarray:
    """Synthetic uint8 tiles that resemble H&E tissue. They are the same on every machine."""
    from scipy.ndimage import gaussian_filter

    rng = np.random.RandomState(0)  # unlike a Generator's, its numbers are frozen

    def blobs(size: float) -> np.ndarray:
        field = gaussian_filter(rng.normal(size=(side, side)), size)
        return (field / field.std())[..., None]

    def tile() -> np.ndarray:
        nuclei = blobs(rng.uniform(1.2, 3)) + 0.7 * blobs(10) - rng.uniform(0, 1.2)
        fibres = 0.5 + 0.25 * blobs(rng.uniform(0.7, 2)) + 0.3 * blobs(8)
        return 255 * np.exp(-1.5 * nuclei.clip(0, 1.5) * _H - 0.8 * fibres.clip(0) * _E)

    return np.array([tile() for _ in range(count)]).astype(np.uint8)
