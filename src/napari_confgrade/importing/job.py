"""From a classifier, or from tables of its scores, to a model's folder."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from torch import nn

from napari_confgrade.bags.features import read_features
from napari_confgrade.bags.slides import describe_features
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
from napari_confgrade.encoders.classifier import Classifier
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.registry import IMAGENET_MEAN, IMAGENET_STD
from napari_confgrade.errors import ConfgradeError, ModelError
from napari_confgrade.importing import networks, wsinfer
from napari_confgrade.importing.feeding import Feeding
from napari_confgrade.models.description import IMPORTED, HeadInfo, ModelInfo
from napari_confgrade.models.folder import (
    ENCODER,
    ModelFolder,
    check_new_model,
    new_model,
    open_model,
    pack_weights,
)
from napari_confgrade.models.heads.tiles import NO_GRADE
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import changed
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.tables.table import heading_key
from napari_confgrade.training.job import tile_mm2
from napari_confgrade.wording import counted, listed, quoted

_USUAL_SIDE = 224
_SPELLINGS: tuple[Callable[[str], str], ...] = str.casefold, heading_key


def import_model(
    source: str | nn.Module, out: Path, scale: Scale | None, given: Feeding, about: str = ""
) -> Job[ModelFolder]:
    """Write a model on probation. What is `given` overrules a WSInfer configuration."""
    check_new_model(out)
    yield Progress("Reading the model")
    if isinstance(source, str) and (table := _first_table(Path(source))):
        classes = read_tile_scores(table).classes
        scale, grades = yield from _match(classes, scale)
        encoder = describe_features(read_features(table))
        return _write(out, about, scale, grades, classes, encoder, Tiling(), {})
    network, feeding = yield from _open(source, given)
    if feeding.mpp is None:
        raise ConfgradeError(
            "The file does not say at which µm/px the network learned: give --mpp.", code="no_mpp"
        )
    feeding = yield from _complete(feeding, networks.fixed_side(network))
    assert feeding.tile_size and feeding.mean and feeding.std
    side = feeding.input_px or feeding.tile_size
    yield Progress("Trying the network")
    graph = networks.as_graph(network, side)
    scores = networks.try_out(Classifier(graph, feeding.mean, feeding.std, None, "logits"), side)
    classes = yield from _classes(feeding.classes, scale, scores.shape[1])
    scale, grades = yield from _match(classes, scale)
    info = NetworkInfo.model_validate(
        {
            "name": "imported classifier",
            "repository": None,
            "revision": None,
            "sha256": hashlib.sha256(graph).hexdigest(),
            "pooling": networks.kind_of_outputs(scores, feeding.outputs),
            "width": len(classes),
            "mean": feeding.mean,
            "std": feeding.std,
            "input_px": feeding.input_px,
        }
    )
    tiling = changed(Tiling(icc=False), size_px=feeding.tile_size, mpp=feeding.mpp)
    tiling = changed(tiling, unresized=bool(feeding.input_px))  # WSInfer resizes once, from level 0
    files = {hub.GRAPH: graph, hub.CONFIG: json.dumps({"class_names": classes}).encode()}
    return _write(out, about, scale, grades, classes, info, tiling, files)


def _first_table(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.suffix.lower() in TABLE_SUFFIXES and path.exists() else None
    if (path / wsinfer.NETWORK).exists():
        return None
    return next(filter(is_tile_table, sorted(path.rglob("*"))), None)


def _open(source: str | nn.Module, given: Feeding) -> Job[tuple[nn.Module | bytes, Feeding]]:
    if isinstance(source, nn.Module):
        return source, given
    if not (path := Path(source)).exists():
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
    if path.name == wsinfer.NETWORK and (config := path.with_name(wsinfer.CONFIG)).exists():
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


def _complete(feeding: Feeding, fixed: int | None) -> Job[Feeding]:
    """With the usual values for what nobody has said, and a notice of each."""
    if fixed and (side := feeding.input_px or feeding.tile_size or fixed) != fixed:
        raise ModelError(
            f"The network takes only tiles of {fixed} px, not {side}: drop --tile-size.",
            code="network_misfit",
        )
    if not (feeding.tile_size or fixed):
        yield Notice(
            f"Tiles are taken to be {_USUAL_SIDE} px: if it learned on others, give --tile-size.",
            code="size_assumed",
        )
    if not (feeding.mean and feeding.std):
        yield Notice(
            "Colours from 0 to 1 are standardised by ImageNet's mean and deviation: if the "
            "network learned with others, or with none, import it again with --mean and --std.",
            code="colours_assumed",
        )
    usual = Feeding(tile_size=fixed or _USUAL_SIDE, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    return changed(usual, **feeding.model_dump())


def _classes(
    named: tuple[str, ...] | None, scale: Scale | None, outputs: int
) -> Job[tuple[str, ...]]:
    classes = named or (scale.grades if scale else ())
    if outputs == len(classes) == 1 and named:
        return f"not {named[0]}", named[0]
    if max(outputs, 2) != len(classes):
        count = f"{len(classes)} classes"
        raise ModelError(
            f"The network has {counted(outputs, 'output')}, and {count} were named: give "
            "--classes in the order of its outputs, and --scale for those that are grades, "
            "mildest first.",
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
    """Each class's grade. The order of classes never says which is worse, so the user must."""
    names = listed(map(quoted, classes), most=30)
    if scale is None:
        raise ConfgradeError(
            f"The classes are {names}: give --scale, with those that are grades, mildest first.",
            code="no_scale",
        )
    exact, loose = (np.array([_grade_of(n, scale, key) for n in classes]) for key in _SPELLINGS)
    grades = np.where((exact == NO_GRADE) & ~np.isin(loose, exact), loose, exact)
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
    if lacking := [grade for k, grade in enumerate(scale.grades) if k not in grades]:
        lacks = listed(map(quoted, lacking))
        raise ConfgradeError(
            f"No class is named {lacks}: make --scale of the classes {names}.", code="no_class"
        )
    if others := [name for name, k in zip(classes, grades, strict=True) if k == NO_GRADE]:
        yield Notice(
            f"Tiles of {listed(map(quoted, others), most=30)} are left out of every grade, as the "
            "scale does not name them.",
            code="no_grade",
        )
    return scale, grades


def _grade_of(name: str, scale: Scale, key: Callable[[str], str]) -> int:
    keys = [key(grade) for grade in scale.grades]
    # "3+4" and "34", or "1+" and "1", may both be grades.
    is_safe = key is str.casefold or any(map(str.isalpha, name))
    return keys.index(key(name)) if is_safe and keys.count(key(name)) == 1 else NO_GRADE


def _write(
    out: Path,
    about: str,
    scale: Scale,
    grades: np.ndarray,
    classes: Sequence[str],
    encoder: NetworkInfo | FeaturesInfo,
    tiling: Tiling,
    files: dict[str, bytes],
) -> ModelFolder:
    weights = pack_weights({"head": {"grades": grades}, "training": {"slides": np.zeros(0, "i8")}})
    facts = {"recipe": IMPORTED, "classes": ", ".join(classes)}
    if others := [name for name, k in zip(classes, grades, strict=True) if k == NO_GRADE]:
        facts["no_grade"] = ", ".join(others)
    info = ModelInfo(
        name=out.resolve().name,
        about=about,
        scale=scale,
        tiling=tiling,
        encoder=encoder,
        head=HeadInfo(kind="tiles", folds=1, seeds=1, dropout=0, passes=0, bar=0),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        policy=Policy(
            thresholds=Thresholds(confidence=CLEAR_CONFIDENCE),
            detection=Detection(tile_mm2=tile_mm2(encoder, tiling)),
        ),
        training={**facts},
    )
    contents = {f"{ENCODER}/{name}": content for name, content in files.items()}
    with new_model(out, info, weights, None, contents):
        pass
    return open_model(out)
