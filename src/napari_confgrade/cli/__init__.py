"""The confgrade command. Each job imports what it needs as it runs, so that --help is quick."""

import io
import logging
import os
import sys

import typer

from napari_confgrade import ConfgradeError, __version__
from napari_confgrade.api import (
    adapting,
    auditing,
    calibrating,
    describing,
    evaluating,
    exporting,
    grading,
    importing,
    publishing,
    training,
)
from napari_confgrade.cli import viewing
from napari_confgrade.cli.commands import command, say

app = typer.Typer(
    help="Grade whole-slide images, and see how far each grade can be trusted.",
    epilog="Exit status: 0 done, 1 some slides were not graded, 2 the request was wrong.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("demo")(command(viewing.demo))
app.command("view")(command(viewing.view, ["paths"]))
app.command("info")(command(describing.describe, ["path"]))
app.command("grade")(command(grading.grade_all, ["paths"], required=["out"]))
app.command("train")(command(training.train, ["labels"], required=["out"]))
app.command("import")(command(importing.import_model, ["source"], required=["out"]))
app.command("evaluate")(command(evaluating.evaluate, ["labels"], required=["out"]))
app.command("compare")(command(publishing.compare, ["sources"]))
app.command("paper")(command(publishing.paper, ["source"]))
app.command("calibrate")(command(calibrating.calibrate, ["labels"], required=["out"]))
app.command("suggest")(command(adapting.suggest, ["folder"]))
app.command("adapt")(command(adapting.adapt, ["labels"], required=["labels", "out"]))
app.command("lessons")(command(adapting.lessons, ["folder"]))
app.command("audit")(command(auditing.audit, ["folders"]))
app.command("pretrain")(command(training.pretrain, ["paths"]))
app.command("export")(command(exporting.export, ["folder", "slides"]))
app.command("merge")(command(exporting.merge, ["folder", "other"]))
app.command("restore")(command(exporting.restore, ["folder"]))


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot hold every slide's name
        sys.stdout.reconfigure(errors="backslashreplace")
    # numpy's idle threads would otherwise spin after each product, on the encoder's cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # the job says what failed
    try:
        app(arguments, prog_name="confgrade")
    except ConfgradeError as error:
        say(error.message)
        sys.exit(2)
