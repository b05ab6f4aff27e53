"""Opening a model's folder, and updating its standing. No torch is needed."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy
from pydantic import ValidationError

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.policy import Basis
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import summarise
from napari_confgrade.errors import ModelError
from napari_confgrade.files import is_writable, write_atomically
from napari_confgrade.models.card import write_card
from napari_confgrade.models.cohort_file import load_cohort
from napari_confgrade.models.description import MODEL_FORMAT, ModelInfo
from napari_confgrade.models.migration import migrate
from napari_confgrade.records import changed, digest
from napari_confgrade.standing import RECORD_FILE, Standing, StandingRecord, entries
from napari_confgrade.tables.table import patient_key

BUILT_IN = Path(__file__).parents[1] / "builtin"
DEMO = "demo"
HOLDOUT = "holdout"
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"
VALIDATION = "validation.safetensors"
KEPT = "kept.safetensors"
CARD = "README.md"
ENCODER = "encoder"
MAX_DESCRIPTION_BYTES = 10_000_000
_GROUPS = "head", "correction", "teaching", "familiarity", "training"


@dataclass(frozen=True)
class ModelFolder:
    """A model on disk: its description, weights, validation cohort and standing.

    `info.policy` reflects its standing (probation, certificate or alarm) when it was opened.
    `private` is a separate folder for that standing and for all that names a slide or person.
    """

    path: Path
    info: ModelInfo
    private: Path
    spot_share: float = entries.SPOT_SHARE  # of accepted slides, which are still read blind

    @property
    def built_in(self) -> bool:
        return self.path.parent == BUILT_IN.resolve()

    @property
    def address(self) -> str:
        """The name or absolute path with which `open_model` opens this model again."""
        return self.path.name if self.built_in else str(self.path)

    @property
    def record(self) -> StandingRecord:
        """The log of events that decides whether this model may accept slides in this lab."""
        return StandingRecord(self.private / RECORD_FILE)

    @property
    def predictions_path(self) -> Path:
        """The table of predictions on the validation slides, with their names."""
        return self.private / "predictions.csv"

    @property
    def report_path(self) -> Path:
        """The training report that includes the slides' names and pictures."""
        return self.private / "report.html"

    @property
    def second_look_path(self) -> Path:
        """The worklist of the training slides whose label the model contradicts."""
        return self.private / "second-look.csv"

    @property
    def examples_path(self) -> Path:
        """The file of example tiles from its labelled slides."""
        return self.private / "examples.npz"

    def reopened(self) -> "ModelFolder":
        """The model reread from disk. If it is gone or replaced, this one with an empty record."""
        with suppress(ModelError):
            fresh = open_model(self.path, self.private if self.private.is_dir() else None)
            if fresh.info.id == self.info.id:
                return fresh
        return self._under(Standing())

    def extend(self, make: Callable[[Standing], Iterable[entries.StandingEntry]]) -> "ModelFolder":
        """Append the entries that `make` returns to the standing record, and reopen the model.

        The record is first given the model's identity and training slides, if it lacks them.
        """

        def all_of_them(standing: Standing) -> Iterator[entries.StandingEntry]:
            if standing.model_id != self.info.id:
                yield self.first_entry()
            unknown = self.known_slides() - standing.learned
            if unknown:
                yield entries.Learned(slides=tuple(sorted(unknown)))
            yield from make(standing)

        self.record.extend(all_of_them)
        return self.reopened()

    def note_learned(self, slides: Sequence[tuple[int, str]]) -> "ModelFolder":
        """Record that the model learned from these slides, each a (fingerprint code, patient)."""
        codes = tuple(sorted({code for code, _ in slides if code}))
        keys = tuple(sorted({patient_key(patient) for _, patient in slides if patient}))
        return self.extend(lambda _: [entries.Learned(slides=codes, patients=keys)])

    def trusted_by(self, user: str) -> "ModelFolder":
        """Record that a user lets the model accept slides uncertified. An alarm still stops it."""

        def trusted(standing: Standing) -> Iterator[entries.StandingEntry]:
            yield entries.Trusted(by=user or "the user")
            if not standing.alarm:
                yield standing.next_attempt(None)
            elif not standing.tally_for(self.info.id, self.info.policy):
                yield standing.next_attempt(self.info.policy)

        return self.extend(trusted)

    def certified_by(self, basis: Basis, scored: Scored) -> "ModelFolder":
        """Record a certificate earned on a calibration cohort. Later audits can revoke it."""
        summary = summarise(scored)
        wrong = (summary.under_graded if basis.errors == "under" else summary.errors).count

        def certified(standing: Standing) -> Iterator[entries.StandingEntry]:
            yield standing.next_attempt(
                self.info.policy, max_error=basis.level, errors=basis.errors, first_grade=""
            )
            yield entries.Certificate(basis=basis, wrong=wrong, unfamiliar=scored.unfamiliar.mean())

        return self.extend(certified)

    def learned_from(
        self, slides: Sequence[tuple[int, str]], *, or_graded: bool = False
    ) -> list[bool]:
        """For each (fingerprint code, patient), whether the model learned from that patient.

        With `or_graded`, patients whose slides were used in an audit of the model count too.
        """
        standing = self.record.standing()
        known = self.known_slides() | (standing.known_slides if or_graded else set())
        old = {
            p for code, p in slides if code in known or standing.has_learned(code, patient_key(p))
        }
        return [patient in old for _, patient in slides]

    def first_entry(self) -> entries.Made:
        """The entry that starts an empty record. It puts any model but the demo on probation."""
        is_demo = self.built_in and self.path.name == DEMO
        return entries.Made(model_id=self.info.id, how="trained" if is_demo else "received")

    def _under(self, standing: Standing) -> "ModelFolder":
        """This model with the policy that the given standing allows."""
        standing = standing if standing.model_id else Standing.of([self.first_entry()])
        policy = standing.policy_for(self.info.id, self.info.policy.without_standing())
        info = self.info.model_copy(update={"policy": policy})
        return replace(self, info=info, spot_share=standing.attempt.spot_share)

    def arrays(self, group: str) -> dict[str, np.ndarray]:
        """One group of the stored weights, such as "head". Raises ModelError for damage."""
        try:
            content = (self.path / WEIGHTS).read_bytes()
            if hashlib.sha256(content).hexdigest() != self.info.weights_sha256:
                raise damaged(self.path, f"{WEIGHTS} does not match its checksum")
            arrays = safetensors.numpy.load(content)
        except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
            raise damaged(self.path, f"{WEIGHTS} cannot be read") from error
        return {
            name.removeprefix(f"{group}."): array
            for name, array in arrays.items()
            if name.startswith(f"{group}.")
        }

    def weights_with(self, **groups: dict[str, np.ndarray]) -> bytes:
        """The bytes of a weights file like this model's, with the given groups replaced."""
        return pack_weights({group: self.arrays(group) for group in _GROUPS} | groups)

    @property
    def validated(self) -> bool:
        """Whether it has a validation cohort. Blank, imported and taught models may lack one."""
        may_lack = self.info.blank or self.info.imported or self.info.adaptation
        return not may_lack or (self.path / VALIDATION).exists()

    def validation(self) -> Cohort:
        """The cohort that the thresholds were fitted on."""
        if self.info.blank:
            raise ModelError("This model has learned nothing yet: read some slides, and adapt it.")
        if not self.validated:
            raise ModelError(
                "This model has not been tested on enough labelled slides: "
                "read some slides, then evaluate, adapt or calibrate it."
            )
        return load_cohort(self.path / VALIDATION, self.info.scale)

    def known_slides(self) -> set[int]:
        """The fingerprint codes of the slides that it was trained, adapted or calibrated on."""
        codes = self.validation().codes if self.validated else None
        trained_on = set(self.arrays("training")["slides"].tolist())
        return trained_on if codes is None else trained_on | set(codes.tolist())


def pack_weights(groups: dict[str, dict[str, np.ndarray]]) -> bytes:
    """The bytes of a safetensors file, with each array stored as group.name."""
    return safetensors.numpy.save(
        {
            f"{group}.{name}": np.ascontiguousarray(array)
            for group, arrays in groups.items()
            for name, array in arrays.items()
        }
    )


def built_in_models() -> list[str]:
    return sorted(path.parent.name for path in BUILT_IN.glob(f"*/{DESCRIPTION}"))


def is_model(name: str | Path) -> bool:
    return name in built_in_models() or (Path(name) / DESCRIPTION).is_file()


def open_model(name: str | Path, private: Path | None = None) -> ModelFolder:
    """Open a model's folder, or a built-in model by name. Raises ModelError."""
    path = Path(name).expanduser()
    if path.name == DESCRIPTION:
        path = path.parent
    if name in built_in_models() and not (path / DESCRIPTION).exists():
        path = BUILT_IN / name
    if not (path / DESCRIPTION).is_file():
        cause = f"{name} holds no {DESCRIPTION}" if path.exists() else f"There is no model {name}"
        raise ModelError(
            f"{cause}: give the folder of a trained model, "
            f"or a built-in model ({', '.join(built_in_models())})."
        )
    info = _read_description(path)
    model = ModelFolder(path.resolve(), info, private or _private_folder(path.resolve(), info))
    if model.info.format < MODEL_FORMAT:
        migrate(model.path, model.private, model.info, (path / DESCRIPTION).read_bytes())
        if is_writable(model.path):
            write_description(model.path, model.info)
        model = replace(model, info=changed(model.info, format=MODEL_FORMAT))
    return model._under(model.record.standing())


def private_beside(model: Path) -> Path:
    """The usual private folder of the model at this path: MODEL.private."""
    return model.with_name(f"{model.name}.private")


def _private_folder(path: Path, info: ModelInfo) -> Path:
    """MODEL.private, or a folder in the user's data if the model is built in or read-only."""
    built_in, beside = path.parent == BUILT_IN.resolve(), private_beside(path)
    name = f"{path.name}-{info.id}" + ("" if built_in else f"-{digest(str(path))[:8]}")
    own = platformdirs.user_data_path("confgrade") / "models" / f"{name}.private"
    if built_in or own.is_dir():
        return own
    return beside if beside.is_dir() or is_writable(path.parent) else own


def write_description(path: Path, info: ModelInfo) -> None:
    """Write a model's model.json and card. The lab's own standing is left out of both."""
    info = info.model_copy(
        update={"format": MODEL_FORMAT, "policy": info.policy.without_standing()}
    )
    write_atomically(path / DESCRIPTION, info.model_dump_json(indent=2) + "\n")
    write_card(path / CARD, info)


def _read_description(folder: Path) -> ModelInfo:
    path = folder / DESCRIPTION
    try:
        if path.stat().st_size > MAX_DESCRIPTION_BYTES:
            raise ValueError("too large")
        content = json.loads(path.read_bytes())
        if content["format"] > MODEL_FORMAT:
            raise ModelError(
                f"The model {folder} has format {content['format']}, and this release reads up "
                f"to {MODEL_FORMAT}: upgrade napari-confgrade."
            )
        return ModelInfo.model_validate(content)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise damaged(folder, f"{DESCRIPTION} has a wrong or missing {key[:80]!r}") from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(folder, f"{DESCRIPTION} cannot be read") from error


def damaged(folder: Path, cause: str) -> ModelError:
    """The error for a model whose files are damaged."""
    return ModelError(f"The model {folder} is damaged ({cause}): copy or train it again.")
