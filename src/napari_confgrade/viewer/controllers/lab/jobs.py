"""My lab's work off the GUI thread, and where it keeps what it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from napari_confgrade.api import adapting
from napari_confgrade.api.arguments import missing
from napari_confgrade.api.auditing import audit
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.lab.audit import Audit
from napari_confgrade.models.folder import ModelFolder, copy_model
from napari_confgrade.progress import SHOWN, Job, Notice, OnProgress, Progress
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_code

MODELS_FOLDER = "models"


@dataclass(frozen=True)
class Status:
    """`labels` counts this folder's grades that are new to the model."""

    model: ModelFolder
    labels: int
    parent: str = ""
    audit: Audit | None = None
    notes: tuple[Notice, ...] = ()


def find_status(model: ModelFolder, results: Path, read: Sequence[str]) -> Status:
    """`read` has the fingerprints of the slides with a reader's grade."""
    model = model.now()
    labels = model.learned_from([(fingerprint_code(each), each) for each in read]).count(False)
    parent = model.record.standing().parent
    if not (model.info.policy.thresholds.basis.count and _folders(model, results)):
        return Status(model, labels, parent)
    notes: list[Notice] = []

    def note(step: Progress) -> object:  # and never cancel it halfway
        notes.extend([step] if isinstance(step, Notice) else [])
        return SHOWN

    found = run_audit(model, results, note)
    return Status(found.model, labels, parent, found, tuple(notes))


def run_audit(model: ModelFolder, results: Path, on_progress: OnProgress, **options: Any) -> Audit:
    return audit(_folders(model, results), model=model.address, on_progress=on_progress, **options)


def start_blank(
    results: Path,
    scale: Scale | None = None,
    encoder: str | None = None,
    features: Path | None = None,
) -> Job[ModelFolder]:
    if scale is None:
        raise missing("scale")
    yield Progress("Loading the encoder")
    from napari_confgrade.training.adapting.blank import blank_model  # torch loads here

    out = _vacant(results / MODELS_FOLDER, "blank")
    return (yield from blank_model(out, scale, encoder=encoder, features=features))


def adapt(
    parent: ModelFolder, results: Path, features: Path | None, on_progress: OnProgress
) -> ModelFolder:
    out = _vacant(results / MODELS_FOLDER, "my-lab")
    return adapting.adapt(
        parent.address, results, features=features, out=out, on_progress=on_progress
    ).folder


def copy_on_probation(parent: ModelFolder, results: Path, on_progress: OnProgress) -> Audit:
    model = copy_model(parent, _vacant(results / MODELS_FOLDER, "my-lab"), how="adapted")
    return run_audit(model, results, on_progress)


def _folders(model: ModelFolder, results: Path) -> tuple[Path, ...]:
    """This one and those of its record, as far as they hold its results."""
    stores = map(ResultStore, dict.fromkeys([*model.record.standing().folders, results]))
    return tuple(
        store.folder
        for store in stores
        if any(entry.model_id == model.info.id for entry in store.entries().values())
    )


def _vacant(folder: Path, stem: str) -> Path:
    return next(path for n in count(1) if not (path := folder / f"{stem}-{n}").exists())
