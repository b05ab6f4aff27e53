"""Writing an untrained model, which a lab teaches from scratch to get its first model."""

import hashlib
from pathlib import Path

import numpy as np

from napari_confgrade.bags.features import find_features, read_features
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Basis, Policy, Thresholds
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.registry import own_mpp
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.models.description import BLANK, HeadInfo, ModelInfo
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.writing import new_model
from napari_confgrade.progress import Job
from napari_confgrade.records import changed
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training import job
from napari_confgrade.training.recipes import DEFAULT_ENCODER, Plan

_NOTHING_IS_FAMILIAR = 1e-12
_BAR = 1.0  # in log-odds: a few lessons leave stray tiles on a large slide


def blank_model(
    out: Path, scale: Scale, *, encoder: str | None = None, features: Path | None = None
) -> Job[ModelFolder]:
    """Write an untrained model, which finds every slide unfamiliar and accepts none.

    It encodes slides with `encoder`, or else takes features like those in `features`.
    """
    encoder, opened = encoder or DEFAULT_ENCODER, None
    plan = Plan(encoder=encoder, tiling=changed(Tiling(), mpp=own_mpp(encoder)))
    source: NetworkInfo | FeaturesInfo
    if features:
        file = Path(next(iter(find_features(features).values()))) if features.is_dir() else features
        source = read_features(file).info
    else:
        opened = yield from job.open_planned_encoder(plan, choose_runtime())
        source = opened.info
    width = source.width
    nothing = Familiarity(np.zeros(width, "f4"), np.ones(width, "f4"), np.zeros((1, width), "f2"))
    # Where no class is worse than another, there are no lesions, and all the tissue decides.
    kind, bar = ("lesion", _BAR) if scale.ordered else ("mean", None)
    head = HEADS[kind].load_class()(width, len(scale), dropout=0)
    weights = job.model_weights(head, nothing, [])
    info = ModelInfo(
        name=out.name,
        scale=scale,
        tiling=plan.tiling,
        encoder=source,
        head=HeadInfo(kind=kind, folds=1, seeds=1, dropout=0, passes=0, bar=bar),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        policy=Policy(
            thresholds=Thresholds(confidence=ACCEPT_NOTHING, basis=Basis(reached=False)),
            novelty_cut=_NOTHING_IS_FAMILIAR,
            detection=Detection(tile_mm2=job.tile_mm2(source, plan.tiling)),
        ),
        training={"recipe": BLANK},
    )
    with new_model(out, info, weights, None, job.encoder_copies(opened)):
        pass
    return open_model(out)
