"""The default recipe on whole slides: python -m benchmarks.accuracy.tcga WORK

Four TCGA cohorts, out of fold by patient and by hospital, beside two linear baselines on the
same folds. Flags and ranges are cross-fitted, so no slide sets the thresholds that judge it.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import cohen_kappa_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import DATA, print_table, read
from napari_confgrade.evaluation.probe import probe_predictions, summarise

COHORTS = {
    "prostate": ["1", "2", "3", "4", "5"],
    "kidney": ["G1", "G2", "G3", "G4"],
    "glioma": ["G2", "G3"],
    "head-neck": ["G1", "G2", "G3", "G4"],
}


def trained(out: Path, cohort: str, **options: object) -> cg.Model:
    """Kept in `out`: remove that after a change to training."""
    if out.exists():
        return cg.load_model(out)
    folder = DATA / "tcga" / cohort
    with warnings.catch_warnings(action="ignore"):
        return cg.train(
            folder / "labels.csv",
            features=folder / "features",
            out=out,
            scale=COHORTS[cohort],
            **options,
        )


def baselines(model: cg.Model, cohort: str) -> list[float]:
    """Kappa of ridge regression, rounded, and cut at the grades' shares."""
    validation, features = model.folder.validation(), DATA / "tcga" / cohort / "features"
    slides = pd.read_csv(model.folder.predictions_path).slide
    rows = summarise(torch.load(features / f"{slide}.pt").float().numpy() for slide in slides)
    truth, (rounded, cut) = validation.truth, np.empty((2, len(rows)), int)
    for fold in np.unique(validation.folds):
        held = validation.folds == fold
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 11)))
        scores = ridge.fit(rows[~held], truth[~held]).predict(rows[held])
        rounded[held] = scores.round().clip(0, truth.max())
        cut[held] = probe_predictions(rows[~held], truth[~held], rows[held])
    return [cohen_kappa_score(truth, grades, weights="quadratic") for grades in (rounded, cut)]


def main(work: Path) -> None:
    for split in "patient", "site":
        rows = []
        for cohort in COHORTS:
            started = time.perf_counter()
            model = trained(work / f"{cohort}-by-{split}", cohort, split_by=split)
            seconds, found = time.perf_counter() - started, model.validation.metrics
            flags, ranges = found["flags"], found["ranges"]
            rows.append(
                [
                    f"{cohort} ({len(read(f'tcga/{cohort}'))})",
                    *(found["kappa"], *baselines(model, cohort)),
                    *(ranges["coverage"]["value"], ranges["mean_width"]),
                    f"{flags['errors']['count']} of {flags['counts']['accept']}",
                    *(model.info.training["bulk_shares"], round(seconds)),
                ]
            )
        rows.append(["mean", *np.mean([row[1:6] for row in rows], axis=0), "", "", ""])
        header = [f"By {split}", "Kappa", "Ridge, rounded", "Ridge, cut", "Range holds"]
        print_table([*header, "Width", "Accepted and wrong", "Bulk's share", "Seconds"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
