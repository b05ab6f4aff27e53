"""Lesions in slides of real size, out of fold: the bar that they need, and how small they get."""

from dataclasses import dataclass

import numpy as np

from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.results.support import Support, leads_or_worse
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.training.bag_store import UNKNOWN

LESION_TILES = 1, 2, 3, 4, 6, 9, 12, 16, 25, 50
FOUND = 0.9
_BARS = np.linspace(0, 4, 17)
_BAR_SHARE = 0.4  # of a typical lesion tile's lead, where there are too few large slides to fit it
_LARGE, _FEWEST_LARGE = 100, 20  # tiles, and patients with such a slide
_TRIALS, _FEWEST_TRIALS = 60, 10
_MADE_UP_SIDE = 32  # in tiles: the benign slide that is made up where the cohort has no large one


@dataclass(frozen=True, eq=False)
class Mapped:
    """A validation slide, with the tile risks of the members that never saw it."""

    tiles: Tiles
    risks: np.ndarray
    labels: np.ndarray
    grade: int
    patient: str

    def called(self, bar: float) -> int:
        return int(
            Support(self.tiles, self.risks, bar).risks_of(np.arange(len(self.tiles))).argmin()
        )

    def lesion(self) -> np.ndarray:
        """The risks of its tiles by distance from the most suspicious, within any outlines."""
        outlined = self.labels == self.grade
        own = np.flatnonzero(outlined if outlined.any() else self.labels == UNKNOWN)
        own = own if len(own) else np.arange(len(self.labels))
        centre = own[leads_or_worse(self.risks[own])[:, self.grade - 1].argmax()]
        return self.risks[own[_by_distance(self.tiles.xy[own], self.tiles.xy[centre])]]


def fit_bar(slides: list[Mapped], scale: Scale) -> float:
    """The bar of least cost on the large slides, or with too few, a share of lesions' leads."""
    typical = [np.median(leads_or_worse(s.lesion()[:4])[:, 0]) for s in slides if s.grade]
    usual = _BAR_SHARE * np.median(typical) if typical else 0
    bars = _BARS[np.argsort(abs(_BARS - usual), kind="stable")]  # it settles ties too
    large = [slide for slide in slides if len(slide.tiles) >= _LARGE]
    if len({slide.patient for slide in large}) < _FEWEST_LARGE:
        return float(bars[0])
    return float(min(bars, key=lambda bar: sum(scale.costs[s.grade][s.called(bar)] for s in large)))


def measure_detection(
    slides: list[Mapped], scale: Scale, bar: float, tile_mm2: float | None
) -> Detection:
    """Plants lesions in the large benign slides that are called benign, or in made-up ones."""
    rng = np.random.default_rng(0)
    benign = [slide for slide in slides if slide.grade == 0]
    hosts = [slide for slide in benign if len(slide.tiles) >= _LARGE]
    hosts = hosts or [_made_up(benign, rng) for _ in benign[:_FEWEST_TRIALS]]
    if not (hosts := [host for host in hosts if host.called(bar) == 0]):
        return Detection(tile_mm2=tile_mm2)
    smallest: list[int | None] = []
    for grade in range(1, len(scale)):
        lesions = [slide.lesion() for slide in slides if slide.grade == grade]
        found = [
            _found(hosts[rng.integers(len(hosts))], lesions[number], bar, rng)
            for number in np.resize(rng.permutation(len(lesions)), _TRIALS if lesions else 0)
        ]
        often = np.mean(found, axis=0) >= FOUND if found else []
        sizes = [size for place, size in enumerate(LESION_TILES) if found and all(often[place:])]
        smallest.append(min(sizes, default=None))
    among = int(np.median([host.tiles.shares.sum() for host in hosts]))
    return Detection(smallest=tuple(smallest), among=among, tile_mm2=tile_mm2)


def _found(host: Mapped, lesion: np.ndarray, bar: float, rng: np.random.Generator) -> list[bool]:
    """For each size, whether so many tiles of the lesion raise the host's grade."""
    support, found = Support(host.tiles, host.risks, bar), []
    solid = (support.near >= 0).sum(axis=1)
    places = _by_distance(host.tiles.xy, rng.choice(host.tiles.xy[solid == solid.max()]))
    for size in LESION_TILES:
        risks, near = host.risks.copy(), support.near[places[:size]]
        risks[places[:size]] = np.resize(lesion, (size, lesion.shape[1]))
        found.append(bool((support.borne_out(risks[near], near) > 0).any()))
    return found


def _made_up(benign: list[Mapped], rng: np.random.Generator) -> Mapped:
    """Small slides side by side, each in a patch of its own, until they make a large one."""
    count = _MADE_UP_SIDE**2
    xy = np.argwhere(np.ones((_MADE_UP_SIDE,) * 2)).astype(float)
    xy = xy[np.argsort(xy[:, 0] // 2 * count + xy[:, 1], kind="stable")]
    risks = np.vstack([benign[n].risks for n in rng.integers(len(benign), size=count)])[:count]
    return Mapped(Tiles(xy, 1.0), risks, np.zeros(count), 0, "")


def _by_distance(xy: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.argsort(np.square(xy - centre).sum(axis=1), kind="stable")
