"""Where, and in what precision, a network runs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from threading import Barrier, Lock
from typing import Literal

import numpy as np
import torch

from napari_confgrade.encoders.devices import CPU, choose_device, lacks_memory
from napari_confgrade.encoders.fusion import fuse
from napari_confgrade.errors import ModelError, SlideError
from napari_confgrade.slides.tiling import resizing_weights

Precision = Literal["exact", "fp32", "bf16", "fp16", "int8"]
AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
_MPS = Lock()  # its command buffer is not safe from several threads


@dataclass
class Runtime:
    """`exact` is plain fp32 PyTorch; the others are tuned, and keep fp16 vectors.

    Each of the `streams` runs a batch of its own on one core. Unlike threads that share a
    batch, they do not wait for each other at every layer when a core is busy decoding.
    """

    device: torch.device
    precision: Precision
    batch_size: int
    streams: int = 1
    asked_for: str | None = None  # the device as the user named it, for a cluster's workers
    note: str = ""  # why this is the CPU, where the user may expect a GPU

    def __str__(self) -> str:
        return f"{self.device.type.upper()}, {self.precision}"

    @property
    def tiles_at_once(self) -> int:
        return self.batch_size * self.streams

    @property
    def resizes(self) -> bool:
        """Whether the device has time to spare for resizing tiles."""
        return self.device.type == "cuda" and self.precision != "exact"

    @property
    def takes_graphs(self) -> bool:
        return self.device.type == "cpu" and self.precision != "exact"

    def for_graphs(self, precision: Precision) -> "Runtime":
        """A graph runs on one core, so every core gets a stream."""
        streams = torch.get_num_threads()
        return replace(self, device=CPU, precision=precision, batch_size=4, streams=streams)

    def place(self, network: torch.nn.Module) -> torch.nn.Module:
        network.to(self.device)
        if self.precision != "exact" and self.device.type != "mps":  # its batch norm would fail
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def tune(self, network: torch.nn.Module) -> torch.nn.Module:
        """Place a network that will only be run, never trained or saved, and make it fast."""
        if self.precision != "exact":
            fuse(network.to(self.device), AUTOCAST.get(self.precision, torch.float32))
        return self.place(network)

    def run(
        self, network: torch.nn.Module, pixels: np.ndarray, size: int | None = None
    ) -> np.ndarray:
        """Vectors for uint8 tiles, resized to `size` px if it is given.

        The batch size is halved for good when memory runs out.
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
        self, network: torch.nn.Module, pixels: np.ndarray, size: int | None
    ) -> np.ndarray:
        streams = self.streams if len(pixels) >= self.streams else 1
        rounds = -(-len(pixels) // (streams * self.batch_size))
        batches = np.array_split(pixels, min(streams * rounds, len(pixels)))
        each = _single_core_threads(streams).map if streams > 1 else map
        return np.concatenate(list(each(partial(self._run, network, size), batches)))

    def _run(self, network: torch.nn.Module, size: int | None, pixels: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), _MPS if self.device.type == "mps" else nullcontext():
            tiles = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
            if self.device.type == "cuda":
                tiles = tiles.pin_memory()
            tiles = tiles.to(self.device, non_blocking=self.device.type == "cuda")
            if size and size != tiles.shape[1]:
                weights = _resizer(tiles.shape[1], size, self.device)
                tiles = torch.einsum("yi,bijc,xj->byxc", weights, tiles.float(), weights)
                tiles = tiles.round().clamp(0, 255).byte().contiguous()
            with self._arithmetic():
                vectors = network(tiles)
            return (vectors if self.precision == "exact" else vectors.half()).cpu().numpy()

    def _arithmetic(self) -> AbstractContextManager[object]:
        if dtype := AUTOCAST.get(self.precision):
            return torch.autocast(self.device.type, dtype)
        if self.device.type == "cuda":  # where fp32 convolutions would round to 10 bits
            return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        return nullcontext()


@lru_cache(maxsize=4)
def _resizer(side: int, size: int, device: torch.device) -> torch.Tensor:
    return torch.tensor(resizing_weights(side, size), device=device)


@cache
def _single_core_threads(count: int) -> ThreadPoolExecutor:
    """Torch keeps a count for each thread, and gives a new thread the count that was last set."""
    usual, everyone = torch.get_num_threads(), Barrier(count, timeout=60)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # first use, which would otherwise undo the next line
        torch.set_num_threads(1)
        everyone.wait()

    pool = ThreadPoolExecutor(count, "confgrade-encode")
    list(pool.map(keep_to_one_core, range(count)))
    torch.set_num_threads(usual)
    return pool


def choose_runtime(device: str | None = None, *, exact: bool = False) -> Runtime:
    """The fastest safe way to run on `device`: by default CUDA, else MPS, else the CPU."""
    chosen, note = choose_device(device)
    precision: Precision = "fp32"
    if exact:
        precision = "exact"
    elif chosen.type == "cuda":
        precision = "bf16" if torch.cuda.get_device_capability(chosen)[0] >= 8 else "fp16"
    elif chosen.type == "cpu" and _cpu_has_bf16():
        precision = "bf16"
    if chosen.type != "cpu":
        return Runtime(chosen, precision, batch_size=64, asked_for=device)
    # Small batches stay in a core's cache. Streams are untried on ARM.
    in_streams = not exact and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    streams = torch.get_num_threads() if in_streams else 1
    return Runtime(chosen, precision, 4 if in_streams else 8, streams, device, note)


def _cpu_has_bf16() -> bool:
    # Without these instructions bf16 is emulated, and several times slower than fp32.
    features: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
