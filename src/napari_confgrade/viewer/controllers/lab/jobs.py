"""My lab's work off the GUI thread, and where it keeps what it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from napari_confgrade.adaptation.audit import Audit
from napari_confgrade.api.adapting import AdaptSettings, adapt_job
from napari_confgrade.api.auditing import AuditSettings, audit_job
from napari_confgrade.api.settings import missing
from napari_confgrade.confidence.scale import load_scale
from napari_confgrade.models.folder import ModelFolder, copy_model, version_of
from napari_confgrade.progress import Job, Notice, Progress, finish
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
    notes: tuple[str, ...] = ()


def find_status(model: ModelFolder, results: Path, read: Sequence[str]) -> Status:
    """`read` has the fingerprints of the slides with a reader's grade."""
    model = model.now()
    labels = model.learned_from([(fingerprint_code(each), each) for each in read]).count(False)
    adapted, parent = model.info.adaptation, model.record.standing().parent
    parent = version_of(parent, {model.info.id, adapted.parent_id if adapted else ""})
    if not (model.info.policy.thresholds.basis.count and _folders(model, results)):
        return Status(model, labels, parent)
    steps: list[Progress] = []
    audit = finish(run_audit(model, results), steps.append)  # not to be cancelled halfway
    notes = tuple(step.stage for step in steps if isinstance(step, Notice))
    return Status(audit.model, labels, parent, audit, notes)


def run_audit(model: ModelFolder, results: Path, **settings: Any) -> Job[Audit]:
    given = AuditSettings(folders=_folders(model, results), model=model.address, **settings)
    return (yield from audit_job(given)).value


def start_blank(results: Path, settings: AdaptSettings) -> Job[ModelFolder]:
    if settings.scale is None:
        raise missing("scale")
    yield Progress("Loading the encoder")
    from napari_confgrade.adaptation.blank import blank_model  # torch loads here

    out, scale = _vacant(results / MODELS_FOLDER, "blank"), load_scale(settings.scale)
    return (
        yield from blank_model(out, scale, encoder=settings.encoder, features=settings.features)
    )


def adapt(parent: ModelFolder, results: Path, features: Path | None) -> Job[ModelFolder]:
    yield Progress("Adapting")
    out = _vacant(results / MODELS_FOLDER, "my-lab")
    settings = AdaptSettings(model=parent.address, labels=results, features=features, out=out)
    return (yield from adapt_job(settings)).value.folder


def copy_on_probation(parent: ModelFolder, results: Path) -> Job[ModelFolder]:
    yield Progress("Copying the model")
    out = _vacant(results / MODELS_FOLDER, "my-lab")
    model = copy_model(parent, out, how="adapted")
    return (yield from run_audit(model, results)).model


def count_afresh(model: ModelFolder, results: Path, settings: AuditSettings) -> Job[ModelFolder]:
    target = settings.model_dump(include={"max_error", "confidence"})
    return (yield from run_audit(model, results, restart=True, **target)).model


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
