"""What the viewer remembers from one day to the next, for this login on this computer."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import BaseModel, ConfigDict

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import printable, write_atomically
from napari_confgrade.models.folder import ModelFolder, is_model
from napari_confgrade.wording import without_secrets

MAX_RECENT = 8
MAX_MODELS = 20


class _Remembered(BaseModel):
    """A later release's keys are kept, since both may be installed."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class Visit(_Remembered):
    """What was opened, and where work on it stopped. The view is in the canvas's own units."""

    paths: tuple[str, ...]
    out: str | None = None
    slide: str = ""
    centre: tuple[float, float] | None = None
    zoom: float | None = None
    blind: bool = False
    alone: bool = False  # one slide, with no worklist


class Preferences(_Remembered):
    """`models` and `recent` have the latest first. `layout` is Qt's own, in base 64."""

    reviewer: str = ""
    model: str = ""
    features: str | None = None
    device: str | None = None
    models: tuple[str, ...] = ()
    recent: tuple[Visit, ...] = ()
    layout: str = ""


def preferences_path() -> Path:
    """CONFGRADE_PREFERENCES moves the file."""
    usual = platformdirs.user_data_path("confgrade") / "preferences.json"
    return Path(os.environ.get("CONFGRADE_PREFERENCES") or usual)


def read_preferences() -> Preferences:
    """The defaults if the file is absent or damaged: it holds nobody's work."""
    with suppress(OSError, ValueError):
        return Preferences.model_validate_json(
            without_secrets(preferences_path().read_text("utf-8"))
        )
    return Preferences()


def remember(**changes: Any) -> None:
    """Change these alone, so that another window's stay. A full disk only makes it forget."""
    before = read_preferences()
    if (after := before.model_copy(update=changes)) != before:
        with suppress(ConfgradeError, ValueError):  # or a path that is not Unicode
            write_atomically(preferences_path(), after.model_dump_json(indent=2))


def remember_visit(visit: Visit) -> None:
    others = [other for other in read_preferences().recent if other.paths != visit.paths]
    remember(recent=(visit, *others)[:MAX_RECENT])


def remember_model(model: ModelFolder) -> None:
    """Add a model to the user's own. A built-in one is always on offer."""
    if not model.built_in:
        known = dict.fromkeys([printable(model.address), *read_preferences().models])
        remember(models=tuple(known)[:MAX_MODELS])


def own_models() -> list[Path]:
    """The folders of the user's own models that are still there, the latest first."""
    return [Path(address) for address in read_preferences().models if is_model(address)]
