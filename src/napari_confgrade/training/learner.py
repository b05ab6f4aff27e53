"""Gradient steps in mixed precision, with a checkpoint to go on from."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from napari_confgrade.encoders.devices import minding_memory
from napari_confgrade.encoders.runtime import AUTOCAST, Runtime
from napari_confgrade.errors import ModelError
from napari_confgrade.files import atomic

CHECKPOINT_SECONDS = 60


class Learner:
    """Adam over a module. `notes` holds whatever else a resumed run must know.

    Without a `checkpoint` path, or with `saves` off, nothing is written.
    """

    def __init__(
        self, module: nn.Module, runtime: Runtime, checkpoint: Path | None, *, saves: bool = True
    ) -> None:
        self.module, self.runtime = module, runtime
        self.steps = 0
        self.notes: dict[str, Any] = {}
        self._optimiser = torch.optim.Adam(module.parameters(), foreach=True)
        self._scaler = torch.amp.GradScaler(
            runtime.device.type, enabled=runtime.precision == "fp16"
        )
        self._target, self._saved_at = checkpoint if saves else None, time.monotonic()
        if checkpoint and (state := _read(checkpoint)):
            self.steps, self.notes = state["steps"], state["notes"]
            for name, part in self._parts.items():
                if state[name]:  # a scaler has no state unless the run was in fp16
                    part.load_state_dict(state[name])

    @property
    def _parts(self) -> dict[str, Any]:
        return {"module": self.module, "optimiser": self._optimiser, "scaler": self._scaler}

    def autocast(self) -> torch.autocast:
        dtype = AUTOCAST.get(self.runtime.precision)
        return torch.autocast(self.runtime.device.type, dtype, dtype is not None)

    def step(self, loss: Tensor, rate: float) -> None:
        """Raises ModelError if the loss is not finite."""
        if not loss.isfinite():
            raise ModelError(
                "Training gave a loss that is not finite: try --exact.", code="loss_not_finite"
            )
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self.steps += 1

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            self.save()

    def save(self) -> None:
        if self._target:
            state = {name: part.state_dict() for name, part in self._parts.items()}
            with atomic(self._target) as draft, draft.open("wb") as file:
                torch.save(state | {"steps": self.steps, "notes": self.notes}, file)
        self._saved_at = time.monotonic()

    @contextmanager
    def running(self, saving_memory: str) -> Iterator[None]:
        """Around a job's loop: save when it is cancelled, and say how this job can save memory."""
        try:
            with minding_memory(self.runtime.device, "train this encoder", saving_memory):
                yield
        except GeneratorExit:  # raised between steps, unlike Ctrl-C, so the state is whole
            self.save()
            raise


def _read(path: Path) -> dict[str, Any] | None:
    """The checkpoint, or None if it is absent or damaged."""
    with suppress(OSError, RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
        return torch.load(path, map_location="cpu", weights_only=True)
    return None
