"""Other views of a slide's tiles, as another lab might have cut, stained and scanned them."""

import numpy as np
from PIL import Image, ImageFilter

VIEWS_VERSION = 3  # part of the cache's key: raise it when a seed gives other pixels

# Optical densities of haematoxylin and eosin (Ruifrok and Johnston), and what is left over.
_H, _E = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_STAINS = np.array([v / np.linalg.norm(v) for v in (_H, _E, np.cross(_H, _E))])
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_MAX_ZOOM = 1.3
_MAX_BLUR_PX = 0.9
_EDGE_SHARE = 0.25  # of the tiles, which are made to end in glass
_MAX_GLASS = 0.65


class View:
    """Turns, zooms, softens, restains and trims tiles; the same seed gives the same view.

    Each tile has its own draw, so that even one view shows the head many labs.
    """

    def __init__(self, seed: list[int]) -> None:
        self._rng = np.random.default_rng(seed)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Maps square uint8 tiles (B, H, W, 3) to the same."""
        return np.stack(
            [self._trim(self._restain(self._rescan(self._turn(tile)))) for tile in pixels]
        )

    def _turn(self, tile: np.ndarray) -> np.ndarray:
        turn = int(self._rng.integers(8))
        return np.rot90(tile[::-1] if turn > 3 else tile, turn)

    def _rescan(self, tile: np.ndarray) -> np.ndarray:
        side = len(tile)
        seen = round(side * _MAX_ZOOM ** self._rng.uniform(-1, 1))
        margin = max(seen - side, 0)
        tile = np.pad(tile, [(0, margin), (0, margin), (0, 0)], mode="reflect")
        top, left = self._rng.integers(len(tile) - seen + 1, size=2)
        image = Image.fromarray(tile[top : top + seen, left : left + seen]).resize((side, side))
        blur = max(self._rng.uniform(-_MAX_BLUR_PX / 2, _MAX_BLUR_PX), 0)
        return np.asarray(image.filter(ImageFilter.GaussianBlur(blur)))

    def _restain(self, tile: np.ndarray) -> np.ndarray:
        rng, density = self._rng, _DENSITY.take(tile.reshape(-1, 3).T)
        # The palest pixels show the lamp's tint, which a scanner would have balanced away.
        tint = np.percentile(density[:, ::17], 1, axis=1, keepdims=True)
        strength = np.exp(rng.uniform(-0.7, 0.3) + rng.normal(0, 0.2, (3, 1)))
        stains = strength * (_STAINS + rng.normal(0, 0.07, (3, 3)))
        mixing = np.linalg.solve(_STAINS, stains).T.astype(np.float32)
        density = mixing @ (density - rng.random() * tint)
        density += rng.normal(0.03, 0.03, (3, 1)).astype(np.float32)
        light = (256 * np.exp(-density) - 0.5).clip(0, 255).astype(np.uint8)
        return light.T.reshape(tile.shape)

    def _trim(self, tile: np.ndarray) -> np.ndarray:
        """Glass beyond a straight line, as where a tile hangs over the edge of a section."""
        if self._rng.random() >= _EDGE_SHARE:
            return tile
        angle, steps = self._rng.uniform(0, 2 * np.pi), np.arange(len(tile))
        depth = np.cos(angle) * steps + np.sin(angle) * steps[:, None]
        glass = depth < np.quantile(depth[::4, ::4], self._rng.uniform(0, _MAX_GLASS))
        return np.where(glass[..., None], np.uint8(self._rng.integers(230, 256)), tile)


def stained_noise(count: int, side: int) -> np.ndarray:
    """Synthetic tiles with nuclei and fibres of H&E's colours. Always the same ones."""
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
