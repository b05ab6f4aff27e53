"""What screening saves and misses: python -m benchmarks.accuracy.screening WORK

Each whole slide is graded with screening and without, by a model and a screen that never saw its
patient. So is a copy of each benign slide in which small lesions are planted.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import tifffile

import napari_confgrade as cg
from benchmarks.accuracy import spoiling
from benchmarks.accuracy.cohorts import SLIDES, held_out, in_folds, on_probation, print_table, read
from benchmarks.accuracy.whole_slides import FOLDER, answer
from napari_confgrade.encoders.screen import Screen
from napari_confgrade.files import cache_folder
from scripts.fit_screen import fit_map, paired_vectors

PLANTED_UM = 450, 550, 707  # squares of 0.2, 0.3 and 0.5 mm²
PLANTED_EACH = 9


def compared(model: cg.Model, path: Path) -> dict[str, object]:
    """The screened pass beside the full one. It has a cache of its own, with no vectors."""
    graphs = cache_folder() / "graphs"
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, CONFGRADE_CACHE=cache):
        Path(cache, "graphs").symlink_to(graphs)
        screened, full = model.grade(path), model.grade(path, every_tile=True)
    found, true = ({(r.grade, *r.tiles) for r in each.maps.lesions} for each in (screened, full))
    return {
        "Slide": path.stem,
        "Tiles": len(full.tiles),
        "Only screened": f"{screened.tiles.screened.mean():.0%}",
        "Same answer": answer(screened) == answer(full),
        "Same flag": screened.flag == full.flag,
        "Change in confidence": screened.confidence - full.confidence,
        "Lesions": len(true),
        "The same, tile for tile": len(found & true),
        "Other lesions": len(found - true),
    }


def with_lesions(
    model: cg.Model, host: str, donors: pd.DataFrame, work: Path, rng: np.random.Generator
) -> Path:
    """A copy of a benign slide with lesions of each size and grade, in the slide's own colours."""
    path, fields = FOLDER / f"{host}.tif", read("colorectal", "fields.csv")
    pixels, bag, mpp = tifffile.imread(path), model.embed(path), model.grade(path).mpp
    solid = bag.xy[(abs(bag.xy[:, None] - bag.xy).max(axis=2) < 1.1 * bag.tile_size).sum(1) >= 7]
    colours = pixels.copy()
    for number, donor in enumerate(donors.sample(PLANTED_EACH, random_state=rng).itertuples()):
        side_um = PLANTED_UM[number % len(PLANTED_UM)]
        own = fields[(fields.slide == donor.slide) & (fields.grade == donor.grade)]
        side = round(side_um / mpp)
        patch = spoiling.patch_of(
            tifffile.imread(SLIDES / f"{donor.slide}.tif"), own, side_um, side
        )
        centre = rng.choice(solid) + rng.random(2) * bag.tile_size
        left, top = (centre - side / 2).clip(0).astype(int)
        under = pixels[top:, left:][:side, :side]
        under[:] = spoiling.coloured_like(patch, colours)[: under.shape[0], : under.shape[1]]
    return spoiling.write_slide(work / "planted" / f"{host}, planted.tif", pixels, mpp)


def main(work: Path) -> None:
    warnings.simplefilter("ignore")
    rng, rows, table = np.random.default_rng(0), [], in_folds("built-in")
    pairs = paired_vectors(cg.load_model("colorectal", device="cpu"), table)
    for trained, unseen in held_out(work, "built-in", ("colorectal", "whole-slides")):
        model = on_probation(trained)
        seen = {slide: pair for slide, pair in pairs.items() if slide not in set(unseen.slide)}
        model.screen = Screen.of(model.encoder, model.info.tiling, fit_map(seen))
        donors = unseen[(unseen.cohort == "colorectal") & (unseen.grade != "benign")]
        for slide in unseen[unseen.cohort == "whole-slides"].itertuples():
            rows.append(compared(model, FOLDER / f"{slide.slide}.tif"))
            if slide.truth == "benign":
                rows.append(compared(model, with_lesions(model, slide.slide, donors, work, rng)))
    print_table(list(rows[0]), (list(row.values()) for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
