"""Measuring a model on a labelled cohort, or any model from its predictions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from napari_confgrade.api.arguments import (
    Device,
    Folder,
    ModelLike,
    Mpp,
    Names,
    ScaleLike,
    Table,
    checked,
    conflict,
)
from napari_confgrade.api.inputs import folder_of, loaded, read_cohort
from napari_confgrade.api.reporting import as_text
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import check_output
from napari_confgrade.progress import Notice, OnProgress, Summary, finish, ignore

if TYPE_CHECKING:
    from napari_confgrade.cohorts.predictions import PredictionTable
    from napari_confgrade.evaluation.job import Evaluation
    from napari_confgrade.evaluation.runs import Run

_IN_SAMPLE = (
    "Slides of this cohort served to calibrate the model, which flatters its flags, ranges and ECE."
)


@checked
def evaluate(
    model: ModelLike | None = None,
    labels: Table | None = None,
    *,
    out: Folder | None = None,
    predictions: Table | None = None,
    truth: str | None = None,
    scores: Names = (),
    kind: Literal["probabilities", "logits", "risks", "grade"] | None = None,
    scale: ScaleLike | None = None,
    raters: Names = (),
    slides: Folder | None = None,
    features: Folder | None = None,
    slide_table: Table | None = None,
    sheet: str | None = None,
    subfolders: Literal["patients", "subtypes"] | None = None,
    slide_column: str | None = None,
    grade_column: str | None = None,
    patient_column: str | None = None,
    site_column: str | None = None,
    mpp_column: str | None = None,
    mpp: Mpp | None = None,
    override_mpp: bool = False,
    device: Device | None = None,
    exact: bool = False,
    on_progress: OnProgress = ignore,
) -> "Evaluation":
    """Measure a model on a labelled cohort, or any model from its table of predictions.

    Patients that the model was trained on are left out. Without `out`, nothing is written.

    Args:
        model: A model's folder, or a built-in model such as demo.
        labels: A table of grades, a folder for each grade, or results with decisions.
        out: The folder for the report and the figures.
        predictions: Any model's predictions with the true grades, in place of a model and labels.
        truth: The heading of the true grades in the predictions.
        scores: The headings of the scores: one for each grade, mildest first, or one in all.
        kind: What the scores are.
        scale: a,b,c, mildest first; unordered:a,b,c; dysplasia, polyp or isup; or a JSON file.
        raters: The headings of single raters' grades.
        slides: The folder of slides. By default, the table's own.
        features: A folder of features from CLAM, TRIDENT or STAMP, in place of slides.
        slide_table: A table of each patient's slides, where the labels are by patient.
        sheet: The workbook's sheet. By default, the one that fits best.
        subfolders: What the folders inside each grade's folder stand for.
        slide_column: The heading of the slides' names, if it is unusual.
        grade_column: The heading of the true grades.
        patient_column: The heading of the patients' ids.
        site_column: The heading of each slide's hospital or scanner.
        mpp_column: The heading of the pixel sizes.
        mpp: µm/px, for slides that state none or a wrong one.
        override_mpp: Use that µm/px even where a file has its own.
        device: cpu, cuda, cuda:1 or mps. By default, the best.
        exact: Run the encoder in plain fp32 PyTorch: slower, for reference.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.cohorts.labelled import CohortFiles
    from napari_confgrade.cohorts.predictions import read_predictions
    from napari_confgrade.evaluation.graded import grade_labelled, without_leakage
    from napari_confgrade.results.result import Settings

    _check_out(out, labels, predictions)
    columns = Columns(
        slide=slide_column,
        grade=grade_column,
        patient=patient_column,
        site=site_column,
        mpp=mpp_column,
        raters=raters,
        sheet=sheet,
        slide_table=slide_table,
        subfolders=subfolders,
    )
    if predictions is not None and labels is None and model is None:
        table = read_predictions(
            predictions, scale=scale, truth=truth, scores=scores, kind=kind, columns=columns
        )
        return _measure_table(predictions.name, table, out, on_progress)
    if labels is None or model is None or predictions or truth or scores or kind or scale:
        raise conflict(
            "Give either labels with --model, or --predictions; --truth, --scores, --kind and "
            "--scale go with --predictions."
        )
    given = Settings(mpp=mpp, override_mpp=override_mpp)
    files = CohortFiles(labels, slides, features, columns, given)
    labelled = read_cohort(files, folder_of(model).info.scale)
    graded = finish(grade_labelled(loaded(model, device, exact), labelled), on_progress)
    graded = finish(without_leakage(folder_of(model), graded), on_progress)
    evaluation = _measure(graded.run, out, on_progress, graded.failed)
    if evaluation.metrics.get("in_sample"):
        on_progress(Notice(_IN_SAMPLE, code="in_sample"))
    return evaluation


@checked
def evaluate_predictions(
    truth: Any,
    probabilities: Any,
    *,
    scale: ScaleLike | None = None,
    patients: Any = None,
    sites: Any = None,
    kind: Literal["probabilities", "logits", "risks", "grade"] | None = None,
    out: Folder | None = None,
    on_progress: OnProgress = ignore,
) -> "Evaluation":
    """Measure any model from arrays of predictions. They get every check that a table gets.

    Args:
        truth: Each slide's true grade: its name, or its position from 0.
        probabilities: A row for each slide: a score for each grade, mildest first, or one number.
        scale: a,b,c, mildest first; unordered:a,b,c; dysplasia, polyp or isup; or a JSON file.
        patients: Each slide's patient.
        sites: Each slide's hospital or scanner.
        kind: What the scores are.
        out: The folder for the report and the figures. Without it, nothing is written.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.cohorts.arrays import read_arrays

    _check_out(out)
    table = read_arrays(
        truth, probabilities, patients=patients, sites=sites, scale=scale, kind=kind
    )
    return _measure_table("Predictions", table, out, on_progress)


def _check_out(out: Path | None, *tables: object) -> None:
    from napari_confgrade.evaluation.job import EVALUATION_FILES

    if out is None:
        return
    written = {(out / name).resolve() for name in EVALUATION_FILES}
    for table in tables:
        if isinstance(table, Path) and table.resolve() in written:
            said = f"Your {table.name} would be replaced: choose another --out."
            raise ConfgradeError(said, code="would_replace")
    check_output(out, EVALUATION_FILES)


def _measure_table(
    title: str, table: "PredictionTable", out: Path | None, on_progress: OnProgress
) -> "Evaluation":
    from napari_confgrade.evaluation.runs import run_of_table

    for note in table.notes:
        on_progress(note)
    return _measure(run_of_table(title, table), out, on_progress)


def _measure(
    run: "Run", out: Path | None, on_progress: OnProgress, failed: int = 0
) -> "Evaluation":
    from napari_confgrade.evaluation.job import REPORT, evaluate_into, evaluate_run

    found = finish(evaluate_into(out, run) if out else evaluate_run(run), on_progress)
    facts = found.headline() | {"Thresholds": run.info.policy.thresholds.basis.describe()}
    if out:
        facts["Report"] = str(out / REPORT)
    on_progress(Summary(as_text(facts), failed=failed))
    return found
