"""The public cohorts, and models that have not seen a part of the colorectal one."""

import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

import napari_confgrade as cg

DATA = Path(os.environ.get("CONFGRADE_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
GRADES = ["benign", "low-grade", "high-grade", "carcinoma"]
SLIDES = DATA / "colorectal" / "slides"
RECIPES = {"built-in": {"encoder": "dinov2-small", "views": 2}, "default": {}}
OUTER_FOLDS = 4


def read(cohort: str, table: str = "labels.csv") -> pd.DataFrame:
    return pd.read_csv(DATA / cohort / table, dtype={"slide": str})


def trained(out: Path, labels: pd.DataFrame, **options: object) -> cg.Model:
    """A colorectal model, kept in `out`: remove that after a change to training."""
    if out.exists():
        return cg.load_model(out)
    with warnings.catch_warnings(action="ignore"):
        return cg.train(labels, slides=SLIDES, out=out, **options)


def held_out(work: Path, recipe: str) -> Iterator[tuple[cg.Model, pd.DataFrame]]:
    """Models, each with the cases whose patients took no part in its weights or thresholds."""
    labels = read("colorectal")
    folds = StratifiedGroupKFold(OUTER_FOLDS, shuffle=True, random_state=0)
    for fold, (seen, unseen) in enumerate(folds.split(labels, labels.grade, labels.patient)):
        model = trained(work / f"{recipe}-fold-{fold}", labels.iloc[seen], **RECIPES[recipe])
        yield model, labels.iloc[unseen]


def field_grades(slide: str, tiles: pd.DataFrame, fields: pd.DataFrame) -> np.ndarray:
    """The pathologists' grade of each tile of a colorectal slide. Training never sees them."""
    return tiles[["x", "y"]].merge(fields[fields.slide == slide], how="left").grade.to_numpy()


def shown(value: float | None, interval: list[float] | None = None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3f}" + (" ({:.2f} to {:.2f})".format(*interval) if interval else "")


def print_table(header: list[str], rows: Iterable[list[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print(flush=True)
