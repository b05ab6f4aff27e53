"""Synthetic slides from a "second lab", whose darker stain is unfamiliar to the demo model."""

from functools import partial
from pathlib import Path

import numpy as np

from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.demo.synthetic import grade_of, write_slide
from napari_confgrade.progress import Job, Progress
from napari_confgrade.tables.writing import write_table

LAB_FOLDER = "second-lab"
# The first batch teaches the model. Only slides that it has not seen can certify it.
BATCHES = {"first": 30, "new": 60}
_FIRST_SEED = 9100  # apart from the model's slides and the demo's own
# Small, and no finer than the model's tiles, so that they are written quickly.
_write = partial(write_slide, size_um=(1800, 1200), mpp=1.0, stain="dark-he")


def draw_lab(folder: Path) -> Job[None]:
    """Write each batch of slides to a subfolder, with a CSV of true grades. Existing files stay."""
    grades, done = PRESETS["dysplasia"].grades, 0
    for batch, count in BATCHES.items():
        rng, rows = np.random.default_rng(_FIRST_SEED + done), []
        severities = rng.permutation(count) % len(grades) + rng.uniform(0.35, 0.65, count)
        for severity in severities.tolist():
            done += 1
            path = folder / batch / f"synthetic-lab-{done:02}.tif"
            if not path.exists():
                yield Progress("Drawing a second synthetic lab", done - 1, sum(BATCHES.values()))
                _write(path, severity=severity, seed=_FIRST_SEED + done)
            grade = grades[grade_of(severity)]
            rows.append({"slide": path.stem, "patient": f"patient-{done:02}", "grade": grade})
        table = folder / f"{batch}.csv"
        if not table.exists():
            write_table(table, rows, list(rows[0]))
