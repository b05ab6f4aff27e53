"""A WSInfer model: a TorchScript file, and a config.json that says how to feed it."""

import json
import re
from pathlib import Path
from typing import Any

import huggingface_hub

from napari_confgrade.errors import ModelError, cause_of
from napari_confgrade.importing.feeding import Feeding
from napari_confgrade.progress import Job, Notice

CONFIG, NETWORK = "config.json", "torchscript_model.pt"
_REGISTRY = "kaczmarj/wsinfer-model-zoo-json", "wsinfer-zoo-registry.json"
_MAX_CONFIG_BYTES = 1_000_000


def is_hub_id(source: str) -> bool:
    named = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*|\w+-[\w-]+\.[\w.-]+", source)
    return bool(named) and not source.lower().endswith((".pt", ".pth", ".onnx", ".csv", ".ts"))


def download(name: str) -> Job[Path]:
    """A repository's files. A bare name, such as WSInfer lists, is looked up in its registry."""
    repository, revision = name, None
    yield Notice(f"Looking for {repository} on huggingface.co.", code="downloading")
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        if "/" not in name:
            registry = Path(huggingface_hub.hf_hub_download(*_REGISTRY, repo_type="dataset"))
            listed = json.loads(registry.read_bytes())["models"][name]
            repository, revision = listed["hf_repo_id"], listed["hf_revision"]
        files = [CONFIG, NETWORK]
        return Path(
            huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=files)
        )
    except Exception as error:  # the HTTP client's own errors come through as well
        raise ModelError(
            f"{repository} is no file or folder here, and could not be downloaded: check the name "
            f"and the connection, or give a folder with its {CONFIG} and {NETWORK}."
        ) from error


def read_config(path: Path) -> Feeding:
    """Raises ModelError."""
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError("it is over 1 MB")
        config = json.loads(path.read_bytes())
        classes = tuple(map(str, config["class_names"]))
        if config.get("num_classes", len(classes)) != len(classes):
            raise ValueError("num_classes is not the number of class_names")
        size, spacing = config["patch_size_pixels"], config["spacing_um_px"]
        # It takes one output for a logit, however small, and several as a softmax does.
        outputs = "logits" if len(classes) == 1 else None
        given = {"classes": classes, "tile_size": size, "mpp": spacing, "outputs": outputs}
        return Feeding(**given, **_transform(config["transform"]))
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else cause_of(error)
        raise ModelError(
            f"{path} is no WSInfer configuration ({cause}): copy the model's folder again."
        ) from error


def _transform(transform: Any) -> dict[str, Any]:
    if isinstance(transform, dict):  # older files
        return {
            "input_px": transform["resize_size"],
            "mean": transform["mean"],
            "std": transform["std"],
        }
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
