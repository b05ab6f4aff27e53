"""Tools for fields: float32 maps over a synthetic fragment, sampled every STEP micrometres."""

import numpy as np
from PIL import Image
from scipy import ndimage

STEP = 4.0


def noise(rng: np.random.Generator, shape: tuple[int, ...], size_um: float) -> np.ndarray:
    """Smooth random noise with features about `size_um` wide, and a standard deviation near 1."""
    rows, columns = (length * STEP / size_um for length in shape)
    knots = rng.standard_normal((int(rows) + 5, int(columns) + 5), dtype=np.float32)
    # Without this blur the features line up with the axes.
    knots = ndimage.gaussian_filter(knots, 0.55) * 2
    box = (2, 2, 2 + columns, 2 + rows)
    return np.asarray(
        Image.fromarray(knots).resize((shape[1], shape[0]), Image.Resampling.BICUBIC, box)
    )


def blur(field: np.ndarray, sigma_um: float) -> np.ndarray:
    return ndimage.gaussian_filter(field.astype(np.float32), sigma_um / STEP, truncate=3)


def ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    """Rescale values linearly so that `zero` becomes 0 and `one` becomes 1, and clip to 0–1."""
    return np.clip((values - zero) * (1 / (one - zero)), 0, 1)


def mix(
    start: np.ndarray | float, end: np.ndarray | float, share: np.ndarray | float
) -> np.ndarray:
    return np.asarray(start + (end - start) * share)


def signed_distance(mask: np.ndarray) -> np.ndarray:
    """Micrometres to the mask's edge: positive inside, negative outside."""
    edge = mask ^ ndimage.binary_erosion(mask, border_value=1)
    distance = ndimage.distance_transform_edt(~edge)
    return blur((np.where(mask, distance, -distance) + 0.5) * STEP, STEP)


def sample(field: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate the field at an (n, 2) array of x, y positions in micrometres."""
    return ndimage.map_coordinates(field, points.T[::-1] / STEP, order=1, mode="nearest")


def contour_angle(field: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The direction of the field's contour line at each point, in radians."""
    dx, dy = (sample(field, points + d) - sample(field, points - d) for d in np.eye(2) * STEP)
    return np.arctan2(dx, -dy)


def enlarge(fields: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Interpolate a stack of fields linearly at the grid of ascending `xs` and `ys`, in µm."""
    top, down = _neighbours(ys, fields.shape[1])
    left, across = _neighbours(xs, fields.shape[2])
    band = fields[:, top[0] : top[-1] + 2, left[0] : left[-1] + 2]
    left -= left[0]
    band = mix(band.take(left, axis=2), band.take(left + 1, axis=2), across)
    result = np.diff(band, axis=1).take(top - top[0], axis=1)
    result *= down[:, None]
    result += band.take(top - top[0], axis=1)
    return result


def _neighbours(positions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    index = np.clip(positions / STEP, 0, count - 1)
    first = np.minimum(index.astype(int), count - 2)
    return first, (index - first).astype(np.float32)
