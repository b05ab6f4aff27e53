"""Tiles a second for the whole job, beside LazySlide and beside the bare encoder.

Both jobs are timed from opening the slide, with the encoder loaded and warm. Ours ends with a
grade and its maps, and LazySlide's with features.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.stand_ins import time_grading, write_model, write_tissue
from napari_confgrade import load_model
from napari_confgrade.api.reporting import as_text
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.runtime import choose_runtime

ENCODER_SECONDS, TRIAL_TILES = 5, 120
BUILT_IN, SAME_SIZE = "colorectal", "vit_small_patch14_dinov2"


def encoder_rate(encoder: Encoder) -> float:
    shape = encoder.runtime.tiles_at_once, 224, 224, 3
    encoder(pixels := np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    tiles, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < ENCODER_SECONDS:
        tiles += len(encoder(pixels))
    return tiles / seconds


def next_answer(peer: subprocess.Popen) -> Any:
    if not (line := peer.stdout.readline()):
        raise SystemExit("LazySlide's side stopped without an answer: its error is above.")
    return json.loads(line)


def compare(python: Path, folder: Path, name: str, options: argparse.Namespace) -> None:
    os.environ["CONFGRADE_CACHE"] = str(folder)
    path = name if name == BUILT_IN else write_model(folder / name, name)
    model, exact = (load_model(path, device=options.device, exact=on) for on in (False, True))
    tuned, plain = model.encoder, exact.encoder
    trial = write_tissue(folder / "trial.tif", TRIAL_TILES)
    slide = write_tissue(folder / "slide.tif", options.tiles)
    time_grading(model, trial)

    script, runtime = Path(__file__).with_name("lazyslide_side.py"), model.runtime
    theirs = SAME_SIZE if name == BUILT_IN else name
    precision = choose_runtime(options.device).precision
    command = [python, script, theirs, str(runtime.device), precision, trial]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        about = next_answer(peer)

        def peer_rate(settings: str) -> float:
            print(json.dumps([settings, str(slide)]), file=peer.stdin, flush=True)
            return next_answer(peer)

        rounds = [
            [
                np.divide(*time_grading(model, slide)),
                peer_rate("best"),
                np.nan if options.best_only else peer_rate("default"),
                encoder_rate(tuned),
                encoder_rate(plain),
            ]
            for _ in range(options.rounds)
        ]
    rates = np.array(rounds)
    labels = (
        "ConfGrade, whole job",
        f"LazySlide {about['version']}, best settings",
        "LazySlide, defaults: a plain fp32 loop",
        "Encoder alone, tuned",
        "Encoder alone, --exact",
    )
    medians = zip(labels, *np.median([rates, rates[:, :1] / rates], axis=1), strict=True)
    print(
        as_text(
            {name: f"{runtime}; tiles a second, and our whole job's ratio to it"}
            | {
                f"  {label}": f"{rate:.1f} ({ratio:.2f}×)"
                for label, rate, ratio in medians
                if rate > 0
            }
            | {"  LazySlide's best settings": about["best"]}
            | {"  Settings on which it fails": "; ".join(about["failed"]) or "none"}
        )
    )
