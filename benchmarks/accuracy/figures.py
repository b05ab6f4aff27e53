"""A recipe's figures on the mosaics: python -m benchmarks.accuracy.figures WORK [--recipe R]

Each case is moved by half a tile, and graded by a model that never saw its patient. The other
hospital's images are graded by the built-in model, or by the last model of the default recipe.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import napari_confgrade as cg
from benchmarks.accuracy import spoiling
from benchmarks.accuracy.cohorts import DATA, GRADES, RECIPES, held_out, print_table, read
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.scoring import score

SPLITS_EACH = 250


def row_of(result: cg.Result, truth: str) -> dict[str, object]:
    said = {
        "grade": result.grade,
        "passes": result.assessment.passes,
        "unfamiliar": result.unfamiliar,
    }
    return {"truth": truth, "confidence": result.confidence, **said, **result.probabilities}


def figures(table: pd.DataFrame) -> dict[str, object]:
    right, accepted = table.grade == table.truth, table.passes
    aucs = {g: roc_auc_score(table.truth == g, table[g]) for g in set(table.truth)}
    truth, grades = table.truth.map(GRADES.index), table.grade.map(GRADES.index)
    return {
        "Slides": len(table),
        "Mean AUC": np.mean(list(aucs.values())),
        "Carcinoma AUC": aucs["carcinoma"],
        "Accuracy": right.mean(),
        "Kappa": cohen_kappa_score(truth, grades, labels=range(len(GRADES)), weights="quadratic"),
        "High-grade recall": right[truth == 2].mean(),
        "Carcinomas called worse than benign": (grades[truth == 3] > 0).mean(),
        "Low-grade called worse than benign": (grades[truth == 1] > 0).mean(),
        "Error AUROC": roc_auc_score(right, table.confidence),
        "Cannot judge": table.unfamiliar.mean(),
        "Pass the thresholds, and wrong": f"{accepted.sum()}, {(accepted & ~right).sum()}",
    }


def resplit(cohort: Cohort, rng: np.random.Generator) -> tuple[int, int, int]:
    """A quarter of the patients' slides, by thresholds from the others: all, accepted and wrong."""
    patients = rng.permutation(np.unique(cohort.patients))
    held = np.isin(cohort.patients, patients[: len(patients) // 4])
    scored = score(cohort[held], fit_policy(cohort[~held]))
    return held.sum(), scored.accepted.sum(), scored.wrong[scored.accepted].sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipe", choices=RECIPES, default="built-in")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, moved, same, splits = np.random.default_rng(0), [], [], []
    for model, cases in held_out(options.work, options.recipe):
        splits += [resplit(model.folder.validation(), rng) for _ in range(SPLITS_EACH)]
        for case in cases.itertuples():
            before = model.grade(case.file)
            try:
                after = model.grade(spoiling.moved(case.file, options.work / "moved"))
            except cg.SlideError:  # a lone field may fall between four tiles
                same.append([False] * 3)
                continue
            moved.append(row_of(after, case.grade))
            kept = before.grade == after.grade, before.unfamiliar == after.unfamiliar
            same.append([*kept, all(kept)])
    whole = cg.load_model("colorectal") if options.recipe == "built-in" else model
    folder = DATA / "colorectal-external" / "images"
    away = [
        row_of(whole.grade(folder / f"{row.slide}.jpg", mpp=row.mpp), row.grade)
        for row in read("colorectal-external").itertuples()
    ]
    home, away = figures(pd.DataFrame(moved)), figures(pd.DataFrame(away))
    print_table(["Figure", "Off the grid", "Other hospital"], ([n, home[n], away[n]] for n in home))
    print_table(["Moving keeps the grade", "The familiarity", "Both"], [[*np.mean(same, axis=0)]])
    slides, accepted, wrong = np.transpose(splits)
    shares = accepted.sum() / slides.sum(), wrong.sum() / accepted.sum()
    header = ["Splits", "Accepted", "Errors among them", "Within 5% errors", "Accept nothing"]
    print_table(
        header, [[len(splits), *shares, np.mean(wrong <= accepted / 20), np.mean(accepted == 0)]]
    )


if __name__ == "__main__":
    main()
