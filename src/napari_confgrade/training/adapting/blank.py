"""A model that knows nothing yet. Adapting it gives a lab its first."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_confgrade.bags.cache import Bag
from napari_confgrade.bags.features import find_features, read_features
from napari_confgrade.bags.slides import describe_features
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.flags import CohortObservations
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Basis, Policy, Thresholds
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.encoder import open_encoder
from napari_confgrade.encoders.hub import encoder_files
from napari_confgrade.encoders.registry import own_mpp
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.models.description import BLANK, HeadInfo, ModelInfo
from napari_confgrade.models.folder import ENCODER, ModelFolder, new_model, open_model, pack_weights
from napari_confgrade.models.heads.mean import MeanHead
from napari_confgrade.progress import Job, as_part
from napari_confgrade.records import changed
from napari_confgrade.results.regions import regional_novelty
from napari_confgrade.training.adapting.fitting import Examples
from napari_confgrade.training.job import tile_mm2
from napari_confgrade.training.recipes import DEFAULT_ENCODER, Plan

_FOLDS = 5
_NOTHING_IS_FAMILIAR = 1e-12


def blank_model(
    out: Path, scale: Scale, *, encoder: str | None = None, features: Path | None = None
) -> Job[ModelFolder]:
    """Write a model that judges no slide. It encodes them, or takes features like these."""
    plan, copies = Plan(encoder=encoder or DEFAULT_ENCODER), {}
    plan = replace(plan, tiling=changed(plan.tiling, mpp=own_mpp(plan.encoder)))
    source: NetworkInfo | FeaturesInfo
    if features:
        file = Path(next(iter(find_features(features).values()))) if features.is_dir() else features
        source = describe_features(read_features(file))
    else:
        opened = yield from open_encoder(
            plan.encoder,
            choose_runtime(),
            tile_px=plan.tiling.size_px,
            pooling=plan.chosen_pooling,
            int8=True,
        )
        source = opened.info
        if opened.folder and not source.repository:
            copies = {f"{ENCODER}/{path.name}": path for path in encoder_files(opened.folder)}
    width = source.width
    nothing = Familiarity(np.zeros(width, "f4"), np.ones(width, "f4"), np.zeros((1, width), "f2"))
    weights = pack_weights(
        {
            "head": MeanHead(width, len(scale), dropout=0).to_arrays(),
            "familiarity": nothing.to_arrays(),
            "training": {"slides": np.zeros(0, np.int64)},
        }
    )
    info = ModelInfo(
        name=out.name,
        scale=scale,
        tiling=plan.tiling,
        encoder=source,
        head=HeadInfo(kind="mean", folds=1, seeds=1, dropout=0, passes=0),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        policy=Policy(
            thresholds=Thresholds(confidence=ACCEPT_NOTHING, basis=Basis(reached=False)),
            novelty_cut=_NOTHING_IS_FAMILIAR,
            detection=Detection(tile_mm2=tile_mm2(source, plan.tiling)),
        ),
        training={"recipe": BLANK},
    )
    with new_model(out, info, weights, None, copies):
        pass
    return open_model(out)


def first_familiarity(
    bags: Iterable[Job[Bag]],
    samples: list[np.ndarray],
    examples: Examples,
    seen: CohortObservations,
) -> Job[tuple[Familiarity, CohortObservations]]:
    """What the labelled slides make familiar, and their novelty with their patients left out."""
    slides, unseen = np.arange(len(samples)), dict[int, Familiarity]()
    for held in examples.parts(slides, _FOLDS):
        others = Familiarity.fit(np.vstack([samples[s] for s in np.setdiff1d(slides, held)]))
        unseen |= dict.fromkeys(held.tolist(), others)
    scores = []
    for slide, job in enumerate(bags):
        bag = yield from as_part(job, "Learning the lab's look", slide, len(slides), "")
        novelty = unseen[slide].novelty(bag.vectors, bag.shares)
        # The tiles that will decide are not known here, so allow for the odder ones.
        deciding = np.quantile(novelty, 0.9)
        scores.append((np.median(novelty), deciding, regional_novelty(bag.tiles, novelty).max()))
    median, deciding, region = np.array(scores, float).T
    seen = replace(seen, novelty=median, deciding_novelty=deciding, region_novelty=region)
    return Familiarity.fit(np.vstack(samples)), seen
