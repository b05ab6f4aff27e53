"""The public cohorts, and models that have not seen a part of them."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

import napari_confgrade as cg
from scripts.train_colorectal_model import train_model, training_table

DATA = Path(os.environ.get("CONFGRADE_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
GRADES = ["benign", "low-grade", "high-grade", "carcinoma"]
SLIDES = DATA / "colorectal" / "slides"
# The built-in recipe gets a fold for each patient with a whole slide.
OUTER_FOLDS = {"built-in": 7, "default": 4}
RECIPES = tuple(OUTER_FOLDS)


def read(cohort: str, table: str = "labels.csv") -> pd.DataFrame:
    return pd.read_csv(DATA / cohort / table, dtype={"slide": str})


def trained(out: Path, labels: pd.DataFrame, **options: object) -> cg.Model:
    """A colorectal model, kept in `out`: remove that after a change to training."""
    if out.exists():
        return cg.load_model(out)
    with warnings.catch_warnings(action="ignore"):
        return cg.train(labels[["slide", "patient", "grade"]], slides=SLIDES, out=out, **options)


def in_folds(recipe: str) -> pd.DataFrame:
    """What a recipe learns from, with each patient's outer `fold`. The default has the mosaics."""
    table, count = training_table(DATA), OUTER_FOLDS[recipe]
    table["fold"] = table.groupby("cohort").patient.transform(lambda p: p.factorize()[0] % count)
    cases = table[table.cohort == "colorectal"]
    folds = StratifiedGroupKFold(count, shuffle=True, random_state=0)
    for fold, (_, unseen) in enumerate(folds.split(cases, cases.grade, cases.patient)):
        table.loc[cases.index[unseen], "fold"] = fold
    return table if recipe == "built-in" else table.loc[cases.index]


def without_fold(work: Path, recipe: str, fold: int) -> cg.Model:
    table, out = in_folds(recipe), work / f"{recipe}-fold-{fold}"
    if recipe == "built-in" and not out.exists():
        train_model(DATA, table[table.fold != fold], out)
    return trained(out, table[table.fold != fold])


def on_probation(model: cg.Model) -> cg.Model:
    """A copy without its private folder, as another lab gets it. Only such a model screens."""
    copy = model.folder.path.with_name(f"{model.folder.path.name}-shared")
    shutil.copytree(model.folder.path, copy, dirs_exist_ok=True)
    return cg.load_model(copy)


def held_out(
    work: Path, recipe: str, cohorts: tuple[str, ...] = ("colorectal",)
) -> Iterator[tuple[cg.Model, pd.DataFrame]]:
    """Models, each with the rows whose patients took no part in its weights or thresholds."""
    table = in_folds(recipe)
    for fold, unseen in table[table.cohort.isin(cohorts)].groupby("fold"):
        yield without_fold(work, recipe, fold), unseen


def field_grades(slide: str, tiles: pd.DataFrame, fields: pd.DataFrame) -> np.ndarray:
    """The pathologists' grade of each tile of a colorectal slide."""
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
