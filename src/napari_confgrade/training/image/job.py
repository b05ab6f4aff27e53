"""Training a whole-image model: one backbone and one head, on one split of the patients."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.images import read_whole
from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.cohorts.splits import patient_folds, whole_groups
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.encoders import hub
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.evaluation.runs import gather_cohort
from napari_confgrade.grading.prediction import predict
from napari_confgrade.models.description import HeadInfo
from napari_confgrade.models.folder import ENCODER
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.image import BayesianHead
from napari_confgrade.progress import Job, Progress
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.training.absent import rule_out
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.gathering import Gatherer, Views
from napari_confgrade.training.image.fitting import ImageFitter, shifted
from napari_confgrade.training.learner import Backbone
from napari_confgrade.training.mil.ensemble import Ensemble
from napari_confgrade.training.recipes import ImageRecipe, Plan
from napari_confgrade.training.splitting import split_groups

_STOPPING_PARTS = 6  # one in so many of the training patients is kept for early stopping
_CROSS_FITTING_FOLDS = 5
_FAMILIAR_IMAGES = 2000


@dataclass
class ImageGatherer(Gatherer):
    """Stores each image as a bag of one: its vector if the encoder is frozen, else its pixels."""

    frozen: bool = True

    def _views(self, item: LabelledSlide) -> Job[Views]:
        assert self.encoder
        with open_slide(item.source.path) as slide:
            pixels = (yield from read_whole(slide, self.tiling))[None]
            rng = np.random.default_rng(int(slide.fingerprint, 16))
        if not self.frozen:
            return [Bag(pixels, None)], None
        moved = [shifted(pixels, rng, torch.device("cpu")) for _ in range(1, self.views)]
        views = np.concatenate([pixels, *(view.round().byte().numpy() for view in moved)])
        return [Bag(vector[None], None) for vector in self.encoder(views)], None


def split_patients(
    patients: np.ndarray,
    truth: np.ndarray,
    *,
    folds: int,
    seed: int,
    sites: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices of the images to train on, to stop early on, and to validate on (one of `folds`)."""
    if sites is None:
        validates = patient_folds(patients, truth, folds=folds, seed=seed) == 0
    else:
        validates = whole_groups(sites, 1 / folds, seed=seed)
    rest = np.flatnonzero(~validates)
    parts = min(_STOPPING_PARTS, len(set(patients[rest])))
    stops = patient_folds(patients[rest], truth[rest], folds=parts, seed=seed) == 0
    return rest[~stops], rest[stops], np.flatnonzero(validates)


def fit_images(
    store: BagStore, encoder: Encoder, labelled: Labelled, plan: Plan, workspace: Path
) -> Job[tuple[Ensemble, Encoder, Labelled]]:
    """Train on the store's images. Returns the head, its encoder, and the validation images."""
    recipe, truth, patients = plan.recipe, labelled.truth, np.array(labelled.patients)
    assert isinstance(recipe, ImageRecipe)
    sites = split_groups(labelled, plan) if plan.split_by != "patient" else None
    train, stop, held = split_patients(
        patients, truth, folds=recipe.folds, seed=plan.seed, sites=sites
    )
    head = HEADS[recipe.head].load_class()(encoder.info.width, len(plan.scale))
    backbone = None if recipe.frozen else Backbone(encoder)
    network = backbone.network if backbone else None
    fitter = ImageFitter(store, truth, recipe, encoder.runtime, network)
    yield from fitter.fit(head, train, stop, plan.seed, workspace / "checkpoint.pt")
    rule_out(head.output.weight.data.T, head.output.bias.data, plan.scale, truth)
    if backbone:
        encoder = yield from _fine_tuned(encoder, backbone, workspace / ENCODER)

    known = np.random.default_rng(plan.seed).permutation(train)[:_FAMILIAR_IMAGES]
    vectors: list[np.ndarray] = []
    for image in [*held, *known]:
        yield Progress("Validating", len(vectors), len(held) + len(known))
        stored = store.bag(image).vectors
        vectors.append(encoder(stored) if backbone else stored)
    familiarity = Familiarity.fit(np.concatenate(vectors[len(held) :]))
    rate, passes = 0.0, 0
    if isinstance(head, BayesianHead):
        rate, passes = head.hidden.rate.item(), recipe.passes
    info = HeadInfo(kind=recipe.head, folds=1, seeds=1, dropout=rate, passes=passes)
    graded = []
    for vector in vectors[: len(held)]:
        novelty = familiarity.novelty(vector)
        prediction = predict(Bag(vector, None), head.run(vector, passes), info, novelty)
        graded.append((prediction.outputs, prediction.observations))
    # One model graded them all. These folds only cross-fit the temperature and the thresholds.
    parts = min(_CROSS_FITTING_FOLDS, len(set(patients[held])))
    folds = patient_folds(patients[held], truth[held], folds=parts, seed=0) if parts > 1 else None
    cohort = gather_cohort(plan.scale, graded, truth[held], patients[held], folds)
    validated = labelled.only(
        np.isin(np.arange(len(truth)), held), "slides that trained the network"
    )
    return Ensemble(head, info, familiarity, cohort), encoder, validated


def _fine_tuned(origin: Encoder, backbone: Backbone, folder: Path) -> Job[Encoder]:
    """The backbone as saved and loaded again, so that validation sees what grading will."""
    backbone.save(folder)
    identity = {"name": f"{origin.info.name}, fine-tuned", "sha256": hub.checksum(folder)}
    info = origin.info.model_copy(update=identity | {"repository": None, "revision": None})
    encoder = Encoder(info, origin.runtime, folder)
    yield from encoder.load()
    return encoder
