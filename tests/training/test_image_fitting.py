import io

import numpy as np
import pytest
import torch

from napari_confgrade.bags.bag import Bag
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.errors import ModelError
from napari_confgrade.models.heads.image import BayesianHead
from napari_confgrade.progress import finish
from napari_confgrade.training.augmenting import VIEW_AMOUNTS, contrastive_view, shift_and_scale
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.image.fitting import ImageFitter
from napari_confgrade.training.image.job import split_patients
from napari_confgrade.training.recipes import ImageRecipe
from napari_confgrade.wording import options_in


def fitted(vectors, truth):
    store = BagStore(io.BytesIO())
    for vector in vectors.astype(np.float32):
        store.add([Bag(vector[None], None)])
    head = BayesianHead(vectors.shape[1], 4)
    recipe = ImageRecipe(epochs=40, batch=64, learning_rate=0.02)
    fitter = ImageFitter(store, truth, recipe, choose_runtime("cpu", exact=True))
    images = np.arange(len(truth))
    finish(fitter.fit(head, images[100:], images[:100], seed=0))
    return head


def test_running_out_of_memory_names_what_train_offers(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(BayesianHead, "loss", exhausted)
    with pytest.raises(ModelError) as caught:
        fitted(np.eye(4).repeat(30, 0), np.arange(120) // 30)
    assert options_in(caught.value.message) == ["tile_px", "encoder", "frozen"]


def test_dropout_rates_are_learned_from_the_data():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=500)
    # Four inputs that are each needed, against forty copies of each.
    scarce, spare = (
        fitted(np.eye(4)[truth].repeat(copies, 1) + rng.normal(0, 0.1, (500, 4 * copies)), truth)
        for copies in (1, 40)
    )
    first = BayesianHead(4, 4).hidden.rate
    assert scarce.hidden.rate < first / 2 and spare.hidden.rate > 3 * first
    assert scarce.output.rate < first / 2


def test_the_aleatoric_output_is_higher_where_labels_are_noisy():
    rng = np.random.default_rng(0)
    grades, noisy = rng.integers(4, size=1000), rng.random(1000) < 0.5
    truth = np.where(noisy & (rng.random(1000) < 0.6), rng.integers(4, size=1000), grades)
    vectors = np.c_[np.eye(4)[grades], noisy].repeat(4, 1) + rng.normal(0, 0.1, (1000, 20))
    aleatoric = fitted(vectors[:700], truth[:700]).outputs(vectors[700:], 10).aleatoric
    assert np.median(aleatoric[noisy[700:]]) > 2 * np.median(aleatoric[~noisy[700:]])


def test_no_patient_is_in_two_parts():
    patients, truth = np.arange(400) // 5, np.random.default_rng(0).integers(4, size=400)
    parts = split_patients(patients, truth, folds=4, seed=0)
    assert sorted(np.concatenate(parts)) == list(range(400))
    assert sum(len(set(patients[part])) for part in parts) == 80
    assert [len(part) for part in parts] == pytest.approx([250, 50, 100], abs=10)


def test_augmentation_moves_pixels_by_the_amounts_given():
    pixels = torch.randint(40, 220, (1, 10, 10, 3), generator=torch.Generator().manual_seed(0))
    moved = shift_and_scale(pixels, torch.tensor([[0.0, 1, 0]]))
    assert torch.allclose(moved[:, :, :-1], pixels[:, :, 1:].float(), atol=0.01)

    amounts = torch.zeros(1, VIEW_AMOUNTS)
    amounts[0, :6] = torch.tensor([-1.0, -1, -1, 1, -1, 1])  # the top left quarter, turned
    view = contrastive_view(pixels, amounts, 5)
    assert torch.allclose(view, pixels[:, :5, :5].rot90(1, (1, 2)).float(), atol=0.01)
    for colour in range(6, VIEW_AMOUNTS):
        changed = contrastive_view(pixels, amounts.index_fill(1, torch.tensor([colour]), 1), 5)
        assert (changed - view).abs().max() > 1
