"""Adapting to other labs: python -m benchmarks.accuracy.adapting WORK [--draws N] [--part P]

Each draw labels some slides of two thirds of a lab's patients, and tests on the other third.
"""

import argparse
import contextlib
import shutil
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import DATA, GRADES, held_out, print_table, read

TCGA = {
    "prostate": "1,2,3,4,5",
    "kidney": "G1,G2,G3,G4",
    "head-neck": "G1,G2,G3,G4",
    "glioma": "G2,G3",
}
HEADER = ["Lab", "Labels", "Chosen", "Before", "After", "Reported", "Changed", "Unfamiliar"]


@dataclass
class Lab:
    """`labels` has each slide's `path`, and `where` tells `adapt` of their folder."""

    name: str
    model: cg.Model
    labels: pd.DataFrame
    where: dict[str, Path]
    mpp: float | None = None

    def __post_init__(self) -> None:
        files = {path.stem: path for path in next(iter(self.where.values())).rglob("*.*")}
        self.labels = self.labels[["slide", "patient", "grade"]].assign(
            path=self.labels.slide.map(files)
        )
        self.bags = {
            row.slide: self.model.embed(row.path, mpp=self.mpp) for row in self.labels.itertuples()
        }

    def splits(self, draws: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        for draw in range(draws):
            rng = np.random.default_rng(draw)
            patients = rng.permutation(self.labels.patient.unique())
            labelled = self.labels.patient.isin(patients[: 2 * len(patients) // 3])
            yield self.labels[labelled].sample(frac=1, random_state=draw), self.labels[~labelled]

    def choose(self, pool: pd.DataFrame, count: int, way: str) -> pd.DataFrame:
        if way == "suggested":  # told of no patients, as these cohorts have fewer than `count`
            results = self.model.grade_all(list(pool.path), mpp=self.mpp)
            return pool[pool.slide.isin(cg.suggest(results, count))]
        chosen = pool[:count]
        return (
            chosen.assign(grade=chosen.grade.sample(frac=1, random_state=0).to_numpy())
            if way == "shuffled"
            else chosen
        )

    def trial(self, chosen: pd.DataFrame, tested: pd.DataFrame, way: str) -> dict[str, float]:
        start = {"model": self.model}
        if way == "from nothing":
            start = {"scale": GRADES, "encoder": self.model.info.encoder.name}
        model = cg.adapt(chosen.drop(columns="path"), mpp=self.mpp, **start, **self.where)
        before = [self.model.grade(self.bags[slide]) for slide in tested.slide]
        after = [model.grade(model.embed(path, mpp=self.mpp)) for path in tested.path]
        strangers = [] if "features" in self.where else [model.grade(bag) for bag in foreign(model)]
        shutil.rmtree(model.folder.path)
        return {
            "before": np.mean([result.grade for result in before] == tested.grade),
            "after": np.mean([result.grade for result in after] == tested.grade),
            "reported": model.adaptation.right_after / model.adaptation.slides,
            "changed": model.adaptation.change != "none",
            "unfamiliar": np.mean([result.unfamiliar for result in after]),
            "strangers": sum(result.flag != "review" for result in strangers),
        }

    def row(self, count: int, way: str, draws: int) -> list[object]:
        trials = []
        for pool, tested in self.splits(draws):
            with contextlib.suppress(cg.ConfgradeError):  # one grade or one patient: no first model
                trials.append(self.trial(self.choose(pool, count, way), tested, way))
        mean = pd.DataFrame(trials).mean()
        shares = [f"{mean.changed:.0%}", f"{mean.unfamiliar:.0%}"]
        passed = sum(trial["strangers"] for trial in trials)
        return [
            self.name,
            count,
            way,
            mean.before,
            mean.after,
            mean.reported,
            *shares,
            passed,
            len(trials),
        ]


def foreign(model: cg.Model) -> list[cg.Bag]:
    return [
        model.embed(DATA / "slides" / name) for name in ("CMU-1-Small-Region.svs", "1065626.svs")
    ]


def other_hospitals(work: Path, draws: int) -> Iterator[list[object]]:
    """The built-in model meets a hospital that it never learned from."""
    name = "colorectal-external"
    lab = Lab(name, cg.load_model("colorectal"), read(name), {"slides": DATA / name}, 0.62)
    for count in 10, 20, 40:
        for way in "at random", "suggested", "from nothing":
            yield lab.row(count, way, draws)


def at_home(work: Path, draws: int) -> Iterator[list[object]]:
    for model, cases in held_out(work, "built-in"):
        lab = Lab(model.info.name, model, cases, {"slides": DATA / "colorectal" / "slides"})
        for way in "at random", "suggested", "shuffled":
            yield lab.row(20, way, draws)


def tcga(work: Path, draws: int) -> Iterator[list[object]]:
    """Each organ's two largest hospitals, with a model from the others."""
    for organ, scale in TCGA.items():
        labels = pd.read_csv(DATA / "tcga" / organ / "labels.csv", dtype=str)
        largest, where = (
            labels.site.value_counts().index[:2],
            {"features": DATA / "tcga" / organ / "features"},
        )
        if not (out := work / organ).exists():
            cg.train(labels[~labels.site.isin(largest)], scale=scale, seeds=2, out=out, **where)
        for site in largest:
            lab = Lab(f"{organ}, {site}", cg.load_model(out), labels[labels.site == site], where)
            yield lab.row(20, "at random", draws)


PARTS = {"hospitals": other_hospitals, "home": at_home, "tcga": tcga}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--draws", type=int, default=12)
    parser.add_argument("--part", choices=PARTS, default="hospitals")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = PARTS[options.part](options.work, options.draws)
    print_table([*HEADER, "Skin or IHC not in review", "Draws"], rows)


if __name__ == "__main__":
    main()
