"""What every job's settings record is made of. Keywords, options and forms all come from it."""

import os
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import get_annotations
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeAlias, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic.fields import FieldInfo

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import setting
from napari_confgrade.progress import Progress
from napari_confgrade.records import Record, refusal, shown

OnProgress = Callable[[Progress], object]


def about(
    title: str,
    description: str,
    metavar: str | None = None,
    *,
    argument: bool = False,
    required: bool = False,
    flag: str | None = None,
    **bounds: Any,
) -> Any:
    """A setting's caption in a form, its help, and its bounds as pydantic names them.

    On the command line it may be an `argument`, be `required`, or have a `flag` of its own.
    """
    hints: Any = {"metavar": metavar, "argument": argument, "required": required, "flag": flag}
    return Field(title=title, description=description, json_schema_extra=hints, **bounds)


@dataclass(frozen=True)
class Setting:
    """A field as a front end needs it. `kind` is the plain type that a form or an option edits."""

    name: str
    kind: Any
    field: FieldInfo
    metavar: str | None = None
    argument: bool = False
    required: bool = False
    flag: str | None = None


class JobSettings(Record):
    """Making one raises ConfgradeError, which names the setting at fault. None is the default.

    A field with `kw_only=False` may be given by position in Python.
    """

    model_config = ConfigDict(defer_build=True)

    on_progress: OnProgress | None = Field(
        default=None, exclude=True, description="Called with each step, in place of the display."
    )

    @classmethod
    def settings(cls) -> list[Setting]:
        """The record's own fields, and then those of its groups."""
        groups = cls.__mro__[: cls.__mro__.index(JobSettings)]
        names = dict.fromkeys(name for group in groups for name in get_annotations(group))
        fields: dict[str, Any] = {name: cls.model_fields[name] for name in names}
        return [
            Setting(name, _plain(field.annotation), field, **field.json_schema_extra)
            for name, field in fields.items()
        ]

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_plainly(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        check_known(given, cls.model_fields)
        given = {name: value for name, value in given.items() if value is not None}
        for name, field in cls.model_fields.items():
            if field.is_required() and name not in given:
                raise missing(name)
            if isinstance(given.get(name), bool) and _plain(field.annotation) in (int, float):
                raise wrong(name, given[name], "it should be a number")
        try:
            return validate(given)
        except ValidationError as error:
            raise refusal(error) from None


def check_known(given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            near = get_close_matches(name, known, n=1)
            advice = setting(near[0]) if near else ", ".join(known)
            template = "There is no option {name}: {lead} {advice}."
            lead = "the nearest is" if near else "the options are"
            raise ConfgradeError.of(
                "unknown_setting", template, name=name, lead=lead, advice=advice
            )


def missing(name: str) -> ConfgradeError:
    return ConfgradeError.of("missing_setting", "{name} is needed: add it.", name=setting(name))


def wrong(name: str, value: object, advice: str) -> ConfgradeError:
    template = "{value} is no valid {name}: {advice}."
    return ConfgradeError.of(
        "bad_setting", template, value=shown(value), name=setting(name), advice=advice
    )


def conflict(template: str) -> ConfgradeError:
    return ConfgradeError.of("conflicting_settings", template)


def _plain(annotation: Any) -> Any:
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _plain(next(kind for kind in get_args(annotation) if kind is not NoneType))
    return annotation


def _text(value: Any) -> Any:
    return os.path.expanduser(value) if isinstance(value, os.PathLike) else value  # noqa: PTH111


def _is_sequence(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Set | Mapping)


def _names(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(filter(None, map(str.strip, value.split(","))))
    return tuple(map(str, value)) if _is_sequence(value) else value


def _several(value: Any) -> Any:
    if hasattr(value, "itertuples"):
        raise ValueError("it should be a folder, or a list or a column of paths")
    values = [value] if isinstance(value, str | os.PathLike) else value
    return list(map(_text, values)) if isinstance(values, Iterable) else values


def _table(value: Any, as_path: Callable[[Any], Path]) -> Any:
    if hasattr(value, "itertuples"):
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError("it should be a path or a pandas DataFrame")
    return as_path(os.fspath(value)).expanduser()


def _model(value: Any, as_text: Callable[[Any], str]) -> Any:
    if hasattr(value, "steps") and hasattr(value, "folder"):
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError("it should be a Model, a built-in model's name or a folder")
    return as_text(_text(value))


def _network(value: Any, as_text: Callable[[Any], str]) -> Any:
    if hasattr(value, "state_dict"):
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError("it should be a path, a hub id or a torch.nn.Module")
    return as_text(os.path.expanduser(value))  # noqa: PTH111


def _scale(value: Any, as_text: Callable[[Any], str]) -> Any:
    if isinstance(value, Record) and hasattr(value, "grades"):
        return value
    if not _is_sequence(value) and not isinstance(value, str | os.PathLike):
        raise ValueError("it should be a name, a file, or a list of grades from mildest to worst")
    return _names(value) if _is_sequence(value) else as_text(_text(value)) or None


# A form or an option edits the plain type, and Python may give more. For a type checker, the first
# type is what a job gets, and Any lets a caller give the rest.
if TYPE_CHECKING:
    from pandas import DataFrame

    Location: TypeAlias = Path | Any
    Address: TypeAlias = str | Any
    Several: TypeAlias = list[str] | Any
    Names: TypeAlias = tuple[str, ...] | Any
    TableLike: TypeAlias = Path | DataFrame | Any
    ModelLike: TypeAlias = str | Any
    NetworkLike: TypeAlias = str | Any
    ScaleLike: TypeAlias = str | tuple[str, ...] | Any
else:
    Location = Annotated[Path, BeforeValidator(_text), AfterValidator(Path.expanduser)]
    Address = Annotated[str, BeforeValidator(_text)]  # a path, a name or a URL
    Several = Annotated[list[str], BeforeValidator(_several)]
    Names = Annotated[tuple[str, ...], BeforeValidator(_names)]  # or one text, with commas
    TableLike = Annotated[Path, WrapValidator(_table)]
    ModelLike = Annotated[str, WrapValidator(_model)]
    NetworkLike = Annotated[str, WrapValidator(_network)]
    ScaleLike = Annotated[str, WrapValidator(_scale)]
