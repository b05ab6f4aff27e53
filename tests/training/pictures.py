"""Small synthetic pictures, and encoders with random weights to train on them."""

import json
from contextlib import closing

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training.recipes import Plan, choose_recipe

POLYP = PRESETS["polyp"]
_COLOURS = [(200, 60, 60), (60, 200, 60), (60, 60, 200), (200, 200, 60), (60, 200, 200)]


def picture(grade, seed=0):
    """Blotches in the grade's colour; no two are of one size."""
    rng = np.random.default_rng([grade, seed])
    blotches = (_COLOURS[grade] + rng.normal(0, 25, (6, 6, 3))).clip(0, 255).astype(np.uint8)
    return np.array(Image.fromarray(blotches).resize(tuple(rng.integers(40, 90, 2))))


def write_pictures(folder, patients=10, first=0):
    """As grade/patient/image: each patient has one picture of each grade."""
    for patient in range(first, first + patients):
        for grade, name in enumerate(POLYP.grades):
            path = folder / name / f"P{patient}" / f"{patient}-{grade}.png"
            path.parent.mkdir(parents=True)
            Image.fromarray(picture(grade, patient)).save(path)
    return folder


def random_encoder(folder, architecture, **arguments):
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=0, **arguments)
    folder.mkdir()
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": {}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def image_plan(encoder, **changes):
    recipe = choose_recipe("carneiro", **{"epochs": 30, "batch": 8} | changes)
    tiling = Tiling(size_px=32)
    return Plan(scale=POLYP, recipe=recipe, encoder=str(encoder), tiling=tiling, device="cpu")


def cancel(job, stage, done):
    """Stop a job as the Cancel button does, once it has come this far. Returns how far."""
    with closing(job):
        return next(step.done for step in job if step.stage == stage and step.done >= done)
