"""What the viewer remembers from one day to the next, for this login on this computer."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import BaseModel, ConfigDict, PositiveFloat

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import printable, write_atomically
from napari_confgrade.models.folder import ModelFolder, is_model
from napari_confgrade.records import digest
from napari_confgrade.wording import without_secrets

MAX_RECENT = 8
MAX_MODELS = 20


class _Remembered(BaseModel):
    """Keeps unknown keys, which a newer release on the same computer may have written."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class Visit(_Remembered):
    """A recently opened folder or slide, with the slide at which work stopped."""

    paths: tuple[str, ...]
    out: str | None = None
    slide: str = ""
    blind: bool = False
    alone: bool = False  # one slide, with no worklist


class Preferences(_Remembered):
    """The viewer's saved settings. Lists have the latest first, and `layout` is Qt's, in base64."""

    reviewer: str = ""
    model: str = ""
    features: str | None = None
    device: str | None = None
    models: tuple[str, ...] = ()
    recent: tuple[Visit, ...] = ()
    layout: str = ""


class Place(_Remembered):
    """How a reader left a slide, to restore it: the view (in level-0 pixels) and the map shown.

    `seen` is what they looked at closely: (left, top, right, bottom) on the overview's grid.
    """

    centre: tuple[float, float]
    zoom: PositiveFloat  # screen pixels to a level-0 pixel
    turns: int = 0
    map_index: int | None = None
    map_chosen: bool = True  # False if it was only carried over from the slide before
    seen: tuple[tuple[int, int, int, int], ...] = ()


def preferences_path() -> Path:
    """The preferences file: CONFGRADE_PREFERENCES, or one in the user's data folder."""
    usual = platformdirs.user_data_path("confgrade") / "preferences.json"
    return Path(os.environ.get("CONFGRADE_PREFERENCES") or usual)


def read_preferences() -> Preferences:
    """The saved preferences, or the defaults if the file is absent or damaged."""
    with suppress(OSError, ValueError):
        text = preferences_path().read_text("utf-8")
        return Preferences.model_validate_json(without_secrets(text))
    return Preferences()


def remember(**changes: Any) -> None:
    """Save these preferences and keep the others. A failure to write is ignored."""
    before = read_preferences()
    after = before.model_copy(update=changes)
    if after != before:
        with suppress(ConfgradeError, ValueError):  # or a path that is not Unicode
            write_atomically(preferences_path(), after.model_dump_json(indent=2))


def remember_visit(visit: Visit) -> None:
    others = [other for other in read_preferences().recent if other.paths != visit.paths]
    remember(recent=(visit, *others)[:MAX_RECENT])


def place_path(fingerprint: str, reviewer: str) -> Path:
    return preferences_path().with_suffix(".places") / digest(fingerprint, reviewer.casefold())


def read_place(path: Path) -> Place | None:
    with suppress(OSError, ValueError):
        return Place.model_validate_json(path.read_bytes())
    return None


def remember_place(path: Path, place: Place) -> None:
    with suppress(ConfgradeError):
        write_atomically(path, place.model_dump_json())


def remember_model(model: ModelFolder) -> None:
    """Add a model to the list of the user's own models, unless it is built in."""
    if not model.built_in:
        known = dict.fromkeys([printable(model.address), *read_preferences().models])
        remember(models=tuple(known)[:MAX_MODELS])


def own_models() -> list[Path]:
    """The folders of the user's own models that are still there, the latest first."""
    return [Path(address) for address in read_preferences().models if is_model(address)]
