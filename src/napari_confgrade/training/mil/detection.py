"""The lesion head's bar and limit of detection, both from out-of-fold tile risks.

The bar is how far a tile's risk must favour a worse grade before it counts in a large slide.
The limit of detection is the smallest lesion that is reliably found in benign tissue.
"""

from dataclasses import dataclass

import numpy as np

from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.results.support import Support, leads_or_worse
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.training.bag_store import UNKNOWN

_LESION_TILES = np.array([1, 2, 3, 4, 6, 9, 12, 16, 25, 50])
_RELIABLY = 0.9  # the share of planted lesions that must be found
_BARS = np.linspace(0, 4, 17)
_BAR_SHARE = 0.4  # of a typical lesion tile's lead, where there are too few large slides to fit it
_LARGE, _FEWEST_LARGE = 100, 20  # tiles, and patients with such a slide
_TRIALS, _FEWEST_TRIALS = 60, 10
_SYNTHETIC_SIDE = 32  # in tiles: the benign slide that is made up where the cohort has no large one


@dataclass(frozen=True, eq=False)
class Mapped:
    """A validation slide, with the tile risks of the members that never saw it."""

    tiles: Tiles
    risks: np.ndarray
    labels: np.ndarray
    grade: int
    patient: str

    def called(self, bar: float) -> int:
        """The grade that the slide gets under this bar."""
        support = Support(self.tiles, self.risks, bar)
        return int(support.risks_of(np.arange(len(self.tiles))).argmin())

    def lesion(self) -> np.ndarray:
        """Tile risks, in order of distance from the most suspicious; only outlined ones, if any."""
        outlined = self.labels == self.grade
        own = np.flatnonzero(outlined if outlined.any() else self.labels == UNKNOWN)
        own = own if len(own) else np.arange(len(self.labels))
        centre = own[leads_or_worse(self.risks[own])[:, self.grade - 1].argmax()]
        return self.risks[own[_by_distance(self.tiles.xy[own], self.tiles.xy[centre])]]


def fit_bar(slides: list[Mapped], scale: Scale) -> float:
    """The bar of least cost on large slides; if they are few, a share of a lesion's usual lead."""
    typical = [np.median(leads_or_worse(s.lesion()[:4])[:, 0]) for s in slides if s.grade]
    usual = _BAR_SHARE * np.median(typical) if typical else 0
    bars = _BARS[np.argsort(abs(_BARS - usual), kind="stable")]  # nearest first, to break ties
    large = [slide for slide in slides if len(slide.tiles) >= _LARGE]
    if len({slide.patient for slide in large}) < _FEWEST_LARGE:
        return float(bars[0])
    return float(min(bars, key=lambda bar: sum(scale.costs[s.grade][s.called(bar)] for s in large)))


def measure_detection(
    slides: list[Mapped], scale: Scale, bar: float, tile_mm2: float | None
) -> Detection:
    """Each grade's limit of detection, found by planting its lesions' tiles in benign slides.

    The hosts are the large slides that are rightly called benign, or made-up ones if none is large.
    """
    rng = np.random.default_rng(0)
    benign = [slide for slide in slides if slide.grade == 0]
    large = [slide for slide in benign if len(slide.tiles) >= _LARGE]
    large = large or [_synthetic_host(benign, rng) for _ in benign[:_FEWEST_TRIALS]]
    hosts = [Support(slide.tiles, slide.risks, bar) for slide in large if slide.called(bar) == 0]
    if not hosts:
        return Detection(tile_mm2=tile_mm2)
    smallest: list[int | None] = [None] * (len(scale) - 1)
    for grade in sorted({slide.grade for slide in slides} - {0}):
        lesions = [slide.lesion() for slide in slides if slide.grade == grade]
        trials = np.resize(rng.permutation(len(lesions)), _TRIALS)
        found = [_found(hosts[rng.integers(len(hosts))], lesions[n], rng) for n in trials]
        missed = _LESION_TILES[np.mean(found, axis=0) < _RELIABLY].max(initial=0)
        smallest[grade - 1] = min(_LESION_TILES[missed < _LESION_TILES].tolist(), default=None)
    among = int(np.median([host.tiles.shares.sum() for host in hosts]))
    return Detection(smallest=tuple(smallest), among=among, tile_mm2=tile_mm2)


def _found(host: Support, lesion: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of _LESION_TILES, whether planting a lesion of that size raises the grade."""
    solid = (host.near >= 0).sum(axis=1)
    places = _by_distance(host.tiles.xy, rng.choice(host.tiles.xy[solid == solid.max()]))
    # A row for each planted tile of each size of lesion, with that tile's neighbourhood.
    near = host.near[np.concatenate([places[:size] for size in _LESION_TILES])]
    sizes, ranks = _LESION_TILES.repeat(_LESION_TILES), places.argsort()[near]
    planted = ranks < sizes[:, None]
    risks = np.where(planted[..., None], lesion[ranks % len(lesion)], host.risks[near])
    return np.isin(_LESION_TILES, sizes[(host.pooled_leads(risks, near) > 0).any(axis=1)])


def _synthetic_host(benign: list[Mapped], rng: np.random.Generator) -> Mapped:
    """A large benign slide, pieced together from the tile risks of small ones."""
    count = _SYNTHETIC_SIDE**2
    xy = np.argwhere(np.ones((_SYNTHETIC_SIDE,) * 2)).astype(float)
    xy = xy[np.argsort(xy[:, 0] // 2 * count + xy[:, 1], kind="stable")]
    risks = np.vstack([benign[n].risks for n in rng.integers(len(benign), size=count)])[:count]
    return Mapped(Tiles(xy, 1.0), risks, np.zeros(count), 0, "")


def _by_distance(xy: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.argsort(np.square(xy - centre).sum(axis=1), kind="stable")
