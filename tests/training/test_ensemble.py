import io

import numpy as np
import pytest

from napari_confgrade.bags.bag import Bag
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.progress import finish, ignore
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.mil.ensemble import Trainer
from napari_confgrade.training.mil.member import mix_bags
from napari_confgrade.training.recipes import RECIPES, Plan, Recipe

TRUTH = np.arange(48) % 4
SHORT = {"folds": 2, "seeds": 1, "epochs": 3, "passes": 0}


def tiles(grade, count, rng):
    return (rng.normal(size=(count, 16)) + 3 * np.eye(4).repeat(4, axis=1)[grade]).astype("f2")


def fit(folder, *, truth=TRUTH, seed=0, steps=None, **settings):
    """Every slide holds its own grade alone, so nothing in them shows a lesion among others."""
    store, rng = BagStore(io.BytesIO()), np.random.default_rng(0)
    for grade in TRUTH:
        store.add([Bag(tiles(grade, 5, rng), None)])
    recipe, patients = Recipe(**SHORT | settings), np.arange(len(truth)).astype(str)
    trainer = Trainer(store, truth, patients, patients, PRESETS["dysplasia"], recipe, seed, folder)
    return finish(trainer.fit(), ignore if steps is None else steps.append)


def test_a_mixed_bag_holds_its_slide_once_and_nothing_that_changes_its_grade():
    copies = mix_bags(TRUTH, np.random.default_rng(0))
    assert (copies.diagonal() == 1).all()
    bag, other = np.nonzero(copies - np.eye(len(TRUTH)))
    assert ((TRUTH[other] < TRUTH[bag]) | (TRUTH[other] == 0)).all()
    assert set(TRUTH[bag]) == {0, 1, 2, 3}
    assert copies.sum(axis=1).max() > 100


@pytest.mark.parametrize(("mixing", "grade"), [(0, 0), (Recipe().mixing, 3)])
def test_mixing_teaches_that_one_carcinoma_tile_outweighs_2000_benign(tmp_path, mixing, grade):
    head, rng = fit(tmp_path, epochs=60, mixing=mixing).head, np.random.default_rng(1)
    output = head.run(np.vstack([tiles(0, 2000, rng), tiles(3, 1, rng)]))
    assert output.risks(np.arange(2000)).argmin() == 0
    assert output.risks(np.arange(2001)).argmin() == grade


@pytest.mark.parametrize("patience", [0, 2])
def test_a_seed_repeats_a_run_and_another_does_not(tmp_path, patience):
    first, again, other = (
        fit(tmp_path / str(run), seed=seed, patience=patience).validation.outputs.members
        for run, seed in enumerate([5, 5, 6])
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_only_a_missing_or_damaged_member_is_trained_again(tmp_path):
    whole, steps = fit(tmp_path), []
    (tmp_path / "attention-1-0.safetensors").write_bytes(b"cut short")
    resumed = fit(tmp_path, steps=steps)
    assert {step.done for step in steps if step.stage == "Training"} == {1}
    assert np.array_equal(resumed.validation.outputs.members, whole.validation.outputs.members)


def test_early_stopping_ends_a_run_that_can_only_memorise(tmp_path):
    steps, shuffled = [], np.random.default_rng(0).permutation(TRUTH)
    fit(tmp_path, truth=shuffled, steps=steps, epochs=500, patience=2, learning_rate=0.01)
    assert 0 < sum(step.stage == "Training" for step in steps) < 500


def test_the_store_samples_every_view_and_never_too_many_tiles():
    store, rng = BagStore(io.BytesIO()), np.random.default_rng(0)
    views = [Bag(np.arange(20, dtype="f2").reshape(10, 2) + 100 * view, None) for view in range(3)]
    store.add(views[::-1])
    store.add(views)
    assert np.array_equal(store.bag(1).vectors, views[0].vectors)
    samples = [store.random_view(1, rng, 4) for _ in range(30)]
    assert {len(np.unique(sample, axis=0)) for sample in samples} == {4}
    assert {int(sample.max() // 100) for sample in samples} == {0, 1, 2}
    assert len(store.random_view(1, rng, 0)) == 10


@pytest.mark.parametrize("tiles", [[7], [12, 9, 9, 10], [29, 0], list(range(30))])
def test_the_store_reads_near_and_scattered_tiles_across_views(tiles):
    store, vectors = BagStore(io.BytesIO()), np.arange(90, dtype="f2").reshape(30, 3)
    store.add([Bag(np.ones((4, 3), "f4"), None)])
    store.add([Bag(view, None) for view in np.split(vectors, 3)])
    assert np.array_equal(store.rows(1, np.array(tiles)), vectors[tiles])


@pytest.mark.parametrize(
    ("plan", "pooling"),
    [
        (Plan(), None),
        (Plan(encoder="resnet18.a1_in1k"), "stages"),
        (Plan(encoder="facebook/dinov2-small"), "stages"),
        (Plan(pooling="mean"), "mean"),
        (Plan(encoder="uni"), None),
        (Plan(encoder="resnet18.a1_in1k", recipe=RECIPES["lubrano"]), None),
    ],
)
def test_only_the_default_recipe_pools_stages_and_only_where_that_was_measured(plan, pooling):
    assert plan.chosen_pooling == pooling
