"""Exporting PyTorch networks as ONNX graphs, in fp32 or int8."""

import io
import logging
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_confgrade.encoders.graphs import as_planes, onnxruntime
from napari_confgrade.encoders.network import Network
from napari_confgrade.encoders.views import stained_noise

_INPUT = "images"
_CALIBRATION_TILES = 8
_BAND_PX = 48  # of a tile, for each product that resizes it
_FLOAT_SHARE = 0.2  # the first convolutions stay in fp32, as they cause half the rounding error
_CONVOLUTIONAL = "Conv", "Relu", "Add", "MaxPool"
_EXPORTING = threading.Lock()  # torch's exporter keeps global state


def graph_of(network: Network, side: int, *, int8: bool) -> bytes:
    """Export an encoder to ONNX for `side` px images. Bump GRAPHS_VERSION if its output changes."""
    graph = export(network, side, network.vectors)
    return _quantised(graph, side) if int8 else graph


def resizing_graph(side: int, size: int) -> bytes:
    """An ONNX graph that resizes a transposed image from `side` to `size` px, as PyTorch does.

    ONNX's own Resize rounds differently, which can change an int8 vector. Multiplying by bands of
    PyTorch's weights matches it bit for bit, as long as `side` is under twice `size`.
    """
    identity = torch.eye(side)[None, None]
    weights = functional.interpolate(identity, (size, side), mode="bilinear", antialias=True)[0, 0]
    bands = []
    for band in weights.tensor_split(-(-side // _BAND_PX)):
        used = band.any(dim=0).nonzero()
        rows = slice(int(used.min()), int(used.max()) + 1)
        bands.append((rows, band[:, rows].contiguous()))

    def resize_rows(images: Tensor) -> Tensor:
        return torch.cat([band @ images[:, :, rows] for rows, band in bands], dim=2)

    return export(
        nn.Identity(), side, lambda turned: resize_rows(resize_rows(turned).transpose(2, 3))
    )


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


def _quantised(graph: bytes, side: int) -> bytes:
    """Quantise an ONNX graph to int8. Weights get 7 bits, so that AVX2 CPUs do not overflow."""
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
        self._images = iter(as_planes(stained_noise(_CALIBRATION_TILES, side)))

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
