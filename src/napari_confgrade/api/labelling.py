"""From a job's `labels` to a cohort: a table, a folder for each grade, or reviewers' decisions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from napari_confgrade.adaptation.labels import decided_labels
from napari_confgrade.api.exporting import results_at
from napari_confgrade.api.groups import CohortOptions
from napari_confgrade.api.settings import TableLike
from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.cohorts.spelling import grades_named
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.records import changed
from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.decisions import DecisionLog, Event

_SWAYED = Message(
    "not_blind",
    "Some of these grades were given, changed or left open with the model's answer in view, so "
    "they may lean towards it and can certify nothing: read in blind mode, or settle for an "
    "estimate.",
)


def read_cohort(
    settings: CohortOptions, labels: TableLike, scale: Scale, raters: tuple[str, ...] = ()
) -> Labelled:
    """Raises ConfgradeError."""
    if not (results := reviewed(labels, scale)):
        return Labelled.read(settings.cohort(labels, raters), scale)
    labelled = decided_labels(results, scale, settings.features, settings.for_slides())
    if not labelled.items:
        raise ConfgradeError.of(
            "no_decisions",
            "No slide in {folder} has a reader's grade yet: decide on some in the worklist, "
            "or give a label table.",
            folder=results,
        )
    # Leaving out a region, once the grade is revealed, must not mend the model's error.
    whole = (replace(item, settings=changed(item.settings, shapes=())) for item in labelled.items)
    labelled, history = replace(labelled, items=list(whole)), DecisionLog(results).history()
    swayed = any(e.withdraws or (e.verdict and not e.blind) for e in history)
    # A slide that was left out may be one on which the model was seen to differ.
    if labelled.notes or swayed or _graded_anew(results, history):
        return replace(labelled, notes=(*labelled.notes, _SWAYED), uncertifiable=_SWAYED)
    return labelled


def _graded_anew(results: Path, history: Sequence[Event]) -> bool:
    """Whether a slide's settings have changed a model's grade since a reader answered."""
    entries = ResultStore(results).entries()
    return any(
        entry.model_id == event.model_id and event.model_grade not in (None, entry.row.get("grade"))
        for event in history
        if event.verdict and (entry := entries.get(event.slide))
    )


def reviewed(labels: TableLike, scale: Scale) -> Path | None:
    """Their folder of results, unless the labels are a table or folders named after grades."""
    if not (isinstance(labels, Path) and labels.is_dir()):
        return None
    inside = [child.name for child in labels.iterdir() if child.is_dir()]
    return None if grades_named(inside, scale) else results_at(labels)
