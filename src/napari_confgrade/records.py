"""Pydantic records for stored settings, their hashes, and errors for invalid values."""

import hashlib
import json
import reprlib
from numbers import Number
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.wording import option

R = TypeVar("R", bound=BaseModel)
# Fields that users know by another name.
_SETTINGS = {("Tiling", "size_px"): "tile_px", ("Tiling", "mpp"): "tile_mpp"}


def digest(*parts: object) -> str:
    """A 32-digit hash of the parts, which are JSON values or records."""
    plain = [p.model_dump(mode="json") if isinstance(p, BaseModel) else p for p in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]


class Record(BaseModel):
    """The base class of stored settings: immutable, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    retired: ClassVar[tuple[str, ...]] = ()  # keys of earlier formats, which are dropped on reading

    @model_validator(mode="before")
    @classmethod
    def _without_retired(cls, data: Any) -> Any:
        if not (cls.retired and isinstance(data, dict)):
            return data
        return {key: value for key, value in data.items() if key not in cls.retired}


def changed(record: R, **options: object) -> R:
    """A validated copy with these fields replaced, except by None. Raises ConfgradeError."""
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return record.model_validate(dict(record) | given)
    except ValidationError as error:
        raise refusal(error) from error


def wrong(keyword: str, value: object, advice: str) -> ConfgradeError:
    """The ConfgradeError for an option's invalid value, with advice on what it should be."""
    shown = f"A {type(value).__name__}" if hasattr(value, "shape") else reprlib.repr(value)
    shown = str(value) if isinstance(value, str | Number) else shown
    return ConfgradeError(f"{shown} is no valid {option(keyword)}: {advice}.", code="bad_setting")


def refusal(error: ValidationError, keyword: str = "") -> ConfgradeError:
    """Pydantic's first complaint, as a sentence that names the option."""
    problem = error.errors()[0]
    name = keyword or str(problem["loc"][0])
    advice = problem["msg"].removeprefix("Value error, ").replace("Input", "it")
    advice = advice.partition(" for <class")[0].partition(", unable to")[0]
    return wrong(_SETTINGS.get((error.title, name), name), problem["input"], advice)
