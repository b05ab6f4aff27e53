"""How Python calls a job: keywords in, progress shown, notices warned, errors in its own terms."""

import atexit
import inspect
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, Generic, ParamSpec, Self, TypeVar

from napari_confgrade.api.display import progress_line
from napari_confgrade.api.settings import JobSettings, OnProgress, check_known
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message, worded
from napari_confgrade.progress import Job, Notice, Progress, finish

P = ParamSpec("P")
S = TypeVar("S", bound=JobSettings)
T = TypeVar("T")
_PACKAGE = __name__.partition(".")[0]


class ConfgradeWarning(UserWarning):
    """Something to know about work that went on. `code` names its kind, and never changes."""

    def __init__(self, message: str, code: str = "notice") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """A job's end: what Python gets, what the command prints, and how many slides failed."""

    value: T
    summary: str
    failed: int = 0


class _WithKeywords(Message):
    """A message that, as a plain string, names Python's keywords."""

    def __new__(cls, code: str, template: str, /, **values: Any) -> Self:
        self = str.__new__(cls, worded(Message(code, template, **values), "{}=".format))
        self.code, self.template, self.values = code, template, values
        return self


def with_keywords(text: str) -> str:
    if not isinstance(text, Message):
        return text
    return _WithKeywords(text.code, text.template, **text.values)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_text(facts: Mapping[str, object]) -> str:
    return aligned([(name, str(value)) for name, value in facts.items()])


def temporary(name: str) -> Path:
    """A new path, which lasts until Python ends."""
    return Path(tempfile.mkdtemp(dir=_scratch().name)) / name


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="confgrade-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder


@contextmanager
def refusing_bad_paths() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not error.filename:
            raise
        template = "Cannot use {path} ({cause}): check the path and its permissions."
        message = Message("bad_path", template, path=error.filename, cause=error.strerror)
        raise ConfgradeError(message) from error


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse unknown keywords with a ConfgradeError, and word every such error for Python."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            with refusing_bad_paths():
                check_known(options, known)
                return function(*arguments, **options)
        except ConfgradeError as error:
            error.args = tuple(map(with_keywords, error.args))
            raise

    return call


def run(job: Job[T], on_progress: OnProgress | None = None) -> T:
    """Finish a job. Each notice is warned once, whoever shows the progress."""
    warned: set[str] = set()

    def step(progress: Progress) -> None:
        if isinstance(progress, Notice) and progress.stage not in warned:
            warned.add(progress.stage)
            _warn(progress.stage)
        show(progress)

    with nullcontext(on_progress) if on_progress else progress_line() as show:
        return finish(job, step)


def _warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warning = ConfgradeWarning(with_keywords(message), getattr(message, "code", "notice"))
    warnings.warn(warning, stacklevel=level)


def python_function(
    name: str, record: Callable[P, S], job: Callable[[S], Job[Outcome[T]]]
) -> Callable[P, T]:
    """The function that runs a job. Its keywords are the record's, for editors and for help()."""
    kind: Any = record
    fields = {each.name: each.field for each in kind.settings()} | JobSettings.model_fields
    positional = [name for name, field in fields.items() if field.kw_only is False]

    def call(*arguments: Any, **options: Any) -> T:
        # So f(model, labels) and f(labels, model=model), which is the command's shape, both work.
        free = [name for name in positional if name not in options]
        if (
            free == ["model", "labels"]
            and len(arguments) == 1
            and not fields["model"].is_required()
        ):
            free = ["labels"]
        if len(arguments) > len(free):
            template = "Only {names} can be given by position: give other options by their names."
            raise ConfgradeError.of("bad_setting", template, names=" and ".join(positional))
        settings = kind(**dict(zip(free, arguments, strict=False)), **options)
        return run(job(settings), settings.on_progress).value

    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if name in positional
            else inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else field.default,
        )
        for name, field in sorted(fields.items(), key=lambda item: item[0] not in positional)
    ]
    described = "\n".join(f"{each.name}: {fields[each.name].description}" for each in parameters)
    call.__doc__ = "\n\n".join(
        [
            inspect.cleandoc(kind.__doc__),
            inspect.cleandoc(job.__doc__ or ""),
            f"Args:\n{textwrap.indent(described, '    ')}",
        ]
    )
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__name__, call.__qualname__, call.__module__ = name, name, job.__module__
    return public(call)
