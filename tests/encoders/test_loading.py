"""Encoders load as their makers' own code loads them. The weights here are random."""

import json

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from timm.layers import SwiGLUPacked

import napari_confgrade as cg
from napari_confgrade.encoders import hub, registry
from napari_confgrade.encoders.encoder import open_encoder
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.errors import ModelError
from napari_confgrade.progress import Notice, finish, ignore

PIXELS = np.random.default_rng(0).integers(256, size=(2, 224, 224, 3), dtype=np.uint8)
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 224}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
GATED = {"mlp_ratio": 5.3375, "init_values": 1e-5, "global_pool": ""}
NARROW = {"img_size": 224, "embed_dim": 48, "depth": 1}


def opened(folder, steps=None):
    job = open_encoder(str(folder), choose_runtime("cpu", exact=True), tile_px=224)
    return finish(job, ignore if steps is None else steps.append)


def images(mean=registry.IMAGENET_MEAN, std=registry.IMAGENET_STD):
    return torch.tensor((PIXELS / 255 - mean) / std).float().permute(0, 3, 1, 2)


def shaken(network):
    """Layer scales start near zero, which would hide what the blocks compute."""
    torch.manual_seed(0)
    for parameter in network.requires_grad_(False).parameters():
        parameter.normal_(std=0.2)
    return network.eval()


def save_timm(folder, architecture, network, arguments):
    folder.mkdir()
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": {}}
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(network.state_dict(), folder / "pytorch_model.bin")
    return folder


def test_virchow_gives_its_class_token_and_the_mean_of_its_patches(tmp_path):
    arguments = NARROW | GATED
    network = shaken(
        timm.create_model("vit_huge_patch14_224", num_classes=0, **arguments, **SWIGLU)
    )
    encoder = opened(save_timm(tmp_path / "virchow", "vit_huge_patch14_224", network, arguments))
    tokens = network(images(encoder.info.mean, encoder.info.std))
    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=-1)
    np.testing.assert_allclose(encoder(PIXELS), expected, atol=1e-4)


def test_h0_mini_gives_its_class_token_in_its_own_colours(tmp_path):
    name, arguments = "vit_base_patch14_reg4_dinov2", NARROW | GATED
    network = shaken(timm.create_model(name, num_classes=0, **arguments, **SWIGLU))
    encoder = opened(save_timm(tmp_path / "H0-mini", name, network, arguments))
    own = images((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
    np.testing.assert_allclose(encoder(PIXELS), network(own)[:, 0], atol=1e-4)


def test_uni2_is_built_with_the_arguments_that_its_files_lack(tmp_path, monkeypatch):
    options, narrow = registry.known_encoder("uni2-h").timm_options, {"embed_dim": 48, "depth": 1}
    assert (options["embed_dim"], options["depth"]) == (1536, 24)
    for name, value in narrow.items():
        monkeypatch.setitem(options, name, value)
    card = {"img_size": 224, "patch_size": 14, "num_heads": 24, "init_values": 1e-5}
    card |= {"mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8}
    name = "vit_giant_patch14_224"
    network = timm.create_model(
        name, num_classes=0, dynamic_img_size=True, **card, **narrow, **SWIGLU
    )
    encoder = opened(save_timm(tmp_path / "UNI2-h", name, shaken(network), {}))
    expected = network(images(encoder.info.mean, encoder.info.std))
    np.testing.assert_allclose(encoder(PIXELS), expected, atol=1e-4)


@pytest.fixture
def dino(tmp_path):
    network = shaken(transformers.Dinov2Model(transformers.Dinov2Config(**SMALL)))
    network.save_pretrained(tmp_path / "own")
    return tmp_path / "own", network


@pytest.mark.parametrize(
    ("name", "weight", "said"),
    [
        ("layernorm.weight", None, "lacks layernorm.weight"),
        ("layernorm.weight", torch.ones(7), "another shape for layernorm.weight"),
        # Hibou's files name DINOv2, and hold registers that only its own code uses.
        ("embeddings.register_tokens", torch.ones(1, 4, 16), "no place for embeddings.register"),
    ],
)
def test_weights_that_do_not_all_match_are_refused_by_name(dino, name, weight, said):
    path = dino[0] / "model.safetensors"
    state = safetensors.torch.load(path.read_bytes()) | {name: weight}
    state = {key: value for key, value in state.items() if value is not None}
    safetensors.torch.save_file(state, path, {"format": "pt"})
    with pytest.raises(ModelError, match=said):
        opened(dino[0])


def test_a_classifiers_head_and_its_absent_pooler_are_no_misfit(tmp_path):
    network = shaken(transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL)))
    network.save_pretrained(tmp_path / "vit")
    expected = network.vit(images()).last_hidden_state[:, 0]
    np.testing.assert_allclose(opened(tmp_path / "vit")(PIXELS), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("stated", "mean"),
    [
        (None, registry.IMAGENET_MEAN),
        ({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}, (0.5,) * 3),
        ({"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "do_normalize": False}, (0,) * 3),
    ],
)
def test_colours_are_never_assumed_in_silence(dino, stated, mean):
    if stated:
        (dino[0] / hub.PREPROCESSOR).write_text(json.dumps(stated))
    assert opened(dino[0], steps := []).info.mean == mean
    assert any(isinstance(s, Notice) and "ImageNet" in s.stage for s in steps) == (not stated)


@pytest.mark.parametrize(
    ("options", "mpp"),
    [({}, 1), ({"encoder": "uni"}, 0.5), ({"encoder": "uni", "tile_mpp": 2}, 2)],
)
def test_an_encoder_brings_its_own_pixel_size(options, mpp, monkeypatch):
    def stop(files, out, plan, **_):
        raise KeyboardInterrupt(plan)

    monkeypatch.setattr("napari_confgrade.training.job.train", stop)
    with pytest.raises(KeyboardInterrupt) as stopped:
        cg.train("labels.csv", **options)
    assert stopped.value.args[0].tiling.mpp == mpp


@pytest.mark.parametrize("asked", [None, "a" * 40])
def test_a_revision_that_was_fetched_by_its_hash_is_found_offline(tmp_path, monkeypatch, asked):
    folder = tmp_path / "models--lab--own" / "snapshots" / ("a" * 40)
    folder.mkdir(parents=True)
    for name in hub.CONFIG, hub.WEIGHTS[0]:
        (folder / name).touch()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert finish(hub.fetch("lab/own", asked)) == folder
