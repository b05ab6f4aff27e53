"""Stain augmentation against normalisation: python -m benchmarks.accuracy.colours

Each slide's first four fields are graded out of fold, as they are and after a generated shift
in colour. The shift shares no step with the views that augment training.
"""

import io

import numpy as np
from PIL import Image, ImageEnhance
from skimage.color import lab2rgb, rgb2lab

from benchmarks.accuracy.cohorts import Encoded, default_encoder, print_table
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.scoring import score
from napari_confgrade.encoders.cache import Bag
from napari_confgrade.evaluation.performance import Performance
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tiling import Tiles, Tiling, read_tiles
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.recipes import DEFAULT_ENCODER, Recipe

FIELDS = 4
RECIPE = Recipe(seeds=1, passes=0, context=0)
# The CIELAB mean and spread that every tile is brought to: a middling purple.
MEAN, SPREAD = np.array([55, 25, -20]), np.array([18, 9, 8])


def shift(pixels: np.ndarray, seed: int) -> np.ndarray:
    """One slide's tiles with another hue, saturation, contrast and gamma."""
    rng = np.random.default_rng(seed)
    hue, saturation, contrast, gamma = rng.uniform([-15, 0.5, 0.6, 0.5], [15, 1.3, 1.1, 1.3])
    hsv = np.array(Image.fromarray(np.vstack(pixels)).convert("HSV"))
    hsv[..., 0] += np.uint8(round(hue) % 256)
    image = Image.frombytes("HSV", hsv.shape[1::-1], hsv.tobytes()).convert("RGB")
    image = ImageEnhance.Color(image).enhance(saturation)
    image = ImageEnhance.Contrast(image).enhance(contrast)
    return (255 * (np.asarray(image) / 255) ** gamma).astype(np.uint8).reshape(pixels.shape)


def normalise(pixels: np.ndarray) -> np.ndarray:
    """Reinhard's normalisation of one slide's tiles."""
    lab = rgb2lab(pixels.astype(np.float32) / 255)
    lab = (lab - lab.mean(axis=(0, 1, 2))) / lab.std(axis=(0, 1, 2)) * SPREAD + MEAN
    lab = lab.clip([0, -100, -100], [100, 100, 23])  # a darker yellow would be out of range
    return (255 * lab2rgb(lab.astype(np.float32))).astype(np.uint8)


def first_fields(path: str, bag: Bag) -> np.ndarray:
    with open_slide(path) as slide:
        tiles = Tiles(bag.tiles.xy[:FIELDS], bag.tiles.size)
        (batch,) = read_tiles(slide, tiles, Tiling(), batch_size=FIELDS)
    return batch.pixels


def figures(data: Encoded, views: list[list[np.ndarray]], shifted: list[np.ndarray]) -> list[float]:
    """Mean AUC and accuracy, plain and shifted, after training on each slide's `views`."""
    data = Encoded(data.labelled, BagStore(io.BytesIO()))
    for slide in views:
        data.store.add([Bag(vectors, None) for vectors in slide])
    ensemble = data.fit(RECIPE)
    graders, policy = data.fold_graders(ensemble), fit_policy(ensemble.validation)
    pairs = zip(ensemble.validation.folds, shifted, strict=True)
    moved = data.cohort([graders[fold](Bag(vectors, None)) for fold, vectors in pairs])
    found = [
        Performance.of(score(cohort, policy)).overall(np.ones((len(cohort), 1)))
        for cohort in (ensemble.validation, moved)
    ]
    return [each[name].item() for each in found for name in ("auc", "accuracy")]


def main() -> None:
    encoder = default_encoder(DEFAULT_ENCODER)
    data = Encoded.of("colorectal", encoder, RECIPE.views)
    views, shifted, normal, shifted_normal = [], [], [], []
    for number, (item, bag) in enumerate(zip(data.labelled.items, data.bags, strict=True)):
        pixels = first_fields(item.source.path, bag)
        moved = shift(pixels, number)
        views.append([vectors[:FIELDS] for vectors in data.store.views(number)])
        shifted.append(encoder(moved))
        normal.append([encoder(normalise(pixels))])
        shifted_normal.append(encoder(normalise(moved)))
    print_table(
        ["Colour handling", "AUC", "Accuracy", "AUC, shifted", "Accuracy, shifted"],
        [
            ["None", *figures(data, [slide[:1] for slide in views], shifted)],
            ["Reinhard normalisation", *figures(data, normal, shifted_normal)],
            ["Augmentation, two more views", *figures(data, views, shifted)],
        ],
    )


if __name__ == "__main__":
    main()
