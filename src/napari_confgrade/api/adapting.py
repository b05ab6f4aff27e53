"""Teaching a model a lab's slides, and suggesting the slides to read for that."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from napari_confgrade.api.arguments import (
    Address,
    Device,
    Folder,
    ModelLike,
    Mpp,
    NewPath,
    ScaleLike,
    Table,
    checked,
    conflict,
    missing,
    temporary,
)
from napari_confgrade.api.grading import grade_all
from napari_confgrade.api.inputs import (
    feature_files,
    folder_of,
    loaded,
    results_at,
    results_in,
    results_of,
)
from napari_confgrade.api.reporting import as_text
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice, OnProgress, Summary, finish, ignore
from napari_confgrade.records import wrong
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from pandas import DataFrame

    from napari_confgrade.api.model import Model
    from napari_confgrade.confidence.scale import Scale


@checked
def suggest(
    folder: Folder,
    count: Annotated[int, Field(ge=1, le=2000)] = 20,
    *,
    patients: Table | None = None,
    encoder: Address | None = None,
    features: Folder | None = None,
    mpp: Mpp | None = None,
    override_mpp: bool = False,
    on_progress: OnProgress = ignore,
) -> list[str]:
    """Choose slides to label first: one for each patient, diverse in appearance and grade.

    It passes over slides that are decided, or that the model has learned from.

    Args:
        folder: A folder of results. With no model yet, a folder of slides.
        count: How many slides to suggest.
        patients: A table with each slide's patient.
        encoder: With no model yet: the encoder, as for train.
        features: With no model yet: a folder of features from CLAM, TRIDENT or STAMP.
        mpp: µm/px, for slides that state none or a wrong one.
        override_mpp: Use that µm/px even where a file has its own.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.bags.tile_scores import is_tile_table
    from napari_confgrade.confidence.scale import DEFAULT_SCALE
    from napari_confgrade.lab import suggesting
    from napari_confgrade.lab.decisions import DecisionLog
    from napari_confgrade.lab.facts import read_facts
    from napari_confgrade.lab.worklist import last_model
    from napari_confgrade.results.store import ResultStore

    results = results_at(folder)
    if results is None:  # nothing has graded them, so an untrained model embeds them
        files = [] if features or encoder else feature_files(folder)
        example = features or next((file for file in files if not is_tile_table(file)), None)
        results = grade_all(
            _blank_model(DEFAULT_SCALE, encoder, example, on_progress),
            folder,
            features=features,
            mpp=mpp,
            override_mpp=override_mpp,
            on_progress=lambda step: isinstance(step, Summary) or on_progress(step),
        ).folder
    store, owners = ResultStore(results), DecisionLog(results).patients()
    if patients is not None:
        table = read_facts(patients, {name: e.path for name, e in store.entries().items()}, None)
        if not table.patients:
            raise ConfgradeError(f'{patients.name} has no column headed "patient": add one.')
        owners |= table.patients
        for note in table.notes:
            on_progress(note)
    names = finish(suggesting.suggest(store, last_model(store), count, owners), on_progress)
    if len(names) < count:
        said = f"Only {len(names):,} of these slides are graded, unread and of different patients."
        on_progress(Notice(said, code="few_slides"))
    on_progress(Summary("\n".join(names)))
    return names


@checked
def adapt(
    model: ModelLike | None = None,
    labels: Table | None = None,
    *,
    out: NewPath | None = None,
    scale: ScaleLike | None = None,
    encoder: Address | None = None,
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
    """Teach a model from graded slides and outlines. With no model, make a first one.

    Returns a new model, on probation, whose `adaptation` says what it gained. Without `out`, it
    lasts until Python ends, unless it is saved.

    Args:
        model: The model to adapt, which is not changed. By default, the one behind the results.
        labels: A table of grades, a folder of results with decisions, or a folder of slides with
            outlines. An outline beside a slide teaches if its class is a grade.
        out: The new model's folder.
        scale: With no model: the grades as a,b,c, mildest first, or a scale's name or file.
        encoder: With no model: the encoder, as for train.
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
    from napari_confgrade.lab.lessons import answers_in_files, answers_in_results, untaught
    from napari_confgrade.lab.worklist import last_model
    from napari_confgrade.models.writing import check_new_model
    from napari_confgrade.results.result import Settings
    from napari_confgrade.results.store import ResultStore

    labels = labels or slides
    if labels is None:
        raise missing("labels")
    out = out or temporary("adapted")
    check_new_model(out)
    graded_into = results_at(labels) if labels.is_dir() else None
    if model is None and graded_into and scale is None:
        last = last_model(ResultStore(graded_into))
        model = last and last.address
    if model and (scale or encoder):
        raise conflict("A --model has its own grades and encoder: drop --scale and --encoder.")
    if not (model or scale):
        raise conflict("Give the --model to adapt, or name a first model's grades with --scale.")
    grades = scale or folder_of(model).info.scale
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
    results = results_of(labels, grades)
    if results:
        answers = answers_in_results(results, grades, features, given)
    else:
        answers = answers_in_files(files, grades)

    from napari_confgrade.api.model import Model
    from napari_confgrade.training.adapting import job
    from napari_confgrade.training.adapting.teacher import Teacher

    if not model:
        file = next((item.source.features for item in answers.slides.items), None)
        model = _blank_model(grades, encoder, Path(file) if file else None, on_progress)
    parent = folder_of(model)
    # Start from before these results taught it, so that lessons removed since are forgotten.
    base = untaught(parent, results) if results else parent
    old = loaded(model if base is parent else base.address, device, exact)
    folder, fitted = finish(job.adapt(Teacher(old), answers, out, parent), on_progress)
    assert folder.info.adaptation
    facts = {
        "Lessons": folder.info.adaptation.lessons,
        "Adapted": folder.info.adaptation.describe(),
        "Standing": folder.info.policy.thresholds.basis.describe(),
        "Model": out,
    }
    on_progress(Summary(as_text(facts), failed=fitted.failed))
    return Model(folder, **old.options)


@checked
def lessons(
    folder: Folder,
    *,
    remove: Annotated[int, Field(ge=1)] | None = None,
    reviewer: str | None = None,
    on_progress: OnProgress = ignore,
) -> "DataFrame":
    """List the regions that readers graded, which `adapt` learns from, or remove one of yours.

    Args:
        folder: A folder of results.
        remove: The number of a lesson to withdraw. The log keeps its history.
        reviewer: Who withdraws it. By default, the login name.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.lab.decisions import DecisionLog, login_name
    from napari_confgrade.lab.lessons import graded_findings
    from napari_confgrade.tables.frames import data_frame

    log = DecisionLog(results_in(folder))
    found = graded_findings(log)
    if remove:
        if remove > len(found):
            raise wrong("remove", remove, f"this folder has {counted(len(found), 'lesson')}")
        if not (lesson := found[remove - 1]).is_by(reviewer or login_name()):
            said = f"Lesson {remove} is {lesson.reviewer}'s: only that --reviewer can remove it."
            raise ConfgradeError(said, code="not_yours")
        log.record_finding(None, removing=[lesson])
        found = graded_findings(log)
    columns = "slide", "name", "kind", "grade", "reviewer", "time", "wkt"
    rows = [{"lesson": number} | vars(each) for number, each in enumerate(found, 1)]
    lines = ("{lesson}  {slide}, {name}: {grade} ({reviewer})".format_map(row) for row in rows)
    on_progress(Summary("\n".join(lines) or "No region has a reader's grade yet."))
    return data_frame(rows, ["lesson", *columns])


def _blank_model(
    scale: "Scale", encoder: str | None, features: Path | None, on_progress: OnProgress
) -> str:
    """Write an untrained model into a temporary folder, and return its address."""
    from napari_confgrade.training.adapting.blank import blank_model

    job = blank_model(temporary("blank"), scale, encoder=encoder, features=features)
    return finish(job, on_progress).address
