"""What goes wrong on GPUs, as far as a CPU can show it."""

import inspect
import os
import runpy
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn

from napari_confgrade import viewer
from napari_confgrade.encoders import devices, pytorch
from napari_confgrade.encoders.runtime import Runtime, choose_runtime
from napari_confgrade.errors import ModelError
from napari_confgrade.training.learner import Learner
from napari_confgrade.training.pretrain.processes import Processes

ON_CPU = Runtime(devices.CPU, "fp32", 4)
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it pretends to have a broken GPU")


@no_gpu
@pytest.mark.parametrize("asked", [None, "cuda"])
def test_a_gpu_that_fails_a_trial_gives_way_to_the_cpu_with_a_notice(monkeypatch, asked):
    monkeypatch.setattr(devices, "present_devices", lambda: ["cpu", "cuda"])
    chosen = choose_runtime(asked)
    assert chosen.device == devices.CPU
    assert "cuda failed a small trial" in chosen.note


@pytest.mark.parametrize(("asked", "cores"), [("", 4), ("2", 2), ("3,1", 3), ("99", 6), ("x", 4)])
def test_the_cores_are_the_physical_ones_unless_the_user_says(monkeypatch, asked, cores):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(devices.psutil, "cpu_count", lambda logical: 4)
    monkeypatch.setattr(devices.psutil.Process, "cpu_affinity", lambda _: range(6), raising=False)
    assert devices.cores() == cores


def test_torch_is_asked_for_a_gpu_wherever_a_driver_loads(monkeypatch):
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: object())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert "cuda" in devices.present_devices()


def test_an_idle_nvidia_card_on_windows_is_pointed_out(monkeypatch):
    monkeypatch.setattr(devices, "present_devices", lambda: ["cpu"])
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    assert "NVIDIA card" in choose_runtime().note
    assert not choose_runtime("cpu").note


def test_the_viewer_spares_torch_its_need_of_triton(monkeypatch):
    native = pytest.importorskip("torch._native.common_utils")
    monkeypatch.delenv("TORCH_DISABLE_NATIVE_JIT", raising=False)
    is_disabled = inspect.unwrap(native.check_native_jit_disabled)  # torch caches the answer
    assert not is_disabled()
    monkeypatch.setattr(os, "environ", dict(os.environ))
    runpy.run_path(viewer.__file__)
    assert is_disabled()


class Mps(str):
    """Passes for MPS, and puts tensors on the CPU."""

    type = "mps"


def test_mps_runs_one_batch_at_a_time_and_not_channels_last():
    on_mps, held = replace(ON_CPU, device=Mps("cpu")), []
    assert on_mps.place(nn.Conv2d(3, 4, 3)).weight.is_contiguous()

    def network(tiles):
        held.append(pytorch._MPS.locked())
        return tiles.flatten(1).float()

    thread = threading.Thread(target=on_mps.run, args=(network, np.zeros((1, 2, 2, 3), "u1")))
    thread.start()
    thread.join()
    assert held == [True]


def test_shared_batch_norms_keep_their_activation(monkeypatch):
    monkeypatch.setattr(nn.parallel, "DistributedDataParallel", lambda module, **_: module)
    processes = Processes(0, 2, replace(ON_CPU, device=torch.device("cuda")))
    shared = processes.share(nn.Sequential(BatchNormAct2d(1))).eval()
    assert isinstance(shared[0], nn.SyncBatchNorm)
    assert shared(-torch.ones(1, 1, 2, 2)).min() == 0


@pytest.mark.parametrize(("before", "after"), [("bf16", "fp16"), ("fp16", "bf16")])
def test_training_resumes_under_another_precision(tmp_path, before, after):
    first = Learner(nn.Linear(2, 1), replace(ON_CPU, precision=before), tmp_path / "state")
    first.step(first.module(torch.ones(2)).sum(), 0.1)
    first.save()
    later = Learner(nn.Linear(2, 1), replace(ON_CPU, precision=after), tmp_path / "state")
    assert later.steps == 1
    assert torch.equal(later.module.weight, first.module.weight)


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory"), MemoryError()],
)
def test_running_out_of_memory_names_the_remedy(error):
    learner = Learner(nn.Linear(2, 1), ON_CPU, None)
    with (
        pytest.raises(ModelError, match=r"too little memory.*halve it"),
        learner.running("halve it"),
    ):
        raise error
