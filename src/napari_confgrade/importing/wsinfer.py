"""Reading a WSInfer model: a TorchScript file, and a config.json with its settings."""

import json
import re
from pathlib import Path
from typing import Any

import huggingface_hub as hf

from napari_confgrade.encoders.hub import without_telemetry
from napari_confgrade.errors import ModelError, cause_of
from napari_confgrade.importing.preprocessing import Preprocessing
from napari_confgrade.progress import Job, Notice

CONFIG, NETWORK = "config.json", "torchscript_model.pt"
_REGISTRY = "kaczmarj/wsinfer-model-zoo-json", "wsinfer-zoo-registry.json"
_MAX_CONFIG_BYTES = 1_000_000


def is_hub_id(source: str) -> bool:
    """Whether the text looks like a Hugging Face id or a WSInfer name, and not like a file."""
    named = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*|\w+-[\w-]+\.[\w.-]+", source)
    return bool(named) and not source.lower().endswith((".pt", ".pth", ".onnx", ".csv", ".ts"))


def download(name: str) -> Job[Path]:
    """Download a model by its Hugging Face id or WSInfer name, and return its folder."""
    repository, revision = name, None
    yield Notice(f"Looking for {repository} on huggingface.co.", code="downloading")
    try:
        with without_telemetry():
            if "/" not in name:
                registry = Path(hf.hf_hub_download(*_REGISTRY, repo_type="dataset"))
                listed = json.loads(registry.read_bytes())["models"][name]
                repository, revision = listed["hf_repo_id"], listed["hf_revision"]
            files = [CONFIG, NETWORK]
            return Path(hf.snapshot_download(repository, revision=revision, allow_patterns=files))
    except Exception as error:  # the HTTP client's own errors come through as well
        raise ModelError(
            f"{repository} is no file or folder here, and could not be downloaded: check the name "
            f"and the connection, or give a folder with its {CONFIG} and {NETWORK}."
        ) from error


def read_config(path: Path) -> Preprocessing:
    """The classifier's settings, from WSInfer's config.json. Raises ModelError."""
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError("it is over 1 MB")
        config = json.loads(path.read_bytes())
        classes = tuple(map(str, config["class_names"]))
        if config.get("num_classes", len(classes)) != len(classes):
            raise ValueError("num_classes is not the number of class_names")
        size, spacing = config["patch_size_pixels"], config["spacing_um_px"]
        # WSInfer treats a single output as a logit, even if it lies between 0 and 1.
        outputs = "logits" if len(classes) == 1 else None
        given = {"classes": classes, "tile_size": size, "mpp": spacing, "outputs": outputs}
        return Preprocessing(**given, **_transform(config["transform"]))
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else cause_of(error)
        raise ModelError(
            f"{path} is no WSInfer configuration ({cause}): copy the model's folder again."
        ) from error


def _transform(transform: Any) -> dict[str, Any]:
    if isinstance(transform, dict):  # older files
        size, mean, std = transform["resize_size"], transform["mean"], transform["std"]
        return {"input_px": size, "mean": mean, "std": std}
    found: dict[str, Any] = {"mean": (0, 0, 0), "std": (1, 1, 1)}
    for step in transform:
        name, arguments = step["name"], step.get("arguments") or {}
        if name == "Resize":
            size = arguments["size"]
            (found["input_px"],) = set(size) if isinstance(size, list) else {size}
        elif name == "Normalize":
            found |= {"mean": arguments["mean"], "std": arguments["std"]}
        elif name != "ToTensor":
            raise ValueError(f"its transform {name} is none of Resize, ToTensor and Normalize")
    return found
