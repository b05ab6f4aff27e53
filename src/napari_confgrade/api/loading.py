"""From a job's `model` setting, which is a Model, a name or a path, to one that can grade."""

from typing import TYPE_CHECKING

from napari_confgrade.api.groups import DeviceOptions
from napari_confgrade.api.settings import ModelLike

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Grader
    from napari_confgrade.models.folder import ModelFolder


def folder_of(model: ModelLike) -> "ModelFolder":
    """Needs no torch, so a wrong name is refused at once. Raises ModelError."""
    from napari_confgrade.models.folder import open_model

    return open_model(model) if isinstance(model, str) else model.folder


def loaded(model: ModelLike, wanted: DeviceOptions) -> "Grader":
    """A model that is loaded already runs as it did, unless the settings ask for something else."""
    folder, device, exact = folder_of(model), wanted.device, wanted.exact
    if not isinstance(model, str):
        now = model.runtime.asked_for, model.runtime.precision == "exact"
        device, exact = device or now[0], exact or now[1]
        if (device, exact) == now:
            return model

    from napari_confgrade.grading.grader import Grader

    return Grader(folder, device=device, exact=exact)
