"""Running a network on tiles: the device, the precision and the batch size."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from threading import Barrier, Lock
from typing import Literal

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from napari_confgrade.encoders.devices import CPU, choose_device, lacks_memory
from napari_confgrade.errors import ModelError, SlideError
from napari_confgrade.slides.tiling import resizing_weights

Precision = Literal["exact", "fp32", "bf16", "fp16", "int8"]
AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
_MPS = Lock()  # its command buffer is not safe from several threads


@dataclass
class Runtime:
    """The device, precision and batch size with which an encoder runs.

    The precision "exact" is plain fp32 PyTorch; the others are optimised, and return fp16 vectors.
    On a CPU, `streams` batches run at once on one core each, so no core waits for one that is busy
    decoding tiles.
    """

    device: torch.device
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
        """A copy for onnxruntime, which runs on the CPU with one stream for each core."""
        streams = torch.get_num_threads()
        return replace(self, device=CPU, precision=precision, batch_size=4, streams=streams)

    def place(self, network: nn.Module) -> nn.Module:
        """Move a network to the device, in the memory layout that is fastest there."""
        network.to(self.device)
        if self.precision != "exact" and self.device.type != "mps":  # its batch norm would fail
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def tune(self, network: nn.Module) -> nn.Module:
        """Move a network to the device and optimise it. It can then not be trained or saved."""
        if self.precision != "exact":
            _fuse(network.to(self.device), AUTOCAST.get(self.precision, torch.float32))
        return self.place(network)

    def run(self, network: nn.Module, pixels: np.ndarray, size: int | None = None) -> np.ndarray:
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

    def _in_batches(self, network: nn.Module, pixels: np.ndarray, size: int | None) -> np.ndarray:
        streams = self.streams if len(pixels) >= self.streams else 1
        rounds = -(-len(pixels) // (streams * self.batch_size))
        batches = np.array_split(pixels, min(streams * rounds, len(pixels)))
        each = _single_core_threads(streams).map if streams > 1 else map
        return np.concatenate(list(each(partial(self._run, network, size), batches)))

    def _run(self, network: nn.Module, size: int | None, pixels: np.ndarray) -> np.ndarray:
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


def _fuse(network: nn.Module, dtype: torch.dtype) -> None:
    """Fold a timm ResNet's batch norms into its convolutions, and cast weights to `dtype`."""
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    for module in list(network.modules()):
        if type(module) in (ResNet, BasicBlock, Bottleneck):
            for number in "123":  # each of these batch norms directly follows its convolution
                _fold(module, f"conv{number}", f"bn{number}")
            shortcut = getattr(module, "downsample", None)
            if isinstance(shortcut, nn.Sequential):
                _fold(shortcut, str(len(shortcut) - 2), str(len(shortcut) - 1))
    for module in network.modules():
        if type(module) in (nn.Conv2d, nn.Linear):
            module.to(dtype)


def _fold(owner: nn.Module, first: str, second: str) -> None:
    conv, norm = getattr(owner, first, None), getattr(owner, second, None)
    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
        setattr(owner, first, fuse_conv_bn_eval(conv, norm))
        setattr(owner, second, nn.Identity())


@lru_cache(maxsize=4)
def _resizer(side: int, size: int, device: torch.device) -> torch.Tensor:
    return torch.tensor(resizing_weights(side, size), device=device)


@cache
def _single_core_threads(count: int) -> ThreadPoolExecutor:
    """A pool of threads in each of which torch uses one core. Other threads are unaffected."""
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
    """The fastest safe Runtime on `device`, which by default is CUDA, else MPS, else the CPU."""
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
