"""The Encoder, which turns tiles into feature vectors, and opening one by name."""

import re
import threading
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_confgrade.encoders import hub, registry
from napari_confgrade.encoders.description import CLASSIFYING, NetworkInfo, Pooling
from napari_confgrade.encoders.graphs import Classifier, Graph, GraphNetwork
from napari_confgrade.encoders.registry import EncoderRecord, known_encoder, runs_as_graph
from napari_confgrade.encoders.runtime import Runtime, choose_runtime
from napari_confgrade.errors import ModelError
from napari_confgrade.progress import Job, Notice, Progress, finish
from napari_confgrade.wording import option

if TYPE_CHECKING:
    from torch.nn import Module


class Encoder:
    """Turns tiles into feature vectors. Its network is loaded at first use.

    `folder` holds its files. Without one, they come from Hugging Face or the cache.
    """

    def __init__(self, info: NetworkInfo, runtime: Runtime, folder: Path | None = None) -> None:
        self.info, self.runtime, self.folder = info, _runtime_for(runtime, info), folder
        self._network: Module | Graph | None = None
        self._lock = threading.Lock()

    def load(self) -> Job[None]:
        """Fetch, verify and build the network, unless it is loaded. Raises ModelError."""
        if self._network is not None:
            return
        info = self.info
        record = registry.record_of(info)  # a missing plugin fails before any download
        yield from _announce(self.runtime)
        folder = self.folder or (yield from hub.fetch(str(info.repository), info.revision))
        with self._lock:
            if self._network is None:
                self._network = self._build(folder, record)

    def _build(self, folder: Path, record: EncoderRecord) -> "Module | Graph":
        info, runtime = self.info, self.runtime
        int8 = runtime.precision == "int8"
        is_exported = info.pooling not in CLASSIFYING and (int8 or _uses_fp32_graph(runtime, info))
        if is_exported:  # a cached graph spares reading the weights
            export = partial(_export, folder, info, int8)
            return GraphNetwork(info, export, _export_resizer, int8=int8)
        _verify(folder, info)
        if info.pooling in CLASSIFYING:
            graph = (folder / hub.GRAPH).read_bytes()
            return Classifier(graph, info.mean, info.std, info.input_px, info.pooling)
        from napari_confgrade.encoders.network import Network

        return runtime.tune(Network(folder, record))

    def prepare(self, side: int) -> Job[None]:
        """Load the network, and any ONNX graph for tiles of `side` px, ahead of the first batch."""
        yield from self.load()
        if isinstance(self._network, Graph):
            self._network(np.zeros((1, side, side, 3), np.uint8))

    def __call__(self, pixels: np.ndarray, size: int | None = None) -> np.ndarray:
        """Vectors (B, width) for uint8 tiles (B, H, W, 3), resized to `size` if it is given."""
        finish(self.load())
        assert self._network is not None
        return self.runtime.run(self._network, pixels, size)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the description: another process loads the network for its own device."""
        own = None if self.info.repository else self.folder
        return _shared, (self.info, own, self.runtime.asked_for, self.runtime.precision == "exact")


def _verify(folder: Path, info: NetworkInfo) -> None:
    if hub.checksum(folder) != info.sha256:
        raise ModelError(
            f"The weights in {folder} are not those that the model was trained with: "
            "copy them again."
        )


def _export(folder: Path, info: NetworkInfo, int8: bool, side: int) -> bytes:
    from napari_confgrade.encoders.exporting import graph_of
    from napari_confgrade.encoders.network import Network

    _verify(folder, info)
    return graph_of(Network(folder, registry.record_of(info)), side, int8=int8)


def _export_resizer(side: int, size: int) -> bytes:
    from napari_confgrade.encoders.exporting import resizing_graph

    return resizing_graph(side, size)


def _announce(runtime: Runtime) -> Job[None]:
    yield Progress("Loading the encoder")
    if runtime.note:
        yield Notice(runtime.note, code="on_cpu")


def _runtime_for(runtime: Runtime, info: NetworkInfo) -> Runtime:
    """The runtime that this encoder needs: onnxruntime's if it runs as a graph, else as given."""
    if info.pooling in CLASSIFYING:
        return runtime.for_graphs("exact" if runtime.precision == "exact" else "fp32")
    if info.int8 and runtime.takes_graphs:
        return runtime.for_graphs("int8")
    return runtime.for_graphs("fp32") if _uses_fp32_graph(runtime, info) else runtime


def _uses_fp32_graph(runtime: Runtime, info: NetworkInfo) -> bool:
    """Whether to use onnxruntime in fp32: for a suitable encoder, on a CPU that would use fp32."""
    return runtime.takes_graphs and runtime.precision == "fp32" and runs_as_graph(info.name)


@lru_cache(maxsize=1)
def _shared(info: NetworkInfo, folder: Path | None, device: str | None, exact: bool) -> Encoder:
    return Encoder(info, choose_runtime(device, exact=exact, encoder=info), folder)


def open_encoder(
    name: str, runtime: Runtime, *, tile_px: int, pooling: Pooling | None = None, int8: bool = False
) -> Job[Encoder]:
    """Load an encoder by its folder, or its registry, timm or Hugging Face name.

    With `int8`, it runs quantised on a CPU if the registry allows that. Raises ModelError.
    """
    yield from _announce(runtime)
    from napari_confgrade.encoders.network import Network

    folder, revision = Path(name).expanduser().resolve(), None
    if folder.is_dir():
        record = known_encoder(folder.name) or EncoderRecord(folder.name, None)
        record = replace(record, repository=None)
    else:
        record = registry.find_encoder(name)
        folder = yield from hub.fetch(str(record.repository))
        revision = folder.name if re.fullmatch("[0-9a-f]{40}", folder.name) else None
    sha256 = hub.checksum(folder)
    network = Network(folder, replace(record, pooling=pooling or record.pooling))
    if "cls" in network.pooling and not network.has_class_token:  # it would see one corner
        said = f"The encoder {record.name} has no class token: set --pooling to mean or stages."
        raise ModelError(said, code="encoder_misfit")
    if network.assumes_colours:
        yield Notice(
            f"The encoder {record.name} does not state the mean and deviation of its colours, so "
            f"ImageNet's are used: if it learned with others, put its {hub.PREPROCESSOR} into "
            f"{folder} and start again.",
            code="colours_assumed",
        )
    runtime.tune(network)
    try:
        width = runtime.run(network, np.full((1, tile_px, tile_px, 3), 200, np.uint8)).shape[1]
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(
            f"The encoder {record.name} cannot turn {tile_px} px tiles into {network.pooling} "
            f"vectors: choose another --tile-px or {option('pooling' if pooling else 'encoder')}.",
            code="encoder_misfit",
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
        input_px=network.input_px,
        layers=network.layers,
        int8=True if int8 and runs_as_graph(record.name) and runtime.takes_graphs else None,
    )
    encoder = Encoder(info, runtime, folder)
    if encoder.runtime is runtime:
        encoder._network = network
    return encoder
