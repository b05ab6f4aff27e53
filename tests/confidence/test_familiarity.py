from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA

from napari_confgrade.confidence.familiarity import Familiarity

BASIS = np.random.default_rng(0).normal(size=(8, 32))


def tiles(count, seed, basis=BASIS):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 8)) @ basis + rng.normal(0, 0.1, (count, 32))


def test_novelty_is_the_residual_of_a_pca():
    seen, new = tiles(500, 1), tiles(11, 2)
    z, pca = (new - seen.mean(0)) / seen.std(0), PCA(8).fit((seen - seen.mean(0)) / seen.std(0))
    residuals = np.square(z - pca.inverse_transform(pca.transform(z))).mean(axis=1)
    assert Familiarity.fit(seen).novelty(new) == pytest.approx(residuals, rel=0.01)


def test_other_tissue_stands_out_and_more_of_the_same_does_not():
    familiarity = Familiarity.fit(tiles(500, 1))
    usual = np.median(familiarity.novelty(tiles(50, 2)))
    assert np.median(familiarity.novelty(tiles(20_000, 3))) == pytest.approx(usual, rel=0.2)
    assert familiarity.novelty(tiles(5, 4, BASIS[:, ::-1])).min() > 50 * usual


@pytest.mark.parametrize("vectors", [np.ones((40, 6)), np.eye(3), np.eye(2, 500)])
def test_dead_features_and_few_tiles_give_a_finite_score(vectors):
    assert 0 < Familiarity.fit(vectors).novelty(vectors + 1).max() < np.inf


def test_a_labs_slides_become_familiar_and_nothing_else_does():
    shift, other = np.random.default_rng(5).normal(size=(2, 32))
    home = Familiarity.fit(tiles(500, 1))
    cut = 1.3 * np.median(home.novelty(tiles(200, 2)))
    bags = [tiles(6, 10 + slide) + shift for slide in range(20)]
    widened = Familiarity.from_arrays(home.with_lab(bags, np.arange(20), cut).to_arrays())
    new = tiles(200, 3)
    assert np.median(home.novelty(new + shift)) > 20 * cut
    assert np.median(widened.novelty(new + shift)) < cut
    assert (widened.novelty(new) <= home.novelty(new)).all()
    for elsewhere in other, -shift, 3 * shift:
        assert widened.novelty(new + elsewhere).min() > 5 * cut


def test_wild_slides_in_a_lab_do_not_open_it_to_anything():
    rng, home = np.random.default_rng(0), Familiarity.fit(tiles(500, 1))
    cut = 1.3 * np.median(home.novelty(tiles(200, 2)))
    bags = [tiles(6, slide) + rng.normal(size=32) for slide in range(20)]
    widened = home.with_lab(bags, np.arange(20), cut)
    assert widened.novelty(tiles(50, 3) + rng.normal(0, 0.5, 32)).min() > cut


def test_tissue_that_a_lab_does_not_explain_stays_unfamiliar():
    rng = np.random.default_rng(0)
    home, shift = Familiarity.fit(rng.normal(size=(400, 800))), rng.normal(size=800)
    cut = 1.1 * np.median(home.novelty(rng.normal(size=(100, 800))))
    bags = [rng.normal(0, 1.2, (10, 800)) + shift for _ in range(20)]
    widened, other = home.with_lab(bags, np.arange(20), cut), rng.normal(0, 1.1, (100, 800))
    other += 0.6 * shift
    assert np.median(widened.novelty(rng.normal(0, 1.2, (100, 800)) + shift)) < cut
    assert np.median(widened.novelty(other)) > cut
    two_limits = replace(widened.labs[0], scales=widened.labs[0].scales[:2])
    assert np.median(replace(widened, labs=(two_limits,)).novelty(other)) < cut


def test_a_tile_at_the_tissues_edge_is_allowed_more_noise():
    vectors = np.random.default_rng(0).normal(size=(200, 16))
    stored = Familiarity.fit(vectors).to_arrays()
    new, shares = Familiarity.from_arrays(stored), np.full(200, 0.25)
    assert np.allclose(new.novelty(vectors, shares), new.novelty(vectors) / 2)
    old = Familiarity.from_arrays({name: stored[name] for name in ("mean", "std", "axes")})
    assert np.array_equal(old.novelty(vectors, shares), new.novelty(vectors))
