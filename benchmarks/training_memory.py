"""Peak memory of `confgrade train` on a large cohort of synthetic features.

python -m benchmarks.training_memory WORK [--slides N] [--tiles N] [--width N]

Memory does not grow with epochs or members, so the schedule is the shortest. At full size
WORK needs 16 GB: the features, and training's scratch copy of them.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

TARGET_GB = 8
GRADES = "benign", "low-grade", "high-grade", "carcinoma"


def write_cohort(folder: Path, slides: int, tiles: int, width: int) -> Path:
    rng, lines = np.random.default_rng(0), ["slide,patient,grade"]
    pool = rng.standard_normal((10 * tiles, width), np.float32).astype(np.float16)
    xy = 448 * np.column_stack(np.divmod(np.arange(tiles), 50))
    for slide in range(slides):
        vectors, grade = rng.choice(pool, tiles), slide % 4
        vectors[: tiles // 10, grade::4] += 1
        with h5py.File(folder / f"{slide}.h5", "w") as file:
            file["features"], file["coords"] = vectors, xy
        lines.append(f"{slide},{slide},{GRADES[grade]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--slides", type=int, default=2000)
    parser.add_argument("--tiles", type=int, default=2000)
    parser.add_argument("--width", type=int, default=1024)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        labels = write_cohort(Path(folder), options.slides, options.tiles, options.width)
        command = [sys.executable, "-m", "napari_confgrade.cli", "train", labels]
        command += ["--features", folder, "--out", Path(folder, "model")]
        subprocess.run([*command, "--folds", "2", "--seeds", "1", "--epochs", "1"], check=True)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e9
    print(f"{options.slides:,} slides of {options.tiles:,} tiles: {peak:.2f} GB at the peak")
    sys.exit(peak > TARGET_GB)


if __name__ == "__main__":
    main()
