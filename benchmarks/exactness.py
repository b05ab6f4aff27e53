"""How far the built-in model's usual path strays from --exact: python -m benchmarks.exactness

The weights have seen the colorectal cases, so their figures show agreement and not accuracy.
"""

import contextlib
import warnings

import numpy as np
from sklearn.metrics import roc_auc_score

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import DATA, GRADES, SLIDES, print_table, read
from benchmarks.accuracy.spoiled import bag_of
from scripts.train_colorectal_model import training_table


def bowel_wall(model: cg.Model) -> np.ndarray:
    wall = []
    for row in (
        training_table(DATA)
        .query("cohort == 'colorectal-tissues' and grade == 'benign'")
        .itertuples()
    ):
        with contextlib.suppress(cg.SlideError):  # fat may show too little tissue
            wall.append(model.embed(row.file, mpp=row.mpp).vectors)
    return np.vstack(wall)


def cohorts(model: cg.Model) -> dict[str, list[tuple[str, cg.Result]]]:
    """The same slides, and the same mixtures of their tiles, whatever the model's path."""
    rng, wall = np.random.default_rng(0), bowel_wall(model)
    cases = [
        (c.grade, model.embed(SLIDES / f"{c.slide}.tif")) for c in read("colorectal").itertuples()
    ]
    images = DATA / "colorectal-external" / "images"
    away = [
        (row.grade, model.embed(next(images.glob(f"{row.slide}.*")), mpp=row.mpp))
        for row in read("colorectal-external").itertuples()
    ]
    mixed = [(grade, bag_of(b.vectors, rng.choice(wall, 3 * len(b)))) for grade, b in cases]
    bags = {"Colorectal": cases, "Other hospital": away, "Three quarters bowel wall": mixed}
    for tiles in 1, 4:
        lesions = [(grade, bag) for grade, bag in cases if grade == "carcinoma"][:20]
        bags[f"{tiles} of 1,000 tiles are carcinoma"] = [
            (grade, bag_of(rng.choice(bag.vectors, tiles), rng.choice(wall, 1000 - tiles)))
            for grade, bag in lesions
        ]
    return {name: [(grade, model.grade(bag)) for grade, bag in each] for name, each in bags.items()}


def figures(graded: list[tuple[str, cg.Result]]) -> list[str]:
    truth = np.array([grade for grade, _ in graded])
    p = np.array([result.assessment.probabilities for _, result in graded])
    aucs = [
        roc_auc_score(truth == g, p[:, k])
        for k, g in enumerate(GRADES)
        if 0 < (truth == g).mean() < 1
    ]
    silent = sum(result.flag == "accept" and result.grade != grade for grade, result in graded)
    noticed = sum(
        result.grade == grade or bool(result.observations.focus) for grade, result in graded
    )
    return [f"{np.mean(aucs):.4f}" if aucs else "–", str(silent), str(noticed)]


def main() -> None:
    warnings.simplefilter("ignore")
    usual, exact = (cohorts(cg.load_model("colorectal", exact=on)) for on in (False, True))
    rows = []
    for name in usual:
        same = sum(
            a.grade == b.grade for (_, a), (_, b) in zip(usual[name], exact[name], strict=True)
        )
        pairs = zip(figures(usual[name]), figures(exact[name]), strict=True)
        rows.append([name, f"{same} of {len(usual[name])}", *map(" / ".join, pairs)])
    print_table(
        ["Usual / exact", "Same grade", "AUC", "Wrong and accepted", "Right, or a focus"], rows
    )


if __name__ == "__main__":
    main()
