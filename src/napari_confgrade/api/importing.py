"""The import job."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, ValidationError

from napari_confgrade.api import groups
from napari_confgrade.api.calling import Outcome, as_text, python_function, temporary
from napari_confgrade.api.settings import JobSettings, Names, NetworkLike, about
from napari_confgrade.progress import Job
from napari_confgrade.records import refusal

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model


class ImportSettings(JobSettings):
    """Make a model of a tile classifier, or of tables of its scores. It starts on probation."""

    source: Annotated[
        NetworkLike,
        about(
            "Classifier",
            "A WSInfer folder or hub id, an ONNX or TorchScript file, or tables of tile scores.",
            "SOURCE",
            argument=True,
        ),
    ] = Field(kw_only=False)
    out: groups.NewModel = None
    scale: groups.ChosenScale = None
    classes: Annotated[
        Names,
        about("Classes", "In the order of the outputs. Any not in the scale is no grade.", "A,B"),
    ] = ()
    mpp: Annotated[
        float | None, about("Pixel size", "The µm/px that the network learned at.", "X", gt=0)
    ] = None
    tile_size: Annotated[
        int | None, about("Tile side", "The network's tiles, in pixels.", "PX", ge=16, le=2048)
    ] = None
    mean: Annotated[Names, about("Mean", "Of colours from 0 to 1; ImageNet's.", "R,G,B")] = ()
    std: Annotated[Names, about("Deviation", "Of colours from 0 to 1; ImageNet's.", "R,G,B")] = ()
    outputs: Annotated[
        Literal["logits", "probabilities"] | None,
        about("Outputs", "What the network gives. By default, a trial tells."),
    ] = None
    about: Annotated[str, groups.ABOUT] = ""


def import_job(settings: ImportSettings) -> Job[Outcome["Model"]]:
    """Returns the Model. `source` may be a torch.nn.Module, which is left as it was.

    Without `out`, the model lasts until Python ends, unless it is saved.
    """
    from napari_confgrade.confidence.scale import load_scale
    from napari_confgrade.importing.feeding import Feeding

    scale = None if settings.scale is None else load_scale(settings.scale)
    given: dict[str, Any] = {
        name: getattr(settings, name, None) or None for name in Feeding.model_fields
    }
    try:
        feeding = Feeding(**given)
    except ValidationError as error:
        raise refusal(error) from None

    from napari_confgrade.api.model import Model
    from napari_confgrade.importing import job
    from napari_confgrade.models.card import model_facts

    out = settings.out or temporary("model")
    folder = yield from job.import_model(settings.source, out, scale, feeding, settings.about)
    return Outcome(Model(folder), as_text(model_facts(folder.info) | {"Model": out}))


import_model = python_function("import_model", ImportSettings, import_job)
