"""The confgrade command. Each command imports what it needs, so that --help is quick."""

import io
import sys

import typer

from napari_confgrade import __version__
from napari_confgrade.cli import cohorts, exporting, pretraining, slides, viewing
from napari_confgrade.cli.output import say
from napari_confgrade.errors import ConfgradeError

app = typer.Typer(
    help="Grade whole-slide images, and see how far each grade can be trusted.",
    epilog="Exit status: 0 done, 1 some slides were not graded, 2 the request was wrong.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    viewing.demo,
    viewing.view,
    slides.info,
    slides.grade,
    cohorts.train,
    cohorts.evaluate,
    cohorts.calibrate,
    pretraining.pretrain,
    exporting.export,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot hold every slide's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="confgrade")
    except ConfgradeError as error:
        say(str(error))
        sys.exit(2)
    except OSError as error:
        if not error.filename:
            raise
        say(f"Cannot use {error.filename} ({error.strerror}): check the path and its permissions.")
        sys.exit(2)
