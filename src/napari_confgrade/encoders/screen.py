"""A screen: a far cheaper run of an encoder, from which the encoder's vectors are estimated."""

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
        """The screen for a full encoder and its tiling, with this map."""
        info = changed(encoder.info, input_px=_INPUT_PX, layers=_LAYERS)
        coarse = changed(tiling, size_px=_INPUT_PX, mpp=tiling.size_um / _INPUT_PX)
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        return cls(Encoder(info, encoder.runtime, encoder.folder), coarse, arrays)

    def estimate(self, cheap: np.ndarray) -> np.ndarray:
        """The full encoder's vectors, as well as these cheap vectors predict them."""
        codes = (cheap - self.arrays["centre"]) @ self.arrays["reduce"]
        return codes @ self.arrays["expand"] + self.arrays["mean"]


def screen_file(encoder: NetworkInfo, tiling: Tiling) -> Path:
    """Where the package keeps the screen that was fitted to exactly this encoder and tile size."""
    return SCREENS / f"{digest(encoder, tiling.size_px, tiling.mpp)[:16]}.safetensors"


def screen_for(encoder: Encoder, tiling: Tiling) -> Screen | None:
    """The encoder's screen. None if it has none, or runs on a GPU or in floats."""
    path = screen_file(encoder.info, tiling)
    if encoder.runtime.precision != "int8" or not path.is_file():
        return None
    return Screen.of(encoder, tiling, safetensors.numpy.load_file(path))
