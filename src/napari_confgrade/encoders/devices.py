"""Choosing a device, checking that it works, and recognising out-of-memory errors."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from napari_confgrade.errors import ConfgradeError, ModelError, cause_of

if TYPE_CHECKING:
    import torch

_NO_MEMORY = ("out of memory", "allocate memory", "not enough memory")


class Device(str):
    """A PyTorch device name, such as "cuda:1", with a `type` like torch.device's but no import."""

    @property
    def type(self) -> str:
        return self.partition(":")[0]


CPU = Device("cpu")


def cores() -> int:
    """OMP_NUM_THREADS if it is set, or else the physical cores. The CPU affinity caps both."""
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    wanted = int(asked) if asked.isdecimal() else 0
    return min(wanted or psutil.cpu_count(logical=False) or allowed or 1, allowed or 1)


def _has_gpu_driver() -> bool:
    """Whether a GPU driver may be installed, checked without the slow import of torch."""
    # Any Mac may have MPS. The two device files are ROCm's and WSL's.
    if sys.platform == "darwin" or Path("/dev/kfd").exists() or Path("/dev/dxg").exists():
        return True
    for library in ("nvcuda", "amdhip64_6", "amdhip64_7") if os.name == "nt" else ["libcuda.so.1"]:
        with suppress(OSError):
            return bool(ctypes.CDLL(library))
    return False


def present_devices() -> list[str]:
    if not _has_gpu_driver():
        return ["cpu"]
    import torch

    present = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    present += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return present + ["mps"] * torch.backends.mps.is_available()


def choose_device(name: str | None) -> tuple[Device, str]:
    """Return the named or best device, and any warning. An unusable GPU gives way to the CPU."""
    _keep_triton_out()
    present = ["cpu"] if name == "cpu" else present_devices()
    if name in (None, "auto"):
        name = next(kind for kind in ("cuda", "mps", "cpu") if kind in present)
        if name == "cpu":
            return CPU, _cuda_advice()
    name = str(name).lower()
    if name not in present:
        advice = f"There is no device {name} here: choose {' or '.join(present)}. {_cuda_advice()}"
        raise ConfgradeError(advice.strip())
    fault = "" if name == "cpu" else _trial_error(name)
    if fault:
        return CPU, (
            f"The device {name} failed a small trial ({fault}), so the CPU is used: "
            "install a build of PyTorch that supports this GPU, from pytorch.org."
        )
    return Device(name), ""


def lacks_memory(error: BaseException) -> bool:
    """Whether the error means out of memory. MPS and the CPU raise a plain RuntimeError."""
    plain = isinstance(error, RuntimeError) and any(words in str(error) for words in _NO_MEMORY)
    return plain or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


@contextmanager
def minding_memory(device: "Device | torch.device", task: str, remedy: str) -> Iterator[None]:
    """Turn an out-of-memory error in the block into a ModelError that names the remedy."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not lacks_memory(error):
            raise
        raise ModelError(
            f"The {device.type.upper()} has too little memory to {task}: {remedy}.",
            code="out_of_memory",
        ) from error


@cache
def _trial_error(name: str) -> str:
    """Why a small computation fails on the device, or "" if it works.

    Torch calls a card available even if its build lacks the card's architecture.
    """
    import torch

    try:
        images = torch.ones(2, 3, 8, 8, device=name)
        maps = torch.nn.functional.conv2d(images, images)
        (maps.flatten(1) @ maps.flatten(1)).cpu()
    except (AssertionError, RuntimeError) as error:
        return cause_of(error)
    return ""


def _cuda_advice() -> str:
    """Advice for Windows users with an NVIDIA card and a CPU-only PyTorch; otherwise ""."""
    if sys.platform == "win32" and shutil.which("nvidia-smi"):
        import torch

        if not torch.version.cuda:
            return (
                "This computer has an NVIDIA card, but its PyTorch is built for the CPU alone: "
                "install the CUDA build from pytorch.org to use the card."
            )
    return ""


def _keep_triton_out() -> None:
    """Stop torch from importing Triton once Mesa's LLVM is loaded, as two LLVMs crash."""
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        if sys.modules.setdefault("triton", None) is None:  # type: ignore[arg-type]
            # Torch may by now have chosen Triton kernels for some CUDA operators, such as bmm.
            os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
            if native := getattr(sys.modules.get("torch.backends"), "python_native", None):
                native.triton.enabled = False
