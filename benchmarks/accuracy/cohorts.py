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
from scripts.train_colorectal_model import graded_tissues, train_model

DATA = Path(os.environ.get("CONFGRADE_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
GRADES = ["benign", "low-grade", "high-grade", "carcinoma"]
SLIDES = DATA / "colorectal" / "slides"
RECIPES = "built-in", "default"
OUTER_FOLDS = 4


def read(cohort: str, table: str = "labels.csv") -> pd.DataFrame:
    return pd.read_csv(DATA / cohort / table, dtype={"slide": str})


def trained(out: Path, labels: pd.DataFrame, **options: object) -> cg.Model:
    """A colorectal model, kept in `out`: remove that after a change to training."""
    if out.exists():
        return cg.load_model(out)
    with warnings.catch_warnings(action="ignore"):
        return cg.train(labels, slides=SLIDES, out=out, **options)


def of_recipe(out: Path, recipe: str, cases: pd.DataFrame, fold: int | None = None) -> cg.Model:
    """The built-in recipe also learns from the tissues, but for those of the fold's patients."""
    if recipe == "built-in" and not out.exists():
        tissues = graded_tissues(DATA)
        unseen = [] if fold is None else unseen_tissues(fold).index
        train_model(DATA, cases, tissues.drop(unseen), out)
    return trained(out, cases)


def unseen_tissues(fold: int) -> pd.DataFrame:
    tissues = graded_tissues(DATA)
    folds = StratifiedGroupKFold(OUTER_FOLDS, shuffle=True, random_state=0)
    return tissues.iloc[list(folds.split(tissues, tissues.tissue, tissues.patient))[fold][1]]


def held_out(work: Path, recipe: str) -> Iterator[tuple[cg.Model, pd.DataFrame]]:
    """Models, each with the cases whose patients took no part in its weights or thresholds."""
    labels = read("colorectal")
    folds = StratifiedGroupKFold(OUTER_FOLDS, shuffle=True, random_state=0)
    for fold, (seen, unseen) in enumerate(folds.split(labels, labels.grade, labels.patient)):
        model = of_recipe(work / f"{recipe}-fold-{fold}", recipe, labels.iloc[seen], fold)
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
