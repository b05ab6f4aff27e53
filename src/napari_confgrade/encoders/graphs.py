"""Running ONNX graphs on the CPU, in fp32 or int8. It needs no torch."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.encoders.description import Colour, NetworkInfo
from napari_confgrade.encoders.scores import log_probabilities
from napari_confgrade.errors import ConfgradeError, ModelError, cause_of
from napari_confgrade.files import cache_folder, write_atomically
from napari_confgrade.records import digest

# Part of the cache's key. Heads are trained on int8 vectors, so quantisation must not change.
GRAPHS_VERSION = 1


def onnxruntime() -> ModuleType:
    """Import onnxruntime with its telemetry turned off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_graph(graph: bytes) -> Any:
    """A single-threaded onnxruntime session for a graph. Several threads may share it."""
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime().InferenceSession(graph, options, ["CPUExecutionProvider"])


def run_graph(session: Any, images: np.ndarray) -> np.ndarray:
    """The graph's first output for each image, as the rows of an array.

    Images run one by one, as int8 scales span a batch and would make tiles affect each other.
    """
    given = session.get_inputs()[0]
    copies = given.shape[0] if isinstance(given.shape[0], int) else 1  # some fix their batch
    runs = (session.run(None, {given.name: image[None].repeat(copies, 0)}) for image in images)
    return np.stack([outputs[0].reshape(copies, -1)[0] for outputs in runs])


def as_planes(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 tiles (B, H, W, 3) to floats (B, 3, H, W) between 0 and 1."""
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)) / np.float32(255)


class Graph:
    """An encoder that onnxruntime runs, from uint8 tiles (B, H, W, 3) to vectors (B, width)."""

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Classifier(Graph):
    """An imported ONNX tile classifier as an encoder: vectors are class log-probabilities.

    `outputs` says whether the graph gives "logits" or "probabilities".
    """

    def __init__(
        self, graph: bytes, mean: Colour, std: Colour, input_px: int | None, outputs: str
    ) -> None:
        self._session, self._outputs = open_graph(graph), outputs
        self._mean, self._std = np.array([mean, std], np.float32)
        self._input_px = input_px

    def raw(self, pixels: np.ndarray) -> np.ndarray:
        """The classifier's own logits or probabilities for uint8 tiles (B, H, W, 3)."""
        if self._input_px:  # by Pillow, as torchvision's transforms do it
            size, bilinear = (self._input_px, self._input_px), Image.Resampling.BILINEAR
            pixels = np.array([Image.fromarray(tile).resize(size, bilinear) for tile in pixels])
        images = (pixels / np.float32(255) - self._mean) / self._std
        if self._session.get_inputs()[0].shape[-1] != 3:  # it takes the channels first
            images = images.transpose(0, 3, 1, 2)
        return run_graph(self._session, np.ascontiguousarray(images))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        raw, logits = self.raw(pixels).astype(np.float32), self._outputs == "logits"
        if raw.shape[1] == 1:  # the second class against the first
            raw = np.hstack([np.zeros_like(raw) if logits else 1 - raw, raw])
        return log_probabilities(probabilities(-raw) if logits else raw)


class GraphNetwork(Graph):
    """Runs a PyTorch encoder in onnxruntime, exporting it to ONNX unless that is cached on disk.

    `export(side)` makes the encoder's graph, and `export_resizer(side, size)` one to resize tiles.
    """

    def __init__(
        self,
        info: NetworkInfo,
        export: Callable[[int], bytes],
        export_resizer: Callable[[int, int], bytes],
        *,
        int8: bool,
    ) -> None:
        self._info, self._int8 = info, int8
        self._export, self._export_resizer = export, export_resizer
        self._sessions: dict[tuple[object, ...], Any] = {}
        self._lock = threading.Lock()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        side = pixels.shape[2]
        size = self._info.input_px or side
        if size == side:
            images = as_planes(pixels)
        elif side >= 2 * size:  # PyTorch then sums in an order that the graph does not repeat
            from napari_confgrade.encoders.network import resized

            images = resized(pixels, size)
        else:
            export = partial(self._export_resizer, side, size)
            resizer = self._session(("resize", side, size), export)
            images = run_graph(resizer, as_planes(pixels.swapaxes(1, 2))).reshape(-1, 3, size, size)
        encoder = self._session((self._info, size, self._int8), partial(self._export, size))
        return run_graph(encoder, images)

    def _session(self, key: tuple[object, ...], export: Callable[[], bytes]) -> Any:
        with self._lock:
            if key not in self._sessions:
                self._sessions[key] = self._open(digest(GRAPHS_VERSION, *key), export)
            return self._sessions[key]

    def _open(self, name: str, export: Callable[[], bytes]) -> Any:
        path = cache_folder() / "graphs" / f"{name}.onnx"
        with suppress(Exception):  # absent or damaged; onnxruntime's errors share no base class
            return open_graph(path.read_bytes())
        try:
            session = open_graph(graph := export())
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(
                f"The encoder {self._info.name} cannot be prepared for onnxruntime "
                f"({cause_of(error)}): update napari-confgrade, or use --exact meanwhile.",
                code="no_graph",
            ) from error
        with suppress(ConfgradeError):  # then it is made again next time
            write_atomically(path, graph)
        return session
