"""The built-in recipe on whole slides: python -m benchmarks.accuracy.whole_slides WORK

Seven models each leave out one patient with a whole slide, and a seventh of the other cohorts.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import tifffile

import napari_confgrade as cg
from benchmarks.accuracy import spoiling
from benchmarks.accuracy.cohorts import DATA, SLIDES, held_out, print_table, read

FOLDER = DATA / "whole-slides" / "slides"
LESION_UM = 707  # a square of 0.5 mm²
PLANTED_EACH = 12  # for each benign patient


def answer(result: cg.Result) -> str:
    return f"cannot judge ({result.grade})" if result.unfamiliar else result.grade


def slide_row(model: cg.Model, slide: str, truth: str, work: Path) -> list[object]:
    result = model.grade(FOLDER / f"{slide}.tif")
    moved = model.grade(spoiling.moved(FOLDER / f"{slide}.tif", work / "moved", result.mpp))
    tissue, lesions = sum(result.areas.values()), result.lesions.area_mm2.sum()
    figures = f"{result.confidence:.2f}", result.flag, f"{lesions:.1f} of {tissue:.0f}"
    return [slide, truth, answer(result), *figures, answer(moved)]


def planted(
    model: cg.Model, host: str, donors: pd.Series, work: Path, rng: np.random.Generator
) -> Iterator[tuple[bool, bool, bool]]:
    """For each donor: whether a lesion is found on its carcinoma, as such, or accepted as benign.

    Only the tiles around the carcinoma are encoded again. The rest are the slide's own.
    """
    path, fields = FOLDER / f"{host}.tif", read("colorectal", "fields.csv")
    pixels, bag, mpp = tifffile.imread(path), model.embed(path), model.grade(path).mpp
    size, side = bag.tile_size, round(LESION_UM / mpp)
    solid = bag.xy[(abs(bag.xy[:, None] - bag.xy).max(axis=2) < 1.1 * size).sum(axis=1) == 9]
    for donor in donors:
        own = fields[(fields.slide == donor) & (fields.grade == "carcinoma")]
        patch = spoiling.patch_of(tifffile.imread(SLIDES / f"{donor}.tif"), own, LESION_UM, side)
        corner = (rng.choice(solid) + rng.random(2) * size - side / 2).clip(0).astype(int)
        start, end = corner // size * size, np.ceil((corner + side) / size) * size
        (left, top), (right, bottom) = start.round().astype(int), end.round().astype(int)
        window = pixels[top:bottom, left:right].copy()
        under = window[corner[1] - top :, corner[0] - left :][:side, :side]
        under[:] = spoiling.coloured_like(patch, pixels)[: under.shape[0], : under.shape[1]]
        new = model.embed(spoiling.write_slide(work / "planted.tif", window, mpp))
        kept = ((bag.xy + size / 2 < start) | (bag.xy + size / 2 > end)).any(axis=1)
        result = model.grade(spoiling.joined(bag, kept, new, start))
        lesions, square = result.lesions, shapely.box(*corner, *corner + side)
        found = {row.grade for row in lesions.itertuples() if row.geometry.intersects(square)}
        missed = (result.grade, result.flag) == ("benign", "accept")
        yield bool(found), "carcinoma" in found, missed


def main(work: Path) -> None:
    warnings.simplefilter("ignore")
    rng, rows, trials = np.random.default_rng(0), [], []
    foreign = read("whole-slides").query("truth == 'foreign'").slide
    answers: dict[str, list[str]] = {slide: [] for slide in foreign}
    for model, unseen in held_out(work, "built-in", ("colorectal", "whole-slides")):
        slides = unseen[unseen.cohort == "whole-slides"]
        rows += [slide_row(model, row.slide, row.truth, work) for row in slides.itertuples()]
        for slide in foreign:
            result = model.grade(FOLDER / f"{slide}.tif")
            answers[slide].append(f"{answer(result)}, {result.flag}")
        donors = unseen[(unseen.cohort == "colorectal") & (unseen.grade == "carcinoma")].slide
        hosts = slides[slides.truth == "benign"].slide
        for number, host in enumerate(hosts):
            chosen = np.resize(donors, PLANTED_EACH)[number :: len(hosts)]
            trials += planted(model, host, chosen, work, rng)
    header = ["Slide", "Truth", "Answer", "Confidence", "Flag", "mm² in lesions", "Moved"]
    print_table(header, rows)
    counts = ([slide, pd.Series(each).value_counts().to_dict()] for slide, each in answers.items())
    print_table(["Other organ", "The seven models' answers"], counts)
    header = ["Planted carcinomas", "Found", "Found as carcinoma", "Accepted as benign"]
    print_table(header, [[len(trials), *np.sum(trials, axis=0)]])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
