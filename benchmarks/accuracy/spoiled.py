"""Wrong and accepted, on spoiled cases: python -m benchmarks.accuracy.spoiled WORK [--recipe R]

Each case is graded by a model that never saw its patient. Foreign tissue and large slides are
made of tile vectors. The other spoils change pixels, on a sample of cases cut to three fields.
"""

import argparse
import contextlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

import napari_confgrade as cg
from benchmarks.accuracy import spoiling
from benchmarks.accuracy.cohorts import (
    DATA,
    GRADES,
    RECIPES,
    SLIDES,
    field_grades,
    held_out,
    print_table,
    read,
)

PIXEL_CASES, FIELDS, LARGE, ROW = 100, 3, 1000, 40
SIDE = spoiling.SIDE
Trial = tuple[str, str, cg.Result | None]  # the spoil, the true grade, and None if refused


def pixel_slides(work: Path, slide: str, fields: pd.DataFrame) -> Iterator[tuple[str, Path, dict]]:
    """Each spoil, its file, and the options to grade it with."""
    own = fields[fields.slide == slide]
    worst_first = own.iloc[np.argsort(-own.grade.map(GRADES.index).to_numpy(), kind="stable")]
    whole = tifffile.imread(SLIDES / f"{slide}.tif")
    clean = [whole[f.y : f.y + SIDE, f.x : f.x + SIDE] for f in worst_first[:FIELDS].itertuples()]
    pictures = {"Clean, cut to three fields": spoiling.mosaic(clean)}
    for name, spoil in spoiling.FIELD_SPOILS.items():
        pictures[name] = spoiling.mosaic([spoil(field) for field in clean])
    pictures["Red and violet pen"] = spoiling.with_pen(spoiling.mosaic(clean))
    for number, (name, pixels) in enumerate(pictures.items()):
        yield name, spoiling.write_slide(work / slide / f"{number}.tif", pixels), {}
    plain, cut = work / slide / "0.tif", work / slide / "cut.tif"
    for mpp in 0.5, 2:
        yield f"Pixel size given as {mpp}×", plain, {"mpp": mpp, "override_mpp": True}
    cut.write_bytes(plain.read_bytes()[: plain.stat().st_size // 2])
    yield "File cut in half", cut, {}


def pixel_trials(model: cg.Model, cases: pd.DataFrame, work: Path) -> Iterator[Trial]:
    fields, sample = read("colorectal", "fields.csv"), pixel_sample()
    for case in cases[cases.slide.isin(sample)].itertuples():
        for name, path, options in pixel_slides(work / "slides", case.slide, fields):
            try:
                yield name, case.grade, model.grade(path, **options)
            except cg.SlideError:
                yield name, case.grade, None


@cache
def pixel_sample() -> list[str]:
    return list(read("colorectal").slide.sample(PIXEL_CASES, random_state=0))


def foreign_tiles(model: cg.Model) -> dict[str, np.ndarray]:
    tissues, pools = read("colorectal-tissues"), defaultdict(list)
    files = {path.stem: path for path in (DATA / "colorectal-tissues").rglob("*.jpg")}
    for row in tissues[~tissues.tissue.isin(["tumour", "complex-stroma"])].itertuples():
        with contextlib.suppress(cg.SlideError):  # fat may show too little tissue
            pools[row.tissue].append(model.embed(files[row.slide], mpp=row.mpp).vectors)
    for name, file in ("skin", "CMU-1-Small-Region.svs"), ("IHC", "1065626.svs"):
        pools[name].append(model.embed(DATA / "slides" / file).vectors)
    return {name: np.vstack(vectors) for name, vectors in sorted(pools.items())}


def bag_of(*parts: np.ndarray) -> cg.Bag:
    """The tiles side by side, in rows."""
    vectors = np.vstack(parts)
    rows, columns = np.divmod(np.arange(len(vectors)), ROW)
    return cg.Bag(vectors, xy=SIDE * np.column_stack([columns, rows]), tile_size=SIDE)


def vector_trials(
    model: cg.Model, cases: pd.DataFrame, rng: np.random.Generator
) -> Iterator[Trial]:
    fields, foreign = read("colorectal", "fields.csv"), foreign_tiles(model)
    bags = {slide: model.embed(SLIDES / f"{slide}.tif").vectors for slide in cases.slide}
    benign = list(cases.slide[cases.grade == "benign"])
    for case in cases.itertuples():
        result, own = model.grade(SLIDES / f"{case.slide}.tif"), bags[case.slide]
        yield "Clean", case.grade, result
        for name, pool in foreign.items():
            added = rng.choice(pool, max(len(own) // 2, 1))
            yield f"A third is {name}", case.grade, model.grade(bag_of(own, added))
        lesion = own[field_grades(case.slide, result.tiles, fields) == case.grade]
        hosts = np.vstack([bags[slide] for slide in rng.choice(benign, 3, replace=False)])
        large = bag_of(rng.choice(lesion, 1), rng.choice(hosts, LARGE - 1))
        yield "One field among 1,000 benign tiles", case.grade, model.grade(large)


def calibrated_trials(
    model: cg.Model, cases: pd.DataFrame, out: Path, rng: np.random.Generator
) -> Iterator[Trial]:
    if not out.exists():
        lab = read("colorectal-external").sample(24, random_state=0)
        cg.calibrate(lab, model=model, slides=DATA / "colorectal-external", keep=0.5, out=out)
    model, skin = cg.load_model(out), foreign_tiles(model)["skin"]
    for case in cases.itertuples():
        own = model.embed(SLIDES / f"{case.slide}.tif").vectors
        bag = bag_of(own, rng.choice(skin, max(len(own) // 2, 1)))
        yield "A third is skin, after calibrating in another lab", case.grade, model.grade(bag)


def report(trials: list[Trial]) -> None:
    table = pd.DataFrame(
        {
            "spoil": name,
            "refused": result is None,
            "unfamiliar": bool(result and result.unfamiliar),
            "accepted": (accepted := bool(result and result.flag == "accept")),
            "wrong": accepted and result.grade != truth,
            "missed": accepted and result.grade == "benign" and truth in GRADES[2:],
        }
        for name, truth, result in trials
    )
    rows = []
    for name, tried in table.groupby("spoil", sort=False):
        shares = [f"{tried[column].mean():.0%}" for column in ("refused", "unfamiliar", "accepted")]
        wrong = f"{tried.wrong.sum()} ({tried.wrong.mean():.1%})"
        rows.append([name, len(tried), *shares, wrong, tried.missed.sum()])
    header = ["Spoil", "Slides", "Refused", "Unfamiliar", "Accepted", "Wrong and accepted"]
    print_table([*header, "High-grade or carcinoma accepted as benign"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipe", choices=RECIPES, default="built-in")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, trials = np.random.default_rng(0), []
    for model, cases in held_out(options.work, options.recipe):
        trials += vector_trials(model, cases, rng)
        trials += calibrated_trials(model, cases, options.work / f"{model.info.name}-lab", rng)
        trials += pixel_trials(model, cases, options.work)
    report(trials)


if __name__ == "__main__":
    main()
