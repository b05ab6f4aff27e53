"""The facts that a run stores for writing a paper's methods section. They name no slide."""

import json
import platform
from contextlib import suppress
from importlib.metadata import version
from typing import Self

from pydantic import Field

from napari_confgrade import __version__
from napari_confgrade.cohorts.flow import Flow
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.records import Record, changed

_LIBRARIES = "torch", "numpy", "scipy", "scikit-learn"


def versions() -> dict[str, str]:
    """The versions of the software that is running."""
    own = {"napari-confgrade": __version__, "Python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}


class Study(Record):
    """The facts for a paper's methods: the flow of slides, software versions, and the model.

    `model` is None for a table of predictions. Where a finished model was tested, `development`
    has the same facts for its training, if its folder kept them.
    """

    flow: Flow = ()
    versions: dict[str, str] = Field(default_factory=versions)
    model: ModelInfo | None = None
    development: "Study | None" = None

    @classmethod
    def of(cls, model: ModelInfo, flow: Flow, development: "Study | None" = None) -> Self:
        shared = changed(model, policy=model.policy.without_standing())
        return cls(flow=flow, model=shared, development=development)


def read_training(model: ModelFolder) -> tuple[Study | None, tuple[str, ...]]:
    """The study and the notes of a model's training, if its folder still holds that report."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        metrics = json.loads((model.path / "metrics.json").read_bytes())
        return Study.model_validate(metrics["study"]), tuple(map(str, metrics["notes"]))
    return None, ()
