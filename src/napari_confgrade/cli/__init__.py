"""The confgrade command. Each job imports what it needs as it runs, so that --help is quick."""

import io
import logging
import sys

import typer

from napari_confgrade import ConfgradeError, __version__
from napari_confgrade.api.adapting import AdaptSettings, SuggestSettings, adapt_job, suggest_job
from napari_confgrade.api.auditing import AuditSettings, audit_job
from napari_confgrade.api.calibrating import CalibrateSettings, calibrate_job
from napari_confgrade.api.calling import refusing_bad_paths
from napari_confgrade.api.describing import InfoSettings, describe
from napari_confgrade.api.evaluating import EvaluateSettings, evaluate_job
from napari_confgrade.api.exporting import ExportSettings, RestoreSettings, export_job, restore_job
from napari_confgrade.api.grading import GradeSettings, grade_job
from napari_confgrade.api.importing import ImportSettings, import_job
from napari_confgrade.api.pretraining import PretrainSettings, pretrain_job
from napari_confgrade.api.training import TrainSettings, train_job
from napari_confgrade.cli.commands import command, job_command
from napari_confgrade.cli.output import say
from napari_confgrade.cli.viewing import DemoSettings, ViewSettings, demo, view

app = typer.Typer(
    help="Grade whole-slide images, and see how far each grade can be trusted.",
    epilog="Exit status: 0 done, 1 some slides were not graded, 2 the request was wrong.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("demo")(command(DemoSettings, demo))
app.command("view")(command(ViewSettings, view))
app.command("info")(command(InfoSettings, lambda settings: print(describe(settings))))
app.command("grade")(job_command(GradeSettings, grade_job))
app.command("train")(job_command(TrainSettings, train_job))
app.command("import")(job_command(ImportSettings, import_job))
app.command("evaluate")(job_command(EvaluateSettings, evaluate_job))
app.command("calibrate")(job_command(CalibrateSettings, calibrate_job))
app.command("suggest")(job_command(SuggestSettings, suggest_job))
app.command("adapt")(job_command(AdaptSettings, adapt_job))
app.command("audit")(job_command(AuditSettings, audit_job))
app.command("pretrain")(job_command(PretrainSettings, pretrain_job))
app.command("export")(job_command(ExportSettings, export_job))
app.command("restore")(job_command(RestoreSettings, restore_job))


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot hold every slide's name
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # the job says what failed
    try:
        with refusing_bad_paths():
            app(arguments, prog_name="confgrade")
    except ConfgradeError as error:
        say(str(error))
        sys.exit(2)
