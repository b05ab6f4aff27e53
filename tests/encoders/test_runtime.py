import copy
import platform
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn

from napari_confgrade.encoders.runtime import Runtime, choose_runtime
from napari_confgrade.errors import ConfgradeError, ModelError, SlideError
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tiling import Tiles, Tiling, read_tiles
from tests.slides import files

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(256, size=(7, 64, 64, 3), dtype=np.uint8)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


class SmallResNet(nn.Module):
    """Random weights, and batch norms that are far from doing nothing."""

    def __init__(self, block=BasicBlock, **options):
        super().__init__()
        torch.manual_seed(0)
        self.net = ResNet(block, (1, 2, 1, 1), num_classes=0, channels=(16, 16, 32, 32), **options)
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d):
                for values in norm.weight, norm.bias, norm.running_mean, norm.running_var:
                    nn.init.uniform_(values, 0.5, 1.5)
                norm.running_mean -= 1
        self.requires_grad_(False).eval()

    def forward(self, pixels):
        return self.net(pixels.permute(0, 3, 1, 2) / 64 - 2).float()


def first_pixel(tiles):
    return tiles[:, 0, 0].float()


def straying(runtime, network, pixels=PIXELS):
    exact = choose_runtime("cpu", exact=True).run(network, pixels)
    tuned = runtime.run(runtime.tune(copy.deepcopy(network)), pixels)
    return np.linalg.norm(tuned - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-3), ("bf16", 2e-2)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"block": Bottleneck},
        {"stem_type": "deep", "avg_down": True},
        {"block_args": {"attn_layer": "se"}},
        {"act_layer": "silu"},
    ],
    ids=["basic", "bottleneck", "deep stem", "attention", "silu"],
)
def test_tuning_keeps_a_resnets_vectors(options, precision, limit):
    assert straying(Runtime(CPU, precision, 8), SmallResNet(**options)) < limit


def test_tuning_on_odd_sizes():
    assert straying(Runtime(CPU, "fp32", 8), SmallResNet(), PIXELS[:, :50, :50]) < 1e-3


@pytest.mark.parametrize("exact", [False, True])
def test_only_the_exact_path_keeps_the_batch_norms(exact):
    network = choose_runtime("cpu", exact=exact).tune(SmallResNet())
    assert any(isinstance(module, nn.BatchNorm2d) for module in network.modules()) == exact


@pytest.mark.parametrize(("features", "precision"), [({}, "fp32"), ({"amx_bf16": True}, "bf16")])
def test_bf16_is_chosen_only_where_the_processor_has_it(monkeypatch, features, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features, raising=False)
    assert choose_runtime("cpu").precision == precision
    assert choose_runtime("cpu", exact=True).precision == "exact"


def test_a_device_that_is_absent_is_refused():
    with pytest.raises(ConfgradeError, match="no device cuda:99 here: choose cpu"):
        choose_runtime("cuda:99")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="streams are for x86")
def test_streams_run_side_by_side_on_one_core_each_and_keep_the_order():
    together, threads, before = threading.Barrier(2, timeout=60), [], torch.get_num_threads()

    def network(tiles):
        together.wait()
        threads.append(torch.get_num_threads())
        return first_pixel(tiles)

    vectors = Runtime(CPU, "fp32", 2, streams=2).run(network, PIXELS)
    np.testing.assert_array_equal(vectors, PIXELS[:, 0, 0])
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == before
    assert threads == [1] * 4


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), MemoryError()])
def test_the_batch_is_halved_until_it_fits(error):
    def network(tiles):
        if len(tiles) > room:
            raise error
        return first_pixel(tiles)

    room, runtime = 2, Runtime(CPU, "fp32", 8)
    np.testing.assert_array_equal(runtime.run(network, PIXELS), PIXELS[:, 0, 0])
    assert runtime.batch_size == 2
    room = 0
    with pytest.raises(ModelError, match="too little memory"):
        runtime.run(network, PIXELS)


def test_vectors_that_overflow_fp16_are_refused():
    with pytest.raises(SlideError, match=r"not finite.*exact="):
        Runtime(CPU, "fp32", 8).run(lambda tiles: first_pixel(tiles) * 1e6, PIXELS)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("side", [100, 45])
def test_resizing_on_the_device_gives_the_readers_pixels(tmp_path, device, side):
    tiles, tiling = Tiles(np.array([[0.0, 0], [side, 0]]), side), Tiling(size_px=64)
    with open_slide(files.write_tiff(tmp_path / "a.tif", files.stain(256, 256))) as slide:
        (resized,) = read_tiles(slide, tiles, tiling, batch_size=2)
        (raw,) = read_tiles(slide, tiles, tiling, batch_size=2, resize=False)
    assert raw.pixels.shape == (2, side, side, 3)
    runtime = Runtime(torch.device(device), "fp32", 8)
    found = runtime.run(lambda pixels: pixels.float(), raw.pixels, 64)
    assert abs(found - resized.pixels).max() <= 1


@needs_gpu
@pytest.mark.parametrize(("exact", "limit"), [(True, 1e-4), (False, 2e-2)])
def test_a_gpu_gives_the_processors_vectors(exact, limit):
    assert straying(choose_runtime("cuda", exact=exact), SmallResNet(Bottleneck)) < limit
