"""The part of a Runtime that needs PyTorch: optimising a network, and running one batch."""

from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from threading import Lock
from typing import Literal

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from napari_confgrade.encoders.devices import Device
from napari_confgrade.slides.tiling import resizing_weights

AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
_MPS = Lock()  # its command buffer is not safe from several threads


def run_batch(
    network: nn.Module, pixels: np.ndarray, size: int | None, device: Device, precision: str
) -> np.ndarray:
    """The network's vectors for uint8 tiles, which are first resized to `size` px if given."""
    with torch.inference_mode(), _MPS if device.type == "mps" else nullcontext():
        tiles = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
        if device.type == "cuda":
            tiles = tiles.pin_memory()
        tiles = tiles.to(device, non_blocking=device.type == "cuda")
        if size and size != tiles.shape[1]:
            weights = _resizer(tiles.shape[1], size, device)
            tiles = torch.einsum("yi,bijc,xj->byxc", weights, tiles.float(), weights)
            tiles = tiles.round().clamp(0, 255).byte().contiguous()
        with _arithmetic(device, precision):
            vectors = network(tiles)
        return (vectors if precision == "exact" else vectors.half()).cpu().numpy()


def _arithmetic(device: Device, precision: str) -> AbstractContextManager[object]:
    if dtype := AUTOCAST.get(precision):
        return torch.autocast(device.type, dtype)
    if device.type == "cuda":  # where fp32 convolutions would round to 10 bits
        return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    return nullcontext()


def fuse(network: nn.Module, precision: str) -> None:
    """Fold a timm ResNet's batch norms into its convolutions, and cast weights to `precision`."""
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    for module in list(network.modules()):
        if type(module) in (ResNet, BasicBlock, Bottleneck):
            for number in "123":  # each of these batch norms directly follows its convolution
                _fold(module, f"conv{number}", f"bn{number}")
            shortcut = getattr(module, "downsample", None)
            if isinstance(shortcut, nn.Sequential):
                _fold(shortcut, str(len(shortcut) - 2), str(len(shortcut) - 1))
    for module in network.modules():
        if type(module) in (nn.Conv2d, nn.Linear):
            module.to(AUTOCAST.get(precision, torch.float32))


def _fold(owner: nn.Module, first: str, second: str) -> None:
    conv, norm = getattr(owner, first, None), getattr(owner, second, None)
    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
        setattr(owner, first, fuse_conv_bn_eval(conv, norm))
        setattr(owner, second, nn.Identity())


@lru_cache(maxsize=4)
def _resizer(side: int, size: int, device: Device) -> torch.Tensor:
    return torch.tensor(resizing_weights(side, size), device=device)


def fastest_floats(device: Device) -> Literal["fp32", "bf16", "fp16"]:
    """The fastest floating-point precision that is safe on a device: bf16, fp16 or fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    return "bf16" if device.type == "cpu" and _cpu_has_bf16() else "fp32"


def _cpu_has_bf16() -> bool:
    # Without these instructions bf16 is emulated, and several times slower than fp32.
    features: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
