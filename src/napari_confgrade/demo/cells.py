"""Generating the cells of a synthetic fragment, as tables of ellipses in micrometres."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from skimage.measure import find_contours

from napari_confgrade.demo.anatomy import Anatomy
from napari_confgrade.demo.fields import STEP, contour_angle, mix, ramp, sample

ELLIPSE = np.dtype(
    [(name, np.float32) for name in ("x", "y", "long", "short", "angle", "tone", "hollow", "dent")]
)
# The R2 low-discrepancy sequence: any number of these steps covers a unit square evenly.
_EVEN_STEPS = np.array([0.7548776662466927, 0.5698402909980532])


@dataclass(frozen=True)
class Cells:
    """A fragment's cells, as arrays of ELLIPSE. The epithelial `bodies` are painted as polygons."""

    bodies: np.ndarray
    nuclei: np.ndarray
    halos: np.ndarray
    red_cells: np.ndarray


def grow_cells(rng: np.random.Generator, anatomy: Anatomy) -> Cells:
    """Generate a fragment's random epithelial, stromal and red blood cells, as ellipses."""
    basal_bodies, basal_nuclei = _basal_layer(rng, anatomy)
    bodies, nuclei, halos = _squamous_cells(rng, anatomy)
    return Cells(
        bodies=np.concatenate([basal_bodies, bodies]),
        nuclei=np.concatenate([basal_nuclei, *nuclei, *_stromal_nuclei(rng, anatomy)]),
        halos=halos,
        red_cells=_red_cells(rng, anatomy),
    )


def _basal_layer(rng: np.random.Generator, anatomy: Anatomy) -> tuple[np.ndarray, np.ndarray]:
    """Cell bodies and nuclei of the epithelium's basal layer, upright on the basement membrane."""
    points = _line_up(rng, anatomy, anatomy.epithelium - 5.5, gap=6.8)
    atypia = _atypia(sample(anatomy.severity, points))
    kept = np.cumsum(0.36 * atypia) % 1 >= 0.36 * atypia  # larger cells: drop some, evenly
    points, atypia = points[kept], atypia[kept]
    upright = contour_angle(anatomy.epithelium, points) + np.pi / 2
    angle = rng.normal(upright, 0.14 + 0.35 * atypia)
    radius = (2.9 + 0.9 * atypia) * rng.lognormal(0, 0.07 + 0.13 * atypia)
    tone = rng.normal(1.02, 0.14)
    return (
        _ellipses(points, 4.4, 1.5, upright),
        _ellipses(points, radius, 1.7, angle, tone=tone, hollow=0.25, dent=0.1 * atypia),
    )


def _squamous_cells(
    rng: np.random.Generator, anatomy: Anatomy
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Generate the cell bodies, nuclei and perinuclear halos above the epithelium's basal layer."""
    mature_gap = np.interp(anatomy.height, [0, 0.2, 0.55, 0.8, 1], [10, 14, 19.5, 19, 15])
    gaps = mix(mature_gap, 9.5 + 0.75 * anatomy.severity, anatomy.immature)
    gaps += 1.5 * anatomy.invasive
    inside = (anatomy.epithelium > 11) & (anatomy.tissue > -8)
    points = _scatter(rng, inside / gaps**2, jitter=0.1)
    count = len(points)
    gap = sample(gaps, points)
    height = sample(anatomy.height, points)
    immature = sample(anatomy.immature, points)
    invasive = sample(anatomy.invasive, points)
    severity = sample(anatomy.severity, points)
    pearl = sample(anatomy.pearl, points)
    whorled = ramp(pearl, -22, -2)
    flat = mix(np.interp(height, [0, 0.4, 0.7, 1], [0.9, 1.25, 2.2, 5]), 0.8, immature)
    flat = mix(flat + 2.5 * ramp(height, 0.88, 1), 3.5, whorled)
    angle = np.select(
        [whorled > 0, height > 0.45],
        [contour_angle(anatomy.pearl, points), contour_angle(anatomy.below, points)],
        contour_angle(anatomy.epithelium, points),
    )
    points = _relax(points, gap, flat, angle)
    bodies = _ellipses(points, 0.56 * gap, flat, angle, tone=rng.normal(0, 1 - 0.6 * immature))

    atypia = _atypia(severity) * np.maximum(mix(0.35, 1, immature), invasive)
    radius = mix(np.interp(height, [0, 0.35, 0.7, 1], [3.2, 3.3, 2.5, 1.9]), 3.1, immature)
    radius *= (1 + 0.42 * atypia) * rng.lognormal(0, 0.08 + 0.16 * atypia)
    radius *= np.where(rng.random(count) < 0.03 * ramp(severity, 2.4, 4) * atypia, 1.6, 1)
    tone = 0.7 + 0.15 * immature + 0.2 * atypia + 0.45 * ramp(height, 0.6, 1) * (1 - immature)
    tone *= rng.lognormal(0, 0.12 + 0.12 * atypia)
    hollow = np.clip(rng.normal(0.42 + 0.2 * invasive - 0.4 * ramp(height, 0.5, 0.9), 0.14), 0, 0.8)
    nuclei = _ellipses(
        points + rng.normal(0, 0.5, (count, 2)),
        radius * mix(1, 0.6, whorled),
        flat**0.7 * rng.lognormal(-0.15 * immature, 0.12 + 0.16 * atypia),
        rng.normal(angle, 0.1 + 0.55 * atypia / np.maximum(flat, 1)),
        tone=tone,
        hollow=hollow,
        dent=rng.normal(0, 0.03 + 0.11 * atypia),
    )

    upper = (1 - immature) * ramp(height, 0.25, 0.45) * ramp(height, 0.95, 0.8) * (1 - invasive)
    share = np.interp(severity, [0.6, 1.4, 2, 2.8], [0, 0.42, 0.42, 0.1])
    koilocyte = rng.random(count) < upper * share
    dividing = ~koilocyte & (rng.random(count) < immature * (0.002 + 0.02 * atypia**2))
    nuclei["tone"][koilocyte] *= 1.5
    nuclei["hollow"][koilocyte] = 0
    nuclei["dent"][koilocyte] *= 3
    glycogen = upper * ramp(severity, 1.6, 0.4) * rng.uniform(0.1, 0.65) * rng.random(count)
    clearing = np.select([koilocyte, dividing], [rng.uniform(0.45, 0.9, count), 0.5], glycogen)
    halos = _ellipses(
        rng.normal(points, 0.7),
        np.maximum(rng.uniform(0.3, 0.43, count) * gap, 6),
        flat**0.6 * rng.lognormal(0, 0.15, count),
        rng.normal(angle, 0.25),
        tone=clearing,
        dent=rng.normal(0, 0.08, count),
    )

    # A section misses the nuclei of some large cells, and keratin has lost most of its own.
    seen = rng.random(count) > np.where(pearl > 0, 0.75, 0.3 * ramp(gap, 13, 20))
    resting = nuclei[(seen | koilocyte) & ~dividing]
    parts = [resting, _nucleoli(rng, resting), _mitoses(rng, points[dividing])]
    return bodies, parts, halos[clearing > 0.12]


def _nucleoli(rng: np.random.Generator, nuclei: np.ndarray) -> np.ndarray:
    pale = nuclei[nuclei["hollow"] > 0.45]
    points = rng.normal([pale["x"], pale["y"]], 0.22 * pale["short"]).T
    return _ellipses(points, 0.25 * pale["short"], tone=0.75)


def _mitoses(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Ellipses for the chromosomes of cells that divide at `points`, in metaphase or anaphase."""
    shape = (len(points), 14)
    axis = rng.uniform(0, np.pi, (len(points), 1))
    parted = rng.choice([0, 0, 2.8], (len(points), 1)) * rng.choice([-1, 1], shape)
    offset = (rng.normal(parted, 0.6) + 1j * rng.uniform(-4, 4, shape)) * np.exp(1j * axis)
    places = (points[:, None] + np.stack([offset.real, offset.imag], axis=-1)).reshape(-1, 2)
    return _ellipses(places, 1.1, 3, rng.normal(axis, 0.5, shape).ravel(), tone=1.4)


def _stromal_nuclei(rng: np.random.Generator, anatomy: Anatomy) -> list[np.ndarray]:
    """Generate the stroma's nuclei, as ellipses: fibroblasts, lymphocytes and endothelium."""
    solid = (anatomy.tissue > 2) & (anatomy.lumen < -3)
    stroma = solid & (anatomy.epithelium < -3)
    cellular = 6e-4 + 7e-4 * ramp(anatomy.epithelium, -160, 0) + 8e-4 * anatomy.invasive
    points = _scatter(rng, stroma * cellular, jitter=0.5)
    count = len(points)
    fibroblasts = _ellipses(
        points,
        rng.lognormal(0.95, 0.2, count),
        rng.uniform(1.8, 6.5, count),
        rng.normal(contour_angle(anatomy.fibres[1], points), 0.2),
        tone=rng.uniform(0.6, 1.25, count),
        hollow=0.15,
        dent=rng.normal(0, 0.15, count),
    )
    migrating = solid * 0.03 * (anatomy.pearl < 0)
    density = np.maximum(stroma, migrating) * (1e-4 + 0.013 * anatomy.inflamed)
    points = _scatter(rng, density, jitter=0.3)
    radius, squash, angle, tone = rng.uniform(
        [1.8, 1, 0, 0.9], [2.8, 1.35, np.pi, 1.6], (len(points), 4)
    ).T
    lymphocytes = _ellipses(points, radius, squash, angle, tone=tone)
    points = _line_up(rng, anatomy, anatomy.lumen + 1.5, gap=19)
    endothelium = _ellipses(points, 2.3, 3.4, contour_angle(anatomy.lumen, points), tone=1.1)
    return [fibroblasts, lymphocytes, endothelium]


def _red_cells(rng: np.random.Generator, anatomy: Anatomy) -> np.ndarray:
    spilled = anatomy.bleeding * (anatomy.tissue > -3) * (anatomy.epithelium < -4)
    points = _scatter(rng, 0.026 * np.maximum(anatomy.lumen > 2.5, 0.6 * spilled), jitter=0.35)
    squash, angle, tone = rng.uniform([1, 0, 0.6], [1.9, np.pi, 1.1], (len(points), 3)).T
    return _ellipses(points, 2.7, squash, angle, tone=tone, hollow=0.35)


def _atypia(severity: np.ndarray) -> np.ndarray:
    return np.interp(severity, [0, 1, 2, 3, 4], [0, 0.22, 0.55, 0.9, 1.15])


def _ellipses(
    points: np.ndarray,
    radius: np.ndarray | float,
    stretch: np.ndarray | float = 1,
    angle: ArrayLike = 0,
    **looks: ArrayLike,
) -> np.ndarray:
    """Ellipses with the area of a circle of `radius`, `stretch` times as long as they are wide."""
    table = np.zeros(len(points), ELLIPSE)
    table["x"], table["y"] = points.T
    table["long"], table["short"] = radius * stretch**0.5, radius / stretch**0.5
    for name, values in {"angle": angle, **looks}.items():
        table[name] = values
    return table


def _scatter(rng: np.random.Generator, density: np.ndarray, *, jitter: float) -> np.ndarray:
    """Random, evenly spread (x, y) points, at `density` per µm². `jitter` adds irregularity."""
    side = max(density.shape) * STEP
    rank = np.arange(int(density.max() * side**2))
    x, y = (rng.random(2) + rank[:, None] * _EVEN_STEPS).T
    x, y = (x - np.floor(x)) * side, (y - np.floor(y)) * side
    rows, columns = density.shape
    local = density[
        np.minimum((y / STEP + 0.5).astype(int), rows - 1),
        np.minimum((x / STEP + 0.5).astype(int), columns - 1),
    ]
    kept = rank < local * side**2
    shake = np.minimum(jitter / np.sqrt(local[kept]), 8)
    return rng.normal([x[kept], y[kept]], shake).T


def _relax(points: np.ndarray, gap: np.ndarray, flat: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Move crowded cells apart, until they are about `gap` µm apart given how flat they are."""
    if len(points) < 9:
        return points
    neighbours = KDTree(points).query(points, k=9)[1][:, 1:]
    places, turn, stretch = points @ [1, 1j], np.exp(1j * angle), np.sqrt(flat)[:, None]
    for _ in range(6):
        away = (places[:, None] - places[neighbours]) / turn[:, None]
        distance = np.hypot(away.real / stretch, away.imag * stretch) + 1e-3
        push = np.maximum(1.05 * gap[:, None] - distance, 0) / distance
        places = places + 0.3 * (away * push).sum(axis=1) * turn
    return np.column_stack([places.real, places.imag])


def _line_up(
    rng: np.random.Generator, anatomy: Anatomy, field: np.ndarray, *, gap: float
) -> np.ndarray:
    """Points about `gap` µm apart on the lines where a field is zero, within the tissue."""
    rows = [np.empty((0, 2))]
    for line in find_contours(field, 0, mask=anatomy.tissue > -STEP):
        x, y = line.T[::-1] * STEP
        run = np.cumsum(np.hypot(np.diff(x, prepend=x[0]), np.diff(y, prepend=y[0])))
        stops = rng.normal(np.arange(gap / 2, run[-1], gap), 0.14 * gap)
        rows.append(np.column_stack([np.interp(stops, run, x), np.interp(stops, run, y)]))
    return rng.normal(np.concatenate(rows), 0.6)
