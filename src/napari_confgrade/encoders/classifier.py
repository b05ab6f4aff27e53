"""An imported tile classifier as an encoder: a tile's vector is its classes' log-probabilities."""

import numpy as np
import torch
from PIL import Image
from scipy.special import log_softmax
from torch import Tensor, nn

from napari_confgrade.encoders.description import Colour
from napari_confgrade.encoders.graphs import open_graph, run_graph
from napari_confgrade.encoders.scores import log_probabilities


class Classifier(nn.Module):
    """`outputs` is "logits" or "probabilities". Tiles are resized to `input_px`, if it is given."""

    def __init__(
        self, graph: bytes, mean: Colour, std: Colour, input_px: int | None, outputs: str
    ) -> None:
        super().__init__()
        self.session, self.outputs = open_graph(graph), outputs
        self._mean, self._std = np.array([mean, std], np.float32)
        self._input_px = input_px

    @property
    def channels_last(self) -> bool:
        return list(self.session.get_inputs()[0].shape[-1:]) == [3]

    def raw(self, pixels: np.ndarray) -> np.ndarray:
        """The network's own numbers for uint8 tiles (B, H, W, 3)."""
        if side := self._input_px:  # by Pillow, as torchvision's transforms do it
            bilinear = Image.Resampling.BILINEAR
            pixels = np.array([Image.fromarray(t).resize((side, side), bilinear) for t in pixels])
        images = (pixels / np.float32(255) - self._mean) / self._std
        images = images if self.channels_last else images.transpose(0, 3, 1, 2)
        return run_graph(self.session, np.ascontiguousarray(images))

    def forward(self, pixels: Tensor) -> Tensor:
        raw, logits = self.raw(pixels.numpy()).astype(np.float32), self.outputs == "logits"
        if raw.shape[1] == 1:  # the second class against the first
            raw = np.hstack([np.zeros_like(raw) if logits else 1 - raw, raw])
        return torch.from_numpy(
            log_probabilities(np.exp(log_softmax(raw, axis=1)) if logits else raw)
        )
