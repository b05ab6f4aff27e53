"""onnxruntime gives PyTorch's vectors: in floats exactly, and in integers nearly."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers

import napari_confgrade as cg
from napari_confgrade.confidence.policy import Basis, Thresholds
from napari_confgrade.encoders import exporting, graphs, pytorch
from napari_confgrade.encoders.encoder import Encoder, open_encoder
from napari_confgrade.encoders.network import resized
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.encoders.views import Augmentation, stained_noise
from napari_confgrade.evaluation import calibrating
from napari_confgrade.progress import finish
from tests.cli.conftest import quicken_reports
from tests.encoders.test_loading import save_timm

TILES = Augmentation([1])(stained_noise(10, 64))


@pytest.fixture(params=["resnet18.a1_in1k", "dinov2-small-texture"])
def folder(request, tmp_path, monkeypatch):
    """Small networks with random weights, under names that are known to bear integers."""
    monkeypatch.setattr(pytorch, "_cpu_has_bf16", lambda: False)
    torch.manual_seed(0)
    if request.param.startswith("resnet"):
        network = timm.create_model("test_resnet", zero_init_last=False, num_classes=0)
        return save_timm(tmp_path / request.param, "test_resnet", network, {})
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=9, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / request.param)
    return tmp_path / request.param


def opened(folder, *, exact=False, int8=False):
    device = choose_runtime("cpu", exact=exact)
    return finish(open_encoder(str(folder), device, tile_px=64, int8=int8))


def test_graphs_keep_the_vectors_and_exact_stays_pytorch(folder, monkeypatch):
    exact = opened(folder, exact=True, int8=True)
    assert (exact.info.int8, exact.runtime.precision) == (None, "exact")
    expected = exact(TILES)
    np.testing.assert_allclose(opened(folder)(TILES), expected, rtol=2e-3, atol=2e-3)

    integer = opened(folder, int8=True)
    found = integer(TILES)
    assert integer.runtime.precision == "int8"
    assert 0 < (found - expected).std() < 0.4 * expected.std(axis=0).mean()
    np.testing.assert_array_equal(integer(TILES[3:4]), found[3:4])  # whatever its neighbours
    same = Encoder(integer.info, choose_runtime("cpu", exact=True), folder)
    np.testing.assert_array_equal(same(TILES), expected)

    monkeypatch.setattr(exporting, "export", None)  # the graph is cached
    np.testing.assert_array_equal(
        Encoder(integer.info, choose_runtime("cpu"), folder)(TILES), found
    )


@pytest.mark.parametrize("side", [64, 224, 256, 307])
def test_the_graph_resizes_to_pytorchs_very_bits(side):
    pixels = np.random.default_rng(0).integers(256, size=(2, side, side, 3), dtype=np.uint8)
    graph = graphs.open_graph(exporting.resizing_graph(side, 154))
    found = graphs.run_graph(graph, graphs.as_planes(pixels.swapaxes(1, 2)))
    fuses = sys.platform == "linux" and "AVX" in torch.backends.cpu.get_cpu_capability()
    assert abs(found - resized(pixels, 154).reshape(2, -1)).max() <= (0 if fuses else 3e-7)


@pytest.mark.parametrize("folder", ["dinov2-small-texture"], indirect=True)
def test_preparing_leaves_nothing_to_export_and_large_tiles_are_resized_too(folder, monkeypatch):
    encoder, exact = opened(folder), opened(folder, exact=True)
    finish(encoder.prepare(64))
    monkeypatch.setattr(exporting, "export", None)
    for tiles in TILES[:1], TILES[:1].repeat(5, axis=1).repeat(5, axis=2):
        np.testing.assert_allclose(encoder(tiles), exact(tiles), rtol=2e-3, atol=2e-3)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="the newer exporter is not yet the default")
def test_the_newer_exporter_takes_over_when_the_older_has_gone(monkeypatch):
    export, network = torch.onnx.export, torch.nn.Conv2d(3, 2, 3).eval()

    def only_newer(*arguments, dynamo, **options):
        assert dynamo
        return export(*arguments, dynamo=True, **options)

    monkeypatch.setattr(torch.onnx, "export", only_newer)
    images = torch.rand(2, 3, 8, 8)
    found = graphs.run_graph(graphs.open_graph(exporting.export(network, 8)), images.numpy())
    np.testing.assert_allclose(found, network(images).detach().flatten(1), atol=1e-5)


@pytest.mark.parametrize("folder", ["resnet18.a1_in1k"], indirect=True)
def test_a_damaged_graph_is_made_again_with_the_same_result(folder, cache):
    found = opened(folder, int8=True)(TILES)
    (path,) = (cache / "graphs").iterdir()
    path.write_bytes(path.read_bytes()[:1000])
    np.testing.assert_array_equal(opened(folder, int8=True)(TILES), found)


@pytest.mark.parametrize("folder", ["resnet18.a1_in1k"], indirect=True)
@pytest.mark.filterwarnings("ignore::napari_confgrade.ConfgradeWarning")
def test_an_integer_model_needs_no_torch_and_says_when_other_arithmetic_runs(
    folder, synthetic_cohort, tmp_path, monkeypatch, cache
):
    labels, slide = pd.read_csv(synthetic_cohort / "labels.csv"), synthetic_cohort / "s00.tif"
    quick = {"folds": 2, "seeds": 1, "epochs": 1, "views": 1, "device": "cpu"}
    with quicken_reports():
        model = cg.train(labels[:12], slides=synthetic_cohort, encoder=str(folder), **quick)
    certified = Thresholds(basis=Basis(kind="certified", patients=16, level=0.9, delta=0.1))
    monkeypatch.setattr(
        calibrating.fitting, "fit_policy", lambda *_, start: start.with_thresholds(certified)
    )
    out = tmp_path / "certified"
    options = {"slides": synthetic_cohort, "out": out, "max_error": 0.9, "blind": True}
    with quicken_reports():
        assert not cg.calibrate(model, labels[12:], **options).grade(slide).notes
    (note,) = cg.load_model(out, exact=True).grade(slide).notes
    assert "earned in integers" in note

    # With its graph cached it needs no torch, which another thread may be half way to importing.
    script = f"""
import sys, types, napari_confgrade as cg, napari_confgrade.api.model, scipy.optimize
sys.modules["torch"] = types.ModuleType("torch")
print(cg.load_model({str(out)!r}, device="cpu").grade({str(slide)!r}).confidence)"""
    expected = cg.load_model(out, device="cpu").grade(slide).confidence
    shutil.rmtree(cache / "vectors")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(expected)
