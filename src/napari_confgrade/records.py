"""Settings that are stored: frozen, strict about their keys, and with a short digest."""

import hashlib
import json
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message, setting

R = TypeVar("R", bound=BaseModel)
# Fields that users know by another name.
_SETTINGS = {("Tiling", "size_px"): "tile_px", ("Tiling", "mpp"): "tile_mpp"}


def digest(*parts: object) -> str:
    """A short key that changes with any of the parts, which are JSON values or records."""
    plain = [p.model_dump(mode="json") if isinstance(p, BaseModel) else p for p in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]


class Record(BaseModel):
    """Stored settings: they never change, and a key that is not known is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def changed(record: R, **options: object) -> R:
    """A copy with the options that are not None. Raises ConfgradeError, naming a wrong one."""
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return record.model_validate(dict(record) | given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise ConfgradeError(
            Message(
                "bad_setting",
                "{value} is no valid {option}: {advice}.",
                value=problem["input"],
                option=setting(_SETTINGS.get((type(record).__name__, name), name)),
                advice=problem["msg"].replace("Input", "it"),
            )
        ) from error
