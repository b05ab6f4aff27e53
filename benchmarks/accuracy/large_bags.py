"""Small lesions in large bags: python -m benchmarks.accuracy.large_bags [--encoder E] [--views N]

A bag repeats the fields of three benign cases, in all their views, and holds a few adjacent
fields of one lesion. Members and thresholds come from other patients than any of its fields.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.accuracy.cohorts import SCALE, Encoded, default_encoder, print_table
from napari_confgrade.confidence.assessment import assess
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.encoders.cache import Bag
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.training.recipes import DEFAULT_ENCODER, Recipe

KINDS = [(0, 0)] + [(grade, fields) for grade in (1, 2, 3) for fields in (1, 3, 10)]
BENIGN_CASES, ROW = 3, 40


def draw_bag(
    data: Encoded, held: np.ndarray, grade: int, fields: int, tiles: int, rng: np.random.Generator
) -> Bag:
    truth = data.labelled.truth
    benign = rng.choice(held[truth[held] == 0], BENIGN_CASES, replace=False)
    vectors = rng.choice(np.vstack([v for case in benign for v in data.store.views(case)]), tiles)
    if fields:
        case = rng.choice(held[truth[held] == grade])
        lesion = data.bags[case].vectors[data.field_grades[case] == grade]
        vectors[:fields] = np.resize(rng.permutation(lesion), (fields, lesion.shape[1]))
    return Bag(vectors, Tiles(224.0 * np.column_stack(np.divmod(np.arange(tiles), ROW)[::-1]), 224))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--views", type=int, default=Recipe().views)
    parser.add_argument("--tiles", type=int, default=2000)
    parser.add_argument("--bags", type=int, default=10, help="of each kind, in each fold")
    options = parser.parse_args()
    data = Encoded.of("colorectal", default_encoder(options.encoder), options.views)
    ensemble, rng = data.fit(Recipe(views=options.views)), np.random.default_rng(0)
    cohort, found = ensemble.validation, defaultdict(list)
    for fold, grader in enumerate(data.fold_graders(ensemble)):
        policy, held = (
            fit_policy(cohort[cohort.folds != fold]),
            np.flatnonzero(cohort.folds == fold),
        )
        # The views might look unfamiliar, and that alarm must not stand in for finding the lesion.
        policy = policy.model_copy(update={"novelty_cut": None})
        for kind in KINDS * options.bags:
            prediction = grader(draw_bag(data, held, *kind, options.tiles, rng))
            seen = assess(prediction.outputs, prediction.observations.as_cohort, SCALE, policy)
            found[kind].append((seen.grade, seen.flag == "accept"))
    rows = []
    for (grade, fields), results in found.items():
        grades, accepted = np.array(results).T
        counts = np.bincount(grades, minlength=len(SCALE)).tolist()
        missed = accepted[grades == 0].sum()
        name = f"{fields} {SCALE.grades[grade]}" if fields else "None"
        rows.append([name, *counts, accepted.sum(), accepted[grades != grade].sum(), missed])
    header = ["Lesion fields", *SCALE.grades, "Accepted", "Accepted, wrong", "Accepted as benign"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
