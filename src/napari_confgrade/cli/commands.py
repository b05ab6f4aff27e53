"""A command's arguments and options, made from its settings record."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any, TypeVar

from typer import Argument, Exit, Option

from napari_confgrade.api.settings import JobSettings, Setting
from napari_confgrade.cli.output import run

S = TypeVar("S", bound=JobSettings)


def command(record: type[S], act: Callable[[S], object]) -> Callable[..., None]:
    """A function for Typer that hands the record to `act`. The record's docstring is its help."""

    def call(**options: Any) -> None:
        act(record(**{name: value for name, value in options.items() if value != []}))

    parameters = list(map(_parameter, record.settings()))
    call.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    call.__doc__ = record.__doc__
    return call


def job_command(record: type[S], job: Callable[[S], Any]) -> Callable[..., None]:
    """Run a job and print its summary. The exit status is 1 if a slide failed."""

    def conclude(settings: S) -> None:
        outcome = run(job(settings))
        if outcome.summary:
            print(outcome.summary)
        raise Exit(1 if outcome.failed else 0)

    return command(record, conclude)


def _parameter(setting: Setting) -> Parameter:
    field, kind, default = setting.field, setting.kind, setting.field.default
    if field.is_required() or setting.required:
        default = Parameter.empty
    elif kind == tuple[str, ...]:
        kind, default = str, ""
    flag = setting.flag
    if kind is bool and not default and not flag:  # what is off anyway needs no --no-
        flag = f"--{setting.name.replace('_', '-')}"
    declare: Any = Argument if setting.argument else Option
    info = declare(*filter(None, [flag]), metavar=setting.metavar, help=field.description)
    return Parameter(
        setting.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
    )
