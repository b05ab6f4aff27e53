"""Fitting a model's thresholds to a lab's own cohort."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from napari_confgrade.api.arguments import (
    Device,
    Folder,
    ModelLike,
    Mpp,
    Name,
    NewPath,
    Table,
    checked,
    conflict,
    temporary,
)
from napari_confgrade.api.inputs import folder_of, loaded, read_cohort, results_of, stated_by
from napari_confgrade.api.reporting import as_text
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice, OnProgress, Summary, finish, ignore

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model


Rate = Annotated[float, Field(gt=0, lt=1)]
Portion = Annotated[float, Field(gt=0, le=1)]


@checked
def calibrate(
    model: ModelLike,
    labels: Table,
    *,
    out: NewPath | None = None,
    keep: Portion | None = None,
    npv: Portion | None = None,
    npv_grade: Name | None = None,
    max_error: Rate | None = None,
    estimated_error: Rate | None = None,
    delta: Rate = 0.1,
    errors: Literal["any", "under"] = "any",
    blind: bool = False,
    reviewer: str | None = None,
    accept: bool = False,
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
) -> "Model":
    """Fit a model's thresholds to your own cohort. By default: at most 5% errors, by estimate.

    Returns a new model, whose `calibration` says how it flags this cohort. Without `out`, it
    lasts until Python ends, unless it is saved.

    Args:
        model: A model's folder, or a built-in model such as demo.
        labels: A table of grades, a folder for each grade, or results with decisions.
        out: The new model's folder.
        keep: Accept at most this share of the slides.
        npv: Reach this negative predictive value among the accepted slides.
        npv_grade: The NPV rules out this grade or worse. By default, the second grade.
        max_error: Certify at most this share of errors among the accepted slides.
        estimated_error: Aim at this share of errors among accepted slides, with no certificate.
        delta: The chance that the true error rate is above the certified one.
        errors: Certify against any error, or against under-grading.
        blind: State that the table's readers saw no model's grade, as a certificate requires.
        reviewer: Who states that. By default, the login name.
        accept: End probation: accept slides by these thresholds, with no certificate.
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
    from napari_confgrade.confidence.thresholds import Certified, EstimatedError, Keep, Npv, Target
    from napari_confgrade.models.writing import check_new_model
    from napari_confgrade.results.result import Settings

    scale = folder_of(model).info.scale
    if [keep, npv, max_error, estimated_error].count(None) < 3:
        raise conflict("Give only one of --keep, --npv and --max-error, or --estimated-error.")
    if npv_grade and not npv:
        raise conflict("--npv-grade goes with --npv: add that, or drop it.")
    if not max_error and (delta, errors) != (Certified.delta, Certified.errors):
        raise conflict("--delta and --errors go with --max-error: add that, or drop them.")
    if npv_grade not in (None, *scale.grades[1:]):
        said = f"--npv-grade is one of {', '.join(scale.grades[1:])}, not {npv_grade}."
        raise ConfgradeError(said, code="bad_setting")
    target: Target = EstimatedError(estimated_error or EstimatedError.alpha)
    if max_error:
        target = Certified(max_error, delta, errors)
    elif npv:
        target = Npv(npv, scale.grades.index(npv_grade or scale.grades[1]))
    elif keep:
        target = Keep(keep)

    out = out or temporary("calibrated")
    check_new_model(out)
    columns = Columns(
        slide=slide_column,
        grade=grade_column,
        patient=patient_column,
        site=site_column,
        mpp=mpp_column,
        sheet=sheet,
        slide_table=slide_table,
        subfolders=subfolders,
    )
    given = Settings(mpp=mpp, override_mpp=override_mpp)
    files = CohortFiles(labels, slides, features, columns, given)
    labelled, voucher = read_cohort(files, scale), ""
    if max_error and not (labelled.uncertifiable or results_of(labels, scale)):
        voucher = stated_by(blind, reviewer)

    from napari_confgrade.api.model import Model
    from napari_confgrade.evaluation import calibrating
    from napari_confgrade.lab.decisions import login_name
    from napari_confgrade.models.purpose import describe_trust

    old = loaded(model, device, exact)
    done = finish(calibrating.calibrate(old, labelled, out, target, voucher), on_progress)
    folder, summary, grades = done.model, done.summary, scale.grades
    if accept and not max_error:
        folder = folder.trusted_by(reviewer or login_name())
        on_progress(Notice(describe_trust(folder), code="trusted"))
    policy = folder.info.policy
    facts = {
        "Thresholds": policy.thresholds.basis.describe(),
        "Temperature": f"{policy.temperature:.2f}",
        "Flags on this cohort": ", ".join(f"{n} {flag}" for flag, n in summary.counts.items()),
        "Accepted and wrong": summary.errors,
        **{f"  truly {g}": rate for g, rate in zip(grades, summary.errors_by_grade, strict=True)},
        **({"Accepted and under-graded": summary.under_graded} if scale.ordered else {}),
        **{f"NPV for {grades[k]} or worse": rate for k, rate in summary.npv.items()},
        "Model": out,
    }
    on_progress(Summary(as_text(facts), failed=done.failed))
    calibrated = Model(folder, **old.options)
    calibrated.calibration = summary
    return calibrated
