"""Train the built-in demo model, encoder and all, on synthetic slides.

    python scripts/train_demo_model.py WORK

WORK keeps the encoder and the slides, so a second run trains only the head.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from demo_encoder import train_encoder

from napari_confgrade.api.reporting import as_text
from napari_confgrade.cli.commands import printing
from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.confidence.thresholds import EstimatedError
from napari_confgrade.demo.synthetic import grade_of, write_slide
from napari_confgrade.models.folder import BUILT_IN, write_description
from napari_confgrade.progress import finish
from napari_confgrade.records import changed
from napari_confgrade.tables.writing import write_table
from napari_confgrade.training.job import train
from napari_confgrade.training.recipes import Plan, Recipe

# Every shade of severity, and as in a lab's archive, more typical cases than borderline ones.
SEVERITIES = [
    *np.linspace(0, 4, 64, endpoint=False),
    *(grade + shade for grade in range(4) for shade in np.linspace(0.25, 0.75, 14)),
]
TARGET = EstimatedError(0.1)  # with so many borderline cases, 5% is out of reach
FIRST_SEED = 5000  # apart from the encoder's slides and the demo's own
ABOUT = (
    "Trained on synthetic slides that a program drew and labelled. It shows the workflow, and "
    "proves nothing about accuracy. Its grades of real tissue mean nothing."
)


def draw_cohort(folder: Path) -> Path:
    rows = []
    for number, severity in enumerate(SEVERITIES):
        path = folder / f"{number:03}.tif"
        if not path.exists():
            write_slide(path, severity=severity, seed=FIRST_SEED + number, mpp=1.0)
        grade = PRESETS["dysplasia"].grades[grade_of(severity)]
        rows.append({"slide": path.stem, "patient": path.stem, "grade": grade})
    write_table(folder / "labels.csv", rows, list(rows[0]))
    return folder / "labels.csv"


def main(work: Path) -> None:
    encoder, model = work / "demo-encoder", work / "demo"
    if not encoder.exists():
        train_encoder(encoder)
    labels = draw_cohort(work / "slides")
    shutil.rmtree(model, ignore_errors=True)
    recipe = Recipe(folds=3, seeds=2, views=2, epochs=80)
    plan = Plan(encoder=str(encoder), pooling="mean", recipe=recipe, about=ABOUT)
    with printing() as report:
        trained = finish(train(CohortFiles(labels), model, plan), report)
    print(as_text(trained.validation.headline("Out-of-fold")))
    info = trained.model.info
    policy = fit_policy(trained.model.validation(), TARGET, start=info.policy.without_standing())
    write_description(model, changed(info, policy=policy))
    shutil.rmtree(BUILT_IN / "demo", ignore_errors=True)
    shutil.copytree(
        model, BUILT_IN / "demo", ignore=shutil.ignore_patterns("report.html", "metrics.json")
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
