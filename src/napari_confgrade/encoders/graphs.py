"""Exporting networks as ONNX graphs, and running those on the CPU in fp32 or int8."""

import io
import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import log_softmax
from torch import Tensor, nn

from napari_confgrade.encoders.description import Colour, NetworkInfo
from napari_confgrade.encoders.network import Network, as_images
from napari_confgrade.encoders.scores import log_probabilities
from napari_confgrade.encoders.views import stained_noise
from napari_confgrade.errors import ConfgradeError, ModelError, cause_of
from napari_confgrade.files import cache_folder, write_atomically
from napari_confgrade.records import digest

# Part of the cache's key. Heads are trained on int8 vectors, so quantisation must not change.
_GRAPHS_VERSION = 1
_INPUT = "images"
_CALIBRATION_TILES = 8
_FLOAT_SHARE = 0.2  # of the convolutions stay in floats: the first cause half the rounding error
_CONVOLUTIONAL = "Conv", "Relu", "Add", "MaxPool"
_EXPORTING = threading.Lock()  # torch's exporter keeps global state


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


def export(network: nn.Module, side: int, call: Callable[[Tensor], Tensor] | None = None) -> bytes:
    """The network as an ONNX graph for one image (1, 3, side, side).

    `call` takes the place of its `forward`, unless the network is TorchScript.
    """
    scripted = isinstance(network, torch.jit.ScriptModule)
    module = _Calling(network, call) if call and not scripted else network
    example = (torch.zeros(1, 3, side, side),)
    graph: Any = io.BytesIO()
    with _EXPORTING, warnings.catch_warnings(action="ignore"), _without_logging():
        try:
            # The older exporter takes TorchScript too, and disturbs no other thread's modules.
            torch.onnx.export(
                module, example, graph, input_names=[_INPUT], opset_version=17, dynamo=False
            )
            return graph.getvalue()
        except Exception:  # PyTorch is removing it
            if scripted:
                raise
        made = torch.onnx.export(module, example, input_names=[_INPUT], dynamo=True, verbose=False)
        assert made
        return made.model_proto.SerializeToString()


class _Calling(nn.Module):
    def __init__(self, network: nn.Module, call: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self._call = network, call
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self._call(images)


class Classifier(nn.Module):
    """An imported ONNX tile classifier as an encoder: vectors are class log-probabilities.

    `outputs` says whether the graph gives "logits" or "probabilities".
    """

    def __init__(
        self, graph: bytes, mean: Colour, std: Colour, input_px: int | None, outputs: str
    ) -> None:
        super().__init__()
        self._session, self._outputs = open_graph(graph), outputs
        self._mean, self._std = np.array([mean, std], np.float32)
        self._input_px = input_px

    def raw(self, pixels: np.ndarray) -> np.ndarray:
        """The graph's unconverted outputs for uint8 tiles (B, H, W, 3)."""
        if self._input_px:  # by Pillow, as torchvision's transforms do it
            size, bilinear = (self._input_px, self._input_px), Image.Resampling.BILINEAR
            pixels = np.array([Image.fromarray(tile).resize(size, bilinear) for tile in pixels])
        images = (pixels / np.float32(255) - self._mean) / self._std
        if self._session.get_inputs()[0].shape[-1] != 3:  # it takes the channels first
            images = images.transpose(0, 3, 1, 2)
        return run_graph(self._session, np.ascontiguousarray(images))

    def forward(self, pixels: Tensor) -> Tensor:
        raw, logits = self.raw(pixels.numpy()).astype(np.float32), self._outputs == "logits"
        if raw.shape[1] == 1:  # the second class against the first
            raw = np.hstack([np.zeros_like(raw) if logits else 1 - raw, raw])
        probabilities = np.exp(log_softmax(raw, axis=1)) if logits else raw
        return torch.from_numpy(log_probabilities(probabilities))


class GraphNetwork(nn.Module):
    """Runs an encoder in onnxruntime. `build` is called only if no exported graph is cached."""

    def __init__(self, info: NetworkInfo, build: Callable[[], Network], *, int8: bool) -> None:
        super().__init__()
        self._info, self._build, self._int8 = info, build, int8
        self._sessions: dict[int, Any] = {}
        self._lock = threading.Lock()

    def forward(self, pixels: Tensor) -> Tensor:
        images = as_images(pixels, self._info.input_px).contiguous().numpy()
        side = images.shape[-1]
        with self._lock:
            if side not in self._sessions:
                self._sessions[side] = self._open(side)
        return torch.from_numpy(run_graph(self._sessions[side], images))

    def _open(self, side: int) -> Any:
        key = digest(_GRAPHS_VERSION, self._info, side, self._int8)
        path = cache_folder() / "graphs" / f"{key}.onnx"
        with suppress(Exception):  # absent or damaged; onnxruntime's errors share no base class
            return open_graph(path.read_bytes())
        with torch.inference_mode(False):
            network = self._build()
        try:
            with torch.inference_mode(False):
                graph = export(network, side, network.vectors)
            graph = _quantised(graph, side) if self._int8 else graph
            session = open_graph(graph)
        except Exception as error:
            raise ModelError(
                f"The encoder {self._info.name} cannot be prepared for onnxruntime "
                f"({cause_of(error)}): update napari-confgrade, or use --exact meanwhile.",
                code="no_graph",
            ) from error
        with suppress(ConfgradeError):  # then it is made again next time
            write_atomically(path, graph)
        return session


def _quantised(graph: bytes, side: int) -> bytes:
    """The graph in int8. Weights get 7 bits, which cannot overflow AVX2, so all CPUs agree."""
    import onnx

    onnxruntime()
    from onnxruntime import quantization

    model, kinds = onnx.load_from_string(graph), quantization.QuantType
    weights = {"weight_type": kinds.QInt8, "per_channel": True, "reduce_range": True}
    nodes = list(model.graph.node)
    convolutions = [place for place, node in enumerate(nodes) if node.op_type == "Conv"]
    with tempfile.TemporaryDirectory() as folder, _without_logging():
        out = Path(folder) / "int8.onnx"
        if len(convolutions) <= 1:  # a transformer, whose ranges vary too much to be fixed
            quantization.quantize_dynamic(model, out, op_types_to_quantize=["MatMul"], **weights)
        else:
            first = convolutions[int(np.ceil(_FLOAT_SHARE * len(convolutions)))]
            quantization.quantize_static(
                *(model, out, _Calibration(side)),
                activation_type=kinds.QUInt8,
                op_types_to_quantize=_CONVOLUTIONAL,
                nodes_to_exclude=[node.name for node in nodes[:first]],
                **weights,
            )
        return out.read_bytes()


class _Calibration:
    """Feeds the quantiser synthetic tiles, from which it sets each layer's int8 range."""

    def __init__(self, side: int) -> None:
        tiles = torch.from_numpy(stained_noise(_CALIBRATION_TILES, side))
        self._images = iter(as_images(tiles, None).contiguous().numpy())

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({_INPUT: image[None]} for image in self._images), None)


@contextmanager
def _without_logging() -> Iterator[None]:
    """Silence the warnings that the exporter and the quantiser log for developers."""
    level = logging.root.manager.disable
    handlers = logging.root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
        logging.root.handlers[:] = handlers
