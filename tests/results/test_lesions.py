import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from napari_confgrade.results.regions import longest_length
from napari_confgrade.results.support import Support, leads, risks_with
from napari_confgrade.slides.tiling import CELLS, Tiles

SURE = 9 * (1 - np.eye(4))
seeds = st.integers(0, 10_000)


def square(side):
    return Tiles(224.0 * np.argwhere(np.ones((side, side)))[:, ::-1], 224.0)


def slide(grades, bar=0):
    """From a square of sure tiles' grades."""
    return Support(square(len(grades)), SURE[np.ravel(grades)], bar)


def risks_of(support):
    return support.risks_of(np.arange(len(support.risks)))


def test_support_is_the_mean_of_six_probabilities_of_which_none_beats_the_tiles_own():
    chances = np.full((5, 5), 0.01)
    chances[2, 2], chances[1, 1:4], chances[2, 3] = 0.8, (0.95, 0.7, 0.6), 0.3
    risks = np.column_stack([np.zeros(25), -logit(chances.ravel())])
    expected = np.mean([0.8, 0.8, 0.7, 0.6, 0.3, 0.01])
    assert expit(Support(square(5), risks).leads[12, 0]) == pytest.approx(expected)


@pytest.mark.parametrize(("side", "bar"), [(3, 0), (10, 4 * np.log(10) / np.log(50)), (40, 4)])
def test_the_bar_grows_with_the_logarithm_of_the_tissue(side, bar):
    support = slide(np.ones((side, side), int), bar=4)
    assert support.leads[:, 0].max() == pytest.approx(9 - bar)


def test_one_odd_tile_decides_nothing_but_costs_confidence():
    grades = np.zeros((20, 20), int)
    clean = risks_of(slide(grades))
    grades[::3, ::3] = 3
    odd = risks_of(slide(grades))
    assert not slide(grades).lesions()
    assert odd.argsort()[:2].tolist() == [0, 3]
    assert odd[3] - odd[0] == pytest.approx(np.log(5), abs=0.01) and clean[3] - clean[0] > 8


def test_a_carcinoma_in_an_adenoma_is_a_lesion_of_its_own_size_and_comes_first():
    grades = np.zeros((20, 20), int)
    grades[2:10, 2:10], grades[4:6, 4:6], grades[15:18, 15:18], grades[9, 9] = 1, 3, 1, 3
    found = [(lesion.name, lesion.grade, len(lesion.tiles)) for lesion in slide(grades).lesions()]
    assert found == [("lesion 1", 3, 4), ("lesion 2", 1, 60), ("lesion 3", 1, 9)]


def test_more_of_the_same_benign_tissue_moves_no_risk():
    patch = np.random.default_rng(0).normal(SURE[0], 2, (25, 25, 4))
    once, often = (np.tile(patch, (n, n, 1)).reshape(-1, 4) for n in (2, 6))
    small, large = risks_of(Support(square(50), once, 4)), risks_of(Support(square(150), often, 4))
    assert small.argmin() == 0 and large == pytest.approx(small)


def test_specks_that_touch_nothing_can_still_be_graded():
    apart = Tiles(square(4).xy * 3, 224.0)
    assert risks_of(Support(apart, SURE[[2] * 16])).argmin() == 2


def test_a_tile_that_is_left_out_supports_nothing():
    risks = SURE[np.pad(np.full((2, 2), 3), 4).ravel()]
    assert risks_of(Support(square(10), risks)).argmin() == 3
    risks[[44, 45]] = np.nan
    assert not Support(square(10), risks).lesions()


@given(seeds, st.integers(2, 6))
def test_leads_lose_nothing_of_the_risks(seed, grades):
    risks = np.random.default_rng(seed).normal(0, 3, grades)
    assert risks_with(leads(risks), risks.min()) == pytest.approx(risks)
    assert risks_of(Support(square(1), risks[None])) == pytest.approx(risks, abs=1e-6)


@given(seeds, st.integers(1, 9), st.floats(0, 4))
def test_a_slide_has_the_grade_of_its_worst_lesion(seed, side, bar):
    rng = np.random.default_rng(seed)
    tiles = Tiles(
        square(side).xy, 224.0, rng.random((side**2, CELLS**2)) < rng.random((side**2, 1))
    )
    support = Support(tiles, rng.normal(rng.normal(0, 3, 4), 3, (side**2, 4)), bar)
    lesions = support.lesions()
    grades = [lesion.grade for lesion in lesions]
    assert risks_of(support).argmin() == max(grades, default=0)
    assert grades == sorted(grades, reverse=True) and 0 not in grades
    assert np.bincount([0, *(t + 1 for lesion in lesions for t in lesion.tiles)]).max() == 1


def test_an_outline_follows_the_tissue_and_gives_its_length():
    whole = square(4)
    strip = whole.cell_centres()[..., 1] < 336
    tiles = Tiles(whole.xy, 224.0, strip)[strip.any(axis=1)]
    (lesion,) = Support(tiles, SURE[[1] * len(tiles)]).lesions()
    outline = lesion.outline(tiles)
    assert outline.symmetric_difference(shapely.box(0, 0, 896, 336)).area < 0.01 * 896 * 336
    assert longest_length(outline) == pytest.approx(np.hypot(896, 336), rel=0.01)
