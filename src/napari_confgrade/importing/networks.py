"""Converting a classifier to an ONNX graph, so that a shared model holds no runnable code."""

import copy
import re
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from napari_confgrade.encoders.exporting import export
from napari_confgrade.encoders.graphs import Classifier, open_graph, run_graph
from napari_confgrade.encoders.scores import are_probabilities
from napari_confgrade.encoders.views import stained_noise
from napari_confgrade.errors import ModelError, cause_of
from napari_confgrade.importing.preprocessing import OutputKind
from napari_confgrade.progress import Job, Notice
from napari_confgrade.wording import quoted

MAX_BYTES = 2_000_000_000  # what one ONNX file can hold
_TRIAL_TILES = 6
_TOLERANCE = 1e-3
_FLOATS = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE


def open_network(path: Path) -> Job[nn.Module | bytes]:
    """Load a TorchScript file as a module, or an ONNX file as bytes. Raises ModelError."""
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"{path.name} is over 2 GB: extract features with it, and train on those.")
    try:
        if not _is_torchscript(path):
            model = onnx.load(path, format="protobuf")
            yield from _keep_scores(model.graph)
            graph = model.SerializeToString()
            open_graph(graph)
            return graph
        yield Notice(
            f"{path.name} is TorchScript, which is a program. It is run now, because you named "
            "it. The new model holds only an ONNX copy of the network, and runs no program.",
            code="torchscript",
        )
        with warnings.catch_warnings(action="ignore"):
            from torch.jit._serialization import load  # torch.jit.load, until PyTorch hid it

            return load(path, map_location="cpu")
    except Exception as error:  # each library has its own ways to fail on a foreign file
        raise ModelError(
            f"{path.name} is no ONNX or TorchScript model that can be loaded ({cause_of(error)}). "
            "Weights alone are not enough: save the whole network with torch.jit.save or "
            "torch.onnx.export, or pass the module to import_model in Python."
        ) from error


def _keep_scores(graph: onnx.GraphProto) -> Job[None]:
    """Remove all of a graph's outputs but its class scores, such as labels or embeddings."""
    floats = [each for each in graph.output if each.type.tensor_type.elem_type in _FLOATS]
    if not floats:
        raise ValueError("it gives no scores")
    kept = next((each for each in floats if re.search("(?i)logit|prob", each.name)), floats[0])
    if len(floats) > 1:
        yield Notice(
            f"The network has several outputs, and {quoted(kept.name)} is taken for its scores.",
            code="output_assumed",
        )
    for other in [each for each in graph.output if each.name != kept.name]:
        graph.output.remove(other)


def fixed_side(network: nn.Module | bytes) -> int | None:
    """The tile size that an ONNX graph requires, if any. Raises ModelError for odd inputs."""
    if not isinstance(network, bytes):
        return None
    inputs = open_graph(network).get_inputs()
    shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type == "tensor(float)" else []
    if len(shape) != 4:
        found = ", ".join(f"{each.type} {each.shape}" for each in inputs) or "nothing"
        raise ModelError(
            f"The network takes {found}, not one batch of RGB tiles in float32: export it again."
        )
    return shape[2] if isinstance(shape[2], int) else None


def as_graph(network: nn.Module | bytes, side: int) -> bytes:
    """The network as an ONNX graph, checked against its own outputs. Raises ModelError."""
    if isinstance(network, bytes):
        return network
    with torch.no_grad():  # or autograd would link the copied parameters to the originals
        module = copy.deepcopy(network).cpu().float().eval()  # the caller's stays as it was
    images = torch.from_numpy(stained_noise(2, side)).permute(0, 3, 1, 2).contiguous() / 128 - 1
    try:
        with torch.no_grad():
            expected = torch.cat([_scores(module(image[None])) for image in images]).numpy()
    except Exception as error:  # the user's code can fail in any way
        raise _misfit(side, error) from error
    try:
        graph = export(module, side, lambda image: _scores(module(image)))
        found = run_graph(open_graph(graph), images.numpy()).reshape(expected.shape)
        if not np.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True):
            raise ValueError("the graph gives other numbers")
    except Exception as error:
        raise ModelError(
            f"The network cannot be turned into ONNX ({cause_of(error)}): export it yourself, or "
            "run it elsewhere and import its tables of tile scores."
        ) from error
    return graph


def try_out(classifier: Classifier, side: int) -> np.ndarray:
    """The classifier's raw outputs on a few synthetic tiles. Raises ModelError if it fails."""
    plain = np.array([np.full((side, side, 3), light) for light in (255, 0)], np.uint8)
    try:
        scores = classifier.raw(np.vstack([stained_noise(_TRIAL_TILES, side), plain]))
    except Exception as error:  # onnxruntime's errors share no base class
        raise _misfit(side, error) from error
    if not np.isfinite(scores).all():
        raise ModelError(
            "The network gives numbers that are not finite: check --mean and --std.",
            code="not_finite",
        )
    return scores


def kind_of_outputs(scores: np.ndarray, stated: OutputKind | None) -> OutputKind:
    """Whether trial scores are "logits" or "probabilities", given what the user `stated`.

    Raises ModelError if the two conflict, or if it cannot be told.
    """
    normalised = are_probabilities(scores)
    if stated == "probabilities" and not normalised:
        raise ModelError(
            "The network's outputs are no probabilities that sum to 1: drop --outputs.",
            code="no_probabilities",
        )
    if stated == "logits" and normalised and scores.shape[1] > 1:
        raise ModelError(
            "The network's outputs sum to 1, so they are no logits: drop --outputs.",
            code="no_logits",
        )
    if not stated and not normalised and scores.min() >= 0 and scores.max() <= 1:
        raise ModelError(
            "The network's outputs lie between 0 and 1 but do not sum to 1, as separate yes-or-no "
            "answers would: save it without its last sigmoid. If it has none, set --outputs to "
            "logits.",
            code="unclear_outputs",
        )
    return stated or ("probabilities" if normalised else "logits")


def _misfit(side: int, error: Exception) -> ModelError:
    lines = str(error).strip().splitlines()  # TorchScript puts the cause after its traceback
    cause = lines[-1][:200].rstrip(".") if lines else repr(error)
    return ModelError(
        f"The network fails on RGB tiles of {side} px ({cause}): give the --tile-size that it "
        "learned on.",
        code="network_misfit",
    )


def _scores(output: object) -> Tensor:
    """The row of class scores in a module's output, which may be a tensor, tuple or dict."""
    scores = output.get("logits") if isinstance(output, dict) else output
    scores = scores[0] if isinstance(scores, tuple | list) else scores
    if not isinstance(scores, Tensor):
        scores = getattr(output, "logits", None)
    if not isinstance(scores, Tensor):
        raise TypeError(f"it returns a {type(output).__name__}, not one tensor of scores")
    return scores.reshape(1, -1)


def _is_torchscript(path: Path) -> bool:
    """Whether the file is a TorchScript archive rather than a checkpoint. Nothing is unpickled."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
