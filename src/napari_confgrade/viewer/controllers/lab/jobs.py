"""My lab's work off the GUI thread, and where it keeps what it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from napari_confgrade.adaptation.audit import Audit
from napari_confgrade.adaptation.probation import start_count
from napari_confgrade.api.adapting import AdaptSettings, adapt_job
from napari_confgrade.api.auditing import AuditSettings, audit_job
from napari_confgrade.api.settings import missing
from napari_confgrade.confidence.scale import load_scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.graded import fingerprint_code
from napari_confgrade.files import write_atomically
from napari_confgrade.models.folder import ModelFolder, copy_model, open_model, version_of
from napari_confgrade.progress import Job, Notice, Progress, finish
from napari_confgrade.records import Record, changed
from napari_confgrade.results.store import ResultStore

MODELS_FOLDER = "models"


class Ledger(Record):
    """What opens a model's parent, and the folders of results that its count rests on.

    It names paths, so it lies beside the model. A certified copy has the same one.
    """

    format: int = 1
    parent: str = ""
    folders: tuple[Path, ...] = ()

    @classmethod
    def of(cls, model: ModelFolder) -> Self:
        path = _ledger_path(model)
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except (OSError, ValidationError) as error:
            template = (
                "{path} cannot be read: restore it, or delete it and open each of this model's "
                "folders once."
            )
            raise ConfgradeError.of("damaged_ledger", template, path=path) from error

    def save(self, model: ModelFolder) -> None:
        write_atomically(_ledger_path(model), self.model_dump_json(indent=2))

    def at_hand(self, model: ModelFolder) -> tuple[Path, ...]:
        return tuple(folder for folder in self.folders if _has_graded(model, folder))


@dataclass(frozen=True)
class Status:
    """`labels` counts this folder's grades that are new to the model.

    The `lost` folders have readings that count, and are out of reach or graded by another model.
    """

    model: ModelFolder
    labels: int
    parent: str = ""
    audit: Audit | None = None
    lost: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def find_status(model: ModelFolder, results: Path, read: Sequence[str]) -> Status:
    """`read` has the fingerprints of the slides with a reader's grade."""
    known = model.known_slides()
    labels = sum(fingerprint_code(each) not in known for each in read)
    if not model.info.policy.thresholds.basis.count:
        return Status(model, labels)
    ledger = Ledger.of(model)
    if results not in ledger.folders and _has_graded(model, results):
        ledger = changed(ledger, folders=(*ledger.folders, results))
        ledger.save(model)
    adapted = model.info.adaptation
    parent = version_of(ledger.parent, {model.info.id, adapted.parent_id if adapted else ""})
    folders = ledger.at_hand(model)
    lost = tuple(folder for folder in ledger.folders if folder not in folders)
    # Leaving a folder out would leave out its errors, too.
    if not folders or (lost and model.info.policy.thresholds.basis.probation):
        return Status(model, labels, parent, lost=lost)
    steps: list[Progress] = []
    audit = finish(run_audit(model), steps.append)  # not to be cancelled halfway through an alarm
    notes = tuple(step.stage for step in steps if isinstance(step, Notice))
    return Status(open_model(model.path), labels, parent, audit, lost, notes)


def run_audit(model: ModelFolder, **settings: Any) -> Job[Audit]:
    folders = Ledger.of(model).at_hand(model)
    outcome = yield from audit_job(AuditSettings(folders=folders, model=model.address, **settings))
    return outcome.value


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
    model = (yield from adapt_job(settings)).value.folder
    Ledger(parent="" if parent.info.blank else parent.address).save(model)
    return model


def copy_on_probation(parent: ModelFolder, results: Path) -> Job[ModelFolder]:
    yield Progress("Copying the model")
    out = _vacant(results / MODELS_FOLDER, "my-lab")
    model = copy_model(parent, out, parent.info.policy)
    parent.copy_names(model)
    changed(Ledger.of(model), parent=parent.address).save(model)
    return start_count(model)


def certify(model: ModelFolder) -> Job[ModelFolder]:
    """The certified copy, which every counted folder then opens with."""
    out = _vacant(model.path.parent, "certified")
    audit = yield from run_audit(model, out=out)
    if audit.state != "certified":  # another reader has answered meanwhile
        return open_model(model.path)
    for folder in Ledger.of(model).at_hand(model):
        ResultStore(folder).remember(str(out))
    return open_model(out)


def count_afresh(model: ModelFolder, settings: AuditSettings) -> Job[ModelFolder]:
    yield from run_audit(
        model, restart=True, max_error=settings.max_error, confidence=settings.confidence
    )
    ledger = Ledger.of(model)
    changed(ledger, folders=ledger.at_hand(model)).save(model)
    return open_model(model.path)


def _ledger_path(model: ModelFolder) -> Path:
    return model.path.with_name(f"{model.info.id}.lab.json")


def _has_graded(model: ModelFolder, results: Path) -> bool:
    return any(entry.model_id == model.info.id for entry in ResultStore(results).entries().values())


def _vacant(folder: Path, stem: str) -> Path:
    return next(path for n in count(1) if not (path := folder / f"{stem}-{n}").exists())
