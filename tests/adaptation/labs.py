"""Synthetic features from two labs. The second one's look passes for a worse grade."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd

import napari_confgrade as cg
from tests.bags.test_features import write
from tests.cli.running import GRADES

WIDTH = 48
BASIS = np.random.default_rng(0).normal(size=(10, WIDTH))
_LOOK, SKIN = np.random.default_rng(1).normal(size=(2, WIDTH))
AWAY = 0.5 * _LOOK + 3.5 * BASIS[3]


def tissue(grade, seed, count=8):
    rng = np.random.default_rng(seed)
    signs = np.hstack([np.tile(3 * np.eye(4)[grade], (count, 1)), rng.normal(0, 0.3, (count, 6))])
    return signs @ BASIS + rng.normal(0, 0.2, (count, WIDTH))


def save(path, vectors):
    about = {"/": {"tile_size_um": 224.0, "extractor": "uni"}}
    xy = 224.0 * np.column_stack([np.arange(len(vectors)), np.zeros(len(vectors))])
    return write(path, about, feats=vectors, coords=xy)


def lab(folder, first, count, look=AWAY, grades=range(4)):
    """Write a slide for each patient, and return their labels."""
    rows = []
    for number in range(first, first + count):
        grade = grades[number % len(grades)]
        save(folder / f"s{number}.h5", tissue(grade, number) + look)
        rows.append({"slide": f"s{number}", "patient": f"p{number}", "grade": GRADES[grade]})
    return pd.DataFrame(rows)


def twin(model, out):
    """A copy of both folders, of which the original knows nothing."""
    private = shutil.copytree(model.folder.private, out.with_name(f"{out.name}.private"))
    with closing(sqlite3.connect(private / "standing.sqlite")) as record:
        record.executescript(
            "DROP TRIGGER IF EXISTS no_delete_entries; DELETE FROM entries WHERE kind='Copy'"
        )
    return cg.load_model(shutil.copytree(model.folder.path, out))
