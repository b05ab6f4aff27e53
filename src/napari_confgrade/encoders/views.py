"""Other views of a slide's tiles, as another lab might have cut, stained and scanned them."""

import numpy as np

# Optical densities of haematoxylin and eosin (Ruifrok and Johnston), and what is left over.
_H, _E = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_STAINS = np.array([v / np.linalg.norm(v) for v in (_H, _E, np.cross(_H, _E))])
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


class View:
    """One staining for a whole slide, and a turn or a flip for each of its tiles."""

    def __init__(self, seed: list[int]) -> None:
        self._rng = rng = np.random.default_rng(seed)
        strength = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.25, (3, 1)))
        stains = strength * (_STAINS + rng.normal(0, 0.07, (3, 3)))
        self._mixing = (np.linalg.inv(_STAINS) @ stains).astype(np.float32)
        self._light = rng.normal(0, 0.04, 3).astype(np.float32)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Maps uint8 tiles (B, H, W, 3) to the same."""
        turns = self._rng.integers(8, size=len(pixels))
        turned = [np.rot90(t[::-1] if n > 3 else t, n) for t, n in zip(pixels, turns, strict=True)]
        density = _DENSITY[np.stack(turned)] @ self._mixing + self._light
        return (256 * np.exp(-density) - 0.5).clip(0, 255).astype(np.uint8)
