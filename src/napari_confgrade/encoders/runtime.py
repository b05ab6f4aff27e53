"""Where, and in what precision, a network runs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from napari_confgrade.errors import ConfgradeError, ModelError

Precision = Literal["exact", "fp32", "bf16", "fp16"]
_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass
class Runtime:
    """`exact` is plain fp32 PyTorch; the others run channels last and keep fp16 vectors."""

    device: torch.device
    precision: Precision
    batch_size: int

    def __str__(self) -> str:
        return f"{self.device.type.upper()}, {self.precision}"

    def place(self, network: torch.nn.Module) -> torch.nn.Module:
        network.to(self.device)
        if self.precision != "exact":
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def run(self, network: torch.nn.Module, pixels: np.ndarray) -> np.ndarray:
        """Vectors for uint8 tiles. The batch size is halved for good when memory runs out."""
        while True:
            starts = range(0, len(pixels), self.batch_size)
            try:
                batches = [self._run(network, pixels[i : i + self.batch_size]) for i in starts]
                break
            except RuntimeError as error:
                if "memory" not in str(error).lower():
                    raise
                if self.batch_size == 1:
                    raise ModelError(
                        f"The {self.device.type.upper()} has too little memory for this encoder: "
                        "close other programs, or choose another --device."
                    ) from error
                self.batch_size //= 2
        vectors = np.concatenate(batches)
        if not np.isfinite(vectors).all():
            raise ModelError(
                f"The encoder gave numbers that are not finite ({self}): try --exact, "
                "and if that fails too, copy the encoder again."
            )
        return vectors

    def _run(self, network: torch.nn.Module, pixels: np.ndarray) -> np.ndarray:
        dtype = _AUTOCAST.get(self.precision)
        with torch.inference_mode(), torch.autocast(self.device.type, dtype, dtype is not None):
            vectors = network(torch.from_numpy(np.ascontiguousarray(pixels)).to(self.device))
        return (vectors if self.precision == "exact" else vectors.half()).cpu().numpy()


def choose_runtime(device: str | None = None, *, exact: bool = False) -> Runtime:
    """The fastest safe way to run on `device`: by default CUDA, else MPS, else the CPU."""
    chosen = _check_device(device) if device not in (None, "auto") else _best_device()
    precision: Precision = "fp32"
    if exact:
        precision = "exact"
    elif chosen.type == "cuda":
        precision = "bf16" if torch.cuda.get_device_capability(chosen)[0] >= 8 else "fp16"
    elif chosen.type == "cpu" and _cpu_has_bf16():
        precision = "bf16"
    # On a CPU, small batches stay in its cache and are faster.
    return Runtime(chosen, precision, batch_size=8 if chosen.type == "cpu" else 64)


def _best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _check_device(name: str) -> torch.device:
    present = ["cpu"] + ["cuda"] * torch.cuda.is_available()
    present += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available()
    if name.lower() not in present:
        raise ConfgradeError(f"There is no device {name} here: choose {' or '.join(present)}.")
    return torch.device(name.lower())


def _cpu_has_bf16() -> bool:
    # Without these instructions bf16 is emulated, and several times slower than fp32.
    features: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
