"""Running a network on tiles: the device, the precision and the batch size.

Torch is imported only when needed, since importing it takes as long as grading a small biopsy.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from threading import Barrier
from typing import TYPE_CHECKING, Literal

import numpy as np

from napari_confgrade.encoders.description import CLASSIFYING, FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.devices import CPU, Device, choose_device, cores, lacks_memory
from napari_confgrade.encoders.graphs import Graph
from napari_confgrade.errors import ModelError, SlideError

if TYPE_CHECKING:
    from torch.nn import Module

Precision = Literal["exact", "fp32", "bf16", "fp16", "int8"]


@dataclass
class Runtime:
    """The device, precision and batch size with which an encoder runs.

    The precision "exact" is plain fp32 PyTorch; the others are optimised, and return fp16 vectors.
    On a CPU, `streams` batches run at once on one core each, so no core waits for one that is busy
    decoding tiles.
    """

    device: Device
    precision: Precision
    batch_size: int
    streams: int = 1
    asked_for: str | None = None  # the device as the user named it, for a cluster's workers
    note: str = ""  # a warning for the user, if a GPU is there but cannot be used

    def __str__(self) -> str:
        return f"{self.device.type.upper()}, {self.precision}"

    @property
    def tiles_at_once(self) -> int:
        return self.batch_size * self.streams

    @property
    def resizes(self) -> bool:
        """Whether tiles are resized on the device, rather than while they are read."""
        return self.device.type == "cuda" and self.precision != "exact"

    @property
    def takes_graphs(self) -> bool:
        """Whether onnxruntime may run the encoder in place of PyTorch."""
        return self.device.type == "cpu" and self.precision != "exact"

    def for_graphs(self, precision: Precision) -> "Runtime":
        """A copy of this runtime for onnxruntime: on the CPU, with one batch at a time per core."""
        return replace(self, device=CPU, precision=precision, batch_size=4, streams=cores())

    def place(self, network: "Module") -> "Module":
        """Move a network to the device, in the memory layout that is fastest there."""
        import torch

        network.to(self.device)
        if self.precision != "exact" and self.device.type != "mps":  # its batch norm would fail
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def tune(self, network: "Module") -> "Module":
        """Move a network to the device and optimise it. It can then not be trained or saved."""
        from napari_confgrade.encoders.pytorch import fuse

        if self.precision != "exact":
            fuse(network.to(self.device), self.precision)
        return self.place(network)

    def run(
        self, network: "Module | Graph", pixels: np.ndarray, size: int | None = None
    ) -> np.ndarray:
        """The network's vectors for uint8 tiles, which are first resized to `size` px if given.

        When memory runs out, the batch size is halved, for later calls too.
        """
        while True:
            try:
                vectors = self._in_batches(network, pixels, size)
                break
            except (RuntimeError, MemoryError) as error:
                if not lacks_memory(error):
                    raise
                self._shrink(error)
        if not np.isfinite(vectors).all():
            raise SlideError(
                f"The encoder gave numbers that are not finite ({self!s}): try --exact, and if "
                "that fails too, copy the encoder again.",
                "failed",
                code="vectors_not_finite",
            )
        return vectors

    def _shrink(self, error: Exception) -> None:
        if self.batch_size > 1:
            self.batch_size //= 2
        elif self.streams > 1:
            self.streams = 1
        else:
            raise ModelError(
                f"The {self.device.type.upper()} has too little memory for this encoder: close "
                "other programs, or choose another --device.",
                code="out_of_memory",
            ) from error

    def _in_batches(
        self, network: "Module | Graph", pixels: np.ndarray, size: int | None
    ) -> np.ndarray:
        streams = self.streams if len(pixels) >= self.streams else 1
        rounds = -(-len(pixels) // (streams * self.batch_size))
        batches = np.array_split(pixels, min(streams * rounds, len(pixels)))
        pool = _threads if isinstance(network, Graph) else _single_core_threads
        each = pool(streams).map if streams > 1 else map
        return np.concatenate(list(each(partial(self._run, network, size), batches)))

    def _run(self, network: "Module | Graph", size: int | None, pixels: np.ndarray) -> np.ndarray:
        if isinstance(network, Graph):
            assert size in (None, pixels.shape[1]), "on a CPU, tiles are resized as they are read"
            with np.errstate(over="ignore"):  # `run` reports it
                return network(pixels).astype(np.float32 if self.precision == "exact" else "f2")
        from napari_confgrade.encoders.pytorch import run_batch

        return run_batch(network, pixels, size, self.device, self.precision)


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "confgrade-encode")


@cache
def _single_core_threads(count: int) -> ThreadPoolExecutor:
    """A pool of threads in each of which torch uses one core. Other threads are unaffected."""
    import torch

    usual, everyone = torch.get_num_threads(), Barrier(count, timeout=60)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # first use, which would otherwise undo the next line
        torch.set_num_threads(1)
        everyone.wait()

    pool = ThreadPoolExecutor(count, "confgrade-encode")
    list(pool.map(keep_to_one_core, range(count)))
    torch.set_num_threads(usual)
    return pool


def choose_runtime(
    device: str | None = None,
    *,
    exact: bool = False,
    encoder: NetworkInfo | FeaturesInfo | None = None,
) -> Runtime:
    """The fastest safe Runtime on `device`, which by default is CUDA, else MPS, else the CPU.

    On a CPU, torch is not imported if `encoder` is int8 or an imported ONNX classifier.
    """
    chosen, note = choose_device(device)
    if chosen == CPU and not exact and isinstance(encoder, NetworkInfo):
        plain = Runtime(chosen, "fp32", 1, asked_for=device, note=note)
        if encoder.int8 or encoder.pooling in CLASSIFYING:
            return plain.for_graphs("int8" if encoder.int8 else "fp32")
    import torch

    from napari_confgrade.encoders.pytorch import fastest_floats

    precision: Precision = "exact" if exact else fastest_floats(chosen)
    if chosen.type != "cpu":
        return Runtime(chosen, precision, batch_size=64, asked_for=device)
    # Small batches stay in a core's cache. Streams are untried on ARM.
    in_streams = not exact and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    streams = torch.get_num_threads() if in_streams else 1
    return Runtime(chosen, precision, 4 if in_streams else 8, streams, device, note)
