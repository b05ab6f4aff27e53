"""Teaching by a simulated reader: python -m benchmarks.accuracy.adapting WORK [--part P]

The reader answers with the public labels. Every figure is on patients that no lesson came from.
"""

import argparse
import json
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import torch
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import DATA, GRADES, SLIDES, print_table, read, without_fold
from benchmarks.accuracy.tcga import COHORTS
from scripts.train_colorectal_model import SLIDE_GRADES

Rows = Iterator[list[object]]


class Lab:
    """A cohort's labels, and its slides' vectors, which all these models share."""

    def __init__(self, labels: pd.DataFrame, folder: Path, mpp: float | None = None) -> None:
        self.labels, self.folder, self.mpp = labels[["slide", "patient", "grade"]], folder, mpp
        files, model = {path.stem: path for path in folder.iterdir()}, cg.load_model("colorectal")
        self.bags = {slide: model.embed(files[slide], mpp=mpp) for slide in labels.slide}

    def grades(self, model: cg.Model, rows: pd.DataFrame) -> pd.Series:
        return pd.Series([model.grade(self.bags[slide]).grade for slide in rows.slide], rows.index)

    def trial(self, model: cg.Model, lessons: pd.DataFrame, tested: pd.DataFrame) -> pd.DataFrame:
        """The tested slides, with their grades `before` and `after` the lessons."""
        assert set(lessons.patient).isdisjoint(tested.patient)
        with taught(model, lessons, slides=self.folder, mpp=self.mpp) as new:
            return tested.assign(before=self.grades(model, tested), after=self.grades(new, tested))


@contextmanager
def taught(*arguments: object, **options: object) -> Iterator[cg.Model]:
    with tempfile.TemporaryDirectory() as folder:
        yield cg.adapt(*arguments, out=Path(folder) / "taught", **options)


def whole_slides(work: Path, draws: int) -> Rows:
    """Models of the mosaics alone are given five random whole slides' grades."""
    yield ["Other cases' slides", "Tested", "Right before", "Right after"]
    labels = read("whole-slides")
    labels = labels.assign(grade=labels.truth.map(SLIDE_GRADES)).dropna(subset="grade")
    lab, trials = Lab(labels, DATA / "whole-slides" / "slides"), []
    for draw in range(draws):
        lessons = lab.labels.sample(5, random_state=100 + draw)
        tested = lab.labels[~lab.labels.patient.isin(lessons.patient)]
        trials.append(lab.trial(without_fold(work, "default", draw % 4), lessons, tested))
    benign = pd.concat(trials)[["grade", "before", "after"]] == "benign"
    right = benign[["before", "after"]].eq(benign.grade, axis=0)
    for name, rows in {
        "All": right,
        "Benign": right[benign.grade.values],
        "With a lesion": right[~benign.grade.values],
    }.items():
        yield [name, len(rows), *rows.mean()]


def hospital(work: Path, draws: int) -> Rows:
    """Lessons from two thirds of another hospital's patients, or from its benign images alone."""
    yield ["Model", "Lessons", "Figure", "Tested", "Before", "After"]
    lab = Lab(read("colorectal-external"), DATA / "colorectal-external" / "images", 0.62)
    labels = lab.labels
    models = {
        "colorectal": cg.load_model("colorectal"),
        "mosaics": without_fold(work, "default", 1),
    }
    for name, model in models.items():
        for count in 10, 40:
            trials = []
            for draw in range(100, 100 + draws):
                patients = np.random.default_rng(draw).permutation(labels.patient.unique())
                own = labels.patient.isin(patients[: 2 * len(patients) // 3])
                lessons = labels[own].sample(frac=1, random_state=draw)[:count]
                trials.append(lab.trial(model, lessons, labels[~own]))
            yield [name, f"up to {count} images", "accuracy", *share_right(trials)]
        benign, trials = labels[labels.grade == "benign"], []
        for lessons in benign, *(rows for _, rows in benign.groupby("patient")):
            tested = labels[(labels.grade == "carcinoma") & ~labels.patient.isin(lessons.patient)]
            trials.append(lab.trial(model, lessons, tested))
        yield [name, "benign only", "carcinoma recall", *share_right(trials)]


def share_right(trials: list[pd.DataFrame]) -> list[object]:
    rows = pd.concat(trials)
    return [len(rows), (rows.before == rows.grade).mean(), (rows.after == rows.grade).mean()]


def no_model(work: Path, draws: int) -> Rows:
    """Twenty outlines, five of each grade, each around one case's fields of that grade."""
    yield ["Outlines", "Mean AUC", "Lowest draw", "Accuracy"]
    lab, fields, figures = Lab(read("colorectal"), SLIDES), read("colorectal", "fields.csv"), []
    fields["outline"] = shapely.box(fields.x, fields.y, fields.x + 224, fields.y + 224)
    regions = fields.groupby(["slide", "grade"]).outline.agg(shapely.union_all).reset_index()
    for draw in range(draws):
        drawn = regions.groupby("grade").sample(5, random_state=draw)
        with tempfile.TemporaryDirectory() as scratch:
            for slide, rows in drawn.groupby("slide"):
                path = Path(shutil.copy(SLIDES / f"{slide}.tif", scratch))
                features = [
                    {"geometry": row.outline.__geo_interface__, "properties": {"name": row.grade}}
                    for row in rows.itertuples()
                ]
                path.with_suffix(".geojson").write_text(json.dumps(features))
            seen = lab.labels.patient[lab.labels.slide.isin(drawn.slide)]
            tested = lab.labels[~lab.labels.patient.isin(seen)]
            with taught(scratch, scale=GRADES) as model:
                p = pd.DataFrame(model.grade(lab.bags[s]).probabilities for s in tested.slide)
        auc = np.mean([roc_auc_score(tested.grade == grade, p[grade]) for grade in GRADES])
        figures.append((auc, np.mean(p.idxmax(axis=1).to_numpy() == tested.grade)))
    aucs, accuracies = np.transpose(figures)
    yield [20, aucs.mean(), aucs.min(), accuracies.mean()]


def tcga(work: Path, draws: int) -> Rows:
    """Attention models on real features, taught by slides of the hospital that they never saw."""
    yield ["Cohort", "Head", "Lessons", "Tested", "Before", "After", "Kappa before", "Kappa after"]
    for cohort, scale in COHORTS.items():
        labels, features = read(f"tcga/{cohort}").astype(str), DATA / "tcga" / cohort / "features"
        is_new = labels.site == labels.site.value_counts().index[0]
        out, new = work / f"{cohort}-elsewhere", labels[is_new]
        if not out.exists():
            cg.train(labels[~is_new], features=features, scale=scale, folds=3, seeds=1, out=out)
        model = cg.load_model(out)
        bags = {s: cg.Bag(torch.load(features / f"{s}.pt").float().numpy()) for s in new.slide}
        new = new.assign(before=[model.grade(bags[slide]).grade for slide in new.slide])
        trials = []
        for draw in range(draws):
            lessons = new.drop_duplicates("patient").sample(20, random_state=draw)
            tested = new[~new.patient.isin(lessons.patient)]
            with taught(model, lessons[labels.columns], features=features) as fitted:
                after = [fitted.grade(bags[slide]).grade for slide in tested.slide]
            trials.append(tested.assign(after=after))
        rows = pd.concat(trials)
        kappas = [
            cohen_kappa_score(rows.grade, given, labels=scale, weights="quadratic")
            for given in (rows.before, rows.after)
        ]
        yield [cohort, model.info.head.kind, 20, *share_right(trials), *kappas]


PARTS = {"whole-slides": whole_slides, "hospital": hospital, "no-model": no_model, "tcga": tcga}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--part", choices=PARTS, action="append")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.part or PARTS:
        rows = PARTS[part](options.work, options.draws)
        print_table(next(rows), rows)


if __name__ == "__main__":
    main()
