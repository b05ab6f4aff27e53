"""Grade whole-slide images, and see how far each grade can be trusted.

>>> model = train("labels.csv", slides="slides/", out="my-model")
>>> result = model.grade("slide.svs")
>>> result.grade, result.confidence, result.flag
>>> model.grade_all("new-slides/", out="results").to_frame()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from napari_confgrade.errors import ConfgradeError, ModelError, SlideError

if TYPE_CHECKING:
    from napari_confgrade.api.adapting import adapt, suggest
    from napari_confgrade.api.auditing import audit
    from napari_confgrade.api.bag import Bag
    from napari_confgrade.api.calibrating import calibrate
    from napari_confgrade.api.calling import ConfgradeWarning
    from napari_confgrade.api.evaluating import evaluate, evaluate_predictions
    from napari_confgrade.api.evaluation import Evaluation
    from napari_confgrade.api.exporting import restore
    from napari_confgrade.api.importing import import_model
    from napari_confgrade.api.model import Model, load_model
    from napari_confgrade.api.pretraining import pretrain
    from napari_confgrade.api.result import Result
    from napari_confgrade.api.results import Results, open_results
    from napari_confgrade.api.training import train

__version__ = "0.1.0"
__all__ = [
    "Bag",
    "ConfgradeError",
    "ConfgradeWarning",
    "Evaluation",
    "Model",
    "ModelError",
    "Result",
    "Results",
    "SlideError",
    "adapt",
    "audit",
    "calibrate",
    "evaluate",
    "evaluate_predictions",
    "import_model",
    "load_model",
    "open_results",
    "pretrain",
    "restore",
    "suggest",
    "train",
]

# Each name's module in api. It is imported on first use, so that napari starts without torch.
_LAZY = {
    "Bag": "bag",
    "ConfgradeWarning": "calling",
    "Evaluation": "evaluation",
    "Model": "model",
    "Result": "result",
    "Results": "results",
    "adapt": "adapting",
    "audit": "auditing",
    "calibrate": "calibrating",
    "evaluate": "evaluating",
    "evaluate_predictions": "evaluating",
    "import_model": "importing",
    "load_model": "model",
    "open_results": "results",
    "pretrain": "pretraining",
    "restore": "exporting",
    "suggest": "adapting",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
