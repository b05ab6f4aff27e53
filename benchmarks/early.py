"""How often the first provisional grade is the final one: python -m benchmarks.early

Each large slide is simulated from vectors: a colorectal case's tiles, repeated in one round patch,
amid real bowel wall. The provisional grade is that of the tiles that are read first.
"""

import warnings

import numpy as np

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import SLIDES, print_table, read
from benchmarks.accuracy.spoiled import SIDE, bag_of
from benchmarks.exactness import bowel_wall
from napari_confgrade.bags.ordering import stages
from napari_confgrade.slides.tiling import Tiles

TILES, CASES, SHARES = 5000, 40, (0.5, 0.1, 0.02, 0.005)


def agrees(model: cg.Model, case: np.ndarray, wall: np.ndarray, share: float, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    slide = bag_of(rng.choice(wall, TILES))
    distances = np.linalg.norm(slide.xy - rng.choice(slide.xy), axis=1)
    patch = distances.argsort()[: round(share * TILES)]
    slide.vectors[patch] = rng.choice(case, len(patch))
    due = np.ones(len(slide), bool)
    first = next(stages(Tiles(xy=slide.xy, size=SIDE), None, due, ~due))
    return model.grade(bag_of(slide.vectors[first])).grade == model.grade(slide).grade


def main() -> None:
    warnings.simplefilter("ignore")
    model, slides = cg.load_model("colorectal"), read("colorectal").slide
    cases = [model.embed(SLIDES / f"{s}.tif").vectors for s in slides.sample(CASES, random_state=0)]
    wall = bowel_wall(model)
    rows = (
        [f"{share:.1%}", sum(agrees(model, c, wall, share, n) for n, c in enumerate(cases))]
        for share in SHARES
    )
    print_table(["The case's share of the slide", f"The same grade, of {CASES}"], rows)


if __name__ == "__main__":
    main()
