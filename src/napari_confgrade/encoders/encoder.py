"""An encoder: its identity, and its network once a tile needs it."""

import re
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_confgrade.encoders import hub
from napari_confgrade.encoders.network import Network
from napari_confgrade.encoders.registry import ENCODERS, EncoderRecord, known_encoder
from napari_confgrade.encoders.runtime import Runtime
from napari_confgrade.errors import ModelError
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.description import NetworkInfo, Pooling


class Encoder:
    """Turns tiles into vectors. `folder` holds its files; without one they are fetched."""

    def __init__(self, info: NetworkInfo, runtime: Runtime, folder: Path | None = None) -> None:
        self.info, self.runtime, self.folder = info, runtime, folder
        self._network: Network | None = None
        self._lock = threading.Lock()

    def load(self) -> Job[None]:
        """Fetch and build the network, unless that is done. Raises ModelError."""
        if self._network is not None:
            return
        info = self.info
        yield Progress("Loading the encoder")
        folder = self.folder or (yield from hub.fetch(str(info.repository), info.revision))
        with self._lock:
            if self._network is not None:
                return
            if hub.checksum(folder) != info.sha256:
                raise ModelError(
                    f"The weights in {folder} are not those that the model was trained with: "
                    "copy them again."
                )
            record = known_encoder(info.name) or EncoderRecord(info.name, info.repository)
            record = replace(record, pooling=info.pooling, mean=info.mean, std=info.std)
            self._network = Network(folder, record)
            self.runtime.place(self._network)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        assert self._network is not None, "load() comes first"
        return self.runtime.run(self._network, pixels)


def open_encoder(
    name: str, runtime: Runtime, *, tile_px: int, pooling: Pooling | None = None
) -> Job[Encoder]:
    """The encoder in a folder, or with a known, timm or Hugging Face name. Raises ModelError."""
    yield Progress("Loading the encoder")
    revision = None
    if (folder := Path(name).expanduser().resolve()).is_dir():
        record = known_encoder(folder.name) or EncoderRecord(folder.name, None)
        record = replace(record, repository=None)
    else:
        record = known_encoder(name) or _unlisted(name)
        folder = yield from hub.fetch(str(record.repository))
        revision = folder.name if re.fullmatch("[0-9a-f]{40}", folder.name) else None
    sha256 = hub.checksum(folder)
    network = Network(folder, replace(record, pooling=pooling or record.pooling))
    runtime.place(network)
    try:
        width = runtime.run(network, np.full((1, tile_px, tile_px, 3), 200, np.uint8)).shape[1]
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(
            f"The encoder {record.name} cannot turn {tile_px} px tiles into {network.pooling} "
            "vectors: choose another --tile-px, --pooling or --encoder."
        ) from error
    info = NetworkInfo(
        name=record.name,
        repository=record.repository,
        revision=revision,
        sha256=sha256,
        pooling=network.pooling,
        width=width,
        mean=network.mean,
        std=network.std,
    )
    encoder = Encoder(info, runtime, folder)
    encoder._network = network
    return encoder


def _unlisted(name: str) -> EncoderRecord:
    import timm

    name = name.removeprefix("hf-hub:")
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return EncoderRecord(name, name)
    try:
        repository = timm.models.get_pretrained_cfg(name).hf_hub_id
    except (AttributeError, RuntimeError):
        repository = None
    if not repository:
        raise ModelError(
            f"There is no encoder {name}: give a folder, a timm name, a Hugging Face name such "
            f"as owner/model, or one of {', '.join(record.name for record in ENCODERS)}."
        )
    return EncoderRecord(repository.removeprefix("timm/"), repository)
