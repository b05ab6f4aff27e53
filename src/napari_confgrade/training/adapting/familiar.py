"""What is familiar to a taught model: the tissue that a reader has graded, and no more."""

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
    """The taught model's novelty detector, and the model's policy with the cuts that suit it."""
    slides, policy, rng = fitted.slides, model.info.policy, np.random.default_rng(0)
    if not model.familiarity:
        return None, policy

    def sample(slide: int, bag: Bag) -> np.ndarray:
        # A first model knows no other tissue, so all of its slides' tiles serve.
        if slides.items[slide].case.grade == UNGRADED and not model.info.blank:
            bag = Bag(np.vstack([lesson.vectors for lesson in fitted.lessons[slide]]), None)
        return sample_tiles(bag, len(slides.items), rng)

    samples = yield from map_bags(model, slides, "Sampling tiles", sample)
    patients = np.unique(slides.patients, return_inverse=True)[1]
    if model.info.blank:
        cuts = yield from _first_cuts(model, fitted, samples, patients % _FOLDS)
        return Familiarity.fit(np.vstack(samples)), changed(policy, **cuts)
    tiles = np.vstack(samples)
    if len(tiles) < _FEWEST_TILES:
        return model.familiarity, policy
    if not patients.any():  # one patient's halves give tighter limits than two patients would
        samples, patients = [tiles[::2], tiles[1::2]], np.arange(2)
    return model.familiarity.with_lab(samples, patients, policy.novelty_cuts[0]), policy


def _first_cuts(
    model: Grader, fitted: FittedLessons, samples: list[np.ndarray], folds: np.ndarray
) -> Job[dict[str, float]]:
    """A first model's novelty cuts, from each slide's scores against other patients' tiles."""
    unseen = {}
    for fold in np.unique(folds):
        others = [samples[slide] for slide in np.flatnonzero(folds != fold)]
        unseen[fold] = Familiarity.fit(np.vstack(others) if others else np.vstack(samples)[::2])

    def measure(slide: int, bag: Bag) -> tuple:
        novelty = unseen[folds[slide]].novelty(bag.vectors, bag.shares)
        # The tiles that will decide are not known here, so allow for the odder ones.
        deciding = np.quantile(novelty, 0.9)
        return np.median(novelty), deciding, regional_novelty(bag.tiles, novelty).max()

    scores = yield from map_bags(model, fitted.slides, "Measuring novelty", measure)
    cuts = np.quantile(scores, 1 - FALSE_ALARMS, axis=0, method="higher").tolist()
    return dict(zip(("novelty_cut", "deciding_cut", "region_cut"), cuts, strict=True))
