"""A frozen timm or transformers network, built from a folder. No code in the folder is run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_confgrade.encoders.description import Colour, Pooling
from napari_confgrade.encoders.hub import CONFIG, PREPROCESSOR
from napari_confgrade.encoders.registry import EncoderRecord
from napari_confgrade.errors import ModelError
from napari_confgrade.messages import Message

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Network(nn.Module):
    """Maps uint8 tiles (B, H, W, 3) to float32 vectors (B, width)."""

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
        self.mean: Colour = record.mean or mean
        self.std: Colour = record.std or std
        if self.from_timm:
            self._ends_in_mean = getattr(self.backbone, "global_pool", None) != "token"
        else:
            self._ends_in_mean = hasattr(self.backbone.config, "hidden_sizes")  # convolutional
        self.pooling: Pooling = record.pooling or ("mean" if self._ends_in_mean else "cls")
        self.input_px = record.input_px
        self.layers = record.layers if self.pooling == "stages" else None
        if self.layers and not self.from_timm:
            _drop_layers_after(self.backbone, max(self.layers))
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> Tensor:
        # The permuted view is already laid out channels last.
        images = pixels.permute(0, 3, 1, 2).float() / 255
        if self.input_px and self.input_px != images.shape[-1]:
            images = functional.interpolate(images, self.input_px, mode="bilinear", antialias=True)
        mean, std = images.new_tensor([self.mean, self.std])[..., None, None]
        images = (images - mean) / std
        return torch.cat([part.float() for part in self._pooled(images)], dim=1)

    def _pooled(self, images: Tensor) -> list[Tensor]:
        if self.pooling == "stages":
            return self._stages(images)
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
        """Means from several depths: texture, which grades turn on, fades towards the last."""
        net = self.backbone
        if self.from_timm:
            indices = [layer - 1 for layer in self.layers] if self.layers else 3
            maps = net.forward_intermediates(
                images, indices=indices, stop_early=True, intermediates_only=True
            )
            return [stage.float().mean(dim=(2, 3)) for stage in maps]
        layers = net(pixel_values=images, output_hidden_states=True).hidden_states
        prefix = 1 + getattr(net.config, "num_register_tokens", 0)
        chosen = self.layers or [(len(layers) - 1) * quarters // 4 for quarters in (2, 3, 4)]
        return [net.layernorm(layers[n][:, prefix:]).float().mean(dim=1) for n in chosen]


def _drop_layers_after(backbone: Any, last: int) -> None:
    depth = getattr(backbone.config, "num_hidden_layers", 0)
    if last > depth:
        raise ModelError(f"The encoder has {depth} layers, and layer {last} was asked for.")
    stacks = (part for part in backbone.modules() if isinstance(part, nn.ModuleList))
    del next(stack for stack in stacks if len(stack) == depth)[last:]
    backbone.config.num_hidden_layers = last


@contextmanager
def _quietly(logging: ModuleType) -> Iterator[None]:
    """Without transformers' load report and progress bar, whose settings are the caller's."""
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


def _load_timm(folder: Path, record: EncoderRecord) -> tuple[Any, Colour, Colour]:
    import timm

    options = dict(record.timm_options)
    if "mlp_layer" in options:
        options["mlp_layer"] = getattr(timm.layers, str(options["mlp_layer"]))
    backbone = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **options)
    config = backbone.pretrained_cfg
    return backbone, config.get("mean", IMAGENET_MEAN), config.get("std", IMAGENET_STD)


def _load_transformers(folder: Path, record: EncoderRecord) -> tuple[Any, Colour, Colour]:
    import transformers

    if _read_json(folder / CONFIG).get("model_type") not in transformers.CONFIG_MAPPING:
        message = Message(
            "encoder_needs_code",
            "The encoder {name} needs code of its own, which is never run here: choose another, "
            "or extract its features with another tool and train on those.",
            name=record.name,
        )
        raise ModelError(message)
    with _quietly(transformers.logging):
        backbone = transformers.AutoModel.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True, weights_only=True
        )
    config = _read_json(folder / PREPROCESSOR) if (folder / PREPROCESSOR).is_file() else {}
    return (
        getattr(backbone, "vision_model", backbone).float(),
        config.get("image_mean", IMAGENET_MEAN),
        config.get("image_std", IMAGENET_STD),
    )
