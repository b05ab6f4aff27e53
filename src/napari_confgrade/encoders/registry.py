"""The encoders known by name. Any other timm or transformers model gets the defaults."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points

from napari_confgrade.encoders.description import Colour, NetworkInfo, Pooling
from napari_confgrade.errors import ModelError, cause_of
from napari_confgrade.messages import Message

ENTRY_POINTS = "napari_confgrade.encoders"


@dataclass(frozen=True)
class EncoderRecord:
    """Where an encoder lives on Hugging Face, and what its own files leave unsaid.

    Tiles shrink to `input_px` before the network. `layers`, counted from 1, are those that stages
    pooling averages; later ones are not run.
    """

    name: str
    repository: str | None
    pooling: Pooling | None = None
    mean: Colour | None = None
    std: Colour | None = None
    timm_options: Mapping[str, object] = field(default_factory=dict)
    input_px: int | None = None
    layers: tuple[int, ...] | None = None


_LAYER_SCALE = {"init_values": 1e-5}

ENCODERS = (
    EncoderRecord("resnet18.a1_in1k", "timm/resnet18.a1_in1k"),
    EncoderRecord("resnet50.a1_in1k", "timm/resnet50.a1_in1k"),
    EncoderRecord("resnet101.tv_in1k", "timm/resnet101.tv_in1k"),
    EncoderRecord("densenet121.tv_in1k", "timm/densenet121.tv_in1k"),
    EncoderRecord("dinov2-small", "facebook/dinov2-small", "cls+mean"),
    EncoderRecord("phikon", "owkin/phikon", "cls"),
    EncoderRecord("phikon-v2", "owkin/phikon-v2", "cls"),
    EncoderRecord("midnight", "kaiko-ai/midnight", "cls+mean", (0.5,) * 3, (0.5,) * 3),
    EncoderRecord(
        "uni", "MahmoodLab/uni", "cls", timm_options=_LAYER_SCALE | {"dynamic_img_size": True}
    ),
    EncoderRecord(
        "virchow2",
        "paige-ai/Virchow2",
        "cls+mean",
        timm_options={"mlp_layer": "SwiGLUPacked", "act_layer": "silu"},
    ),
    EncoderRecord(
        "h-optimus-0",
        "bioptimus/H-optimus-0",
        "cls",
        (0.707223, 0.578729, 0.703617),
        (0.211883, 0.230117, 0.177517),
        _LAYER_SCALE,
    ),
)


def known_encoder(name: str) -> EncoderRecord | None:
    """The record with this name or repository, in any letter case. Raises ModelError."""
    wanted = name.casefold().removeprefix("hf-hub:")
    for record in ENCODERS:
        if wanted in (record.name, str(record.repository).casefold()):
            return record
    return _from_plugin(wanted)


def record_of(info: NetworkInfo) -> EncoderRecord:
    """How to build a model's encoder: as the model says, whatever the table says by now."""
    record = known_encoder(info.name) or EncoderRecord(info.name, info.repository)
    stored = "pooling", "mean", "std", "input_px", "layers"
    return replace(record, **{name: getattr(info, name) for name in stored})


def _from_plugin(wanted: str) -> EncoderRecord | None:
    """A plugin's encoder is renamed package:name, so that its models can say what to install."""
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
            message = Message(
                "broken_plugin",
                "The encoder {name} is broken ({cause}): update or reinstall {package}.",
                name=name,
                cause=cause_of(error),
                package=package,
            )
            raise ModelError(message) from error
        return replace(record, name=name)
    if match := re.fullmatch(r"(\w[\w.-]*):[\w.-]+", wanted):
        message = Message(
            "missing_plugin",
            "The encoder {name} comes from a plugin: install or update the package {package}.",
            name=wanted,
            package=match[1],
        )
        raise ModelError(message)
    return None
