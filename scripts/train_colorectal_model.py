"""Train the built-in colorectal model.

python -m scripts.train_colorectal_model DATA WORK

DATA holds the folders colorectal, colorectal-tissues and whole-slides. The outlines of the three
neoplastic whole slides, in colorectal_outlines.csv, are model-labelled: no pathologist drew them.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
import shapely

from napari_confgrade.cli.commands import printing
from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.models.cohort_file import save_cohort
from napari_confgrade.models.folder import BUILT_IN, VALIDATION, ModelFolder, write_description
from napari_confgrade.progress import finish
from napari_confgrade.records import changed
from napari_confgrade.training.job import train
from napari_confgrade.training.recipes import Plan

ABOUT = (
    "Grades H&E colorectal tissue. It learned from chosen microscope fields of one hospital, small "
    "squares of the bowel wall from a second, and 11 whole slides of 7 patients from a third. "
    "Most of its validation slides are mosaics of those fields, and say nothing about clinical "
    "accuracy. Its carcinomas were conventional adenocarcinomas and one mucinous one. It never "
    "saw a signet-ring cell, medullary, neuroendocrine or squamous carcinoma, a metastasis or a "
    "lymphoma, and may call them benign. Nor did it see serrated lesions. "
    "Data, all CC BY 4.0: EBHI-Seg, by the MIaMIA Group (Front. Med. 10:1114673, 2023, "
    "doi:10.3389/fmed.2023.1114673; doi:10.6084/m9.figshare.21540159.v1), with normal and polyp "
    "merged as benign, and without serrated adenomas and duplicates; Kather et al. (Sci. Rep. "
    "6:27988, 2016, doi:10.5281/zenodo.53169), resampled and as mosaics; and the Histopathology "
    "Atlas (https://www.patolojiatlasi.com), reduced and cropped, with grades and outlines that "
    "are model-labelled from its pathologists' diagnoses."
)
PURPOSE = {"organ": "the colon and rectum", "stain": "H&E", "source": "two hospitals"}
FAMILIAR_SHARE = 0.9  # of the patients with a whole slide
# Debris and complex stroma may lie in a tumour or beside one, so they get no grade.
TISSUE_GRADES = dict.fromkeys(["mucosa", "stroma", "lymphoid", "fat"], "benign")
TISSUE_GRADES["tumour"] = "carcinoma"
# The source does not grade its adenomas, and most adenomas are low-grade.
SLIDE_GRADES = {"benign": "benign", "adenoma": "low-grade", "carcinoma": "carcinoma"}


def training_table(data: Path) -> pd.DataFrame:
    """A row for each graded slide or image, with its `cohort` and its `file`."""

    def read(cohort: str, pattern: str) -> pd.DataFrame:
        table = pd.read_csv(data / cohort / "labels.csv", dtype={"slide": str})
        files = [data / cohort / pattern.format(slide) for slide in table.slide]
        return table.assign(cohort=cohort, file=files)

    slides, tissues = (
        read("whole-slides", "slides/{}.tif"),
        read("colorectal-tissues", "images/{}.jpg"),
    )
    parts = [
        read("colorectal", "slides/{}.tif"),
        slides.assign(grade=slides.truth.map(SLIDE_GRADES)),
        tissues.assign(grade=tissues.tissue.map(TISSUE_GRADES)),
    ]
    return pd.concat(parts, ignore_index=True).dropna(subset="grade")


def outlines(data: Path) -> pd.DataFrame:
    fields = pd.read_csv(data / "colorectal" / "fields.csv")
    right, bottom = fields.x + fields["size"], fields.y + fields["size"]
    fields["outline"] = shapely.box(fields.x, fields.y, right, bottom)
    drawn = pd.read_csv(Path(__file__).with_name("colorectal_outlines.csv"))
    return pd.concat([fields, drawn.assign(outline=shapely.from_wkt(drawn.outline))])


def train_model(data: Path, table: pd.DataFrame, out: Path) -> None:
    """The default recipe, on these rows of the training table and their outlines."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for file in table.file:
            shutil.copyfile(file, folder / file.name)
        for slide, rows in outlines(data).groupby("slide"):
            features = [
                {"geometry": row.outline.__geo_interface__, "properties": {"name": row.grade}}
                for row in rows.itertuples()
            ]
            (folder / f"{slide}.geojson").write_text(json.dumps(features))
        table[["slide", "patient", "grade", "mpp"]].to_csv(folder / "labels.csv", index=False)
        training = train(CohortFiles(folder / "labels.csv"), out, Plan(about=ABOUT))
        with printing() as report:
            model = finish(training, report).model
    fit_to_slides(model, table)


def fit_to_slides(model: ModelFolder, table: pd.DataFrame) -> None:
    """Single squares of one tissue are too easy to set thresholds, and only the few whole slides
    show how odd ordinary bowel can look."""
    names = pd.read_csv(model.predictions_path, dtype={"slide": str}).slide
    cohorts, whole = names.map(table.set_index("slide").cohort).to_numpy(), model.validation()
    cases, slides = whole[cohorts != "colorectal-tissues"], whole[cohorts == "whole-slides"]
    policy = fit_policy(cases)
    oddest = pd.DataFrame(vars(slides.observations)).groupby(slides.patients).max()
    needed = oddest[["novelty", "deciding_novelty", "region_novelty"]].quantile(FAMILIAR_SHARE)
    cuts = map(max, needed, policy.novelty_cuts)
    cuts = dict(zip(("novelty_cut", "deciding_cut", "region_cut"), cuts, strict=True))
    start = changed(policy, **cuts, detection=model.info.policy.detection)
    policy = fit_policy(cases, start=start)
    save_cohort(model.path / VALIDATION, cases)
    facts = model.info.training | PURPOSE
    write_description(model.path, changed(model.info, policy=policy, training=facts))
    for name in "report.html", "metrics.json":  # they count the squares too
        (model.path / name).unlink()


def main(data: Path, work: Path) -> None:
    model = work / "colorectal"
    train_model(data, training_table(data), model)
    shutil.rmtree(BUILT_IN / model.name, ignore_errors=True)
    shutil.copytree(model, BUILT_IN / model.name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
