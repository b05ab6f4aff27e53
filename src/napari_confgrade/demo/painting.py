"""A fragment's dyes at any pixel size. A pixel depends on its position alone, so blocks join."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_confgrade.demo import textures
from napari_confgrade.demo.anatomy import Anatomy
from napari_confgrade.demo.cells import Cells
from napari_confgrade.demo.fields import enlarge, mix, noise, ramp

_BODY_REACH = 1.5  # a cell's polygon ends within this many of its radii


@dataclass(frozen=True)
class Window:
    """The centres of a block's pixels, in micrometres from the fragment's corner."""

    xs: np.ndarray
    ys: np.ndarray
    mpp: float

    def cover(self, inside: np.ndarray) -> np.ndarray:
        """The share of a pixel that a shape covers, from the micrometres that it lies inside."""
        edge = 1.7 * textures.softness(self.mpp)
        return ramp(inside, -edge, edge)


def underpaint(rng: np.random.Generator, anatomy: Anatomy) -> np.ndarray:
    """The stack of fields that `paint` enlarges: edges, and the tones that change slowly."""
    shape = anatomy.tissue.shape
    pearl = ramp(anatomy.pearl, -12, 2)
    crust = ramp(anatomy.below, rng.uniform(14, 34), 4) * (1 - 0.5 * anatomy.immature)
    keratin = np.maximum(pearl, crust)
    pale = ramp(anatomy.height, 0.3, 0.7) * (1 - anatomy.invasive)
    basophilia = mix(mix(0.21, 0.11, pale), 0.4, anatomy.immature) * (1 - 0.65 * keratin)
    cytoplasm = mix(0.36, 0.3, pale) + 0.14 * anatomy.invasive * (1 - anatomy.immature)
    cytoplasm += 0.3 * keratin + 0.02 * noise(rng, shape, 70)

    wall = ramp(anatomy.lumen, -11, -3)
    loose = np.maximum(0.7 * ramp(anatomy.epithelium, -130, -10), anatomy.inflamed)
    collagen = mix(0.52, 0.33, loose) * np.exp(0.15 * noise(rng, shape, 130))
    collagen *= 1 + 0.1 * noise(rng, shape, 30) + 0.35 * wall
    ground = 0.04 + 0.1 * anatomy.inflamed + 0.05 * anatomy.invasive + 0.04 * wall
    # Keratin borrows the collagen's streaks, laid along the surface or around a pearl.
    inner = anatomy.epithelium > 8
    layers = 1.5 * np.where(anatomy.pearl > -20, anatomy.pearl, anatomy.below)
    return np.array(
        [
            np.minimum(anatomy.tissue, -anatomy.lumen),
            anatomy.tissue,
            anatomy.epithelium,
            np.where(inner, 0.25 * anatomy.fibres[0], anatomy.fibres[0]),
            np.where(inner, layers, anatomy.fibres[1]),
            collagen,
            ground,
            cytoplasm,
            basophilia,
            keratin,
        ],
        dtype=np.float32,
    )


def paint(fields: np.ndarray, cells: Cells, window: Window) -> np.ndarray:
    """Amounts of chromatin, basophilic cytoplasm, protein and blood: (4, rows, columns)."""
    solid, tissue, epithelium, along, across, collagen, ground, cytoplasm, basophilia, keratin = (
        enlarge(fields, window.xs, window.ys)
    )
    grain = textures.grain(window.xs, window.ys, window.mpp)
    fibres = textures.fibres(along, across, window.mpp)
    protein, blue = collagen * fibres, ground * (0.4 + 0.6 * fibres)
    if (lining := window.cover(epithelium)).any():
        border, tone = _polygons(cells.bodies, window)
        body = (1 + 0.09 * tone) * (1 - np.minimum(_spots(cells.halos, window), 0.92))
        body = mix(body + 0.5 * border, fibres, 0.6 * keratin)
        protein = mix(protein, cytoplasm * body, lining)
        blue = mix(blue, basophilia * body + 0.04 * border, lining)

    nuclei = np.minimum(_spots(cells.nuclei, window), 1.9) * window.cover(tissue + 1)
    matter = window.cover(solid + grain) * (1 + 0.12 * grain)
    blood = np.minimum(_spots(cells.red_cells, window), 1.4)
    return np.stack([nuclei * (1 + 0.34 * grain), blue * matter, protein * matter, blood])


def _spots(ellipses: np.ndarray, window: Window) -> np.ndarray:
    """The summed tones of ellipses, which may be dented and paler in the middle."""
    canvas = _canvas(window, 0)
    for group, index, u, v in _stamps(ellipses, window, reach=1.15):
        uu, vv = u * u, v * v
        square = uu + vv + 1e-6
        radius = np.sqrt(square)
        lobes = np.clip(group["dent"], -0.15, 0.15) * u * (uu - 3 * vv) / (square * radius)
        slope = np.sqrt((uu / group["long"] ** 2 + vv / group["short"] ** 2 + 1e-7) / square)
        cover = window.cover((1 + lobes - radius) / slope)
        tone = group["tone"] * (1 - group["hollow"] * np.maximum(1 - 1.3 * square, 0))
        np.add.at(canvas.ravel(), index, (cover * tone).ravel())
    return canvas[1:-1, 1:-1]


def _polygons(bodies: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Give each pixel to the nearest cell. Returns the borders between cells, and their tones."""
    nearest, second, tone = _canvas(window, _BODY_REACH), _canvas(window, 9), _canvas(window, 0)
    stamps = [
        (np.repeat(group["tone"], u[0].size), index, np.sqrt(u * u + v * v).ravel())
        for group, index, u, v in _stamps(bodies, window, reach=_BODY_REACH)
    ]
    for _, index, distance in stamps:
        np.minimum.at(nearest.ravel(), index, distance)
    for tones, index, distance in stamps:
        own = distance == nearest.take(index)
        tone.put(index[own], tones[own])
        np.minimum.at(second.ravel(), index, np.where(own | (distance > _BODY_REACH), 9, distance))
    # Blur widens a border and thins its dye. A radius is about 9 µm, and both cells recede.
    width = float(np.hypot(0.3, textures.softness(window.mpp)))
    border = ramp((second - nearest) * 4.5, 2.4 * width, 0) * (0.45 / width)
    return border[1:-1, 1:-1], tone[1:-1, 1:-1]


def _canvas(window: Window, value: float) -> np.ndarray:
    """The window with a rim of one pixel, which catches whatever is stamped outside."""
    return np.full((len(window.ys) + 2, len(window.xs) + 2), value, np.float32)


def _stamps(
    ellipses: np.ndarray, window: Window, *, reach: float
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the window's ellipses in groups of like size, with the pixels around each.

    Pixels come as flat indices into a canvas, and as coordinates in which the ellipse is a unit
    circle. `reach` is the radius that they must cover.
    """
    xs, ys, mpp = window.xs, window.ys, window.mpp
    margin = reach * np.maximum(ellipses["long"], ellipses["short"]) + 2 * textures.softness(mpp)
    x, y = ellipses["x"], ellipses["y"]
    near = (x + margin > xs[0]) & (x - margin < xs[-1]) & (y + margin > ys[0])
    near &= y - margin < ys[-1]
    ellipses = ellipses[near]
    halves = np.ceil(1.3 ** np.ceil(np.log(margin[near] / mpp) / np.log(1.3))).astype(int)
    for half in np.unique(halves):
        group = ellipses[halves == half][:, None, None]
        steps = np.arange(-half + 1, half + 1)
        columns = np.floor((group["x"] - xs[0]) / mpp).astype(int) + steps
        rows = np.floor((group["y"] - ys[0]) / mpp).astype(int) + steps[:, None]
        dx = (xs[0] + columns * mpp - group["x"]).astype(np.float32)
        dy = (ys[0] + rows * mpp - group["y"]).astype(np.float32)
        cos, sin = np.cos(group["angle"]), np.sin(group["angle"])
        u = dx * (cos / group["long"]) + dy * (sin / group["long"])
        v = dy * (cos / group["short"]) - dx * (sin / group["short"])
        rows, columns = np.clip(rows + 1, 0, len(ys) + 1), np.clip(columns + 1, 0, len(xs) + 1)
        yield group, (rows * (len(xs) + 2) + columns).ravel(), u, v
