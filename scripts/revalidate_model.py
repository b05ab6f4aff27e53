"""Fit a built-in model's thresholds and cuts again, after a change to the flags' rules.

    python -m scripts.revalidate_model NAME LABELS

LABELS is the table that trained it. The weights stay, so users' stored results still hold.
"""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from napari_confgrade import load_model
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.thresholds import EstimatedError
from napari_confgrade.models.cohort_file import save_cohort
from napari_confgrade.models.folder import VALIDATION, describe_model
from napari_confgrade.progress import finish
from napari_confgrade.records import changed
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.mil.ensemble import Trainer
from napari_confgrade.training.recipes import Recipe
from scripts.train_colorectal_model import wider_cuts

# The colorectal model meets scans worse than those that validated it, so it keeps some room.
MAX_ERRORS = {"colorectal": 0.04, "colorectal-v1": 0.04, "demo": 0.05}


def main(name: str, labels: Path, checkpoints: Path) -> None:
    model = load_model(name)
    folder, info, head = model.folder, model.info, model.info.head
    labelled, store = Labelled.read(CohortFiles(labels), info.scale), BagStore(io.BytesIO())
    for item in labelled.items:
        store.add([finish(model.bag_of(item.source, item.settings))])
    # As checkpoints of finished members, which the trainer then only validates.
    arrays = folder.arrays("head")
    for number, (fold, seed) in enumerate(np.ndindex(head.folds, head.seeds)):
        member = {key: array[[number]] for key, array in arrays.items()}
        safetensors.numpy.save_file(member, checkpoints / f"{fold}-{seed}.safetensors")
    recipe = Recipe(
        choose=False, **head.model_dump(include={"folds", "seeds", "dropout", "passes"})
    )
    trainer = Trainer(
        store,
        labelled.truth,
        np.array(labelled.patients),
        info.scale,
        changed(recipe, context=info.training.get("context", 0)),
        seed=int(info.training["seed"]),
        checkpoints=checkpoints,
        tile_mm2=(info.tiling.size_um / 1000) ** 2,
    )
    ensemble = finish(trainer.fit())
    before = folder.validation()
    cohort = ensemble.validation[: len(before)]  # rows after those only served in training
    if not np.array_equal(cohort.folds, before.folds):
        sys.exit("These are not the folds that trained the model: give its own table.")
    policy, target = fit_policy(cohort), EstimatedError(MAX_ERRORS[name])
    if len(ensemble.validation) > len(cohort):
        policy = changed(policy, **wider_cuts(ensemble.validation[len(cohort) :], policy))
    policy = changed(fit_policy(cohort, target, start=policy), detection=ensemble.detection)
    save_cohort(folder.path / VALIDATION, cohort)
    describe_model(folder.path, changed(info, policy=policy))
    print(f"Risks moved by at most {abs(cohort.outputs.risks - before.outputs.risks).max():.2g}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(sys.argv[2]), Path(scratch))
