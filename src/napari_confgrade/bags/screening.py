"""Screening: only the tiles that may be part of a lesion get the full encoder.

The others keep vectors that a small, fast encoder (the screen) estimated. Each touches a fully
encoded tile that was benign and familiar, so a lesion of 3 × 3 tiles is met in any case.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.cache import keep_bag, load_bag
from napari_confgrade.bags.encoding import Encoded, Encoding, empty_bag
from napari_confgrade.encoders.screen import Screen
from napari_confgrade.progress import Job, Progress, watch
from napari_confgrade.records import digest
from napari_confgrade.results.regions import neighbours
from napari_confgrade.results.support import bar_for
from napari_confgrade.slides.tiling import Tiles

_NEAR_BAR = 4.0  # a tile whose lead is this close to the bar has its neighbours encoded
_WORST_TILES = 3  # the worst tiles' neighbours are encoded too: they set a benign confidence
_MARGIN = 2.5  # an estimate within this many SDs of its error from the bar is encoded in full
_TOP_SHARE = 0.1  # this share of the tiles, the worst by their estimates, is always encoded
_LEAST_CORRELATION = 0.4  # screening is given up if its leads match the true ones no better
_NEARLY_UNFAMILIAR = 0.95  # a sample over this share of the novelty cut turns screening off
_MOSTLY_DONE = 0.6  # with over this share of the tiles encoded, screening saves nothing
_TILES_AT_ONCE = 2048


@dataclass(frozen=True)
class ScreeningModel:
    """What screening needs from a model.

    `leads` says how strongly each vector favours a grade above the mildest, and `bar` is the lead
    that a lesion needs. `novelty` gives OOD scores, and the cuts are their limits.
    """

    screen: Screen
    leads: Callable[[np.ndarray], np.ndarray]
    bar: float
    novelty: Callable[[Bag], np.ndarray]
    slide_cut: float
    region_cut: float


def covering_sample(tiles: Tiles, near: np.ndarray) -> np.ndarray:
    """A mask of the middle tile of each 3 × 3 block, and of more until every tile touches one."""
    sample = np.append((np.rint(tiles.xy / tiles.size) % 3 == 1).all(axis=1), False)
    for tile in np.argsort((near < 0).sum(axis=1), kind="stable"):  # inner tiles cover more
        if not sample[near[tile]].any():
            sample[tile] = True
    return sample[:-1]


class Screening:
    """Encodes a slide's suspicious tiles, and estimates the rest. `key` is the bag's cache key."""

    def __init__(self, encoding: Encoding, model: ScreeningModel, key: str) -> None:
        self._encoding, self._model, self._key = encoding, model, key
        tiles = encoding.tiles
        self._near, self._bar = neighbours(tiles), bar_for(tiles.shares.sum(), model.bar)
        self._leads, self._novelty = np.full((2, len(tiles)), np.nan)  # of the encoded tiles

    def run(self) -> Job[bool]:
        """Fill in every tile's vector. False if estimates will not do, so all must be encoded."""
        encoding, model = self._encoding, self._model
        sample = covering_sample(encoding.tiles, self._near)
        yield from self._follow(sample)
        is_familiar = np.median(self._novelty[sample]) < _NEARLY_UNFAMILIAR * model.slide_cut
        if encoding.lost.any() or encoding.done.mean() > _MOSTLY_DONE or not is_familiar:
            return False
        cheap = yield from self._cheap_vectors(sample | ~encoding.done)
        if cheap is None:
            return False
        # The sample has both vectors, so it shows the screen's bias and error on this very slide.
        estimates = model.screen.estimate(cheap[sample])
        bias = (encoding.vectors[sample] - estimates).mean(axis=0)
        guessed, true = model.leads(estimates + bias), self._leads[sample]
        covariance = np.cov(guessed, true, bias=True)[0, 1]
        if covariance <= _LEAST_CORRELATION * guessed.std() * true.std():
            return False
        left, leads = np.flatnonzero(~encoding.done), np.full(len(sample), -np.inf)
        for block in np.array_split(left, -(-len(left) // _TILES_AT_ONCE)):
            encoding.vectors[block] = model.screen.estimate(cheap[block]) + bias
            leads[block] = model.leads(encoding.vectors[block])
        doubtful = leads + _MARGIN * (true - guessed).std() > self._bar
        worst = np.quantile(np.where(encoding.done, self._leads, leads), 1 - _TOP_SHARE)
        yield from self._follow(doubtful | (leads > worst))
        return not encoding.lost.any()

    def _follow(self, wanted: np.ndarray) -> Job[None]:
        """Encode these tiles, then the neighbours of suspicious ones, and so on outwards."""
        encoding, model = self._encoding, self._model
        while True:
            yield from encoding.encode(wanted)
            new = np.flatnonzero(encoding.done & np.isnan(self._leads))
            if not len(new) or encoding.lost.any():
                return
            bag = Bag(encoding.vectors[new], encoding.tiles[new])
            self._leads[new], self._novelty[new] = model.leads(bag.vectors), model.novelty(bag)
            worst = np.sort(self._leads[encoding.done])[-_WORST_TILES]
            suspicious = self._leads >= min(self._bar - _NEAR_BAR, worst)
            suspicious |= self._novelty > model.region_cut
            wanted = np.isin(np.arange(len(wanted)), self._near[suspicious])

    def _cheap_vectors(self, wanted: np.ndarray) -> Job[np.ndarray | None]:
        """The screen's own vectors, filled in for these tiles. None if one cannot be read."""
        screen, tiles = self._model.screen, self._encoding.tiles
        key = digest(self._key, screen.encoder.info)
        begun = load_bag(key) or empty_bag(tiles, screen.encoder.info.width, dtype="float16")
        if begun.screened is None or not (wanted & begun.screened).any():
            return begun.vectors
        encoding = Encoding(self._encoding.slide, screen.tiling, screen.encoder, begun)
        yield from watch(encoding.encode(wanted), _as_screening)
        yield from keep_bag(key, encoding.bag())
        return None if encoding.lost.any() else encoding.vectors


def _as_screening(step: Progress) -> Progress:
    """A step without its vectors, which a preview would mistake for the full encoder's."""
    return Progress("Screening tiles", step.done, step.total) if isinstance(step, Encoded) else step
