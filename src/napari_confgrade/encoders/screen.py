"""Screens: fast approximations of an encoder, for a first pass over a slide's tiles."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from napari_confgrade.encoders.description import NetworkInfo
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.records import changed, digest
from napari_confgrade.slides.tiling import Tiling

SCREENS = Path(__file__).with_name("screens")
_INPUT_PX, _LAYERS = 70, (2, 3, 5)


@dataclass(frozen=True, eq=False)
class Screen:
    """Estimates an encoder's vectors from its first layers, run on tiles at a low resolution.

    `encoder` and `tiling` give the cheap vectors. `arrays` hold a linear map of low rank from
    those to the full vectors: (cheap − centre) @ reduce @ expand + mean.
    """

    encoder: Encoder
    tiling: Tiling
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, encoder: Encoder, tiling: Tiling, arrays: dict[str, np.ndarray]) -> Self:
        """Build the screen for a full encoder and tiling, from the `arrays` of its linear map."""
        info = changed(encoder.info, input_px=_INPUT_PX, layers=_LAYERS)
        coarse = changed(tiling, size_px=_INPUT_PX, mpp=tiling.size_um / _INPUT_PX)
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        return cls(Encoder(info, encoder.runtime, encoder.folder), coarse, arrays)

    def estimate(self, cheap: np.ndarray) -> np.ndarray:
        """Predict the full encoder's vectors from the screen's cheap ones, by the linear map."""
        codes = (cheap - self.arrays["centre"]) @ self.arrays["reduce"]
        return codes @ self.arrays["expand"] + self.arrays["mean"]


def screen_file(encoder: NetworkInfo, tiling: Tiling) -> Path:
    """The path of the bundled screen for exactly this encoder and tile size. It may not exist."""
    return SCREENS / f"{digest(encoder, tiling.size_px, tiling.mpp)[:16]}.safetensors"


def screen_for(encoder: Encoder, tiling: Tiling) -> Screen | None:
    """Load the encoder's bundled screen. None if it has none, or does not run in int8."""
    path = screen_file(encoder.info, tiling)
    if encoder.runtime.precision != "int8" or not path.is_file():
        return None
    return Screen.of(encoder, tiling, safetensors.numpy.load_file(path))
