"""Writing a model folder from a classifier, or from tables of its scores."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from napari_confgrade.bags.features import visible_files
from napari_confgrade.bags.tile_scores import (
    TABLE_SUFFIXES,
    UNNAMED,
    is_tile_table,
    read_tile_scores,
)
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.policy import CLEAR_CONFIDENCE, Policy, Thresholds
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.encoders import hub
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.graphs import Classifier
from napari_confgrade.encoders.registry import IMAGENET_MEAN, IMAGENET_STD
from napari_confgrade.errors import ConfgradeError, ModelError
from napari_confgrade.importing import networks, wsinfer
from napari_confgrade.importing.preprocessing import Preprocessing
from napari_confgrade.models import folder
from napari_confgrade.models.description import IMPORTED, HeadInfo, ModelInfo
from napari_confgrade.models.heads.tiles import NO_GRADE
from napari_confgrade.models.writing import check_new_model, new_model
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import changed
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.tables.table import fold, heading_key
from napari_confgrade.training.job import tile_mm2
from napari_confgrade.wording import counted, listed, quoted

_USUAL_SIDE = 224


def import_model(
    source: str | nn.Module, out: Path, scale: Scale | None, given: Preprocessing, about: str = ""
) -> Job[folder.ModelFolder]:
    """Save a classifier or its scores as a model. `given` overrides WSInfer's config."""
    check_new_model(out)
    yield Progress("Reading the model")
    table = _first_table(Path(source)) if isinstance(source, str) else None
    if table:
        found = read_tile_scores(table)
        return (yield from _write(out, about, scale, found.classes, found.info, Tiling(), {}))
    network, preprocessing = yield from _open(source, given)
    if preprocessing.mpp is None:
        raise ConfgradeError(
            "The file does not say at which µm/px the network learned: give --mpp.", code="no_mpp"
        )
    preprocessing = yield from _complete(preprocessing, networks.fixed_side(network))
    assert preprocessing.tile_size and preprocessing.mean and preprocessing.std
    side = preprocessing.input_px or preprocessing.tile_size
    yield Progress("Trying the network")
    graph = networks.as_graph(network, side)
    scores = networks.try_out(
        Classifier(graph, preprocessing.mean, preprocessing.std, None, "logits"), side
    )
    classes = yield from _classes(preprocessing.classes, scale, scores.shape[1])
    info = NetworkInfo(
        name="imported classifier",
        repository=None,
        revision=None,
        sha256=hashlib.sha256(graph).hexdigest(),
        pooling=networks.kind_of_outputs(scores, preprocessing.outputs),
        width=len(classes),
        mean=preprocessing.mean,
        std=preprocessing.std,
        input_px=preprocessing.input_px,
    )
    unresized = bool(preprocessing.input_px)  # WSInfer resizes once, from level 0
    tiling = Tiling(icc=False, unresized=unresized)
    tiling = changed(tiling, size_px=preprocessing.tile_size, mpp=preprocessing.mpp)
    files = {hub.GRAPH: graph, hub.CONFIG: json.dumps({"class_names": classes}).encode()}
    return (yield from _write(out, about, scale, classes, info, tiling, files))


def _first_table(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.suffix.lower() in TABLE_SUFFIXES and path.exists() else None
    if (path / wsinfer.NETWORK).exists():
        return None
    return next(filter(is_tile_table, visible_files(path)), None)


def _open(
    source: str | nn.Module, given: Preprocessing
) -> Job[tuple[nn.Module | bytes, Preprocessing]]:
    """The network that `source` names, and the settings with those of WSInfer's config added."""
    if isinstance(source, nn.Module):
        return source, given
    path = Path(source)
    if not path.exists():
        if not wsinfer.is_hub_id(source):
            raise ModelError(f"There is no file or folder {source}: check the path.")
        path = yield from wsinfer.download(source)
    path = path.parent if path.name == wsinfer.CONFIG else path
    path = path / wsinfer.NETWORK if path.is_dir() else path
    if not path.is_file():
        raise ModelError(
            f"{source} holds no {wsinfer.NETWORK} and no tables of tile scores: give a WSInfer "
            "folder, an ONNX or TorchScript file, or tables with x, y and scores."
        )
    config = path.with_name(wsinfer.CONFIG)
    if path.name == wsinfer.NETWORK and config.exists():
        own = wsinfer.read_config(config)
        if given.tile_size not in (None, own.tile_size):
            raise ModelError(
                f"{config.name} says that tiles are {own.tile_size} px: drop --tile-size.",
                code="network_misfit",
            )
        if given.classes != own.classes and {*(given.classes or ())} == {*(own.classes or ())}:
            raise ModelError(
                f"{config.name} has the classes in the network's order: drop --classes.",
                code="wrong_outputs",
            )
        given = changed(own, **given.model_dump())
    return (yield from networks.open_network(path)), given


def _complete(preprocessing: Preprocessing, fixed: int | None) -> Job[Preprocessing]:
    """Fill in the default tile size and normalisation where unknown, with a notice for each."""
    side = preprocessing.input_px or preprocessing.tile_size
    if fixed and side and side != fixed:
        raise ModelError(
            f"The network takes only tiles of {fixed} px, not {side}: drop --tile-size.",
            code="network_misfit",
        )
    if not (preprocessing.tile_size or fixed):
        yield Notice(
            f"Tiles are taken to be {_USUAL_SIDE} px: if it learned on others, give --tile-size.",
            code="size_assumed",
        )
    if not (preprocessing.mean and preprocessing.std):
        yield Notice(
            "Colours from 0 to 1 are standardised by ImageNet's mean and deviation: if the "
            "network learned with others, or with none, import it again with --mean and --std.",
            code="colours_assumed",
        )
    usual = Preprocessing(tile_size=fixed or _USUAL_SIDE, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    return changed(usual, **preprocessing.model_dump())


def _classes(
    named: tuple[str, ...] | None, scale: Scale | None, outputs: int
) -> Job[tuple[str, ...]]:
    """The class of each of the network's outputs: as named, or else the scale's grades."""
    classes = named or (scale.grades if scale else ())
    if outputs == len(classes) == 1 and named:
        return f"not {named[0]}", named[0]
    if max(outputs, 2) != len(classes):
        raise ModelError(
            f"The network has {counted(outputs, 'output')}, and {len(classes)} classes were "
            "named: give --classes in the order of its outputs, and --scale for those that are "
            "grades, mildest first.",
            code="wrong_outputs",
        )
    if not named:
        yield Notice(
            f"The network's outputs are taken to be {listed(classes)}, in that order: if they are "
            "not, import it again with --classes.",
            code="order_assumed",
        )
    return classes


def _match(classes: Sequence[str], scale: Scale | None) -> Job[tuple[Scale, np.ndarray]]:
    """Match classes to grades by name. Returns the scale, and each class's index or NO_GRADE."""
    names = listed(map(quoted, classes), most=30)
    if scale is None:
        raise ConfgradeError(
            f"The classes are {names}: give --scale, with those that are grades, mildest first.",
            code="no_scale",
        )
    places = {fold(grade): place for place, grade in enumerate(scale.grades)}
    if len({*map(heading_key, classes)}) == len(classes):  # so high_grade may stand for high-grade
        spelled = {heading_key(grade): place for place, grade in enumerate(scale.grades)}
        places = {fold(c): spelled.get(heading_key(c), NO_GRADE) for c in classes} | places
    grades = np.array([places.get(fold(name), NO_GRADE) for name in classes])
    is_pair = any(f"not {name}" in classes for name in classes)
    if is_pair and len(classes) == len(scale) == 2:
        if UNNAMED in classes:
            grades[classes.index(UNNAMED)] = 1
            yield Notice(
                f"The one score is taken as the probability of {quoted(scale.grades[1])}.",
                code="one_probability",
            )
        if grades.max() != NO_GRADE:
            grades = np.where(grades == NO_GRADE, 1 - grades.max(), grades)
    lacks = listed([quoted(grade) for k, grade in enumerate(scale.grades) if k not in grades])
    if lacks:
        raise ConfgradeError(
            f"No class is named {lacks}: make --scale of the classes {names}.", code="no_class"
        )
    return scale, grades


def _write(
    out: Path,
    about: str,
    scale: Scale | None,
    classes: Sequence[str],
    encoder: NetworkInfo | FeaturesInfo,
    tiling: Tiling,
    files: dict[str, bytes],
) -> Job[folder.ModelFolder]:
    scale, grades = yield from _match(classes, scale)
    weights = folder.pack_weights(
        {"head": {"grades": grades}, "training": {"slides": np.zeros(0, "i8")}}
    )
    facts = {"recipe": IMPORTED, "classes": ", ".join(classes)}
    others = [name for name, grade in zip(classes, grades, strict=True) if grade == NO_GRADE]
    if others:
        facts["no_grade"] = ", ".join(others)
        yield Notice(
            f"Tiles of {listed(map(quoted, others), most=30)} are left out of every grade, as the "
            "scale does not name them.",
            code="no_grade",
        )
    kind, bar = ("tiles", 0) if scale.ordered else ("shares", None)
    if not scale.ordered:
        yield Notice(
            "These classes have no order, so a slide gets the one that fills most of it, and a "
            "small focus is outvoted. Leave normal tissue out of --scale if it should not count.",
            code="mean_pooling",
        )
    info = ModelInfo(
        name=out.resolve().name,
        about=about,
        scale=scale,
        tiling=tiling,
        encoder=encoder,
        head=HeadInfo(kind=kind, folds=1, seeds=1, dropout=0, passes=0, bar=bar),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        policy=Policy(
            thresholds=Thresholds(confidence=CLEAR_CONFIDENCE),
            detection=Detection(tile_mm2=tile_mm2(encoder, tiling)),
        ),
        training={**facts},
    )
    contents = {f"{folder.ENCODER}/{name}": content for name, content in files.items()}
    with new_model(out, info, weights, None, contents):
        pass
    return folder.open_model(out)
