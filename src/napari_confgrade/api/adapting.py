"""The suggest and adapt jobs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from napari_confgrade.api import groups
from napari_confgrade.api.calling import Outcome, as_text, python_function, temporary
from napari_confgrade.api.exporting import results_at
from napari_confgrade.api.grading import GradeSettings, grade_job
from napari_confgrade.api.loading import folder_of, loaded
from napari_confgrade.api.settings import (
    Address,
    Location,
    ModelLike,
    TableLike,
    about,
    conflict,
    missing,
)
from napari_confgrade.messages import Message
from napari_confgrade.progress import Job, Notice

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model
    from napari_confgrade.confidence.scale import Scale

FirstEncoder = Annotated[
    Address | None, about("Encoder", "With no model yet: the encoder, as for train.", "E")
]


class SuggestSettings(groups.PixelOptions):
    """Say which slides to read first, one name a line. With no model yet, give the slides."""

    folder: Annotated[
        Location, about("Results", "A folder of results, or of slides.", "DIR", argument=True)
    ] = Field(kw_only=False)
    count: Annotated[int, about("Slides", "How many to suggest.", "N", ge=1, le=2000)] = Field(
        default=20, kw_only=False
    )
    patients: Annotated[
        TableLike | None, about("Patients", "A table with each slide's patient.", "TABLE")
    ] = None
    encoder: FirstEncoder = None
    features: groups.Features = None


class AdaptSettings(groups.CohortOptions, groups.DeviceOptions):
    """Adapt a model to your lab from a few read slides. With no model, make a first one."""

    model: Annotated[ModelLike | None, groups.MODEL] = Field(default=None, kw_only=False)
    labels: Annotated[
        TableLike | None,
        about(
            "Labels",
            "A label table, or a folder of results with decisions.",
            "LABELS",
            argument=True,
            required=True,
        ),
    ] = Field(default=None, kw_only=False)
    out: groups.NewModel = None
    scale: groups.ChosenScale = None
    encoder: FirstEncoder = None


def suggest_job(settings: SuggestSettings) -> Job[Outcome[list[str]]]:
    """Returns their names, one for each patient, spread over the slides' looks and grades.

    `folder` may be Results. It passes over slides that are decided, or that the model knows.
    """
    from napari_confgrade.adaptation.suggesting import suggest
    from napari_confgrade.confidence.scale import PRESETS
    from napari_confgrade.results.store import ResultStore
    from napari_confgrade.review.decisions import DecisionLog
    from napari_confgrade.review.patients import read_patients_table
    from napari_confgrade.review.worklist import last_model

    folder = results_at(settings.folder)
    if folder is None:  # nothing has graded them, so only their looks can tell them apart
        features = settings.features or _features_in(settings.folder)
        blank = yield from _blank(PRESETS["dysplasia"], settings.encoder, features)
        given = settings.model_dump(include={"mpp", "override_mpp", "features"})
        graded = yield from grade_job(GradeSettings(model=blank, paths=[settings.folder], **given))
        folder = graded.value.folder
    store = ResultStore(folder)
    patients = DecisionLog(folder).patients()
    if settings.patients is not None:
        paths = {name: entry.path for name, entry in store.entries().items()}
        notes: list[Message] = []
        patients |= read_patients_table(
            groups.as_table(settings.patients, "patients"), paths, notes.append
        )
        yield from map(Notice, notes)
    names = yield from suggest(store, last_model(store), settings.count, patients)
    if len(names) < settings.count:
        template = "Only {found:,} of these slides are graded, unread and of different patients."
        yield Notice.of("few_slides", template, found=len(names))
    return Outcome(names, "\n".join(names))


def adapt_job(settings: AdaptSettings) -> Job[Outcome["Model"]]:
    """Returns the new Model, on probation, whose `adaptation` says what it gained.

    `labels` may be a DataFrame or Results. The parent is never changed. Without `out`, the new
    model lasts until Python ends, unless it is saved.
    """
    from napari_confgrade.adaptation.labels import decided_labels
    from napari_confgrade.cohorts.labelled import Labelled
    from napari_confgrade.confidence.scale import load_scale
    from napari_confgrade.models.folder import check_new_model
    from napari_confgrade.results.store import ResultStore
    from napari_confgrade.review.worklist import last_model

    check_new_model(out := settings.out or temporary("adapted"))
    labels, parent = settings.labels, settings.model
    if labels is None:
        raise missing("labels")
    results = results_at(labels) if isinstance(labels, Path) and labels.is_dir() else None
    if parent is None and results and settings.scale is None:
        last = last_model(ResultStore(results))
        parent = last and last.address
    if parent and (settings.scale or settings.encoder):
        raise conflict("A {model} has its own grades and encoder: drop {scale} and {encoder}.")
    if parent:
        scale = folder_of(parent).info.scale
    elif settings.scale:
        scale = load_scale(settings.scale)
    else:
        raise conflict("Give the {model} to adapt, or name a first model's grades with {scale}.")
    if results:
        labelled = decided_labels(results, scale, settings.features, settings.for_slides())
    else:
        labelled = Labelled.read(settings.cohort(labels), scale)

    from napari_confgrade.adaptation.job import adapt
    from napari_confgrade.api.model import Model

    if not parent:
        features = next((item.source.features for item in labelled.items), None)
        parent = yield from _blank(scale, settings.encoder, Path(features) if features else None)
    old = loaded(parent, settings)
    folder, failed = yield from adapt(old, labelled, out)
    model = Model(folder, device=old.runtime.asked_for, exact=old.runtime.precision == "exact")
    assert model.adaptation
    facts = {
        "Adapted": model.adaptation.describe(),
        "Change": _CHANGES[model.adaptation.change],
        "Standing": folder.info.policy.thresholds.basis.describe(),
        "Model": out,
    }
    return Outcome(model, as_text(facts), failed)


_CHANGES = {
    "none": "none to the grades; slides like these are now familiar",
    "bias": "a bias for each grade, and a temperature",
    "linear": "a linear correction of the risks",
}


def _features_in(folder: Path) -> Path | None:
    return folder if any(folder.rglob("*.h5")) or any(folder.rglob("*.pt")) else None


def _blank(scale: "Scale", encoder: str | None, features: Path | None) -> Job[str]:
    from napari_confgrade.adaptation.blank import blank_model

    folder = yield from blank_model(temporary("blank"), scale, encoder=encoder, features=features)
    return folder.address


suggest = python_function("suggest", SuggestSettings, suggest_job)
adapt = python_function("adapt", AdaptSettings, adapt_job)
