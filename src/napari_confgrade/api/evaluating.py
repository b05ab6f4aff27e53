"""The evaluate job: a model on a labelled cohort, or any model's predictions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from napari_confgrade.api import groups
from napari_confgrade.api.calling import Outcome, as_text, python_function
from napari_confgrade.api.loading import folder_of, loaded
from napari_confgrade.api.settings import (
    JobSettings,
    Location,
    ModelLike,
    Names,
    TableLike,
    about,
    conflict,
)
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Job, Notice

if TYPE_CHECKING:
    from napari_confgrade.api.evaluation import Evaluation
    from napari_confgrade.evaluation.runs import Run

ReportFolder = Annotated[
    Location | None, about("Report", "The folder for the report and figures.", "DIR", required=True)
]
ScoreKind = Annotated[
    Literal["probabilities", "logits", "risks", "grade"] | None,
    about("Kind", "What the scores are."),
]


class EvaluateSettings(groups.CohortOptions, groups.DeviceOptions):
    """Measure a model on a labelled cohort, or any model from its table of predictions."""

    model: Annotated[ModelLike | None, groups.MODEL] = Field(default=None, kw_only=False)
    labels: Annotated[TableLike | None, groups.LABELS] = Field(default=None, kw_only=False)
    out: ReportFolder = None
    predictions: Annotated[
        TableLike | None, about("Predictions", "Any model's predictions, with the truth.", "TABLE")
    ] = None
    truth: Annotated[str | None, about("Truth column", "The true grades.", "COLUMN")] = None
    scores: Annotated[
        Names, about("Score columns", "One a grade, mildest first.", "COLUMN,...")
    ] = ()
    kind: ScoreKind = None
    scale: groups.ChosenScale = None
    raters: groups.Raters = ()


class PredictionSettings(JobSettings):
    """Measure any model from its predictions, given as arrays."""

    truth: Annotated[
        Any, about("Truth", "Each slide's true grade: its name, or its position from 0.")
    ] = Field(kw_only=False)
    probabilities: Annotated[
        Any,
        about(
            "Scores", "A row for each slide: a column for each grade, mildest first, or one number."
        ),
    ] = Field(kw_only=False)
    scale: groups.ChosenScale = None
    patients: Annotated[Any, about("Patients", "Each slide's patient.")] = None
    sites: Annotated[Any, about("Sites", "Each slide's hospital or scanner.")] = None
    kind: ScoreKind = None
    out: ReportFolder = None


def evaluate_job(settings: EvaluateSettings) -> Job[Outcome["Evaluation"]]:
    """Returns an Evaluation. Without `out`, nothing is written.

    Tables may be DataFrames, and `labels` may be results with decisions.
    """
    from napari_confgrade.api.labelling import read_cohort
    from napari_confgrade.cohorts.predictions import read_predictions
    from napari_confgrade.confidence.scale import load_scale
    from napari_confgrade.evaluation.graded import grade_labelled
    from napari_confgrade.evaluation.runs import run_of_table

    model, labels, out = settings.model, settings.labels, settings.out
    check_out(out, labels, settings.predictions)
    if settings.predictions is not None and labels is None and model is None:
        source = groups.as_table(settings.predictions, "predictions")
        table = read_predictions(
            source,
            scale=None if settings.scale is None else load_scale(settings.scale),
            truth=settings.truth,
            scores=settings.scores,
            kind=settings.kind,
            columns=settings.columns(settings.raters),
        )
        yield from map(Notice, table.notes)
        return (yield from _measure(run_of_table(source.name, table), out))
    of_table = settings.truth or settings.scores or settings.kind or settings.scale
    if labels is None or model is None or settings.predictions is not None or of_table:
        raise conflict(
            "Give either labels with {model}, or {predictions}; {truth}, {scores}, {kind} "
            "and {scale} go with {predictions}."
        )
    labelled = read_cohort(settings, labels, folder_of(model).info.scale, settings.raters)
    graded = yield from grade_labelled(loaded(model, settings), labelled)
    return (yield from _measure(graded.run, out, graded.failed))


def predictions_job(settings: PredictionSettings) -> Job[Outcome["Evaluation"]]:
    """Returns an Evaluation. The arrays get every check that a table of predictions gets."""
    from napari_confgrade.cohorts.arrays import read_arrays
    from napari_confgrade.confidence.scale import load_scale
    from napari_confgrade.evaluation.runs import run_of_table

    check_out(settings.out)
    table = read_arrays(
        settings.truth,
        settings.probabilities,
        patients=settings.patients,
        sites=settings.sites,
        scale=None if settings.scale is None else load_scale(settings.scale),
        kind=settings.kind,
    )
    yield from map(Notice, table.notes)
    return (yield from _measure(run_of_table("Predictions", table), settings.out))


def check_out(out: Path | None, *tables: object) -> None:
    """Refuse a folder for an evaluation that cannot be written, or where it would do harm."""
    from napari_confgrade.evaluation.job import EVALUATION_FILES
    from napari_confgrade.files import check_output

    if out is None:
        return
    written = {(out / name).resolve() for name in EVALUATION_FILES}
    for table in tables:
        if isinstance(table, Path) and table.resolve() in written:
            template = "Your {file} would be replaced: choose another {out}."
            raise ConfgradeError.of("would_replace", template, file=table.name)
    check_output(out, EVALUATION_FILES)


def _measure(run: "Run", out: Path | None, failed: int = 0) -> Job[Outcome["Evaluation"]]:
    from napari_confgrade.api.evaluation import Evaluation
    from napari_confgrade.evaluation.job import REPORT, evaluate_into, evaluate_run

    found = yield from (evaluate_into(out, run) if out else evaluate_run(run))
    facts = found.headline() | {"Thresholds": run.info.policy.thresholds.basis.describe()}
    if out:
        facts["Report"] = str(out / REPORT)
    return Outcome(Evaluation.of(found.files, run), as_text(facts), failed)


evaluate = python_function("evaluate", EvaluateSettings, evaluate_job)
evaluate_predictions = python_function("evaluate_predictions", PredictionSettings, predictions_job)
