"""The commands about labelled cohorts: train, evaluate and calibrate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from napari_confgrade.cli import options
from napari_confgrade.cli.output import print_facts, run, say
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message

if TYPE_CHECKING:
    from napari_confgrade.confidence.scale import Scale
    from napari_confgrade.confidence.thresholds import Target

LABELS_HELP = "A CSV, TSV or XLSX table with slide, patient and grade; or a folder per grade."
Labels = Annotated[Path, Argument(metavar="LABELS", help=LABELS_HELP)]
NewModel = Annotated[Path, Option(metavar="MODEL", help="The new model's folder.")]


def _setting(text: str, metavar: str = "N") -> Any:
    return Option(metavar=metavar, help=f"{text} By default, the recipe's.")


def train(
    labels: Labels,
    out: NewModel,
    slides: options.Slides = None,
    features: options.Features = None,
    corrections: Annotated[
        Path | None, Option(metavar="TABLE", help="Reviewers' exported labels, which go first.")
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="E", help="A known, timm or Hugging Face name, or a folder.")
    ] = None,
    pooling: Annotated[
        Literal["mean", "stages", "cls", "cls+mean"] | None,
        Option(help="How the encoder's output becomes a vector. By default, the recipe's way."),
    ] = None,
    scale: options.ScaleName = None,
    recipe: Annotated[str, Option(metavar="R", help="default, lubrano or carneiro.")] = "default",
    head: Annotated[
        Literal["bayesian", "plain"] | None, Option(help="For carneiro; bayesian.")
    ] = None,
    frozen: Annotated[
        bool | None, Option("--frozen", help="For carneiro: do not fine-tune the encoder.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, max=2**32 - 1)] = 0,
    loss: Annotated[str | None, _setting("sosr or cross-entropy.", "L")] = None,
    balanced: Annotated[bool | None, _setting("Draw each grade equally often.")] = None,
    folds: Annotated[int | None, _setting("Folds of patients.")] = None,
    seeds: Annotated[int | None, _setting("Members in each fold.")] = None,
    epochs: Annotated[int | None, _setting("The most epochs for a member.")] = None,
    views: Annotated[int | None, _setting("Encodings of a slide, restained after one.")] = None,
    holdout: Annotated[
        float | None, Option(metavar="SHARE", help="Patients set aside to test the final model.")
    ] = None,
    tile_px: Annotated[int | None, Option(metavar="N", help="A tile's side; 224.")] = None,
    tile_mpp: Annotated[float | None, Option(metavar="X", help="A tile's µm/px; 1.")] = None,
    min_tissue: Annotated[
        float | None, Option(metavar="SHARE", help="Tissue that a tile needs; 0.25.")
    ] = None,
    sensitivity: options.Sensitivity = None,
    icc: Annotated[bool, Option("--icc", help="Apply the slides' colour profiles.")] = False,
    about: Annotated[str, Option(metavar="TEXT", help="Opens the model's card.")] = "",
    mpp: options.Mpp = None,
    override_mpp: options.OverrideMpp = False,
    device: options.Device = None,
    exact: options.Exact = False,
    slide_column: options.Column = None,
    grade_column: options.Column = None,
    patient_column: options.Column = None,
    mpp_column: options.Column = None,
    raters: options.Raters = "",
    scheduler: options.Scheduler = None,
) -> None:
    """Train a model by folds of patients. Run again, it goes on where it stopped."""
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.cohorts.labelled import CohortFiles
    from napari_confgrade.confidence.scale import DEFAULT_SCALE, load_scale
    from napari_confgrade.records import changed
    from napari_confgrade.slides.tiling import Tiling
    from napari_confgrade.training.recipes import DEFAULT_ENCODER, Plan, choose_recipe

    if features and (encoder or pooling):
        raise ConfgradeError(
            Message(
                "conflicting_settings",
                "Features are already encoded: drop {encoder} and {pooling}.",
            )
        )
    columns = Columns(
        slide_column, grade_column, patient_column, mpp_column, options.split_names(raters)
    )
    settings = options.settings_of(mpp, override_mpp)
    files = CohortFiles(labels, slides, features, columns, settings, corrections)
    sizes = {"folds": folds, "seeds": seeds, "epochs": epochs, "views": views, "holdout": holdout}
    mask = {"min_tissue": min_tissue, "sensitivity": sensitivity}
    plan = Plan(
        scale=load_scale(scale) if scale else DEFAULT_SCALE,
        recipe=choose_recipe(
            recipe, head=head, frozen=frozen, loss=loss, balanced=balanced, **sizes
        ),
        encoder=encoder or DEFAULT_ENCODER,
        pooling=pooling,
        tiling=changed(Tiling(), size_px=tile_px, mpp=tile_mpp, icc=icc, **mask),
        seed=seed,
        device=device,
        exact=exact,
        about=about,
    )

    from napari_confgrade.evaluation.job import REPORT
    from napari_confgrade.training import job

    trained = run(job.train(files, out, plan, scheduler=scheduler))
    print_facts(
        trained.validation.headline("Out-of-fold")
        | (trained.holdout.headline("Hold-out") if trained.holdout else {})
        | {"Thresholds": trained.model.info.policy.thresholds.basis.describe()}
        | {"Model": out, "Report": out / REPORT}
    )
    raise Exit(1 if trained.failed else 0)


def evaluate(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the report and figures.")],
    labels: Annotated[Path | None, Argument(metavar="LABELS", help=LABELS_HELP)] = None,
    model: Annotated[str | None, Option(metavar="M", help=options.MODEL_HELP)] = None,
    slides: options.Slides = None,
    features: options.Features = None,
    predictions: Annotated[
        Path | None, Option(metavar="TABLE", help="Any model's predictions, with the truth.")
    ] = None,
    truth: Annotated[str | None, Option(metavar="COLUMN", help="The true grades.")] = None,
    scores: Annotated[str, Option(metavar="COLUMN,...", help="One a grade, mildest first.")] = "",
    kind: Annotated[
        Literal["probabilities", "logits", "risks"] | None, Option(help="What the scores are.")
    ] = None,
    scale: options.ScaleName = None,
    mpp: options.Mpp = None,
    override_mpp: options.OverrideMpp = False,
    device: options.Device = None,
    exact: options.Exact = False,
    slide_column: options.Column = None,
    grade_column: options.Column = None,
    patient_column: options.Column = None,
    mpp_column: options.Column = None,
    raters: options.Raters = "",
) -> None:
    """Measure a model on a labelled cohort, or any model from its table of predictions."""
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
    from napari_confgrade.cohorts.predictions import read_predictions
    from napari_confgrade.confidence.scale import load_scale
    from napari_confgrade.evaluation.graded import grade_labelled
    from napari_confgrade.evaluation.job import REPORT, evaluate_into
    from napari_confgrade.evaluation.runs import PREDICTIONS, check_writable, run_of_table
    from napari_confgrade.models.folder import DESCRIPTION

    columns = Columns(
        slide_column, grade_column, patient_column, mpp_column, options.split_names(raters)
    )
    if any(t and t.resolve() == (out / PREDICTIONS).resolve() for t in (labels, predictions)):
        raise ConfgradeError(
            Message(
                "would_replace",
                "Your {file} would be replaced: choose another {out}.",
                file=PREDICTIONS,
            )
        )
    if (out / DESCRIPTION).exists():
        raise ConfgradeError(
            Message(
                "would_replace",
                "{given} is a model, which must name no slide: choose another {out}.",
                given=out,
            )
        )
    check_writable(out)
    failed = 0
    if predictions and not (labels or model):
        table = read_predictions(
            predictions,
            scale=load_scale(scale) if scale else None,
            truth=truth,
            scores=options.split_names(scores),
            kind=kind,
            columns=columns,
        )
        for note in table.notes:
            say(note)
        scored = run_of_table(predictions.name, table)
    elif labels and model and not (predictions or truth or scores or kind or scale):
        from napari_confgrade.grading.grader import load_model

        loaded = load_model(model, device=device, exact=exact)
        settings = options.settings_of(mpp, override_mpp)
        files = CohortFiles(labels, slides, features, columns, settings)
        graded = run(grade_labelled(loaded, Labelled.read(files, loaded.info.scale)))
        scored, failed = graded.run, graded.failed
    else:
        raise ConfgradeError(
            Message(
                "conflicting_settings",
                "Give either LABELS with {model}, or {predictions}; {truth}, {scores}, {kind} "
                "and {scale} go with {predictions}.",
            )
        )
    evaluation = run(evaluate_into(out, scored))
    basis = scored.info.policy.thresholds.basis.describe()
    print_facts(evaluation.headline() | {"Thresholds": basis, "Report": out / REPORT})
    raise Exit(1 if failed else 0)


def calibrate(
    labels: Labels,
    model: options.Model,
    out: NewModel,
    slides: options.Slides = None,
    features: options.Features = None,
    keep: Annotated[float | None, Option(metavar="Z", help="Accept this share of slides.")] = None,
    npv: Annotated[
        float | None, Option(metavar="X", help="Reach this negative predictive value.")
    ] = None,
    npv_grade: Annotated[
        str | None, Option(metavar="GRADE", help="The NPV is for this or worse; the second grade.")
    ] = None,
    max_error: Annotated[
        float | None, Option(metavar="A", help="Certify at most this share of errors if accepted.")
    ] = None,
    delta: Annotated[float, Option(metavar="P", help="The chance that a certificate fails.")] = 0.1,
    errors: Annotated[
        Literal["any", "under"], Option(help="Certify against any error, or under-grading.")
    ] = "any",
    mpp: options.Mpp = None,
    override_mpp: options.OverrideMpp = False,
    device: options.Device = None,
    exact: options.Exact = False,
    slide_column: options.Column = None,
    grade_column: options.Column = None,
    patient_column: options.Column = None,
    mpp_column: options.Column = None,
) -> None:
    """Fit a model's thresholds to your own cohort. By default: an estimated 5% of errors."""
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.cohorts.labelled import CohortFiles
    from napari_confgrade.confidence.thresholds import Certified, EstimatedError, Keep, Npv
    from napari_confgrade.models.folder import open_model

    if [keep, npv, max_error].count(None) < 2:
        raise ConfgradeError(
            Message("conflicting_settings", "Give only one of {keep}, {npv} and {max_error}.")
        )
    if npv_grade and npv is None:
        raise ConfgradeError(
            Message("conflicting_settings", "{npv_grade} goes with {npv}: add that, or drop it.")
        )
    if max_error is None and (delta, errors) != (Certified.delta, Certified.errors):
        raise ConfgradeError(
            Message(
                "conflicting_settings",
                "{delta} and {errors} go with {max_error}: add that, or drop them.",
            )
        )
    folder = open_model(model)
    target: Target = EstimatedError()
    if keep is not None:
        target = Keep(keep)
    elif npv is not None:
        target = Npv(npv, _grade_index(folder.info.scale, npv_grade))
    elif max_error is not None:
        target = Certified(max_error, delta, errors)
    columns = Columns(slide_column, grade_column, patient_column, mpp_column)
    files = CohortFiles(labels, slides, features, columns, options.settings_of(mpp, override_mpp))

    from napari_confgrade.evaluation import calibrating
    from napari_confgrade.evaluation.runs import check_writable
    from napari_confgrade.grading.grader import Model

    check_writable(out)
    loaded = Model(folder, device=device, exact=exact)
    done = run(calibrating.calibrate(loaded, files, out, target))
    summary, policy, grades = done.summary, done.model.info.policy, folder.info.scale.grades
    print_facts(
        {
            "Thresholds": policy.thresholds.basis.describe(),
            "Temperature": f"{policy.temperature:.2f}",
            "Flags on this cohort": ", ".join(f"{n} {flag}" for flag, n in summary.counts.items()),
            "Accepted and wrong": summary.errors,
            **{
                f"  truly {g}": rate
                for g, rate in zip(grades, summary.errors_by_grade, strict=True)
            },
            "Accepted and under-graded": summary.under_graded,
            **{f"NPV for {grades[k]} or worse": rate for k, rate in summary.npv.items()},
            "Model": out,
        }
    )
    raise Exit(1 if done.failed else 0)


def _grade_index(scale: "Scale", name: str | None) -> int:
    if name is None:
        return 1
    if name not in scale.grades[1:]:
        raise ConfgradeError(
            Message(
                "bad_setting",
                "{npv_grade} is one of {grades}, not {name}.",
                grades=", ".join(scale.grades[1:]),
                name=name,
            )
        )
    return scale.grades.index(name)
