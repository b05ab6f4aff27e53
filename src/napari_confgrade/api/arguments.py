"""The types of the public functions' arguments, and the check that each call gets."""

import atexit
import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, wraps
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, ParamSpec, TypeVar, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from napari_confgrade.api.reporting import reporting
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.records import refusal, wrong
from napari_confgrade.slides.pixel_size import check_mpp
from napari_confgrade.wording import option

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Takes:
    """An annotation that says how to convert an argument, and how commands and forms ask for it.

    If `convert` raises TypeError or ValueError, the user is told that it should be `wanted`.
    """

    convert: Callable[[Any], Any]
    wanted: str
    metavar: str
    as_text: Any = str


def _path(value: Any) -> Path:
    return Path(value).expanduser()


def _address(value: Any) -> str:
    return os.path.expanduser(value)  # noqa: PTH111 (a Path would spoil a URL)


def _addresses(value: Any) -> list[str]:
    if hasattr(value, "itertuples"):
        raise TypeError
    return list(map(_address, [value] if isinstance(value, str | os.PathLike) else value))


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(filter(None, map(str.strip, value.split(","))))
    if isinstance(value, Set | Mapping | bytes):  # they have no order
        raise TypeError
    return tuple(map(str, value))


def _table(value: Any) -> Any:
    from napari_confgrade.tables.frames import frame_of

    return frame_of(value, "the DataFrame") if hasattr(value, "itertuples") else _path(value)


def _scale(value: Any) -> Any:
    from napari_confgrade.confidence.scale import load_scale

    if hasattr(value, "grades"):
        return value
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return load_scale(_names(value) if is_list else _address(value))


def _pixel_size(value: Any) -> float:
    try:
        return check_mpp(float(value))
    except ConfgradeError as error:
        raise ConfgradeError(f"{error.message} Correct --mpp.", code="bad_setting") from None


def _object_or_address(attribute: str) -> Callable[[Any], Any]:
    """A converter that keeps an object with this attribute, and makes others a path or name."""
    return lambda value: value if hasattr(value, attribute) else _address(value)


Folder = Annotated[Path | Any, Takes(_path, "a path", "DIR", Path)]
NewPath = Annotated[Path | Any, Takes(_path, "a path", "PATH", Path)]
Address = Annotated[str | Any, Takes(_address, "a name, a path or a URL", "NAME")]
Paths = Annotated[Any, Takes(_addresses, "a folder, or a list of paths", "PATH...", list[str])]
Names = Annotated[Any, Takes(_names, "a list, or text with commas", "A,B")]
Table = Annotated[Any, Takes(_table, "a path or a pandas DataFrame", "TABLE", Path)]
ModelLike = Annotated[
    Any, Takes(_object_or_address("folder"), "a Model, a name or a folder", "MODEL")
]
Network = Annotated[
    Any, Takes(_object_or_address("state_dict"), "a path, a name or a Module", "SOURCE")
]
ScaleLike = Annotated[Any, Takes(_scale, "a name, a file or a list of grades", "SCALE")]
Device = Annotated[Any, Takes(str, "a device", "DEVICE")]
Name = Annotated[Any, Takes(str, "a name", "NAME")]
Mpp = Annotated[float, Takes(_pixel_size, "a number", "X", float)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Convert a public function's arguments by their annotations, and report its progress.

    A wrong argument or an unusable path raises ConfgradeError.
    """
    signature = inspect.signature(function)
    positional = [p.name for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    starred = inspect.getfullargspec(function).varargs

    @wraps(function)
    def call(*values: P.args, **options: P.kwargs) -> T:
        # Values fill the parameters that no keyword names, so f(labels, model=model) works too.
        free = [name for name in positional if name not in options]
        if free == ["model", "labels"] and len(values) == 1:
            free = ["labels"]
        named = [values] if starred and free else values
        if len(named) > len(free):
            allowed = " and ".join(name for name in positional if name != "self")
            said = f"Only {allowed} can be given by position: name the others."
            raise ConfgradeError(said, code="bad_setting")
        given = converted(function, dict(zip(free, named, strict=False)) | options)
        for name, parameter in signature.parameters.items():
            if parameter.default is parameter.empty and name not in given:
                raise missing(name)
        several = given.pop(starred) if starred else ()
        try:
            if "on_progress" not in signature.parameters:
                return function(*several, **given)  # type: ignore[call-arg]
            with reporting(given.get("on_progress")) as report:
                return function(*several, **given | {"on_progress": report})  # type: ignore[arg-type, call-arg]
        except OSError as error:
            if not error.filename:
                raise
            said = f"Cannot use {error.filename} ({error.strerror}): check it and its permissions."
            raise ConfgradeError(said, code="bad_path") from error

    return call


def converted(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check and convert arguments by the function's annotations, dropping those that are None."""
    parameters, arguments = inspect.signature(function).parameters, {}
    for name, value in given.items():
        if name not in parameters:
            known = [each for each in parameters if each != "self"]
            known = get_close_matches(name, known, n=1) or known
            said = f"There is no option {name}: try {', '.join(map(option, known))}."
            raise ConfgradeError(said, code="unknown_setting")
        if value is not None:
            arguments[name] = _convert(name, value, parameters[name].annotation)
    return arguments


def plain_type(annotation: Any) -> tuple[Any, Takes | None]:
    """The simple type that a command or form uses for an annotation, and its Takes, if any."""
    if NoneType in get_args(annotation):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is not Annotated:
        return annotation, None
    kind, mark = get_args(annotation)
    return (mark.as_text, mark) if isinstance(mark, Takes) else (kind, None)


def argument_help(function: Callable[..., Any]) -> dict[str, str]:
    """What the function's docstring says of each argument."""
    from docstring_parser import google

    described = google.parse(inspect.getdoc(function) or "").params
    return {each.arg_name: " ".join((each.description or "").split()) for each in described}


def _convert(name: str, value: Any, annotation: Any) -> Any:
    kind, takes = plain_type(annotation)
    if isinstance(value, bool) and kind in (int, float):
        raise wrong(name, value, "it should be a number")
    if annotation is inspect.Parameter.empty or isinstance(annotation, str):
        return value
    try:
        return takes.convert(value) if takes else _adapter(annotation).validate_python(value)
    except ValidationError as error:
        raise refusal(error, name) from None
    except (TypeError, ValueError):
        raise wrong(name, value, f"it should be {takes and takes.wanted}") from None


_adapter: Callable[[Any], TypeAdapter] = cache(TypeAdapter)


def missing(name: str) -> ConfgradeError:
    return ConfgradeError(f"{option(name)} is needed: add it.", code="missing_setting")


def conflict(message: str) -> ConfgradeError:
    return ConfgradeError(message, code="conflicting_settings")


def temporary(name: str) -> Path:
    """An unused path in a temporary folder, which is deleted when Python exits."""
    return Path(tempfile.mkdtemp(dir=_scratch().name)) / name


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="confgrade-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder
