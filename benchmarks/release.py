"""This checkout beside an earlier commit, on the same slides: python -m benchmarks.release

It times the built-in model's whole job, the early answer, a command's start, and the step to the
next slide of a worklist, which needs a display. Each side runs in a process of its own.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from benchmarks.accuracy.cohorts import print_table
from benchmarks.stand_ins import write_tissue

ROOT = Path(__file__).parents[1]
GRADING = """
import sys
from benchmarks.stand_ins import time_grading
from napari_confgrade import load_model

model = load_model("colorectal")
model.grade(sys.argv[1])
print(time_grading(model, sys.argv[2])[1])
"""
EARLY = """
import sys, time
from napari_confgrade import load_model

model, times = load_model("colorectal"), []
model.grade(sys.argv[1])
started = time.perf_counter()
note = lambda step: "provisionally" in step.detail and times.append(time.perf_counter() - started)
model.grade(sys.argv[2], on_progress=note)
print(times[0] / (time.perf_counter() - started))
"""
# Each commit's own benchmark knows its viewer. Both then wait alike, and time the same key.
WORKLIST = """
import sys
source = open("benchmarks/viewer/worklist.py").read()
source = source.replace("5000, 200, 20", f"{sys.argv[1]}, 10, 5")
source = source.replace("qWait(300)", "qWait(1000)")
if sys.argv[2:]:
    source = source.replace("    hasten_layer_removal(viewer)\\n    review", "    review")
sys.argv[1:] = ["--slides", sys.argv[1], "--changes", "10", *sys.argv[2:]]
exec(source)
"""


def output(tree: Path, cache: Path, *arguments: object) -> str:
    paths = os.pathsep.join(map(str, [tree / "src", tree]))
    own = {"PYTHONPATH": paths, "CONFGRADE_CACHE": str(cache), "XDG_DATA_HOME": str(cache)}
    own["CONFGRADE_PREFERENCES"] = tempfile.mktemp(dir=cache)
    command = [sys.executable, "-c", *map(str, arguments)]
    return subprocess.check_output(command, cwd=tree, env=os.environ | own, text=True)


def start_up(tree: Path, cache: Path) -> float:
    """The best of three, each on a new slide of nine tiles."""
    times = []
    for shift in range(3):
        slide, started = write_tissue(cache / f"{shift}.tif", 9, shift=shift), time.perf_counter()
        options = slide, "--model", "colorectal", "--out", cache / f"results-{shift}"
        output(tree, cache, "from napari_confgrade.cli import main; main()", "grade", *options)
        times.append(time.perf_counter() - started)
    return min(times)


def main(scratch: Path, commit: str, tiles: int, rows: list[int]) -> None:
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(earlier := scratch / commit)
    sides = [(ROOT, scratch / "now"), (earlier, scratch / "then")]
    for _, cache in sides:
        cache.mkdir()
    seconds = {"One small slide, by the command": [start_up(*side) for side in sides]}
    if tiles:
        slides = write_tissue(scratch / "a.tif", 16), write_tissue(scratch / "b.tif", tiles)
        seconds[f"{tiles:,} tiles"] = [float(output(*side, GRADING, *slides)) for side in sides]
        share = float(output(*sides[0], EARLY, *slides))
        print(f"The provisional grade comes after {share:.1%} of the job.")
    for count in rows:
        for name, bare in ("", []), (", in a plain napari", ["--bare"]):
            said = [output(*side, WORKLIST, count, *bare) for side in sides]
            print(*said, sep="")
            medians = [float(text.split("median")[-1].split()[0]) for text in said]
            seconds[f"Next slide of {count:,}{name}"] = medians
    lines = ([name, now, then, f"{then / now:.1f}×"] for name, (now, then) in seconds.items())
    print_table(["Seconds", "Now", commit, "Faster by"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--commit", default="8d7d79e")
    parser.add_argument("--tiles", type=int, default=5041)
    parser.add_argument("--rows", type=int, nargs="*", default=[50, 5000])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(Path(folder), **vars(parser.parse_args()))
