"""A frozen network, rewritten to do the same sums in fewer passes over memory."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval


def fuse(network: nn.Module, dtype: torch.dtype) -> None:
    """Fuse any timm ResNet's layers, and cast the weights that autocast would cast at each call."""
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    for module in list(network.modules()):
        parts: Any = module
        if type(module) is ResNet:
            if _can_fuse(parts.conv1, parts.bn1, parts.act1):
                parts.conv1 = _Convolution(parts.conv1, parts.bn1, dtype, relu=True)
                parts.bn1 = parts.act1 = nn.Identity()
                if repr(parts.maxpool) == repr(nn.MaxPool2d(3, 2, 1)):
                    parts.maxpool = _StemPool()
            for stage in parts.layer1, parts.layer2, parts.layer3, parts.layer4:
                for index, block in enumerate(stage):
                    if type(block) in (BasicBlock, Bottleneck) and _is_plain(block):
                        stage[index] = _Block(block, dtype)
    for module in network.modules():
        if type(module) in (nn.Conv2d, nn.Linear):
            module.to(dtype)


class _Convolution(nn.Module):
    """A convolution, its batch norm, a shortcut and a ReLU; on x86, all in one oneDNN kernel."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, dtype: torch.dtype, *, relu: bool):
        super().__init__()
        self.conv, self.relu = fuse_conv_bn_eval(conv, norm).to(dtype), relu
        self._one_kernel = self.conv.weight.is_cpu and _has_one_kernel(dtype)
        self._packed: dict[int, tuple[int, Tensor]] = {}  # by threads: the batch, the weights

    def forward(self, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        conv, kernels = self.conv, torch.ops.mkldnn
        maps = maps.to(conv.weight.dtype)
        if not self._one_kernel:
            maps = conv(maps) if shortcut is None else conv(maps).add_(shortcut)
            return maps.relu_() if self.relu else maps
        geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        # The kernel, and so the layout, depends on the threads and the size of the maps. Weights
        # in another layout are reordered at every call, which is slower than no fusion.
        threads = torch.get_num_threads()
        if threads not in self._packed or self._packed[threads][0] < len(maps):
            packed = kernels._reorder_convolution_weight(conv.weight, *geometry, maps.shape)
            self._packed[threads] = len(maps), packed
        layer = self._packed[threads][1], conv.bias, *geometry
        if shortcut is None:
            activation = "relu" if self.relu else "none"
            return kernels._convolution_pointwise(maps, *layer, activation, [], "")
        shortcut = shortcut.to(maps.dtype)
        return kernels._convolution_pointwise.binary(
            maps, shortcut, *layer, "add", None, "relu", [], None
        )


class _Block(nn.Module):
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        *inner, self.last = (
            _Convolution(conv, norm, dtype, relu=True) for conv, norm, _ in _layers(block)
        )
        self.inner, self.shortcut = nn.Sequential(*inner), block.downsample or nn.Identity()
        if block.downsample and len(block.downsample) == 2 and _can_fuse(*block.downsample):
            conv, norm = block.downsample
            self.shortcut = _Convolution(conv, norm, dtype, relu=False)

    def forward(self, maps: Tensor) -> Tensor:
        return self.last(self.inner(maps), self.shortcut(maps))


class _StemPool(nn.Module):
    """MaxPool2d(3, 2, 1), without the time that it spends on indices for a backward pass."""

    def forward(self, maps: Tensor) -> Tensor:
        if not maps.is_cpu or maps.shape[2] % 2 or maps.shape[3] % 2:
            return functional.max_pool2d(maps, 3, 2, 1)
        rows = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        rows[:, :, 1:].clamp_min_(maps[:, :, 1:-1:2])
        pooled = torch.maximum(rows[..., ::2], rows[..., 1::2])
        pooled[..., 1:].clamp_min_(rows[..., 1:-1:2])
        return pooled


def _layers(block: Any) -> list[Any]:
    numbers = "123" if hasattr(block, "conv3") else "12"
    return [[getattr(block, kind + n) for kind in ("conv", "bn", "act")] for n in numbers]


def _is_plain(block: Any) -> bool:
    extras = block.se is not None or not isinstance(block.aa, nn.Identity)
    return not extras and all(_can_fuse(*layer) for layer in _layers(block))


def _can_fuse(*layers: nn.Module) -> bool:
    return all(map(lambda a, b: type(a) is b, layers, (nn.Conv2d, nn.BatchNorm2d, nn.ReLU)))


def _has_one_kernel(dtype: torch.dtype) -> bool:
    """Whether the kernels that torch.compile uses are here. They are no public interface."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    one = torch.ones(1, 1, 1, 1, dtype=dtype)
    geometry = [0, 0], [1, 1], [1, 1], 1
    try:
        kernels = torch.ops.mkldnn
        layer = kernels._reorder_convolution_weight(one, *geometry, one.shape), None, *geometry
        first = kernels._convolution_pointwise(one, *layer, "relu", [], "")
        both = kernels._convolution_pointwise.binary(
            one, first, *layer, "add", None, "relu", [], None
        )
    except (AttributeError, RuntimeError):
        return False
    return both.item() == 2
