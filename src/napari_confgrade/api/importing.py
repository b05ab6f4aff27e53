"""Making a model of another tool's tile classifier."""

from typing import TYPE_CHECKING, Literal

from napari_confgrade.api.arguments import Names, Network, NewPath, ScaleLike, checked, temporary
from napari_confgrade.api.reporting import as_text
from napari_confgrade.progress import OnProgress, Summary, finish, ignore
from napari_confgrade.records import changed

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model


@checked
def import_model(
    source: Network,
    *,
    out: NewPath | None = None,
    scale: ScaleLike | None = None,
    classes: Names = (),
    mpp: float | None = None,
    tile_size: int | None = None,
    mean: Names = (),
    std: Names = (),
    outputs: Literal["logits", "probabilities"] | None = None,
    about: str = "",
    on_progress: OnProgress = ignore,
) -> "Model":
    """Make a model of a tile classifier, or of tables of its scores. It starts on probation.

    Without `out`, the model lasts until Python ends, unless it is saved.

    Args:
        source: A WSInfer folder or name, an ONNX or TorchScript file, or tables of tile scores.
            In Python, also a torch.nn.Module, which is left as it was.
        out: The new model's folder.
        scale: The classes that are grades, mildest first; or unordered:a,b,c.
        classes: Every class, in the order of the network's outputs.
        mpp: The µm/px that the network was trained at.
        tile_size: The side of the network's tiles, in pixels.
        mean: The RGB means that tiles are normalised by, from 0 to 1. By default, ImageNet's.
        std: The RGB standard deviations. By default, ImageNet's.
        outputs: What the network gives. By default, a test run tells.
        about: Text that opens the model's card.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.importing.preprocessing import Preprocessing

    preprocessing = changed(Preprocessing(), tile_size=tile_size, mpp=mpp, outputs=outputs)
    preprocessing = changed(
        preprocessing, classes=classes or None, mean=mean or None, std=std or None
    )

    from napari_confgrade.api.model import Model
    from napari_confgrade.importing import job
    from napari_confgrade.models.card import model_facts

    out = out or temporary("model")
    folder = finish(job.import_model(source, out, scale, preprocessing, about), on_progress)
    on_progress(Summary(as_text(model_facts(folder.info) | {"Model": out})))
    return Model(folder)
