"""Screening, on slides whose tiles' colours are their leads, their estimates and their novelty."""

from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from napari_confgrade.bags.encoding import Encoding, empty_bag
from napari_confgrade.bags.screening import Screening, ScreeningModel, covering_sample
from napari_confgrade.encoders.devices import CPU
from napari_confgrade.encoders.runtime import Runtime
from napari_confgrade.progress import finish
from napari_confgrade.results.regions import neighbours
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tiling import Tiles, Tiling

SIDE, PX, ZERO = 30, 16, 128
TILING = Tiling(size_px=PX)


class Channels:
    """An encoder that reads two of a tile's colours."""

    runtime, info = Runtime(CPU, "int8", 64), SimpleNamespace(width=2)

    def __init__(self, *channels):
        self.channels = list(channels)

    def load(self):
        yield from ()

    def __call__(self, pixels, size):
        return pixels[:, 0, 0, self.channels] - float(ZERO)


@pytest.fixture
def screen(tmp_path, monkeypatch):
    """Screens a slide. Returns whether it may stop there, which tiles it encoded, and the leads."""
    monkeypatch.setattr("napari_confgrade.bags.screening.digest", lambda *_: "cheap")

    def run(leads, guesses, novelty=0):
        colours = np.dstack(np.broadcast_arrays(leads, guesses, novelty)).round() + ZERO
        tifffile.imwrite(tmp_path / "s.tif", colours.astype("u1").repeat(PX, 0).repeat(PX, 1))
        tiles = Tiles(np.argwhere(np.ones((SIDE, SIDE)))[:, ::-1] * float(PX), PX)
        cheap = SimpleNamespace(encoder=Channels(1, 1), tiling=TILING, estimate=lambda v: v)
        triage = ScreeningModel(cheap, lambda v: v[:, 0], 4, lambda bag: bag.vectors[:, 1], 10, 20)
        with open_slide(tmp_path / "s.tif") as slide:
            encoding = Encoding(slide, TILING, Channels(0, 2), empty_bag(tiles, 2))
            enough = finish(Screening(encoding, triage, "key").run())
        return enough, encoding.done.reshape(SIDE, SIDE), encoding.vectors[:, 0].reshape(SIDE, SIDE)

    return run


@pytest.fixture
def benign():
    leads, noise = np.random.default_rng(0).normal(size=(2, SIDE, SIDE))
    return (5 * leads - 25).round(), 5 * leads - 25 + 2 * noise


def test_most_of_a_benign_slide_is_estimated_without_the_screens_bias(screen, benign):
    leads, guesses = benign
    enough, done, found = screen(leads, guesses - 15)
    assert enough and done.mean() < 0.3 and done.flat[leads.argmax()]
    assert (found[done] == leads[done]).all()
    assert abs((found - leads)[~done].mean()) < 1


@pytest.mark.parametrize("corner", [(9, 9), (10, 11), (11, 10), (27, 0)])
def test_a_lesion_that_the_screen_is_blind_to_is_encoded_with_its_rim(screen, benign, corner):
    (leads, guesses), (top, left) = benign, corner
    leads[top : top + 3, left : left + 3] = 6
    enough, done, _ = screen(leads, guesses)
    assert enough and done[top - 1 : top + 4, max(left - 1, 0) : left + 4].all()


def test_lone_tiles_that_the_screen_doubts_are_encoded(screen, benign):
    leads, guesses = benign
    leads[::6, ::6], guesses[::6, ::6] = 8, 0
    enough, done, _ = screen(leads, guesses)
    assert enough and done[::6, ::6].all()


def test_an_unfamiliar_region_is_followed_to_its_end(screen, benign):
    novelty = np.zeros((SIDE, SIDE))
    novelty[4, 3:20] = 30
    enough, done, _ = screen(*benign, novelty)
    assert enough and done[3:6, 2:21].all()


@pytest.mark.parametrize("fault", ["useless screen", "constant screen", "unfamiliar", "tumour"])
def test_screening_gives_up_where_it_cannot_be_trusted_or_saves_nothing(screen, benign, fault):
    leads, guesses = benign
    changes = {
        "useless screen": (leads, guesses.T),
        "constant screen": (leads, -25),
        "unfamiliar": (leads, guesses, 10),
        "tumour": (leads + 40, guesses + 40),
    }
    assert not screen(*changes[fault])[0]


@given(st.sets(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1))
def test_every_tile_touches_one_of_the_sample(cells):
    tiles = Tiles(np.array(sorted(cells)) * 7.5, 7.5)
    sample = tiles.xy[covering_sample(tiles, neighbours(tiles))]
    assert (abs(tiles.xy[:, None] - sample).max(axis=2).min(axis=1) <= 7.5).all()
