"""A frozen network, rewritten to do the same sums in fewer passes over memory."""

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

# Each of these batch norms follows its convolution directly in a timm ResNet.
_PAIRS = ("conv1", "bn1"), ("conv2", "bn2"), ("conv3", "bn3")


def fuse(network: nn.Module, dtype: torch.dtype) -> None:
    """Fold a timm ResNet's batch norms away, and cast what autocast would cast at each call."""
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    for module in list(network.modules()):
        if type(module) in (ResNet, BasicBlock, Bottleneck):
            for names in _PAIRS:
                _fold(module, *names)
            if isinstance(shortcut := getattr(module, "downsample", None), nn.Sequential):
                _fold(shortcut, str(len(shortcut) - 2), str(len(shortcut) - 1))
    for module in network.modules():
        if type(module) in (nn.Conv2d, nn.Linear):
            module.to(dtype)


def _fold(owner: nn.Module, first: str, second: str) -> None:
    conv, norm = getattr(owner, first, None), getattr(owner, second, None)
    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
        setattr(owner, first, fuse_conv_bn_eval(conv, norm))
        setattr(owner, second, nn.Identity())
