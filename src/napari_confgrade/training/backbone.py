"""An encoder's network, made trainable, and saved as an encoder's folder again."""

import json
from pathlib import Path

import safetensors.torch

from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.hub import CONFIG, PREPROCESSOR, WEIGHTS
from napari_confgrade.encoders.network import Network
from napari_confgrade.encoders.registry import record_of
from napari_confgrade.errors import ModelError
from napari_confgrade.files import write_atomically


class Backbone:
    """A trainable copy of an opened encoder. Raises ModelError if it could not be saved."""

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
        """Write a folder that opens under any name, so it states what the registry would."""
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
