"""Train the built-in colorectal model.

python -m scripts.train_colorectal_model DATA WORK

DATA holds the folders colorectal and colorectal-tissues. WORK keeps the report, and the table and
links that revalidate_model.py needs.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from napari_confgrade.cli.output import run
from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.thresholds import EstimatedError
from napari_confgrade.models.cohort_file import save_cohort
from napari_confgrade.models.folder import BUILT_IN, VALIDATION, ModelFolder, describe_model
from napari_confgrade.records import changed
from napari_confgrade.training.job import train
from napari_confgrade.training.recipes import Plan, Recipe

ABOUT = (
    "Grades H&E colorectal tissue. It learned from a few chosen microscope fields per case, from "
    "one hospital, and from small squares of the bowel wall from a second, and is not validated "
    "on whole slides. It never saw serrated lesions. Most adenomas from a third hospital were "
    "called benign. Its validation slides are mosaics of chosen fields, so their figures say "
    "nothing about clinical accuracy. "
    "Data: EBHI-Seg, by the MIaMIA Group (Front. Med. 10:1114673, 2023, "
    "doi:10.3389/fmed.2023.1114673; doi:10.6084/m9.figshare.21540159.v1; CC BY 4.0), with normal "
    "and polyp merged as benign, and without serrated adenomas and duplicates; and Kather et al. "
    "(Sci. Rep. 6:27988, 2016, doi:10.5281/zenodo.53169; CC BY 4.0), resampled and as mosaics."
)
PURPOSE = {"organ": "the colon and rectum", "stain": "H&E", "source": "one hospital"}
ENCODER = "dinov2-small-texture"
# The worst tile must decide, so the bulk head is not on offer.
PLAN = Plan(encoder=ENCODER, recipe=Recipe(choose=False, epochs=60), about=ABOUT)
# It meets scans worse than those that validated it, so it keeps some room.
MAX_ERROR = 0.04
# Debris and complex stroma may lie in a tumour or beside one, so they get no grade.
TISSUE_GRADES = dict.fromkeys(["mucosa", "stroma", "lymphoid", "fat"], "benign")
TISSUE_GRADES["tumour"] = "carcinoma"


def graded_tissues(data: Path) -> pd.DataFrame:
    tissues = pd.read_csv(data / "colorectal-tissues" / "labels.csv", dtype={"slide": str})
    return tissues.assign(grade=tissues.tissue.map(TISSUE_GRADES)).dropna(subset="grade")


def train_model(data: Path, cases: pd.DataFrame, tissues: pd.DataFrame, out: Path) -> None:
    """Only the cases set the thresholds: single squares of one tissue are too easy."""
    cohort = out.with_name(f"{out.name}.cohort")
    cohort.mkdir(parents=True, exist_ok=True)
    files = [data / "colorectal" / "slides" / f"{slide}.tif" for slide in cases.slide]
    files += [data / "colorectal-tissues" / "images" / f"{slide}.jpg" for slide in tissues.slide]
    for file in files:
        shutil.copyfile(file, cohort / file.name)
    table = pd.concat([cases, tissues])[["slide", "patient", "grade", "mpp"]]
    table.to_csv(cohort / "labels.csv", index=False)
    finish_model(run(train(CohortFiles(cohort / "labels.csv"), out, PLAN)).model, len(cases))


def finish_model(model: ModelFolder, cases: int) -> None:
    """The first so many slides are the cases."""
    whole = model.validation()
    policy = fit_policy(whole[:cases], EstimatedError(MAX_ERROR))
    policy = changed(policy, **wider_cuts(whole[cases:], policy))
    policy = fit_policy(whole[:cases], EstimatedError(MAX_ERROR), start=policy)
    policy = changed(policy, detection=model.info.policy.detection)
    save_cohort(model.path / VALIDATION, whole[:cases])
    facts = model.info.training | PURPOSE
    describe_model(model.path, changed(model.info, policy=policy, training=facts))
    for name in "report.html", "metrics.json":  # they count the squares too
        (model.path / name).unlink()


def wider_cuts(tissues: Cohort, policy: Policy) -> dict[str, float]:
    """Cuts under which a new patient's bowel wall is familiar. It varies more than mucosa does."""
    wall = tissues[np.flatnonzero(tissues.truth == 0)]
    novelty = pd.Series(wall.observations.novelty)
    by_patient = novelty.groupby(wall.patients)
    needed = by_patient.median().max(), by_patient.mean().max(), novelty.quantile(0.9)
    cuts = np.maximum(needed, policy.novelty_cuts).tolist()
    return dict(zip(("novelty_cut", "deciding_cut", "region_cut"), cuts, strict=True))


def main(data: Path, work: Path) -> None:
    cases, model = pd.read_csv(data / "colorectal" / "labels.csv"), work / "colorectal"
    train_model(data, cases, graded_tissues(data), model)
    shutil.rmtree(BUILT_IN / model.name, ignore_errors=True)
    shutil.copytree(model, BUILT_IN / model.name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
