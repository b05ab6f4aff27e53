"""Updating a taught model's out-of-distribution detector to accept the tissue that taught it."""

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.fitting import FALSE_ALARMS
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.evaluation.calibrating import map_bags, sample_tiles
from napari_confgrade.grading.grader import Grader
from napari_confgrade.progress import Job
from napari_confgrade.records import changed
from napari_confgrade.results.regions import regional_novelty
from napari_confgrade.training.adapting.answers import UNGRADED
from napari_confgrade.training.adapting.teacher import FittedLessons

_FOLDS = 5
_FEWEST_TILES = 8


def familiar_with(model: Grader, fitted: FittedLessons) -> Job[tuple[Familiarity | None, Policy]]:
    """The taught model's novelty detector, and its policy, with new cuts if it was blank."""
    slides, policy, rng = fitted.slides, model.info.policy, np.random.default_rng(0)
    if not model.familiarity:
        return None, policy

    def sample(slide: int, bag: Bag) -> np.ndarray:
        # Of an ungraded slide, only the outlined tiles count, unless the model knows no tissue yet.
        if slides.items[slide].case.grade == UNGRADED and not model.info.blank:
            bag = Bag(np.vstack([lesson.vectors for lesson in fitted.lessons[slide]]), None)
        return sample_tiles(bag, len(slides.items), rng)

    samples = yield from map_bags(model, slides, "Sampling tiles", sample)
    tiles, patients = np.vstack(samples), np.unique(slides.patients, return_inverse=True)[1]
    if model.info.blank:
        cuts = yield from _first_cuts(model, fitted, samples, patients % _FOLDS)
        return Familiarity.fit(tiles), changed(policy, **cuts)
    if len(tiles) < _FEWEST_TILES:
        return model.familiarity, policy
    # The limits are cross-validated by patient, so a lone patient's tiles are split in two. The
    # halves are more alike than two patients, so the limits err towards calling tissue unfamiliar.
    if not patients.any():
        samples, patients = [tiles[::2], tiles[1::2]], np.arange(2)
    return model.familiarity.with_lab(samples, patients, policy.novelty_cuts[0]), policy


def _first_cuts(
    model: Grader, fitted: FittedLessons, samples: list[np.ndarray], folds: np.ndarray
) -> Job[dict[str, float]]:
    """A blank model's novelty thresholds: high quantiles of its slides' out-of-fold novelty."""
    unseen = {}
    for fold in np.unique(folds):
        others = [samples[slide] for slide in np.flatnonzero(folds != fold)]
        unseen[fold] = Familiarity.fit(np.vstack(others) if others else np.vstack(samples)[::2])

    def measure(slide: int, bag: Bag) -> tuple:
        novelty = unseen[folds[slide]].novelty(bag.vectors, bag.shares)
        # Which tiles will decide the grade is not known yet, so assume some of the most novel.
        deciding = np.quantile(novelty, 0.9)
        return np.median(novelty), deciding, regional_novelty(bag.tiles, novelty).max()

    scores = yield from map_bags(model, fitted.slides, "Measuring novelty", measure)
    cuts = np.quantile(scores, 1 - FALSE_ALARMS, axis=0, method="higher").tolist()
    return dict(zip(("novelty_cut", "deciding_cut", "region_cut"), cuts, strict=True))
