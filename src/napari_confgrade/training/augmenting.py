"""Random changes to a batch of images, made on the device that trains on them.

Pixels are (B, H, W, 3) from 0 to 255. Each image comes with its own row of random `amounts` from
−1 to 1, so it is changed alike in any batch and any process.
"""

import torch
from skimage.color import hed_from_rgb, rgb_from_hed
from torch import Tensor
from torch.nn import functional

SHIFT_AMOUNTS, VIEW_AMOUNTS = 3, 16  # in an image's row, for each of the two functions
_MAX_SHIFT, _MAX_ZOOM = 0.1, 1.15
_TO_YIQ = [[0.299, 0.596, 0.211], [0.587, -0.274, -0.523], [0.114, -0.322, 0.312]]


def shift_and_scale(pixels: Tensor, amounts: Tensor) -> Tensor:
    """Each image moved by up to a tenth of its side, and zoomed in or out a little."""
    side, centre = _MAX_ZOOM ** amounts[:, :1], 2 * _MAX_SHIFT * amounts[:, 1:]
    return _resample(pixels, torch.diag_embed(side.expand(-1, 2)), centre, pixels.shape[1])


def contrastive_view(pixels: Tensor, amounts: Tensor, size: int) -> Tensor:
    """A crop of half the tile's side or more at `size` px: turned, flipped and recoloured."""
    side, place, flips, swap, stain, colour = amounts.split([1, 2, 2, 1, 6, 4], dim=1)
    side = 0.75 + 0.25 * side
    # Two flips and a swap of the axes give all eight quarter turns and mirror images.
    axes = torch.diag_embed(torch.where(flips > 0, side, -side))
    axes = torch.where(swap[..., None] > 0, axes.flip(1), axes)
    crop = _resample(pixels, axes, (1 - side) * place, size)
    return _jitter(_restain(crop, stain), colour)


def _resample(pixels: Tensor, axes: Tensor, centre: Tensor, size: int) -> Tensor:
    transform = torch.cat([axes, centre[..., None]], dim=2)
    grid = functional.affine_grid(transform, [len(pixels), 3, size, size], align_corners=False)
    images = pixels.permute(0, 3, 1, 2).float()
    moved = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return moved.permute(0, 2, 3, 1).contiguous()


def _restain(pixels: Tensor, amounts: Tensor) -> Tensor:
    """More or less of each stain, after Tellez et al. 2018."""
    gain, offset = amounts[:, None, None].chunk(2, dim=-1)
    stains = -torch.log((pixels + 1) / 256) @ pixels.new_tensor(hed_from_rgb)
    density = (stains * (1 + 0.15 * gain) + 0.05 * offset) @ pixels.new_tensor(rgb_from_hed)
    return (256 * torch.exp(-density) - 1).clamp(0, 255)


def _jitter(pixels: Tensor, amounts: Tensor) -> Tensor:
    brightness, contrast, saturation, hue = 0.3 * amounts.T[..., None, None]
    to_yiq = pixels.new_tensor(_TO_YIQ)
    light, i, q = (pixels @ to_yiq).unbind(dim=-1)
    mean = light.mean(dim=(1, 2), keepdim=True)
    light = (mean + (1 + contrast) * (light - mean)) * (1 + brightness)
    cos, sin = (1 + saturation) * hue.cos(), (1 + saturation) * hue.sin()
    changed = torch.stack([light, cos * i - sin * q, sin * i + cos * q], dim=-1)
    return (changed @ to_yiq.inverse()).clamp(0, 255)
