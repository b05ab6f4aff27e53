"""A frozen timm or transformers network, built from a folder. No code in the folder is run."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_confgrade.encoders.description import Colour, Pooling
from napari_confgrade.encoders.hub import CONFIG, PREPROCESSOR
from napari_confgrade.encoders.registry import IMAGENET_MEAN, IMAGENET_STD, EncoderRecord
from napari_confgrade.errors import ModelError
from napari_confgrade.wording import listed

_Loaded = tuple[Any, Colour | None, Colour | None]  # the network, and its mean and deviation
_NEVER_RUN = re.compile(r"(^|\.)(pooler\.|mask_token$|position_ids$|num_batches_tracked$)")
_CLASS_TOKENS = "cls_token", "class_embedding"
_GLASS = 0.87  # a pixel whose every channel is brighter counts as glass


def as_images(pixels: Tensor, side: int | None) -> Tensor:
    """Convert uint8 tiles (B, H, W, 3) to floats (B, 3, side, side) between 0 and 1."""
    # The permuted view is already laid out channels last, under which MPS has known faults.
    images = pixels.permute(0, 3, 1, 2).float() / 255
    images = images.contiguous() if images.device.type == "mps" else images
    if side and side != images.shape[-1]:
        return functional.interpolate(images, side, mode="bilinear", antialias=True)
    return images


def resized(pixels: np.ndarray, side: int) -> np.ndarray:
    """Convert a numpy array of uint8 tiles (B, H, W, 3) to 0–1 floats (B, 3, side, side)."""
    return as_images(torch.tensor(pixels), side).contiguous().numpy()


class Network(nn.Module):
    """An encoder's PyTorch network, from uint8 tiles (B, H, W, 3) to vectors (B, width)."""

    def __init__(self, folder: Path, record: EncoderRecord) -> None:
        super().__init__()
        try:
            self.from_timm = "architecture" in _read_json(folder / CONFIG)
            load = _load_timm if self.from_timm else _load_transformers
            self.backbone, mean, std = load(folder, record)
        except ModelError:
            raise
        except Exception as error:  # each library has its own ways to fail on a foreign file
            cause = str(error).strip().partition("\n")[0][:200].rstrip(".:")
            raise ModelError(
                f"The encoder in {folder} cannot be loaded ({cause}): "
                "copy it again, or choose another."
            ) from error
        self.assumes_colours = not ((record.mean or mean) and (record.std or std))
        self.mean: Colour = record.mean or mean or IMAGENET_MEAN
        self.std: Colour = record.std or std or IMAGENET_STD
        names = (name for name, _ in self.backbone.named_parameters())
        self.has_class_token = any(name.endswith(_CLASS_TOKENS) for name in names)
        if self.from_timm:
            self._ends_in_mean = getattr(self.backbone, "global_pool", None) != "token"
        else:
            is_convolutional = hasattr(self.backbone.config, "hidden_sizes")
            self._ends_in_mean = is_convolutional or not self.has_class_token
        self.pooling: Pooling = record.pooling or ("mean" if self._ends_in_mean else "cls")
        self.input_px = record.input_px
        self.layers = record.layers if self.pooling in ("stages", "texture") else None
        if self.layers and not self.from_timm:
            _drop_layers_after(self.backbone, max(self.layers))
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.vectors(as_images(pixels, self.input_px))

    def vectors(self, images: Tensor) -> Tensor:
        """Normalise and encode float images (B, 3, H, W) whose values lie between 0 and 1."""
        mean, std = images.new_tensor([self.mean, self.std])[..., None, None]
        standard = (images - mean) / std
        if self.pooling == "texture":
            parts = self._texture(standard, images)
        else:
            parts = self._stages(standard) if self.pooling == "stages" else self._pooled(standard)
        return torch.cat([part.float() for part in parts], dim=1)

    def _pooled(self, images: Tensor) -> list[Tensor]:
        if not self.from_timm:
            output = self.backbone(pixel_values=images).last_hidden_state
            prefix = 1 + getattr(self.backbone.config, "num_register_tokens", 0)
        elif self.pooling == "mean" and self._ends_in_mean:
            output, prefix = self.backbone(images), 0
        else:
            output, prefix = self.backbone.forward_features(images), self.backbone.num_prefix_tokens
        if self.pooling == "mean":
            axes = {2: None, 3: (1,), 4: (2, 3)}[output.ndim]  # pooled, tokens or a map
            return [output.float().mean(dim=axes) if axes else output]
        patches = [output[:, prefix:].float().mean(dim=1)] if self.pooling == "cls+mean" else []
        return [output[:, 0], *patches]

    def _stages(self, images: Tensor) -> list[Tensor]:
        """The features of several layers, each averaged over the tile. Early ones keep texture."""
        net = self.backbone
        if self.from_timm:
            indices = [layer - 1 for layer in self.layers] if self.layers else 3
            maps = net.forward_intermediates(
                images, indices=indices, stop_early=True, intermediates_only=True
            )
            return [stage.float().mean(dim=(2, 3)) for stage in maps]
        return [patches.mean(dim=1) for patches in self._inner_patches(images)]

    def _texture(self, standard: Tensor, images: Tensor) -> list[Tensor]:
        """The mean and standard deviation of the patch tokens at each depth, ignoring glass."""
        tissue = (images.amin(dim=1, keepdim=True) < _GLASS).float() + 1e-4
        weights = functional.avg_pool2d(tissue, self.backbone.config.patch_size).flatten(1)
        weights = (weights / weights.sum(dim=1, keepdim=True))[..., None]
        parts = []
        for patches in self._inner_patches(standard):
            mean = (patches * weights).sum(dim=1)
            parts += [mean, ((patches - mean[:, None]).square() * weights).sum(dim=1).sqrt()]
        return parts

    def _inner_patches(self, images: Tensor) -> list[Tensor]:
        net = self.backbone
        layers = net(pixel_values=images, output_hidden_states=True).hidden_states
        prefix = 1 + getattr(net.config, "num_register_tokens", 0)
        chosen = self.layers or [(len(layers) - 1) * quarters // 4 for quarters in (2, 3, 4)]
        return [net.layernorm(layers[n][:, prefix:]).float() for n in chosen]


def _drop_layers_after(backbone: Any, last: int) -> None:
    depth = getattr(backbone.config, "num_hidden_layers", 0)
    if last > depth:
        raise ModelError(f"The encoder has {depth} layers, and layer {last} was asked for.")
    stacks = (part for part in backbone.modules() if isinstance(part, nn.ModuleList))
    del next(stack for stack in stacks if len(stack) == depth)[last:]
    backbone.config.num_hidden_layers = last


@contextmanager
def _quietly(logging: ModuleType) -> Iterator[None]:
    """Silence transformers' load report and progress bar for the block."""
    verbosity, had_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _load_timm(folder: Path, record: EncoderRecord) -> _Loaded:
    import timm

    options = dict(record.timm_options)
    if "mlp_layer" in options:
        options["mlp_layer"] = getattr(timm.layers, str(options["mlp_layer"]))
    backbone = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **options)
    config = backbone.pretrained_cfg
    return backbone, config.get("mean"), config.get("std")


def _load_transformers(folder: Path, record: EncoderRecord) -> _Loaded:
    import transformers

    if _read_json(folder / CONFIG).get("model_type") not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"The encoder {record.name} needs code of its own, which is never run here: choose "
            "another, or extract its features with another tool and train on those.",
            code="encoder_needs_code",
        )
    with _quietly(transformers.logging):
        backbone, loading = transformers.AutoModel.from_pretrained(
            folder,
            trust_remote_code=False,
            local_files_only=True,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are named below
        )
    _check_complete(record.name, backbone, loading)
    backbone = getattr(backbone, "vision_model", backbone).float()
    config = _read_json(folder / PREPROCESSOR) if (folder / PREPROCESSOR).is_file() else {}
    if config.get("do_normalize") is False:
        return backbone, (0, 0, 0), (1, 1, 1)
    return backbone, config.get("image_mean"), config.get("image_std")


def _check_complete(name: str, backbone: Any, loading: dict[str, Any]) -> None:
    """Raise ModelError if weights are missing, misshapen or extra, which transformers allows."""
    parts, prefix = dict(backbone.named_children()), f"{backbone.base_model_prefix}."
    misshapen = [key if isinstance(key, str) else key[0] for key in loading["mismatched_keys"]]
    # A task's head lies outside the network's own parts, and is not needed.
    extra = [k for k in loading["unexpected_keys"] if k.removeprefix(prefix).split(".")[0] in parts]
    faults = []
    for fault, keys in (
        ("lacks", loading["missing_keys"]),
        ("has another shape for", misshapen),
        ("has no place for", extra),
    ):
        used = sorted(key for key in keys if not _NEVER_RUN.search(key))
        if used:
            faults.append(f"{fault} {listed(used, most=4)}")
    if faults:
        raise ModelError(
            f"The weights of the encoder {name} do not fit the network that its configuration "
            f"names, which {'; '.join(faults)}: choose another, or extract its features with its "
            "makers' code and train on those.",
            code="weights_misfit",
        )
