"""A synthetic tissue section, which renders its pixels and knows each place's true severity."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from napari_confgrade.demo.anatomy import FragmentPlan, grow_anatomy
from napari_confgrade.demo.cells import Cells, grow_cells
from napari_confgrade.demo.fields import STEP
from napari_confgrade.demo.painting import Window, paint, underpaint

Stain = Literal["he", "dark-he", "ihc"]

DEFAULT_SIZE_UM = (5000.0, 3300.0)
_FRINGE_UM = 16  # nothing is painted further than this from the tissue

# Optical densities in red, green and blue. Rows of a stain follow the layers of `paint`.
_HAEMATOXYLIN, _EOSIN, _DAB = np.array([[0.64, 0.8, 0.33], [0.11, 0.92, 0.41], [0.36, 0.6, 0.86]])
_COUNTERSTAIN, _BLOOD = np.array([[0.72, 0.6, 0.27], [0.13, 1.3, 0.85]])
_DARK_EOSIN = 0.7 * _EOSIN + 0.16 * _HAEMATOXYLIN
_STAINS = {
    "he": [1.12 * _HAEMATOXYLIN, _HAEMATOXYLIN, _EOSIN, _BLOOD],
    "dark-he": [1.6 * _HAEMATOXYLIN, 1.7 * _HAEMATOXYLIN, _DARK_EOSIN, _BLOOD],
    "ihc": [0.85 * _COUNTERSTAIN, 3.2 * _DAB, 0.22 * _COUNTERSTAIN, 0.15 * _DAB],
}


@dataclass(frozen=True)
class _Fragment:
    corner: tuple[float, float]
    fields: np.ndarray
    cells: Cells
    occupied: np.ndarray
    severity: np.ndarray

    def extent(self, xs: np.ndarray, ys: np.ndarray) -> tuple[slice, slice] | None:
        """The rows and columns of the pixel grid (xs, ys) that the fragment covers, if any."""
        rows, columns = np.rint(ys / STEP).astype(int), np.rint(xs / STEP).astype(int)
        top, left = max(rows[0], 0), max(columns[0], 0)
        found = self.occupied[top : max(rows[-1] + 1, 0), left : max(columns[-1] + 1, 0)]
        if not found.any():
            return None
        down, across = top + np.flatnonzero(found.any(1)), left + np.flatnonzero(found.any(0))
        box = (
            slice(*rows.searchsorted([down[0], down[-1] + 1])),
            slice(*columns.searchsorted([across[0], across[-1] + 1])),
        )
        return box if all(part.stop > part.start for part in box) else None


class Section:
    """Random synthetic tissue, whose worst lesion has a `severity` from 0 to just under 4.

    Positions are in micrometres. Each fragment needs at least 200 µm of `size_um` each way.
    """

    def __init__(
        self,
        *,
        severity: float,
        seed: int,
        size_um: tuple[float, float] = DEFAULT_SIZE_UM,
        fragments: int | None = None,
        stain: Stain = "he",
    ) -> None:
        rng = np.random.default_rng(seed)
        self.glass = (rng.uniform(241, 247) + rng.uniform([0, -1, 0], [2, 0, 3])).astype(np.uint8)
        haematoxylin, eosin = rng.lognormal(0, 0.11, (2, 1)) * rng.lognormal(0, [0.08, 0.03, 0.1])
        eosin = eosin * rng.lognormal(0, [0.25, 0.03, 0.12])
        self._dyes = np.multiply(
            _STAINS[stain], [haematoxylin, haematoxylin, eosin, eosin], dtype=np.float32
        )
        self._fragments = [
            _grow_fragment(rng, slot, severity * (rng.uniform(0.1, 0.8) if order else 1))
            for order, slot in enumerate(_slots(rng, size_um, fragments))
        ]

    def severity_at(self, x_um: ArrayLike, y_um: ArrayLike) -> np.ndarray:
        """The epithelium's true severity at each position: 0 in stroma, and NaN on glass."""
        x, y = np.broadcast_arrays(x_um, y_um)
        severity = np.full(x.shape, np.nan)
        for fragment in self._fragments:
            column = np.rint((x - fragment.corner[0]) / STEP).astype(int)
            row = np.rint((y - fragment.corner[1]) / STEP).astype(int)
            rows, columns = fragment.severity.shape
            within = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
            severity[within] = fragment.severity[row[within], column[within]]
        return severity

    def tile_severity(self, left_um: float, top_um: float, side_um: float = 224) -> float:
        """A tile's true severity: the 95th percentile over its area. NaN if under 25% is tissue."""
        steps = np.arange(STEP / 2, side_um, STEP)
        severity = self.severity_at(left_um + steps, top_um + steps[:, None])
        if np.isnan(severity).mean() > 0.75:
            return math.nan
        return float(np.quantile(np.nan_to_num(severity), 0.95))

    def draw(self, left: int, top: int, side: int, *, mpp: float) -> np.ndarray | None:
        """Render a square, given in pixels of `mpp` µm, as RGB. None if it is all glass."""
        steps = np.arange(side) + 0.5
        xs, ys = (left + steps) * mpp, (top + steps) * mpp
        pixels = None
        for fragment in self._fragments:
            x, y = xs - fragment.corner[0], ys - fragment.corner[1]
            box = fragment.extent(x, y)
            if box is None:
                continue
            if pixels is None:
                pixels = np.tile(self.glass, (side, side, 1))
            layers = paint(fragment.fields, fragment.cells, Window(x[box[1]], y[box[0]], mpp))
            passed = np.exp(np.minimum(np.tensordot(-self._dyes, layers, axes=(0, 0)), 0))
            for channel, share in enumerate(passed):
                pixels[*box, channel] = pixels[*box, channel] * share + 0.5
        return pixels


def _slots(rng: np.random.Generator, size_um: tuple[float, float], count: int | None) -> np.ndarray:
    """Split the glass into a random rectangle for each fragment: left, top, width and height."""
    width, height = size_um
    if count is None:
        usual = rng.integers(2, 5) + 2 * (width * height > 1e8)
        count = int(np.clip(width * height // 2e6, 1, usual))
    margin = 0.03 * min(size_um)
    slots = [np.array([margin, margin, width - 2 * margin, height - 2 * margin])]
    while len(slots) < count:
        first, *slots = sorted(slots, key=lambda slot: -slot[2] * slot[3])
        axis, second = int(first[3] > first[2]), first.copy()
        first[2 + axis] *= rng.uniform(0.4, 0.6)
        second[axis] += first[2 + axis]
        second[2 + axis] -= first[2 + axis]
        slots += [first, second]
    return rng.permutation(np.array(slots))


def _grow_fragment(rng: np.random.Generator, slot: np.ndarray, severity: float) -> _Fragment:
    room = slot[2:]
    area = 1e6 * np.interp(room.prod() / 1e6, [0, 0.8, 4, 14], [0, 0.47, 1.2, 3.4])
    slenderness = rng.uniform(2, 3.2)
    length, depth = np.sqrt([area * slenderness, area / slenderness])
    # Take the first tilt at which the fragment fits, or else shrink it at the best of them.
    angles = rng.uniform(0, 2 * np.pi, 24)
    cos, sin = np.cos(angles), np.sin(angles)
    spans = 1.12 * np.hypot(length * np.array([cos, sin]), 1.3 * depth * np.array([sin, cos])).T
    fits = np.minimum((room / spans).min(axis=1), 1)
    best = fits.argmax()
    frame = np.minimum(spans[best] + 150, room)
    plan = FragmentPlan(
        frame=tuple(frame),
        length=float(length * fits[best]),
        depth=float(depth * fits[best] ** 0.5),
        angle=float(angles[best]),
        severity=float(severity),
    )
    anatomy = grow_anatomy(rng, plan)
    truth = np.where(anatomy.epithelium > 0, anatomy.severity, 0)
    return _Fragment(
        corner=tuple(slot[:2] + rng.random(2) * (room - frame)),
        fields=underpaint(rng, anatomy),
        cells=grow_cells(rng, anatomy),
        occupied=anatomy.tissue > -_FRINGE_UM,
        severity=np.where(anatomy.tissue > 0, truth, np.nan),
    )
