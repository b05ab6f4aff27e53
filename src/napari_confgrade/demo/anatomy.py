"""Generating a synthetic fragment's structure: outline, epithelium, lesions and vessels."""

import math
from dataclasses import dataclass

import numpy as np

from napari_confgrade.demo.fields import STEP, blur, mix, noise, ramp, signed_distance

INVASIVE = 3
_FAR = -40.0  # the distance, in µm, at which a pearl or a vessel stops mattering


@dataclass(frozen=True)
class FragmentPlan:
    """A fragment's parameters: bounding `frame` and size in µm, rotation, and worst severity."""

    frame: tuple[float, float]
    length: float
    depth: float
    angle: float
    severity: float


@dataclass(frozen=True)
class Anatomy:
    """2D maps of a fragment. The first four are signed distances in µm, positive inside."""

    tissue: np.ndarray
    epithelium: np.ndarray
    pearl: np.ndarray
    lumen: np.ndarray
    below: np.ndarray  # µm under the surface
    height: np.ndarray  # 0 on the basement membrane, 1 at the surface
    severity: np.ndarray  # of the nearest epithelium
    invasive: np.ndarray  # 0 to 1, like the next three
    immature: np.ndarray
    inflamed: np.ndarray
    bleeding: np.ndarray
    fibres: np.ndarray  # µm along and across the collagen


def grow_anatomy(rng: np.random.Generator, plan: FragmentPlan) -> Anatomy:
    """Generate the random maps of one fragment of squamous mucosa."""
    shape = (int(plan.frame[1] / STEP), int(plan.frame[0] / STEP))
    along, below, cut = _outline(rng, plan, shape)
    tissue = np.minimum(below, cut)
    severity = _lesions(rng, plan, along + 14 * noise(rng, shape, 90))
    thickness = min(rng.uniform(115, 175), 0.3 * plan.depth) * (
        1 + 0.11 * np.minimum(severity, INVASIVE) + 0.12 * noise(rng, shape, 400)
    )
    lining = _lining(rng, plan, along, below - thickness, severity)
    nests, pearl, tumour = _invasion(rng, below - thickness, cut, severity)
    epithelium = signed_distance(blur(lining | nests, 7) > 0.5)

    invasive = tumour * ramp(below - thickness, -30, 40)
    risen = np.maximum(epithelium, 0)
    to_go = np.clip(below, 1, np.maximum(thickness - risen, 0.4 * thickness))
    height = risen / (risen + to_go)
    # Crowded basal-like cells fill a third of a low-grade lesion and all of the worst high-grade.
    reach = np.interp(severity, [0, 1, 2, 3], [0.06, 0.2, 0.52, 1.02]).astype(np.float32)
    reach += 0.03 * noise(rng, shape, 60)
    immature = mix(ramp(height - reach, 0.16, -0.12), ramp(risen, 30, -8), invasive)

    band = ramp(epithelium, -190, -20) * (rng.uniform(0.03, 0.25) + 0.06 * severity)
    aggregates = ramp(noise(rng, shape, 170), 1.2, 2.8) * ramp(epithelium, -450, -100)
    inflamed = np.clip(band * np.exp(0.8 * noise(rng, shape, 110)) + 0.8 * aggregates, 0, 1)
    lumen = _vessels(rng, np.minimum(-epithelium, tissue), plan.angle)
    fibres = np.stack([along, below - 45 * blur(epithelium > 0, 18) + 0.3 * blur(lumen, 10)])
    for coordinate in fibres:
        coordinate += 40 * noise(rng, shape, 230) + 4.5 * noise(rng, shape, 55)

    # Fixation shrinks the stroma, which splits here and there along its fibres.
    torn = ramp(abs(np.sin(fibres[1] / 38 + 0.12 * noise(rng, shape, 20))), 0.75, 0)
    torn *= ramp(noise(rng, shape, 110), 0.2, 1.9) * ramp(epithelium, -30, -110)
    return Anatomy(
        tissue=np.minimum(tissue, 22 - 33 * torn),
        epithelium=epithelium,
        pearl=pearl,
        lumen=lumen,
        below=below,
        height=height,
        severity=severity,
        invasive=invasive,
        immature=immature,
        inflamed=inflamed,
        bleeding=ramp(noise(rng, shape, 130), 0.8, 2) * ramp(cut, 130, 10),
        fibres=fibres,
    )


def _outline(
    rng: np.random.Generator, plan: FragmentPlan, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three maps of distance in µm: along the surface, below it, and inside the ragged cut edge."""
    y, x = ((np.arange(count, dtype=np.float32) - count / 2) * STEP for count in shape)
    y = y[:, None]
    to_frame = np.minimum(x[-1] - abs(x), y[-1] - abs(y))
    x, y = (
        axis + 0.036 * plan.length * noise(rng, shape, plan.length / 4) + 9 * noise(rng, shape, 150)
        for axis in (x, y)
    )
    cos, sin = math.cos(plan.angle), math.sin(plan.angle)
    across, down = x * cos + y * sin, y * cos - x * sin + 0.52 * plan.depth
    radius = plan.length * rng.uniform(0.6, 1.4)
    along = radius * np.arctan2(across, radius - down)
    below = radius - np.hypot(across, radius - down)

    sunk = mix(down, below, rng.uniform(0.3, 0.9)) / plan.depth
    sunk *= 1 + rng.uniform(-0.5, 0.5) * across / plan.length
    bite = np.cbrt(abs(2 * across / plan.length) ** 3 + abs((sunk - 0.3) / 0.72) ** 3)
    rag = 20 * noise(rng, shape, 140) + 7 * noise(rng, shape, 45) + 3 * noise(rng, shape, 14)
    cut = np.minimum((1 - bite) * 0.72 * plan.depth + rag, to_frame - 15 - abs(rag))
    return along, below + 1.1 * noise(rng, shape, 22), cut


def _lesions(rng: np.random.Generator, plan: FragmentPlan, along: np.ndarray) -> np.ndarray:
    """A random map of severity: the planned lesion and a milder one, on benign epithelium."""
    side = rng.choice([-1.0, 1.0]).item()
    worst = side * rng.uniform(0.05, 0.2), rng.uniform(0.2, 0.3), plan.severity
    milder = -side * rng.uniform(0.3, 0.42), 0.07, plan.severity * rng.uniform(0.3, 0.75)
    severity = np.full_like(along, min(plan.severity, 0.7) * rng.uniform(0.1, 0.9))
    for centre, half, peak in (worst, milder):
        outside = abs(along - centre * plan.length) - max(half * plan.length, 1100 * half)
        severity = np.maximum(severity, peak * ramp(outside, rng.uniform(130, 280), 0))
    # Rounding to float32 must not lift a borderline lesion into the next grade.
    return np.minimum(severity, np.nextafter(np.float32(int(plan.severity) + 1), np.float32(0)))


def _lining(
    rng: np.random.Generator,
    plan: FragmentPlan,
    along: np.ndarray,
    under: np.ndarray,
    severity: np.ndarray,
) -> np.ndarray:
    """A mask of the surface epithelium. Its rete ridges become drop-shaped as severity rises."""
    gaps = rng.uniform(0.65, 1.4, int(plan.length / 30) + 2) * rng.uniform(105, 150)
    ends = np.cumsum(gaps) - gaps.sum() / 2
    lengths = rng.uniform(0.25, 1.3, len(gaps)) * min(rng.uniform(70, 150), 0.2 * plan.depth)
    along = along + 15 * noise(rng, along.shape, 110) + 3 * noise(rng, along.shape, 35)
    ridge = np.searchsorted(ends[:-1], along)
    descent = np.clip(under / lengths[ridge], 0, 1)
    taper = mix(0.13, -0.03, ramp(severity, 0.8, 2.8))
    radius = gaps[ridge] * (0.35 - taper * descent)
    beyond = np.maximum(under - lengths[ridge] + radius, 0)
    ridges = np.hypot(along - (ends - gaps / 2)[ridge], beyond) < radius
    # Where the knife crosses a papilla, an island of stroma lies within the epithelium.
    papillae = noise(rng, along.shape, 38) > mix(4, 1.7, ramp(under, -110, -40))
    return blur((ridges | (under < -8)) & ~papillae, 9) > 0.5


def _invasion(
    rng: np.random.Generator, under: np.ndarray, cut: np.ndarray, severity: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Generate invasive carcinoma: a mask of nests, µm to keratin pearls, and the invaded zone."""
    pearl = np.full_like(under, _FAR)
    if severity.max() < INVASIVE:
        return np.zeros(under.shape, bool), pearl, np.zeros_like(under)
    front = 250 + 520 * (severity - INVASIVE) + 35 * noise(rng, under.shape, 150)
    zone = blur((severity >= INVASIVE) & (under < front), 16)
    cords = noise(rng, under.shape, 44) + 0.4 * noise(rng, under.shape, 22)
    nests = (cords > mix(2.5, 0.3, zone)) & (zone > 0.5)
    room = (zone > 0.95) & (under > 50) & (cut > 50)
    round_nests = np.full_like(under, _FAR)
    wobble = 4 * noise(rng, under.shape, 32)
    for centre in _pick(rng, room, per_mm2=26):
        if round_nests[tuple(centre)] < _FAR + 5:
            radius, angle, squash = rng.uniform([14, 0, 0.6], [42, np.pi, 0.9])
            _add_ellipse(pearl, centre, radius, radius * squash, angle)
            _add_ellipse(round_nests, centre, radius + 38, radius * squash + 30, angle)
    nests = (nests & (round_nests < -16)) | (round_nests + 2 * wobble > 0)
    return nests, pearl + 0.6 * wobble, zone


def _vessels(rng: np.random.Generator, room: np.ndarray, angle: float) -> np.ndarray:
    """Scatter blood vessels, and return the signed distance to their lumina, in µm."""
    lumen = np.full_like(room, _FAR)
    for centre in _pick(rng, room > 14, per_mm2=42):
        short = min(4.5 + rng.lognormal(1.1, 0.95), 0.3 * room[tuple(centre)], 34)
        long = min(short * rng.uniform(1.1, 3.6), room[tuple(centre)] - 6)
        if lumen[tuple(centre)] == _FAR:
            _add_ellipse(lumen, centre, long, short, rng.normal(angle, 0.6))
    return lumen + (1.2 + 2.5 * ramp(blur(lumen, 20), -25, 0)) * noise(rng, room.shape, 26)


def _pick(rng: np.random.Generator, mask: np.ndarray, *, per_mm2: float) -> np.ndarray:
    places = np.argwhere(mask)
    return rng.choice(places, round(len(places) * STEP**2 * per_mm2 / 1e6))


def _add_ellipse(
    distance: np.ndarray, centre: np.ndarray, long: float, short: float, angle: float
) -> None:
    reach = int(long * (1 - _FAR / short) / STEP) + 1
    rows, columns = (
        slice(max(middle - reach, 0), min(middle + reach + 1, count))
        for middle, count in zip(centre, distance.shape, strict=True)
    )
    y, x = np.ogrid[rows, columns]
    offset = (x - centre[1] + 1j * (y - centre[0])) * STEP * np.exp(-1j * angle)
    inside = short * (1 - np.hypot(offset.real / long, offset.imag / short))
    distance[rows, columns] = np.maximum(distance[rows, columns], inside)
