import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import errors

from napari_confgrade.encoders import registry
from napari_confgrade.encoders.description import NetworkInfo
from napari_confgrade.encoders.encoder import Encoder, open_encoder
from napari_confgrade.encoders.hub import fetch
from napari_confgrade.encoders.registry import (
    ENCODERS,
    IMAGENET_MEAN,
    IMAGENET_STD,
    EncoderRecord,
    known_encoder,
)
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.errors import ModelError
from napari_confgrade.progress import Notice, finish, ignore
from tests.training.pictures import random_encoder

PIXELS = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
VIT = {"img_size": 32, "embed_dim": 12, "depth": 1, "num_heads": 2}


class Hub:
    """Stands in for Hugging Face: it serves `folder` as every repository, or raises `error`."""

    folder, error = None, ConnectionError("offline")

    def __init__(self, cache):
        self.cache, self.asked, self.failing = cache, set(), ()

    def download(self, repository, revision, allow_patterns):
        self.asked.add(repository)
        snapshot = self.cache / f"models--{repository.replace('/', '--')}" / "snapshots" / "a1"
        for name in allow_patterns:
            if not self.folder or name in self.failing:
                raise self.error
            snapshot.mkdir(parents=True, exist_ok=True)
            if (self.folder / name).exists():
                shutil.copy(self.folder / name, snapshot)
        return str(snapshot)


@pytest.fixture(autouse=True)
def hub(monkeypatch, cache):
    made = Hub(cache / "hub")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", made.download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache / "hub"))
    return made


def opened(name, steps=None, *, exact=True, **options):
    job = open_encoder(str(name), choose_runtime("cpu", exact=exact), **{"tile_px": 32} | options)
    return finish(job, ignore if steps is None else steps.append)


def normalised(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return torch.tensor((PIXELS / 255 - mean) / std).float().permute(0, 3, 1, 2)


def test_each_record_is_found_by_name_and_by_repository():
    for record in ENCODERS:
        assert known_encoder(record.name.upper()) is record
        first = next(other for other in ENCODERS if other.repository == record.repository)
        assert known_encoder(f"hf-hub:{record.repository}") is first


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("resnet50.a1_in1k", "timm/resnet50.a1_in1k"),
        ("Phikon", "owkin/phikon"),
        ("convnext_tiny.fb_in1k", "timm/convnext_tiny.fb_in1k"),
        ("resnet18", "timm/resnet18.a1_in1k"),
        ("hf-hub:lab/own", "lab/own"),
    ],
)
def test_a_name_leads_to_its_repository_and_offline_to_what_to_copy(hub, cache, name, repository):
    with pytest.raises(ModelError, match=r"could not be downloaded.*copy config.json") as caught:
        opened(name)
    assert hub.asked == {repository}
    assert str(cache / "encoders" / repository) in str(caught.value)


@pytest.mark.parametrize("name", ["nothing", "resnet18.nothing", "../a/b", "no/such/folder"])
def test_an_unknown_name_gets_the_list(hub, name):
    with pytest.raises(ModelError, match=r"There is no encoder .*dinov2-small"):
        opened(name)
    assert not hub.asked


def test_a_gated_encoder_says_how_to_get_access(hub):
    hub.error = errors.GatedRepoError.__new__(errors.GatedRepoError)
    with pytest.raises(ModelError, match=r"gated.*huggingface.co/MahmoodLab/uni.*hf auth login"):
        opened("uni")


def test_a_download_is_announced_and_a_copy_by_hand_needs_none(hub, cache, tiny_encoder):
    hub.folder, steps = tiny_encoder, []
    fetched = opened("lab/own", steps)
    assert any(isinstance(step, Notice) and "Downloading" in step.stage for step in steps)
    hub.folder = None
    shutil.copytree(tiny_encoder, cache / "encoders" / "lab" / "own")
    np.testing.assert_array_equal(Encoder(fetched.info, fetched.runtime)(PIXELS), fetched(PIXELS))


def test_other_weights_under_the_same_name_are_refused(tmp_path, tiny_encoder):
    first = opened(tiny_encoder)
    other = random_encoder(tmp_path / "other", "test_vit", **VIT)
    with pytest.raises(ModelError, match="not those that the model was trained with"):
        Encoder(first.info, first.runtime, other)(PIXELS)


def test_a_folder_named_after_a_record_gets_its_layers_and_pooling(tmp_path):
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    network = timm.create_model("test_vit", num_classes=0, reg_tokens=4, **VIT, **layers).eval()
    folder = random_encoder(tmp_path / "Virchow2", "test_vit", reg_tokens=4, **VIT)
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    encoder = opened(folder)
    tokens = network.forward_features(normalised(encoder.info.mean, encoder.info.std)).detach()
    expected = torch.cat([tokens[:, 0], tokens[:, 5:].mean(dim=1)], dim=1)
    np.testing.assert_allclose(encoder(PIXELS), expected, atol=1e-5)
    assert (encoder.info.width, encoder.info.repository) == (24, None)
    with pytest.raises(ModelError, match="cannot turn 8 px tiles"):
        opened(folder, tile_px=8)


def test_a_timm_transformer_gives_its_class_token_unless_the_mean_is_asked_for(tmp_path):
    network = timm.create_model("test_vit", num_classes=0, **VIT).eval()
    folder = random_encoder(tmp_path / "own", "test_vit", **VIT)
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    usual, mean = opened(folder), opened(folder, pooling="mean")
    tokens = network.forward_features(normalised(usual.info.mean, usual.info.std)).detach()
    assert usual.info.pooling == "cls"
    np.testing.assert_allclose(usual(PIXELS), tokens[:, 0], atol=1e-5)
    np.testing.assert_allclose(mean(PIXELS), tokens.mean(dim=1), atol=1e-5)


def test_a_transformers_folder_and_none_that_brings_its_own_code(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    network = transformers.Dinov2Model(transformers.Dinov2Config(patch_size=8, **sizes)).eval()
    network.save_pretrained(tmp_path)
    expected = network(normalised()).last_hidden_state[:, 0].detach()
    np.testing.assert_allclose(opened(tmp_path)(PIXELS), expected, atol=1e-5)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True}, raising=False)
    np.testing.assert_allclose(opened(tmp_path, exact=False)(PIXELS), expected, atol=0.05)

    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoModel": "own.Model", "AutoConfig": "own.Config"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    np.testing.assert_allclose(opened(tmp_path)(PIXELS), expected, atol=1e-5)
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(ModelError, match="needs code of its own"):
        opened(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_record_shrinks_the_tiles_and_stops_after_its_last_layer(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 12, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 32}
    network = transformers.Dinov2Model(transformers.Dinov2Config(patch_size=8, **sizes)).eval()
    network.save_pretrained(tmp_path / "short")
    record = EncoderRecord("short", None, "stages", IMAGENET_MEAN, IMAGENET_STD, {}, 24, (1, 3))
    monkeypatch.setattr(registry, "ENCODERS", (record,))
    small = torch.nn.functional.interpolate(normalised(), 24, mode="bilinear", antialias=True)
    layers = network(small, output_hidden_states=True).hidden_states
    expected = torch.cat([network.layernorm(layers[n])[:, 1:].mean(dim=1) for n in (1, 3)], dim=1)
    encoder = opened(tmp_path / "short")
    np.testing.assert_allclose(encoder(PIXELS), expected.detach(), atol=1e-5)
    assert encoder._network.backbone.config.num_hidden_layers == 3

    monkeypatch.setattr(registry, "ENCODERS", ())  # a model does not depend on the table
    stored = NetworkInfo.model_validate_json(encoder.info.model_dump_json())
    again = Encoder(stored, encoder.runtime, encoder.folder)
    np.testing.assert_array_equal(again(PIXELS), encoder(PIXELS))


def test_fields_that_an_encoder_does_not_use_are_not_stored(tiny_encoder):
    stored = json.loads((tiny_encoder.parent / "model.json").read_text())["encoder"]
    assert NetworkInfo(**stored).model_dump(mode="json") == stored


@pytest.mark.parametrize("bar", [True, False])
def test_loading_leaves_the_logging_of_transformers_as_it_was(tmp_path, bar, request):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path)
    logging = transformers.logging
    request.addfinalizer(logging.set_verbosity_warning)
    request.addfinalizer(logging.enable_progress_bar)
    logging.set_verbosity_info()
    if not bar:
        logging.disable_progress_bar()
    opened(tmp_path)
    assert (logging.get_verbosity(), logging.is_progress_bar_enabled()) == (logging.INFO, bar)


def test_pickled_weights_run_no_code(tmp_path, tiny_encoder):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    shutil.copy(tiny_encoder / "config.json", tmp_path)
    with pytest.raises(ModelError, match="is no complete encoder"):
        opened(tmp_path)
    torch.save({"weight": Marker()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelError, match="cannot be loaded"):
        opened(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed package's metadata, which names one sound encoder and two broken ones."""
    about = tmp_path / "lab_encoders-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: Lab_Encoders\nVersion: 1.0\n")
    entries = ["tiny = lab_encoders:TINY", "gone = lab_absent:X", "odd = lab_encoders:__name__"]
    (about / "entry_points.txt").write_text("\n".join(["[napari_confgrade.encoders]", *entries]))
    (tmp_path / "lab_encoders.py").write_text(
        "from napari_confgrade.encoders.registry import EncoderRecord\n"
        "TINY = EncoderRecord('tiny', 'lab/tiny', mean=(0.1, 0.2, 0.3))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    return about


def test_a_plugin_adds_an_encoder_and_its_models_say_what_to_install(plugin, hub, tiny_encoder):
    hub.folder = tiny_encoder
    made = opened("tiny")
    assert (made.info.mean, hub.asked) == ((0.1, 0.2, 0.3), {"lab/tiny"})
    assert (Encoder(made.info, made.runtime)(PIXELS) == made(PIXELS)).all()
    shutil.rmtree(plugin)
    with pytest.raises(ModelError, match="install or update the package lab-encoders"):
        Encoder(made.info, made.runtime)(PIXELS)


@pytest.mark.parametrize(("name", "cause"), [("gone", "lab_absent"), ("odd", "no EncoderRecord")])
def test_a_broken_plugin_fails_only_when_it_is_asked_for(plugin, name, cause):
    assert known_encoder("tiny") and known_encoder("unlisted") is None
    with pytest.raises(ModelError, match=f"{cause}.*reinstall lab-encoders"):
        opened(name)


def test_an_outage_is_not_taken_for_an_encoder_without_a_preprocessor(hub, tmp_path):
    hub.folder, hub.failing = tmp_path, ["preprocessor_config.json"]
    for name in "config.json", "preprocessor_config.json", "model.safetensors":
        (tmp_path / name).touch()
    with pytest.raises(ModelError, match="could not be downloaded"):
        finish(fetch("lab/own"))
    hub.failing = ()
    assert (finish(fetch("lab/own")) / "preprocessor_config.json").exists()


def test_a_network_with_no_class_token_sees_the_whole_tile(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 12, "intermediate_size": 8, "num_attention_heads": 2, "image_size": 32}
    config = transformers.SiglipVisionConfig(patch_size=8, num_hidden_layers=1, **sizes)
    network = transformers.SiglipVisionModel(config).eval()
    network.save_pretrained(tmp_path)
    expected = network(normalised()).last_hidden_state.mean(dim=1).detach()
    np.testing.assert_allclose(opened(tmp_path)(PIXELS), expected, atol=1e-5)
    with pytest.raises(ModelError, match="no class token"):
        opened(tmp_path, pooling="cls")
