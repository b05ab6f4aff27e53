"""A recipe's figures: python -m benchmarks.accuracy.figures WORK [--recipe R] [--shuffled]

One model, out of fold and on another hospital's images, with 95% intervals by patient.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import (
    DATA,
    GRADES,
    RECIPES,
    SLIDES,
    field_grades,
    held_out,
    of_recipe,
    print_table,
    read,
    shown,
)
from napari_confgrade.evaluation.metrics import evaluate_cohort


def figures(metrics: dict) -> dict[str, str]:
    flags, by_grade = metrics["flags"], {each["grade"]: each for each in metrics["per_grade"]}
    names = {
        "auc": "Mean AUC",
        "accuracy": "Accuracy",
        "kappa": "Kappa",
        "error_auroc": "Error AUROC",
        "ece": "ECE",
    }
    return {
        **{name: shown(metrics[key], metrics["intervals"][key]) for key, name in names.items()},
        "High-grade recall": shown(**by_grade["high-grade"]["recall"]),
        "Benign AUC": shown(**by_grade["benign"]["auc"]),
        "Carcinoma AUC": shown(**by_grade["carcinoma"]["auc"]),
        "Accuracy, confident half": shown(
            **metrics["measures"]["confidence"]["halves"]["high"]["accuracy"]
        ),
        "Accepted": shown(flags["counts"]["accept"] / metrics["n"]),
        "Errors among accepted": shown(flags["errors"]["value"], flags["errors"]["interval"]),
        "Unfamiliar": shown(flags["unfamiliar"]["value"], flags["unfamiliar"]["interval"]),
    }


def tile_auc(work: Path, recipe: str) -> float:
    """The maps against the fields' own grades, from models that never saw the patient."""
    fields, parts = read("colorectal", "fields.csv"), []
    for model, cases in held_out(work, recipe):
        for slide in cases.slide:
            tiles = model.grade(SLIDES / f"{slide}.tif").tiles
            parts.append(tiles.assign(truth=field_grades(slide, tiles, fields)))
    tiles = pd.concat(parts)
    return np.mean([roc_auc_score(tiles.truth == grade, tiles[f"p_{grade}"]) for grade in GRADES])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipe", choices=RECIPES, default="built-in")
    parser.add_argument("--shuffled", action="store_true", help="give each patient another's grade")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    labels, name = read("colorectal"), options.recipe
    if options.shuffled:
        grades = labels.groupby("patient").grade.first()
        grades[:] = np.random.default_rng(0).permutation(grades)
        labels["grade"], name = labels.patient.map(grades), f"{name}-shuffled"
    model = of_recipe(options.work / name, options.recipe, labels)
    home = figures(evaluate_cohort(model.folder.validation(), model.info.policy))
    away = figures(cg.evaluate(model, DATA / "colorectal-external" / "labels.csv").metrics)
    print_table(["Figure", "Out of fold", "Other hospital"], ([n, home[n], away[n]] for n in home))
    if not options.shuffled:
        print(f"Tile AUC: {tile_auc(options.work, options.recipe):.3f}")


if __name__ == "__main__":
    main()
