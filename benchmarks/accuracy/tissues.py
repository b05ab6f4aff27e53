"""The built-in recipe on the rest of the bowel wall: python -m benchmarks.accuracy.tissues WORK

Each model has seen neither the case's patient nor the patient whose tissue is graded or added.
"""

import contextlib
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import DATA, SLIDES, held_out, print_table, unseen_tissues
from benchmarks.accuracy.spoiled import bag_of

IMAGES = DATA / "colorectal-tissues" / "images"
SHARES = {"None": 0, "Half": 1, "Three quarters": 3}  # added tiles for each of the case's own
SQUARE = 75  # pixels: the tissue images are mosaics of squares of about this side


def with_seams(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A field cut into nine squares, which are shuffled as the tissue images' are."""
    field = np.asarray(Image.fromarray(pixels).resize((3 * SQUARE,) * 2))
    squares = field.reshape(3, SQUARE, 3, SQUARE, 3).swapaxes(1, 2).reshape(9, SQUARE, SQUARE, 3)
    shuffled = rng.permutation(squares).reshape(3, 3, SQUARE, SQUARE, 3).swapaxes(1, 2)
    return shuffled.reshape(field.shape)[:224, :224]


def seam_trials(model: cg.Model, cases: pd.DataFrame, work: Path) -> list[tuple[str, bool, bool]]:
    """Nearly all seamed training images are benign. Does a seam alone make a field so?"""
    rng, trials = np.random.default_rng(0), []
    for case in cases[cases.grade.isin(["benign", "carcinoma"])].itertuples():
        path = SLIDES / f"{case.slide}.tif"
        tiles = model.grade(path).tiles
        x, y = tiles.loc[tiles[f"p_{case.grade}"].idxmax(), ["x", "y"]].astype(int)
        field = np.asarray(Image.open(path).convert("RGB"))[y : y + 224, x : x + 224]
        called = []
        for pixels in field, with_seams(field, rng):
            Image.fromarray(pixels).save(work / "field.png")
            called.append(model.grade(work / "field.png", mpp=1).grade == "carcinoma")
        trials.append((case.grade, *called))
    return trials


def main(work: Path) -> None:
    warnings.simplefilter("ignore")
    rng, severe, mixed, seams = np.random.default_rng(0), defaultdict(list), defaultdict(list), []
    for fold, (model, cases) in enumerate(held_out(work, "built-in")):
        wall = []
        for row in unseen_tissues(fold).itertuples():
            with contextlib.suppress(cg.SlideError):  # fat may show too little tissue
                bag = model.embed(IMAGES / f"{row.slide}.jpg", mpp=row.mpp)
                severe[row.tissue].append(model.grade(bag).grade in ("high-grade", "carcinoma"))
                wall += [bag.vectors] * (row.grade == "benign")
        for case in cases.itertuples():
            own = model.embed(SLIDES / f"{case.slide}.tif").vectors
            for name, times in SHARES.items():
                result = model.grade(bag_of(own, rng.choice(np.vstack(wall), times * len(own))))
                mixed[name].append((result.grade == case.grade, result.flag == "accept"))
        seams += seam_trials(model, cases, work)
    severe["all but tumour"] = [
        x for name, each in severe.items() if name != "tumour" for x in each
    ]
    rows = ([name, len(each), np.mean(each)] for name, each in severe.items())
    print_table(["Tissue", "Images", "High-grade or carcinoma"], rows)
    outcomes = {name: np.array(each).T for name, each in mixed.items()}
    rows = ([n, r.mean(), a.mean(), (~r[a]).mean()] for n, (r, a) in outcomes.items())
    print_table(["Tissue added", "Accuracy", "Accepted", "Wrong among accepted"], rows)
    rates = pd.DataFrame(seams).groupby(0).mean()
    print_table(
        ["Field", "Called carcinoma", "With seams"], rates.reset_index().to_numpy().tolist()
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
