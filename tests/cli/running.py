"""Running the command in this process, and synthetic features to run it on."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import pytest

from napari_confgrade.cli import main
from napari_confgrade.confidence.scale import PRESETS
from tests.bags.test_features import write

GRADES = PRESETS["dysplasia"].grades
QUICK = "--folds", 2, "--seeds", 2, "--epochs", 30, "--views", 1
GRID = np.array([[1, 1], [2, 1], [3, 1], [1, 2], [2, 2], [3, 2]])


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def refusal(self):
        """The last line on stderr, of a command that ended as a wrong request does."""
        assert self.status == 2, self
        return self.err.splitlines()[-1]


def confgrade(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return Ran(ended.value.code, out.getvalue(), err.getvalue())


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def vectors_of(grade, seed, tiles=6):
    """Noise, with one feature that stands out for each grade."""
    return np.random.default_rng(seed).normal(0, 0.15, (tiles, 8)) + np.eye(8)[grade]


def write_features(path, vectors, tool="trident", encoder="uni"):
    """Tiles of 224 µm on a slide of 0.5 µm/px, as each tool stores them."""
    xy = (
        GRID[: len(vectors)]
        if len(vectors) <= 6
        else np.argwhere(np.ones((len(vectors) // 50, 50)))
    )
    if tool == "stamp":
        about = {"/": {"tile_size_um": 224.0, "extractor": encoder}}
        return write(path, about, feats=vectors.astype("f2"), coords=xy * 224.0)
    tiling = {"patch_size": 448, "patch_size_level0": 448, "target_magnification": 20}
    about = {"features": {"encoder": encoder}, "coords": tiling} if tool == "trident" else {}
    return write(path, about, features=vectors.astype("f4"), coords=xy * 448)


def write_cohort(folder, count=64, *, first=0, grades=GRADES, tool="trident", tiles=6):
    """One slide a patient, and the grades in turn."""
    lines = ["slide,patient,grade"]
    for number in range(first, first + count):
        grade = number % len(grades)
        write_features(folder / f"case-{number}.h5", vectors_of(grade, number, tiles), tool)
        lines.append(f"case-{number},person-{number},{grades[grade]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder
