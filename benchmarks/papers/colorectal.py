"""The public colorectal cohort, in the forms that the papers' experiments need."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.slides.opening import open_slide

DATA = Path(os.environ.get("CONFGRADE_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
SLIDES = DATA / "colorectal" / "slides"
EXTERNAL = DATA / "colorectal-external" / "labels.csv"
SCALE = PRESETS["dysplasia"]


def cases() -> pd.DataFrame:
    return pd.read_csv(DATA / "colorectal" / "labels.csv", dtype=str)


def truth(table: pd.DataFrame) -> np.ndarray:
    return table.grade.map(SCALE.grades.index).to_numpy()


def folds(table: pd.DataFrame) -> np.ndarray:
    return patient_folds(table.patient.to_numpy(), truth(table), folds=5, seed=0)


def single_fields(folder: Path) -> Path:
    """Write each microscope field as an image of its own. Returns their label table."""
    labels = folder / "labels.csv"
    if labels.exists():
        return labels
    folder.mkdir(parents=True, exist_ok=True)
    fields = pd.read_csv(DATA / "colorectal" / "fields.csv")
    fields["patient"] = fields.slide.map(cases().set_index("slide").patient)
    for name, rows in fields.groupby("slide"):
        with open_slide(SLIDES / f"{name}.tif") as slide:
            for field in rows.itertuples():
                pixels = slide.read(0, field.x, field.y, field.size, field.size)
                Image.fromarray(pixels).save(folder / f"{field.Index:04}.png", compress_level=0)
    fields["slide"] = [f"{index:04}.png" for index in fields.index]
    fields[["slide", "patient", "grade"]].to_csv(labels, index=False)
    return labels
