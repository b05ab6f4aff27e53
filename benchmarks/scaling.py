"""How time and peak memory grow with a slide's tiles.

python -m benchmarks.scaling [--model M] [--tiles N N]
"""

import argparse
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.stand_ins import time_grading, write_tissue
from napari_confgrade import load_model


def measure(name: str, warm_up: Path, slide: Path) -> tuple[int, float, float]:
    model = load_model(name)
    time_grading(model, warm_up)
    tiles, seconds = time_grading(model, slide)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return tiles, seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="colorectal")
    parser.add_argument("--tiles", nargs=2, type=int, default=[2000, 20_000])
    options, runs = parser.parse_args(), []
    # A new process for each task, so that each has a peak of its own.
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, pool:
        folder = Path(name)
        warm_up = write_tissue(folder / "warm-up.tif", 16)
        for count in options.tiles:
            slide = write_tissue(folder / "slide.tif", count)
            tiles, seconds, peak = pool.submit(measure, options.model, warm_up, slide).result()
            print(f"{tiles:,} tiles: {seconds:.1f} s, at most {peak:.2f} GB")
            runs.append((tiles, seconds))
    tiles, seconds = (large / small for small, large in zip(*runs, strict=True))
    print(f"{tiles:.1f}× the tiles took {seconds:.1f}× the time")


if __name__ == "__main__":
    main()
