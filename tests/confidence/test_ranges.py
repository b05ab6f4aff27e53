import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.confidence.ranges import (
    conformal_cut,
    ends,
    fit_range_cut,
    grades_within,
    range_scores,
)
from tests.confidence.cohorts import simulated


def grade_ranges(p, cut):
    return ends(grades_within(p, cut))


def test_the_range_grows_by_the_more_probable_neighbour():
    p = np.array([[0.3, 0.05, 0.5, 0.15]])
    assert range_scores(p)[0] == pytest.approx([0.7, 0.65, 0, 0.5])
    found = [grade_ranges(p, cut)[0].tolist() for cut in (0, 0.5, 0.66, None)]
    assert found == [[2, 2], [2, 3], [1, 3], [0, 3]]


def test_tied_neighbours_extend_the_range_upwards():
    assert grade_ranges(np.array([[0.25, 0.5, 0.25]]), 0.5).tolist() == [[1, 2]]


@pytest.mark.parametrize(("n", "cut"), [(0, None), (8, None), (9, 9), (19, 18), (20, 19), (99, 90)])
def test_the_cut_is_the_finite_sample_quantile(n, cut):
    assert conformal_cut(np.arange(n, 0, -1), 0.9) == cut


@given(
    arrays(float, st.tuples(st.just(3), st.integers(2, 6)), elements=st.integers(-900, 900)),
    st.floats(0, 1),
)
def test_a_range_has_no_gaps_and_holds_the_grade(risks, cut):
    p = probabilities(risks)
    for row, scores, (low, high) in zip(risks, range_scores(p), grade_ranges(p, cut), strict=True):
        assert low <= row.argmin() <= high
        assert np.flatnonzero(scores <= cut).tolist() == list(range(low, high + 1))


@pytest.mark.parametrize("n", [5, 9, 14, 200])
@pytest.mark.parametrize(
    ("grades", "model"), [(2, "fair"), (6, "fair"), (4, "overconfident"), (4, "tied"), (4, "blind")]
)
def test_ranges_cover_new_patients(n, grades, model):
    population, rng = simulated(3000, grades=grades), np.random.default_rng(n)
    risks = population.outputs.risks
    risks = {"overconfident": 50 * risks, "tied": (risks / 4).round(), "blind": risks[::-1]}.get(
        model, risks
    )
    p, truth = probabilities(risks), population.truth
    cuts = [fit_range_cut(p[some], truth[some], 0.9) for some in rng.integers(3000, size=(200, n))]
    coverage = []
    for cut, new in zip(cuts, rng.integers(3000, size=(200, 100)), strict=True):
        low, high = grade_ranges(p[new], cut).T
        coverage.append(np.mean((low <= truth[new]) & (truth[new] <= high)))
    assert np.mean(coverage) >= 0.9 - 3 * np.std(coverage) / np.sqrt(len(coverage))
    if n == 200 and model == "fair":
        assert np.mean(coverage) < 0.93  # and no wider than they need be
