"""The registry of encoders known by name, including those that plugins add."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from napari_confgrade.encoders.description import Colour, NetworkInfo, Pooling
from napari_confgrade.errors import ModelError, cause_of

ENTRY_POINTS = "napari_confgrade.encoders"


@dataclass(frozen=True)
class EncoderRecord:
    """An encoder's Hugging Face repository, and the settings that its own files lack.

    Tiles are resized to `input_px`. `layers`, counted from 1, are pooled, and later ones are not
    run. `mpp` is the pixel size that it was trained at. `graph` lets a built-in encoder run in
    onnxruntime, in fp32 and int8; a plugin's is ignored.
    """

    name: str
    repository: str | None
    pooling: Pooling | None = None
    mean: Colour | None = None
    std: Colour | None = None
    timm_options: Mapping[str, object] = field(default_factory=dict)
    input_px: int | None = None
    layers: tuple[int, ...] | None = None
    mpp: float | None = None
    graph: bool = False


IMAGENET_MEAN: Colour = (0.485, 0.456, 0.406)
IMAGENET_STD: Colour = (0.229, 0.224, 0.225)
_IMAGENET = IMAGENET_MEAN, IMAGENET_STD
_BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
_LAYER_SCALE = {"init_values": 1e-5}
_UNI = _LAYER_SCALE | {"dynamic_img_size": True}
_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
_UNI2_SHAPE = {"img_size": 224, "patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536}
_UNI2 = {**_UNI2_SHAPE, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8}
_Pathology = partial(EncoderRecord, mpp=0.5)

ENCODERS = (
    EncoderRecord("resnet18.a1_in1k", "timm/resnet18.a1_in1k", graph=True),
    EncoderRecord("resnet50.a1_in1k", "timm/resnet50.a1_in1k", graph=True),
    EncoderRecord("resnet101.tv_in1k", "timm/resnet101.tv_in1k"),
    EncoderRecord("densenet121.tv_in1k", "timm/densenet121.tv_in1k"),
    EncoderRecord("dinov2-small", "facebook/dinov2-small", "cls+mean", *_IMAGENET, graph=True),
    EncoderRecord(
        *("dinov2-small-texture", "facebook/dinov2-small", "texture", *_IMAGENET),
        input_px=154,
        layers=(5, 7, 9),
        graph=True,
    ),
    _Pathology("phikon", "owkin/phikon", "cls", *_IMAGENET),
    _Pathology("phikon-v2", "owkin/phikon-v2", "cls", *_IMAGENET),
    _Pathology("midnight", "kaiko-ai/midnight", "cls+mean", (0.5,) * 3, (0.5,) * 3),
    _Pathology("uni", "MahmoodLab/uni", "cls", timm_options=_UNI),
    _Pathology("uni2-h", "MahmoodLab/UNI2-h", "cls", timm_options=_UNI | _UNI2 | _SWIGLU),
    _Pathology("virchow", "paige-ai/Virchow", "cls+mean", timm_options=_SWIGLU),
    _Pathology("virchow2", "paige-ai/Virchow2", "cls+mean", timm_options=_SWIGLU),
    _Pathology("h-optimus-0", "bioptimus/H-optimus-0", "cls", *_BIOPTIMUS, _LAYER_SCALE),
    _Pathology("h0-mini", "bioptimus/H0-mini", "cls", *_BIOPTIMUS, _SWIGLU),
)


def known_encoder(name: str) -> EncoderRecord | None:
    """The record with this name or repository, or None. Raises ModelError for a bad plugin."""
    wanted = name.casefold().removeprefix("hf-hub:")
    for record in ENCODERS:
        if wanted in (record.name, str(record.repository).casefold()):
            return record
    return _from_plugin(wanted)


def find_encoder(name: str) -> EncoderRecord:
    """The record for a registry, timm or Hugging Face name. Raises ModelError if it is unknown."""
    if record := known_encoder(name):
        return record
    import timm

    name = name.removeprefix("hf-hub:")
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return EncoderRecord(name, name)
    try:
        repository = timm.models.get_pretrained_cfg(name).hf_hub_id
    except (AttributeError, RuntimeError):
        repository = None
    if not repository:
        names = [record.name for record in (*ENCODERS, *entry_points(group=ENTRY_POINTS))]
        raise ModelError(
            f"There is no encoder {name}: give a folder, a timm name, a Hugging Face name such "
            f"as owner/model, or one of {', '.join(names)}."
        )
    return EncoderRecord(repository.removeprefix("timm/"), repository)


def runs_as_graph(name: str) -> bool:
    return any(record.graph and record.name == name for record in ENCODERS)


def own_mpp(name: str) -> float | None:
    """The µm/px at which the encoder of this name or folder was trained, or None if unknown."""
    record = known_encoder(name) or known_encoder(Path(name).name)
    return record.mpp if record else None


def record_of(info: NetworkInfo) -> EncoderRecord:
    """The record for building a model's encoder. The model's settings overrule the registry's."""
    record = known_encoder(info.name) or EncoderRecord(info.name, info.repository)
    stored = "pooling", "mean", "std", "input_px", "layers"
    return replace(record, **{name: getattr(info, name) for name in stored})


def _from_plugin(wanted: str) -> EncoderRecord | None:
    """Find a plugin's encoder, and name it "package:name". Raises ModelError if it cannot load."""
    for entry in entry_points(group=ENTRY_POINTS):
        package = re.sub(r"[-_.]+", "-", entry.dist.name).lower() if entry.dist else entry.module
        name = f"{package}:{entry.name.casefold()}"
        if wanted not in (name, entry.name.casefold()):
            continue
        try:
            record = entry.load()
            if not isinstance(record, EncoderRecord) or not record.repository:
                raise TypeError(f"{entry.value} is no EncoderRecord with a repository")
        except Exception as error:  # another package's code can fail in any way
            raise ModelError(
                f"The encoder {name} is broken ({cause_of(error)}): update or reinstall {package}.",
                code="broken_plugin",
            ) from error
        return replace(record, name=name)
    match = re.fullmatch(r"(\w[\w.-]*):[\w.-]+", wanted)
    if match:
        raise ModelError(
            f"The encoder {wanted} comes from a plugin: install or update the package {match[1]}.",
            code="missing_plugin",
        )
    return None
