"""Running a job once, and comparing two models on the same patients."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from benchmarks.papers import colorectal

# The external cohort's adenomas are not graded, so its AUC is of the other two grades.
_SITES = {"holdout": colorectal.SCALE.grades, "external": ("benign", "carcinoma")}


def once(job: Callable[..., object], *arguments: object, out: Path, **options: object) -> None:
    """Run a job, unless its output is already there."""
    if not out.exists():
        job(*arguments, out=out, **options)


def compare(before: Path, after: Path) -> None:
    """Both models' figures, and the gain with its 95% interval over resampled patients."""
    for site, grades in _SITES.items():
        old, new = (pd.read_csv(f"{model}.{site}/predictions.csv") for model in (before, after))
        assert old.slide.equals(new.slide)
        patients = list(old.groupby("patient").indices.values())
        rng, gains = np.random.default_rng(0), []
        while len(gains) < 1000:
            drawn = rng.integers(len(patients), size=len(patients))
            rows = np.concatenate([patients[number] for number in drawn])
            if set(grades) <= set(old.truth.iloc[rows]):
                gains.append(_figures(new.iloc[rows], grades) - _figures(old.iloc[rows], grades))
        print(f"\n{site}: {len(old)} of {len(patients)} patients; {before.name}, {after.name}")
        intervals = np.quantile(gains, [0.025, 0.975], axis=0)
        columns = ("AUC", "accuracy"), _figures(old, grades), _figures(new, grades), *intervals
        for name, a, b, low, high in zip(*columns, strict=True):
            print(f"| {name} | {a:.3f} | {b:.3f} | {b - a:+.3f} ({low:+.3f} to {high:+.3f}) |")


def _figures(table: pd.DataFrame, grades: tuple[str, ...]) -> np.ndarray:
    truth = table.truth.to_numpy()
    aucs = [_auc(truth == grade, table[f"p_{grade}"].to_numpy()) for grade in grades]
    return np.array([np.mean(aucs), np.mean(truth == table.grade.to_numpy())])


def _auc(positive: np.ndarray, scores: np.ndarray) -> float:
    return (rankdata(scores)[positive].mean() - (positive.sum() + 1) / 2) / (~positive).sum()
