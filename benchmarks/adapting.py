"""The time to adapt on cached slides: python -m benchmarks.adapting [--slides N] [--tiles N]

The slides are synthetic feature files, and the head has the built-in colorectal model's size.
The ratio is to grading the same files once. It adapts in a worker thread, as the dock does.
"""

import argparse
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import napari_confgrade as cg

GRADES, WIDTH = ["benign", "low-grade", "high-grade", "carcinoma"], 1152
SIGNS = np.random.default_rng(0).normal(0, 0.5, (5, WIDTH)).astype(np.float32)


def write_lab(folder: Path, slides: int, tiles: int, look: float) -> pd.DataFrame:
    folder.mkdir()
    rng = np.random.default_rng(tiles)
    for number in range(slides):
        vectors = rng.standard_normal((tiles, WIDTH), np.float32) + SIGNS[number % 4]
        with h5py.File(folder / f"s{number}.h5", "w") as file:
            file["features"] = vectors + look * (SIGNS[4] + SIGNS[3])
            file["coords"] = 224 * np.column_stack(np.divmod(np.arange(tiles), 50))
    names = [f"s{number}" for number in range(slides)]
    return pd.DataFrame({"slide": names, "patient": names, "grade": np.resize(GRADES, slides)})


def main(work: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=40)
    parser.add_argument("--tiles", type=int, default=2000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    model = cg.train(write_lab(work / "home", 40, 8, 0), features=work / "home", epochs=5)
    labels = write_lab(work / "lab", options.slides, options.tiles, 1.5)
    labels["patient"] = "lab " + labels.patient
    started = time.perf_counter()
    with ThreadPoolExecutor() as worker:
        running, ticks = worker.submit(cg.adapt, model, labels, features=work / "lab"), []
        while not running.done():
            ticks.append(time.perf_counter())
            time.sleep(0.01)
    adapted = running.result()
    adapting = time.perf_counter() - started
    model.grade_all(work / "lab")
    grading = time.perf_counter() - started - adapting
    print(f"The main thread waited at most {np.diff(ticks).max() * 1000:.0f} ms for its turn.")
    print(adapted.adaptation.describe())
    print(
        f"Adapting took {adapting:.1f} s, {adapting / grading:.2f}× grading them ({grading:.1f} s)."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
