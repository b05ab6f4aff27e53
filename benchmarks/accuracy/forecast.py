"""The forecast against simulated counts: python -m benchmarks.accuracy.forecast WORK

A lab is a table of predictions on unseen patients. Each forecast sees 180 of its slides, and a
validation cohort: 20 labels, as a taught model has, or 200, as a trained one has. The outcome is
the median of 400 counts. All of these slides are drawn from the table, with replacement.
"""

import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.accuracy.cohorts import GRADES, SLIDES, held_out, print_table, read
from napari_confgrade.confidence.calibration import best_temperature
from napari_confgrade.confidence.forecast import MOST_READINGS, error_prior, readings_to_come
from napari_confgrade.confidence.outputs import grade_sensitive, probabilities
from napari_confgrade.confidence.sequential import DELTA, readings_needed

FOLDER, LABELS, COUNTS, FORECASTS = 180, (20, 200), 400, 20


def mosaics(work: Path) -> tuple[np.ndarray, np.ndarray]:
    p, truth = [], []
    for model, cases in held_out(work, "default"):
        p += [[*model.grade(SLIDES / f"{s}.tif").probabilities.values()] for s in cases.slide]
        truth += map(GRADES.index, cases.grade)
    return np.array(p), np.array(truth)


def prostate() -> tuple[np.ndarray, np.ndarray]:
    """Another group's model, with a temperature from the rows that are not used."""
    table = read("tables", "prostate-predictions.csv")
    risks = -np.log(table[[f"X{grade}" for grade in range(6)]].to_numpy().clip(1e-9))
    truth = table.ISUP.to_numpy()
    return probabilities(risks[::2], best_temperature(risks[1::2], truth[1::2])), truth[::2]


def outcome(rate: float, alpha: float, delta: float, rng: np.random.Generator) -> float:
    errors = (rng.random((COUNTS, MOST_READINGS)) < rate).cumsum(axis=1)
    needed = np.array([readings_needed(wrong, alpha, delta) for wrong in range(errors.max() + 1)])
    done = np.arange(1, MOST_READINGS + 1) >= needed[errors]
    return float(np.median(np.where(done.any(axis=1), done.argmax(axis=1) + 1, np.inf)))


def near(forecast: float, actual: float) -> bool:
    return forecast == actual or (np.isfinite(actual) and abs(forecast - actual) <= actual / 3)


def compare(p: np.ndarray, truth: np.ndarray, labels: int, *, benign: bool) -> list[float]:
    """How often the share, the readings and the slides are within a third, and the advice right."""
    rng, hits = np.random.default_rng(0), []
    wrong, doubt, delta = p.argmax(axis=1) != truth, 1 - p.max(axis=1), DELTA / (1 + benign)
    for least, alpha in product([0.5, 0.9], [0.05, 0.1, 0.2]):
        passes = (grade_sensitive(p) >= least) & ((p.argmax(axis=1) == 0) | (not benign))
        actual = outcome(wrong[passes].mean(), alpha, delta, rng)
        for _ in range(FORECASTS):
            folder, tested = (rng.integers(len(p), size=size) for size in (FOLDER, labels))
            share, folder, tested = passes[folder].mean(), *(s[passes[s]] for s in (folder, tested))
            rate = error_prior(doubt[folder].mean(), doubt[tested], wrong[tested])
            readings = readings_to_come(rate, 0, 0, alpha, delta) or np.inf
            slides = near(readings / share, actual / passes.mean())
            agreed = np.isinf(readings) == np.isinf(actual)
            hits.append([near(share, passes.mean()), near(readings, actual), slides, agreed])
    return np.mean(hits, axis=0).tolist()


def main(work: Path) -> None:
    warnings.simplefilter("ignore")
    labs = {"colorectal mosaics": mosaics(work), "prostate table": prostate()}
    rows = (
        [name, size, "benign only" if benign else "all grades", *compare(*lab, size, benign=benign)]
        for (name, lab), size, benign in product(labs.items(), LABELS, [True, False])
    )
    header = ["Lab", "Labels", "Certificate", "Share", "Readings", "Slides", "Succeeds or fails"]
    print_table(header, rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
