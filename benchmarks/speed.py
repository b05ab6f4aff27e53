"""`confgrade grade` on real slides, beside an earlier release and beside the bare encoder.

    git archive RELEASE src | tar -x -C EARLIER
    python -m benchmarks.speed EARLIER/src WORK

Each run is a whole process, with its graphs cached and no vectors. The releases take turns, and a
figure is the median of the rounds. The built-in model learned from these slides, which lets it
screen more of them. So each is also graded by the model in WORK that never saw its patient, as
`benchmarks.accuracy.whole_slides` trains it. It needs Linux, and an otherwise idle machine.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import in_folds, on_probation, print_table, without_fold
from benchmarks.accuracy.whole_slides import FOLDER
from benchmarks.large_slides import repeated, scanner_copy
from benchmarks.peers.grading import encoder_rate

SOURCE = Path(__file__).parents[1] / "src"


class Run(NamedTuple):
    seconds: float
    peak_gb: float
    tiles: int


def grade(source: Path, slide: Path, folder: Path, *options: str | Path) -> Run:
    """Grade a slide in a new process, with the package in `source`."""
    cache, out = folder / "cache", folder / "results"
    for made in cache / "vectors", cache / "fingerprints", out:
        shutil.rmtree(made, ignore_errors=True)
    command = [sys.executable, "-m", "napari_confgrade.cli", "grade", slide, "--out", out]
    command += ["--model", "colorectal", *options]
    environment = os.environ | {"PYTHONPATH": str(source), "CONFGRADE_CACHE": str(cache)}
    started, quiet = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as process:
        *_, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        return Run(seconds, usage.ru_maxrss * 1024 / 1e9, int(next(csv.DictReader(file))["tiles"]))


def compare(earlier: Path, work: Path, rounds: int) -> None:
    names = "crohn-2", "hamartoma", "flat-adenoma-1", "mucinous"
    slides = [(name, FOLDER / f"{name}.tif") for name in names]
    slides.append(("crohn-2", scanner_copy(FOLDER / "crohn-2.tif", work)))
    slides.append(("hamartoma", repeated(FOLDER / "hamartoma.tif", work, 2)))
    for source, folder in (earlier, work / "earlier"), (SOURCE, work / "now"):
        grade(source, FOLDER / "crohn-4.tif", folder)  # which prepares the graphs
    encoder, rows = cg.load_model("colorectal").encoder, []
    folds = in_folds("built-in").set_index("slide").fold
    for name, slide in slides:
        unseen = on_probation(without_fold(work, "built-in", folds[name])).folder.path
        variants = (), ("--model", unseen), ("--every-tile",)
        times, rates = [], []
        for _ in range(rounds):
            runs = [grade(earlier, slide, work / "earlier")]
            runs += [grade(SOURCE, slide, work / "now", *options) for options in variants]
            times.append([run.seconds for run in runs])
            rates.append(encoder_rate(encoder))
        before, *after = np.transpose(times)
        cells = [f"{np.median(each):.1f} s, {np.median(before / each):.2f}×" for each in after]
        limit = np.median(runs[-1].tiles / np.array(rates) / after[-1])
        rows.append(
            [slide.stem, runs[-1].tiles, f"{np.median(before):.1f} s", *cells, f"{limit:.0%}"]
        )
    header = ["Slide", "Tiles", "Earlier", "Built-in", "Unseen patient", "Every tile"]
    print_table([*header, "Of the encoder's limit"], rows)


def resection(work: Path) -> None:
    """The time and the peak memory for about 50,000 tiles."""
    slide = repeated(FOLDER / "hamartoma.tif", work, 9)
    grade(SOURCE, FOLDER / "crohn-4.tif", work / "now")
    print_table(["Seconds", "Peak, GB", "Tiles"], [list(grade(SOURCE, slide, work / "now"))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path, help="the earlier release's src folder")
    parser.add_argument("work", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--resection", action="store_true", help="measure memory instead")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if options.resection:
        resection(options.work)
    else:
        compare(options.earlier, options.work, options.rounds)


if __name__ == "__main__":
    main()
