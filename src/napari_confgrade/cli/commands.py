"""Making commands of the API's functions. Progress and warnings go to stderr, results to stdout."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from tqdm import tqdm
from typer import Argument, Exit, Option

from napari_confgrade.api.arguments import argument_help, plain_type
from napari_confgrade.api.reporting import progress_bar
from napari_confgrade.progress import SHOWN, Notice, OnProgress, Progress, Summary
from napari_confgrade.wording import option


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


@contextmanager
def printing() -> Iterator[OnProgress]:
    """Show a function's steps, and print its summary. The exit status is 1 if a slide failed."""
    summaries: list[Summary] = []

    def report(step: Progress) -> object:
        if isinstance(step, Notice):
            say(step.stage)
        elif isinstance(step, Summary):
            summaries.append(step)
        show(step)
        return SHOWN

    try:
        with progress_bar(logged=True) as show:
            yield report
    except KeyboardInterrupt:
        say("Stopped. What was finished is kept: run the same command again to go on.")
        raise
    for summary in summaries:
        print(summary)
    if any(summary.failed for summary in summaries):
        raise Exit(1)


def command(
    function: Callable[..., Any], arguments: Sequence[str] = (), required: Collection[str] = ()
) -> Callable[..., None]:
    """Wrap an API function as a Typer command, with help text from its docstring.

    `arguments` are positional, and the rest are options. `required` ones lose their default.
    """
    parameters, described = dict(inspect.signature(function).parameters), argument_help(function)
    reports = parameters.pop("on_progress", None)

    def call(**options: Any) -> None:
        given = {name: value for name, value in options.items() if value != []}
        if reports:
            with printing() as report:
                function(**given, on_progress=report)
        elif text := function(**given):
            print(text)

    for name, parameter in parameters.items():
        kind, takes = plain_type(parameter.annotation)
        default = parameter.empty if name in required else parameter.default
        # A flag that is off by default gets no --no- form.
        flags = [option(name.removeprefix("as_"))] if default is False else []
        declare: Any = Argument if name in arguments else Option
        declared = declare(*flags, metavar=takes and takes.metavar, help=described[name])
        parameters[name] = parameter.replace(
            kind=parameter.KEYWORD_ONLY,
            annotation=Annotated[kind, declared],
            default=None if default == () else default,
        )
    call.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    call.__doc__ = (inspect.getdoc(function) or "").partition("\n\n")[0]
    return call
