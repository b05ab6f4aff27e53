"""Fit the screen of the default encoder: python -m scripts.fit_screen DATA

It learns from the built-in model's slides, without their grades, to predict the full encoder's
vectors from the cheap ones.
"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

import napari_confgrade as cg
from napari_confgrade.bags.encoding import Encoding, empty_bag
from napari_confgrade.bags.slides import encode_slide
from napari_confgrade.confidence.familiarity import standardisation
from napari_confgrade.encoders.screen import Screen, screen_file
from napari_confgrade.progress import finish
from napari_confgrade.slides.opening import open_slide
from scripts.train_colorectal_model import training_table

RIDGE, RANK = 1000, 192
Pairs = dict[str, tuple[np.ndarray, np.ndarray]]


def paired_vectors(model: cg.Model, table: pd.DataFrame) -> Pairs:
    """Each slide's cheap vectors and its full ones."""
    tiling, pairs = model.info.tiling, {}
    screen = Screen.of(model.encoder, tiling, {})
    for row in table.itertuples():
        with open_slide(row.file) as slide, suppress(cg.SlideError):  # too little tissue
            full = finish(encode_slide(slide, slide.mpp or row.mpp, tiling, model.encoder))
            empty = empty_bag(full.tiles, screen.encoder.info.width)
            cheap = Encoding(slide, screen.tiling, screen.encoder, empty)
            finish(cheap.encode())
            pairs[row.slide] = cheap.vectors, full.vectors
    return pairs


def fit_map(pairs: Pairs) -> dict[str, np.ndarray]:
    """A screen's arrays: a ridge regression, reduced to the directions that it predicts best."""
    cheap, full = map(np.concatenate, zip(*pairs.values(), strict=True))
    (centre, scale), (mean, std) = standardisation(cheap), standardisation(full)
    x, y = (cheap - centre) / scale, (full - mean) / std
    gram = x.T @ x
    weights = np.linalg.solve(gram + RIDGE * np.eye(len(gram), dtype=np.float32), x.T @ y)
    axes = np.linalg.eigh(weights.T @ gram @ weights).eigenvectors[:, -RANK:]
    reduce, expand = weights @ axes / scale[:, None], axes.T * std
    halves = {"reduce": reduce, "expand": expand}
    halves = {name: np.ascontiguousarray(array, np.float16) for name, array in halves.items()}
    return {"centre": centre, "mean": mean, **halves}


def main(data: Path) -> None:
    model = cg.load_model("colorectal", device="cpu")
    arrays = fit_map(paired_vectors(model, training_table(data)))
    safetensors.numpy.save_file(arrays, screen_file(model.encoder.info, model.info.tiling))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
