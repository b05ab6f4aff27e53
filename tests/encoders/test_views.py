import numpy as np
import torch
import transformers

from napari_confgrade.encoders.network import Network
from napari_confgrade.encoders.registry import EncoderRecord
from napari_confgrade.encoders.views import Augmentation

TILES = np.random.default_rng(0).integers(-20, 20, (80, 32, 32, 3)) + np.array([140, 70, 160])
TILES = TILES.astype(np.uint8)


def test_a_view_follows_from_its_seed_whatever_the_batches():
    whole, view = Augmentation([7, 1])(TILES), Augmentation([7, 1])
    assert (whole.shape, whole.dtype) == (TILES.shape, np.uint8)
    assert np.array_equal(np.concatenate([view(TILES[:3]), view(TILES[3:])]), whole)
    assert not np.array_equal(Augmentation([7, 2])(TILES), whole)


def test_a_tiles_own_colours_say_little_about_those_of_its_view():
    pink = (TILES.astype(int) + np.array([70, 90, 30])).astype(np.uint8)
    dark, pale = (
        Augmentation([n])(tiles).mean(axis=(1, 2, 3)) for n, tiles in enumerate([TILES, pink])
    )
    assert (dark > pink.mean()).mean() > 0.05 and (pale < TILES.mean()).mean() > 0.05


def test_glass_stays_glass():
    half = TILES.copy()
    half[:, :16] = 245
    assert np.median((Augmentation([0])(half).min(axis=3) > 215).mean(axis=(1, 2))) > 0.35


def test_a_transformers_stages_are_patch_means_at_three_depths(tmp_path):
    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=4, num_attention_heads=2, image_size=32, patch_size=16
    )
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    stages, last = (
        Network(tmp_path, EncoderRecord("tiny", None, pooling))(torch.tensor(TILES[:2]))
        for pooling in ("stages", "cls+mean")
    )
    assert stages.shape == (2, 24)
    assert torch.allclose(stages[:, 16:], last[:, 8:], atol=1e-6)
    assert not torch.allclose(stages[:, :8], stages[:, 8:16], atol=1e-6)
