"""Train the built-in colorectal model.

python scripts/train_colorectal_model.py COHORT WORK

COHORT holds labels.csv and slides/. WORK keeps the report and the table that names the slides.
Then revalidate_model.py gives it its stricter thresholds.
"""

import shutil
import sys
from pathlib import Path

from napari_confgrade.cli.output import print_facts, run
from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.models.folder import BUILT_IN
from napari_confgrade.training.job import train
from napari_confgrade.training.recipes import Plan, Recipe

ABOUT = (
    "Grades H&E colorectal mucosa. It learned from a few chosen microscope fields per case, from "
    "one hospital, and is not validated on whole slides. It never saw serrated lesions. Tissue "
    "without glands, such as muscle or a lymphoid follicle, may be called carcinoma, and so were "
    "many benign and adenomatous images from another hospital. Its validation slides are mosaics "
    "of chosen fields, so their figures say nothing about clinical accuracy. "
    "Data: EBHI-Seg, by the MIaMIA Group (Front. Med. 10:1114673, 2023, "
    "doi:10.3389/fmed.2023.1114673; doi:10.6084/m9.figshare.21540159.v1; CC BY 4.0), with normal "
    "and polyp merged as benign, and without serrated adenomas and duplicates."
)


def main(cohort: Path, work: Path) -> None:
    model = work / "colorectal"
    plan = Plan(encoder="dinov2-small", recipe=Recipe(views=2), about=ABOUT)
    trained = run(train(CohortFiles(cohort / "labels.csv", cohort / "slides"), model, plan))
    print_facts(trained.validation.headline("Out-of-fold"))
    shutil.rmtree(BUILT_IN / model.name, ignore_errors=True)
    reports = shutil.ignore_patterns("report.html", "metrics.json")
    shutil.copytree(model, BUILT_IN / model.name, ignore=reports)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
