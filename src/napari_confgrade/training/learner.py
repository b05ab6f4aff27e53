"""Training an encoder: its trainable copy, and gradient steps that resume from a checkpoint."""

import json
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from napari_confgrade.encoders.devices import minding_memory
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.hub import CONFIG, PREPROCESSOR, WEIGHTS
from napari_confgrade.encoders.network import Network
from napari_confgrade.encoders.pytorch import AUTOCAST
from napari_confgrade.encoders.registry import record_of
from napari_confgrade.encoders.runtime import Runtime
from napari_confgrade.errors import ModelError
from napari_confgrade.files import atomic, write_atomically

CHECKPOINT_SECONDS = 60


class Backbone:
    """A trainable copy of an opened encoder. Raises ModelError if it can only be used frozen."""

    def __init__(self, encoder: Encoder) -> None:
        assert encoder.folder, "open_encoder() comes first"
        info, self._origin = encoder.info, encoder.folder
        self._record = record_of(info)
        if "mlp_layer" in self._record.timm_options:  # a class, which no config file can name
            raise ModelError(
                f"{info.name} can only be used frozen: choose another --encoder.",
                code="only_frozen",
            )
        self.network = Network(self._origin, self._record).requires_grad_(True)
        encoder.runtime.place(self.network)

    def save(self, folder: Path) -> None:
        """Write the network as an encoder's folder, with the settings that the registry gave it."""
        network = self.network
        config = json.loads((self._origin / CONFIG).read_bytes())
        if network.from_timm:
            config["model_args"] = config.get("model_args", {}) | dict(self._record.timm_options)
            colours = {"mean": network.mean, "std": network.std}
            config["pretrained_cfg"] = config.get("pretrained_cfg", {}) | colours
            state = {k: v.cpu().contiguous() for k, v in network.backbone.state_dict().items()}
            write_atomically(folder / WEIGHTS[0], safetensors.torch.save(state))
            write_atomically(folder / CONFIG, json.dumps(config, indent=2))
        else:
            for parameter in network.parameters():
                parameter.data = parameter.data.contiguous()
            network.backbone.save_pretrained(folder)
            colours = {"image_mean": network.mean, "image_std": network.std}
            write_atomically(folder / PREPROCESSOR, json.dumps(colours, indent=2))


class Learner:
    """Trains a module with Adam, resuming from `checkpoint` if that file is there and sound.

    `notes` is a dict that is saved with it. With `saves` off, the checkpoint is only read.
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
        self._parts: dict[str, Any] = {"module": module, "optimiser": self._optimiser}
        self._parts["scaler"] = self._scaler
        self._target, self._saved_at = checkpoint if saves else None, time.monotonic()
        state = None
        if checkpoint:
            with suppress(OSError, RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
                state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        if state:
            self.steps, self.notes = state["steps"], state["notes"]
            for name, part in self._parts.items():
                if state[name]:  # a scaler has no state unless the run was in fp16
                    part.load_state_dict(state[name])

    def autocast(self) -> torch.autocast:
        dtype = AUTOCAST.get(self.runtime.precision)
        return torch.autocast(self.runtime.device.type, dtype, dtype is not None)

    def step(self, loss: Tensor, rate: float) -> None:
        """Take a gradient step at this learning rate. Raises ModelError on a non-finite loss."""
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
    def running(self, remedy: str) -> Iterator[None]:
        """Wrap a training loop: save if it is cancelled, and advise `remedy` if memory runs out."""
        try:
            with minding_memory(self.runtime.device, "train this encoder", remedy):
                yield
        except GeneratorExit:  # raised between steps, unlike Ctrl-C, so the state is consistent
            self.save()
            raise
