"""Carneiro et al.'s tables on frozen backbones: python -m benchmarks.papers.carneiro WORK

Five times, the patients are split 60/20/20. The temperature and the thresholds come from the
validation patients, and the figures from the test patients and from the external cohort.
"""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.papers import colorectal
from napari_confgrade.bags.bag import Bag
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.confidence.calibration import best_temperature, reliability
from napari_confgrade.confidence.measures import MEASURES, measure
from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.encoders.encoder import open_encoder
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.models.heads.image import BayesianHead, ImageHead
from napari_confgrade.progress import finish
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.image.fitting import ImageFitter
from napari_confgrade.training.image.job import ImageGatherer, split_patients
from napari_confgrade.training.recipes import ImageRecipe

BACKBONES = {"ResNet-18": "resnet18.a1_in1k", "ResNet-50": "resnet50.a1_in1k"}
IMAGE_HEADS = {"plain": ImageHead, "bayesian": BayesianHead}
KEPT = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)
COMPARED = ("top_probability", "entropy", "predictive_variance", "predictive_variance_risk")
RECIPE, RUNTIME = ImageRecipe(frozen=True), choose_runtime("cpu", exact=True)


def encoded(labelled: Labelled, name: str, path: Path) -> np.ndarray:
    if not path.exists():
        encoder = finish(open_encoder(name, choose_runtime(), tile_px=224, pooling="mean"))
        store = BagStore(io.BytesIO())
        finish(ImageGatherer(store, encoder, Tiling(), 1).gather(labelled))
        assert len(store) == len(labelled.items)
        np.save(path, np.concatenate([store.bag(image).vectors for image in range(len(store))]))
    return np.load(path)


def figures(outputs: Outputs, truth: np.ndarray, validation: Outputs, t: float) -> dict:
    """An image is kept if both its top probability and its entropy pass (the paper's eq. 8)."""
    p, right = probabilities(outputs.risks, t), outputs.grades == truth
    found, usual = measure(outputs, t), measure(validation, t)
    diagram = reliability(p, truth)
    row = {"ECE": diagram.ece, "MCE": diagram.mce, "T": t}
    for z in KEPT:
        kept = (z == 1) | (
            (found["top_probability"] >= np.quantile(usual["top_probability"], 1 - z))
            & (found["entropy"] <= np.quantile(usual["entropy"], z))
        )
        row[f"kept {z}"] = kept.mean()
        if kept.any():
            present = np.unique(truth[kept])
            precisions = [average_precision_score(truth[kept] == g, p[kept, g]) for g in present]
            row |= {f"accuracy {z}": right[kept].mean(), f"AP {z}": np.mean(precisions)}
    for name in {*COMPARED, "aleatoric"} & found.keys():
        row[name] = roc_auc_score(right, MEASURES[name].sureness(found[name]))
    return row


def experiments(work: Path) -> Iterator[dict]:
    labels = colorectal.single_fields(work / "fields")
    fields, external = (
        Labelled.read(CohortFiles(table), colorectal.SCALE)
        for table in (labels, colorectal.EXTERNAL)
    )
    truth, patients = fields.truth, np.array(fields.patients)
    folds = colorectal.folds(pd.read_csv(labels))
    for backbone, name in BACKBONES.items():
        vectors = encoded(fields, name, work / f"{name}.npy")
        elsewhere = encoded(external, name, work / f"{name}-external.npy")
        store = BagStore(io.BytesIO())
        for vector in vectors:
            store.add([Bag(vector[None], None)])
        fitter = ImageFitter(store, truth, RECIPE, RUNTIME)
        for kind, fold in ((kind, fold) for kind in IMAGE_HEADS for fold in range(5)):
            test, rest = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
            parts = split_patients(patients[rest], truth[rest], folds=RECIPE.folds, seed=fold)
            train, stop, held = (rest[part] for part in parts)
            head = IMAGE_HEADS[kind](vectors.shape[1], len(colorectal.SCALE))
            finish(fitter.fit(head, train, stop, fold))
            print(backbone, kind, fold, file=sys.stderr)
            validation = head.outputs(vectors[held], RECIPE.passes)
            about = {"backbone": backbone, "head": kind, "fold": fold}
            if isinstance(head, BayesianHead):
                about |= {"rate 1": head.hidden.rate.item(), "rate 2": head.output.rate.item()}
            sites = {"test": (vectors[test], truth[test]), "external": (elsewhere, external.truth)}
            for scaled, t in {
                "no": 1,
                "yes": best_temperature(validation.risks, truth[held]),
            }.items():
                for site, (images, grades) in sites.items():
                    row = figures(head.outputs(images, RECIPE.passes), grades, validation, t)
                    yield about | {"scaled": scaled, "site": site} | row


def show(rows: pd.DataFrame, columns: list[str]) -> None:
    """The mean over the five splits, and in brackets the standard deviation."""
    print("\n| backbone | head | scaled |", " | ".join(columns), "|")
    for model, runs in rows.groupby(["backbone", "head", "scaled"], sort=False):
        cells = [f"{runs[column].mean():.2f} ({runs[column].std():.2f})" for column in columns]
        print("|", " | ".join([*model, *cells]).replace("nan (nan)", ""), "|")


def main(work: Path) -> None:
    results = pd.DataFrame(experiments(work))
    results.to_csv(work / "carneiro.csv", index=False)
    for site, rows in results.groupby("site", sort=False):
        print(f"\n{site}")
        show(rows, [*(f"accuracy {z}" for z in KEPT), "ECE", "MCE"])
        show(rows, [*(f"AP {z}" for z in KEPT), "kept 0.5"])
        show(rows[rows.scaled == "yes"], [*COMPARED, "aleatoric", "T", "rate 1", "rate 2"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
