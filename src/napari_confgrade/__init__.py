"""Grade whole-slide images, and see how far each grade can be trusted.

>>> model = load_model("demo")
>>> result = model.grade("slide.svs")
>>> result.grade, result.confidence, result.flag
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from napari_confgrade.errors import ConfgradeError, ModelError, SlideError

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Model, load_model
    from napari_confgrade.results.result import Result

__version__ = "0.1.0"
__all__ = ["ConfgradeError", "Model", "ModelError", "Result", "SlideError", "load_model"]

# Imported on first use, so that napari and --help start without torch.
_LAZY = {"Model": "grading.grader", "load_model": "grading.grader", "Result": "results.result"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
