"""Detectors of unfamiliar slides: python -m benchmarks.accuracy.unfamiliar [--encoder E]

A slide's score is its median tile's. It is shown as a margin: 0 is the median unseen colorectal
slide and 1 the cut that 2.5% of them cross, so a slide over 1 is caught.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.covariance import ShrunkCovariance
from sklearn.metrics.pairwise import cosine_distances

from benchmarks.accuracy.cohorts import DATA, Encoded, default_encoder, print_table
from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.familiarity import Familiarity, standardisation
from napari_confgrade.confidence.fitting import FALSE_ALARMS
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.encoders.cache import Bag
from napari_confgrade.grading.bags import encode_slide
from napari_confgrade.progress import finish
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tiling import Tiling, read_tiles
from napari_confgrade.training.recipes import DEFAULT_ENCODER

Detector = Callable[[np.ndarray], float]


def mahalanobis(seen: np.ndarray) -> Detector:
    mean, std = standardisation(seen)
    precision = ShrunkCovariance(shrinkage=0.01).fit((seen - mean) / std).precision_
    return lambda new: np.median((((z := (new - mean) / std) @ precision) * z).sum(axis=1))


def neighbours(seen: np.ndarray) -> Detector:
    mean, std = standardisation(seen)
    z = (seen - mean) / std
    return lambda new: np.median(cosine_distances((new - mean) / std, z).min(axis=1))


def colours(path: str | Path, bag: Bag) -> np.ndarray:
    """Each tile's mean and spread of red, green and blue."""
    with open_slide(path) as slide:
        (batch,) = read_tiles(slide, bag.tiles, Tiling(), batch_size=len(bag))
    pixels = batch.pixels[:, ::4, ::4]
    return np.hstack([pixels.mean(axis=(1, 2)), pixels.std(axis=(1, 2))])


def margins(fit: Callable, views: list, others: list, folds: np.ndarray) -> list[str]:
    unseen, scores = [], []
    for fold in np.unique(folds):
        detector = fit(
            np.vstack([v for slide in np.flatnonzero(folds != fold) for v in views[slide]])
        )
        unseen += [detector(views[slide][0]) for slide in np.flatnonzero(folds == fold)]
        scores.append([detector(other) for other in others])
    usual, cut = np.quantile(unseen, [0.5, 1 - FALSE_ALARMS])
    return [f"{margin:.1f}" for margin in (np.mean(scores, axis=0) - usual) / (cut - usual)]


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    encoder = default_encoder(parser.parse_args().encoder)
    write_slide(scratch / "drawn.tif", severity=1.6, seed=1, size_um=(1300, 900), fragments=1)
    paths = {
        "Skin": DATA / "slides" / "CMU-1-Small-Region.svs",
        "IHC": DATA / "slides" / "1065626.svs",
        "Other H&E": DATA / "slides" / "OS-1-detail.ome.tif",
        "Synthetic": scratch / "drawn.tif",
    }
    bags = []
    for path in paths.values():
        with open_slide(path) as slide:
            bags.append(finish(encode_slide(slide, slide.mpp, Tiling(), encoder)))
    data = Encoded.of("colorectal", encoder)
    folds = patient_folds(data.labelled.patients, data.labelled.truth, folds=5, seed=0)
    vectors = [data.store.views(slide) for slide in range(len(folds))], [b.vectors for b in bags]
    pairs = zip(data.labelled.items, data.bags, strict=True)
    tints = (
        [[colours(i.source.path, b)] for i, b in pairs],
        list(map(colours, paths.values(), bags)),
    )
    print_table(
        ["Detector", *paths],
        [
            ["PCA residual", *margins(lambda v: Familiarity.fit(v).novelty, *vectors, folds)],
            ["Mahalanobis distance", *margins(mahalanobis, *vectors, folds)],
            ["Nearest neighbour, cosine", *margins(neighbours, *vectors, folds)],
            ["Colour statistics", *margins(mahalanobis, *tints, folds)],
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
