"""`confgrade grade` on real slides, beside an earlier release and beside the bare encoder.

    git archive 3641795 src | tar -x -C EARLIER
    python -m benchmarks.speed EARLIER/src WORK

Each run is a whole process, with its graph cached and no vectors. The releases take turns, and a
figure is the median of the rounds. It needs Linux or macOS, and an otherwise idle machine.
"""

import argparse
import csv
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import DATA, print_table
from benchmarks.peers.grading import encoder_rate
from napari_confgrade.slides.opening import open_slide

FOLDER = DATA / "whole-slides" / "slides"
SOURCE = Path(__file__).parents[1] / "src"
SCANNER_MPP, CHUNK_PX = 0.25, 256


def scanner_copy(path: Path, folder: Path) -> Path:
    """The slide enlarged to 0.25 µm/px, in JPEG tiles with a level at every 4×, as Aperio has."""
    if (copy := folder / f"{path.stem}-40x.tif").exists():
        return copy
    with open_slide(path) as slide:
        image, mpp = Image.fromarray(slide.read(0, *slide.levels[0].box)), slide.mpp
    draft = copy.with_suffix(".draft")
    with tifffile.TiffWriter(draft, bigtiff=True) as tiff:
        for factor in 1, 4, 16, 64:
            step = SCANNER_MPP * factor / mpp
            width, height = (int(side / step) for side in image.size)
            corners = np.ndindex(math.ceil(height / CHUNK_PX), math.ceil(width / CHUNK_PX))
            tiff.write(
                (_chunk(image, step, *corner) for corner in corners),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(CHUNK_PX, CHUNK_PX),
                compression="jpeg",
                compressionargs={"level": 80},
                subfiletype=int(factor > 1),
                resolution=(1e4 / SCANNER_MPP / factor,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
    return draft.rename(copy)


def _chunk(image: Image.Image, step: float, row: int, column: int) -> np.ndarray:
    corner = np.array([column, row]) * CHUNK_PX
    size = np.minimum((np.array(image.size) / step).astype(int) - corner, CHUNK_PX)
    box = *corner * step, *np.minimum((corner + size) * step, image.size)
    return np.asarray(image.resize(tuple(size), Image.Resampling.BILINEAR, box))


def grade(source: Path, slide: Path, folder: Path) -> tuple[float, float, int]:
    """One process's seconds on the clock and on the processor, and the slide's tiles."""
    cache, out = folder / "cache", folder / "results"
    for made in cache / "vectors", cache / "fingerprints", out:
        shutil.rmtree(made, ignore_errors=True)
    command = [sys.executable, "-m", "napari_confgrade.cli", "grade", slide]
    environment = os.environ | {"PYTHONPATH": str(source), "CONFGRADE_CACHE": str(cache)}
    before = np.array(os.times())
    command += ["--model", "colorectal", "--out", out]
    started = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    seconds, used = time.perf_counter() - started, (os.times() - before)[2:4].sum()
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        return seconds, used, int(next(csv.DictReader(file))["tiles"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path, help="the earlier release's src folder")
    parser.add_argument("work", type=Path)
    parser.add_argument("--slides", nargs="+", default=["crohn-2", "mucinous"])
    parser.add_argument("--rounds", type=int, default=3)
    options, rows = parser.parse_args(), []
    options.work.mkdir(parents=True, exist_ok=True)
    sides = (options.earlier, options.work / "earlier"), (SOURCE, options.work / "now")
    slides = [FOLDER / f"{name}.tif" for name in options.slides]
    slides.append(scanner_copy(slides[0], options.work))
    for source, folder in sides:  # which prepares the graph
        grade(source, FOLDER / "lung.tif", folder)
    encoder = cg.load_model("colorectal").encoder
    for slide in slides:
        runs, rates = [], []
        for _ in range(options.rounds):
            runs.append([grade(source, slide, folder) for source, folder in sides])
            rates.append(encoder_rate(encoder))
        earlier, now = np.array(runs).transpose(1, 2, 0)
        clock, processor, _ = np.median(earlier / now, axis=1)
        limit = np.median(now[2] / rates / now[0])
        seconds = (f"{np.median(side[0]):.1f}" for side in (earlier, now))
        ratios = f"{clock:.2f}×", f"{processor:.2f}×", f"{limit:.0%}"
        rows.append([slide.stem, int(now[2, 0]), *seconds, *ratios, f"{np.median(rates):.0f}"])
    header = ["Slide", "Tiles", "Earlier, s", "Now, s", "Ratio", "In CPU time"]
    print_table([*header, "Of the encoder's limit", "Its tiles a second"], rows)


if __name__ == "__main__":
    main()
