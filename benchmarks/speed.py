"""Tiles a second for the whole job, beside LazySlide and the bare encoder; and how time scales.

python benchmarks/speed.py [--peer PYTHON] [--tiles N] [--scaling N N]

PYTHON is that of an environment with lazyslide in it. Both sides are timed from opening a
synthetic slide, with the encoder loaded and warm. LazySlide stops at features, and gets the best of
its batch sizes, loader workers and precisions on a trial slide; torch.compile is not tried.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from stand_ins import write_model, write_tissue

from napari_confgrade.cli.output import print_facts
from napari_confgrade.progress import finish

ENCODERS = "resnet18.a1_in1k", "resnet50.a1_in1k"
ENCODER_SECONDS = 4


def timed(model: str | Path, warm_up: Path, slide: Path, device: str | None) -> dict:
    from napari_confgrade import load_model

    loaded = load_model(model, device=device)
    with tempfile.TemporaryDirectory() as os.environ["CONFGRADE_CACHE"]:
        loaded.grade(warm_up)
        started = time.perf_counter()
        tiles = loaded.grade(slide).observations.tiles
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return {"tiles": tiles, "seconds": seconds, "rate": tiles / seconds, "gigabytes": gigabytes}


def encoder_rate(name: str, device: str | None, *, exact: bool) -> float:
    from napari_confgrade.encoders.encoder import open_encoder
    from napari_confgrade.encoders.runtime import choose_runtime

    runtime = choose_runtime(device, exact=exact)
    encoder = finish(open_encoder(name, runtime, tile_px=224))
    pixels = np.random.default_rng(0).integers(256, size=(runtime.tiles_at_once, 224, 224, 3))
    encoder(pixels := pixels.astype(np.uint8))
    tiles, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < ENCODER_SECONDS:
        tiles += len(encoder(pixels))
    return tiles / seconds


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    from napari_confgrade.encoders.runtime import choose_runtime

    runtime, model = choose_runtime(options.device), write_model(folder / name, name)
    counts = 4, options.tiles // 4, options.tiles
    slides = [write_tissue(folder / f"{count}.tif", count) for count in counts]
    ours = timed(model, slides[0], slides[2], options.device)
    tuned, plain = (encoder_rate(name, options.device, exact=exact) for exact in (False, True))
    facts = {
        name: f"{runtime}; tiles a second",
        "  encoder alone, --exact": f"{plain:.1f}",
        "  encoder alone, tuned": f"{tuned:.1f} ({tuned / plain:.2f}× --exact)",
        "  whole job": f"{ours['rate']:.1f} ({ours['rate'] / tuned:.0%} of the tuned encoder; "
        f"{ours['tiles']} tiles)",
    }
    if options.peer:
        script = Path(__file__).with_name("speed_peer.py")
        command = [options.peer, script, name, str(runtime.device), runtime.precision, *slides]
        answer = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        peer = json.loads(answer.splitlines()[-1])
        facts[f"  LazySlide {peer['version']}"] = (
            f"{peer['rate']:.1f} ({peer['tiles']} tiles; {peer['settings']})"
        )
        facts["  ours over LazySlide"] = f"{ours['rate'] / peer['rate']:.2f}×"
    print_facts(facts)


def in_new_process(function: Callable[..., dict], *arguments: object) -> dict:
    """A process of its own has a peak of memory of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def scale(folder: Path, options: argparse.Namespace) -> None:
    warm_up, runs = write_tissue(folder / "warm-up.tif", 4, mpp=1), []
    for count in options.scaling:
        slide = write_tissue(folder / "large.tif", count, mpp=1)
        runs.append(run := in_new_process(timed, "demo", warm_up, slide, options.device))
        print(f"demo, {run['tiles']:,} tiles: {run['seconds']:.1f} s, {run['gigabytes']:.2f} GB")
    tiles, seconds = (runs[-1][key] / runs[0][key] for key in ("tiles", "seconds"))
    print(f"{tiles:.1f}× the tiles took {seconds:.1f}× the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--device")
    parser.add_argument("--tiles", type=int, default=400)
    parser.add_argument("--encoders", nargs="*", default=ENCODERS)
    parser.add_argument("--scaling", nargs="*", type=int, default=[2000, 20_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.scaling:  # first, as a child's peak starts from its parent's
            scale(Path(folder), options)
        for name in options.encoders:
            os.environ["CONFGRADE_CACHE"] = folder
            compare(name, Path(folder), options)


if __name__ == "__main__":
    main()
