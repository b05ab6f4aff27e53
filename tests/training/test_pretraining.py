import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

from napari_confgrade import ConfgradeError
from napari_confgrade.encoders.encoder import open_encoder
from napari_confgrade.encoders.hub import checksum
from napari_confgrade.encoders.runtime import Runtime
from napari_confgrade.progress import Notice, finish
from napari_confgrade.records import changed
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.scan import find_slides
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training import learner
from napari_confgrade.training.pretrain.job import Pretraining, pretrain
from napari_confgrade.training.pretrain.processes import Processes
from tests.training.pictures import cancel, random_encoder

ALONE = Processes(0, 1, Runtime(torch.device("cpu"), "exact", 8))
SHORT = {"max_tiles": 8, "warm_up": 1, "epochs": 2, "batch": 8}


@pytest.fixture(scope="module")
def slides(tmp_path_factory, synthetic_cohort):
    folder = tmp_path_factory.mktemp("unlabelled")
    for name in "s00.tif", "s03.tif":
        shutil.copy(synthetic_cohort / name, folder)
    (folder / "s01-broken.svs").write_text("no slide")
    return folder


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    # It has no batch norm, so it matters not which process sees which tile.
    folder = tmp_path_factory.mktemp("encoder") / "small"
    encoder = random_encoder(folder, "test_vit", img_size=32, depth=1)
    return Pretraining(encoder=str(encoder), tiling=Tiling(size_px=32, mpp=2), **SHORT)


@pytest.fixture(scope="module")
def straight(tmp_path_factory, slides, plan):
    out = tmp_path_factory.mktemp("straight") / "encoder"
    finish(job(slides, out, plan))
    return out


def job(slides, out, plan, processes=ALONE):
    return pretrain(find_slides([slides]), out, plan, Settings(), processes)


def losses(folder):
    return json.loads((folder / "pretraining.json").read_text())["losses"]


def test_the_loss_falls_and_a_broken_slide_is_named(slides, plan, tmp_path):
    encoder = str(random_encoder(tmp_path / "start", "test_resnet"))
    longer, steps = changed(plan, encoder=encoder, max_tiles=16, batch=16, epochs=15), []
    done = finish(job(slides, tmp_path / "out", longer), steps.append)
    assert (done.slides, done.tiles, len(done.losses)) == (2, 32, 16)
    assert np.mean(done.losses[-5:]) < 0.9 * done.losses[0]
    assert ["s01-broken" in step.stage for step in steps if isinstance(step, Notice)] == [True]
    before, after = (
        finish(open_encoder(str(name), ALONE.runtime, tile_px=32))
        for name in (encoder, tmp_path / "out")
    )
    tile = np.full((1, 32, 32, 3), 120, np.uint8)
    assert after.info.width == before.info.width and not np.allclose(after(tile), before(tile))


def test_a_cancelled_run_goes_on_to_the_same_encoder(slides, plan, straight, tmp_path):
    cancel(job(slides, tmp_path / "out", plan), "Pretraining", 3)
    steps = []
    finish(job(slides, tmp_path / "out", plan), steps.append)
    assert [step.done for step in steps if step.total == 6] == [4, 5, 6]
    assert checksum(tmp_path / "out") == checksum(straight)
    assert losses(tmp_path / "out") == losses(straight)
    assert not (tmp_path / "out.partial").exists()


@pytest.mark.parametrize("damaged", [False, True])
def test_a_killed_run_goes_on_from_a_sound_checkpoint(
    damaged, slides, plan, straight, tmp_path, monkeypatch
):
    monkeypatch.setattr(learner, "CHECKPOINT_SECONDS", 0)
    killed = job(slides, tmp_path / "out", plan)
    next(step for step in killed if step.stage == "Pretraining")
    with pytest.raises(KeyboardInterrupt):
        killed.throw(KeyboardInterrupt)
    (checkpoint,) = (tmp_path / "out.partial").glob("*.pt")
    if damaged:
        checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    steps = []
    finish(job(slides, tmp_path / "out", plan), steps.append)
    assert any(("starting anew" if damaged else "from step 3") in step.stage for step in steps)
    assert checksum(tmp_path / "out") == checksum(straight)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_stays_near_fp32(precision, slides, plan, straight, tmp_path):
    processes = replace(ALONE, runtime=replace(ALONE.runtime, precision=precision))
    done = finish(job(slides, tmp_path / "out", plan, processes))
    assert done.losses != losses(straight)
    assert done.losses == pytest.approx(losses(straight), rel=0.1)


def test_too_few_tiles_are_refused(slides, plan, tmp_path):
    with pytest.raises(ConfgradeError, match=r"gave 0 tiles.*add slides"):
        finish(job(slides / "s01-broken.svs", tmp_path / "out", plan))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface has another name")
def test_two_processes_train_what_one_does(slides, plan, straight, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port"
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SHORT.items()]
    options += ["--tile-px=32", "--tile-mpp=2", "--exact", "--device=cpu"]
    command = ["-m", "napari_confgrade.cli", "pretrain", slides, "--encoder", plan.encoder]
    ended = subprocess.run(
        [sys.executable, *launch.split(), str(port), *command, *options, "--out", tmp_path / "out"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("s01-broken.svs cannot be opened") == 1
    assert ended.stdout.count("16, from 2 of 3 slides") == 1
    assert losses(tmp_path / "out") == pytest.approx(losses(straight), abs=1e-3)
    one, two = (
        safetensors.numpy.load_file(folder / "model.safetensors")["patch_embed.proj.weight"]
        for folder in (straight, tmp_path / "out")
    )
    assert np.abs(one - two).mean() < 1e-6
