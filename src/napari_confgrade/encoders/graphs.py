"""Networks as ONNX graphs, which onnxruntime runs on the CPU in floats or in 8-bit integers."""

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
from torch import Tensor, nn

from napari_confgrade.encoders.description import NetworkInfo
from napari_confgrade.encoders.network import Network, as_images
from napari_confgrade.encoders.views import stained_noise
from napari_confgrade.errors import ConfgradeError, ModelError, cause_of
from napari_confgrade.files import cache_folder, write_atomically
from napari_confgrade.records import digest

# Part of the cache's key. Heads are trained on these integers, so their recipe must not change.
_GRAPHS_VERSION = 1
_INPUT = "images"
_CALIBRATION_TILES = 8
_FLOAT_SHARE = 0.2  # of the convolutions: the first ones cause half the rounding error
_CONVOLUTIONAL = "Conv", "Relu", "Add", "MaxPool"
_EXPORTING = threading.Lock()  # torch's exporter keeps global state


def onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_graph(graph: bytes) -> Any:
    """A session of one thread, which several streams may share. From bytes, it reads no file."""
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime().InferenceSession(graph, options, ["CPUExecutionProvider"])


def run_graph(session: Any, images: np.ndarray) -> np.ndarray:
    """A tile at a time: integer scales span a batch, and no tile may depend on its neighbours."""
    given = session.get_inputs()[0]
    copies = given.shape[0] if isinstance(given.shape[0], int) else 1  # some fix their batch
    runs = (session.run(None, {given.name: image[None].repeat(copies, 0)}) for image in images)
    return np.stack([outputs[0].reshape(copies, -1)[0] for outputs in runs])


def export(network: nn.Module, side: int) -> bytes:
    """The graph for one image (1, 3, side, side)."""
    example = (torch.zeros(1, 3, side, side),)
    graph: Any = io.BytesIO()
    with _EXPORTING, warnings.catch_warnings(action="ignore"), _without_advice():
        try:
            # The older exporter takes TorchScript too, and disturbs no other thread's modules.
            torch.onnx.export(
                network, example, graph, input_names=[_INPUT], opset_version=17, dynamo=False
            )
            return graph.getvalue()
        except Exception:  # PyTorch is removing it
            if isinstance(network, torch.jit.ScriptModule):
                raise
        made = torch.onnx.export(network, example, input_names=[_INPUT], dynamo=True, verbose=False)
        assert made
        return made.model_proto.SerializeToString()


class GraphNetwork(nn.Module):
    """Stands in for the Network that `build` gives. Its graph is made once, and then cached."""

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
            network = _OnImages(self._build())
        try:
            with torch.inference_mode(False):
                graph = export(network, side)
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


class _OnImages(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.network.vectors(images)


def _quantised(graph: bytes, side: int) -> bytes:
    """Weights of 7 bits cannot saturate AVX2's sums, so every processor gives the same result."""
    import onnx

    onnxruntime()
    from onnxruntime import quantization

    model, kinds = onnx.load_from_string(graph), quantization.QuantType
    weights = {"weight_type": kinds.QInt8, "per_channel": True, "reduce_range": True}
    nodes = list(model.graph.node)
    convolutions = [place for place, node in enumerate(nodes) if node.op_type == "Conv"]
    with tempfile.TemporaryDirectory() as folder, _without_advice():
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
    """Synthetic tiles set the ranges as well as real ones did, and every machine has them."""

    def __init__(self, side: int) -> None:
        tiles = torch.from_numpy(stained_noise(_CALIBRATION_TILES, side))
        self._images = iter(as_images(tiles, None).contiguous().numpy())

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({_INPUT: image[None]} for image in self._images), None)


@contextmanager
def _without_advice() -> Iterator[None]:
    """The exporter and the quantiser log advice for developers, through the root logger."""
    level = logging.root.manager.disable
    handlers = logging.root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
        logging.root.handlers[:] = handlers
