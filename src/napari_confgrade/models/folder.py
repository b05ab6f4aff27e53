"""A model's folder, read without torch."""

import hashlib
import json
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.errors import ConfgradeError, ModelError
from napari_confgrade.files import atomic, write_atomically
from napari_confgrade.models.card import write_card
from napari_confgrade.models.cohort_file import load_cohort, save_cohort
from napari_confgrade.models.description import MODEL_FORMAT, ModelInfo
from napari_confgrade.records import changed

BUILT_IN = Path(__file__).parents[1] / "builtin"
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"
VALIDATION = "validation.safetensors"
CARD = "README.md"
ENCODER = "encoder"
MAX_DESCRIPTION_BYTES = 10_000_000
_GROUPS = "head", "correction", "familiarity", "training"


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    info: ModelInfo

    @property
    def built_in(self) -> bool:
        return self.path.parent == BUILT_IN.resolve()

    @property
    def address(self) -> str:
        """What opens this model again, from any working folder or installation."""
        return self.path.name if self.built_in else str(self.path)

    @property
    def predictions_path(self) -> Path:
        """The table that names the validation slides. It lies beside the model, not in it."""
        return self.path.with_name(f"{self.path.name}.predictions.csv")

    @property
    def report_path(self) -> Path:
        """The report with the slides' names and pictures, which the one in the model lacks."""
        return self.path.with_name(f"{self.path.name}.report.html")

    @property
    def second_look_path(self) -> Path:
        """The worklist of the training slides whose label the model contradicts."""
        return self.path.with_name(f"{self.path.name}.second-look.csv")

    @property
    def examples_path(self) -> Path:
        """Where its labelled tiles are on this machine."""
        return self.path.with_name(f"{self.path.name}.examples.npz")

    @property
    def patients_path(self) -> Path:
        """The list of the patients behind the models that it came from. It lies beside it too."""
        return self.path.with_name(f"{self.path.name}.earlier-patients.json")

    def copy_names(self, other: "ModelFolder") -> None:
        """Give a copy of the model the lists that lie beside this one."""
        for own, theirs in (
            (self.predictions_path, other.predictions_path),
            (self.patients_path, other.patients_path),
            (self.examples_path, other.examples_path),
        ):
            if own.is_file():
                write_atomically(theirs, own.read_bytes())

    def arrays(self, group: str) -> dict[str, np.ndarray]:
        """The stored arrays named `group`.something. Raises ModelError if any byte changed."""
        try:
            content = (self.path / WEIGHTS).read_bytes()
        except OSError as error:
            raise damaged(self.path, f"{WEIGHTS} cannot be read") from error
        if hashlib.sha256(content).hexdigest() != self.info.weights_sha256:
            raise damaged(self.path, f"{WEIGHTS} does not match its checksum")
        try:
            arrays = safetensors.numpy.load(content)
        except (KeyError, ValueError, safetensors.SafetensorError) as error:
            raise damaged(self.path, f"{WEIGHTS} cannot be read") from error
        return {
            name.removeprefix(f"{group}."): array
            for name, array in arrays.items()
            if name.startswith(f"{group}.")
        }

    def weights_with(self, **groups: dict[str, np.ndarray]) -> bytes:
        """The contents of the weights' file, with these groups of arrays in place of its own."""
        return pack_weights({group: self.arrays(group) for group in _GROUPS} | groups)

    @property
    def validated(self) -> bool:
        """A blank model has met no labelled slide, nor has one that was just imported."""
        return not self.info.blank and (not self.info.imported or (self.path / VALIDATION).exists())

    def validation(self) -> Cohort:
        """The cohort that the thresholds were fitted on."""
        if self.info.blank:
            raise ModelError("This model has learned nothing yet: read some slides, and adapt it.")
        if not self.validated:
            raise ModelError(
                "This imported model has met no labelled slide yet: "
                "read some slides, then evaluate, adapt or calibrate it."
            )
        return load_cohort(self.path / VALIDATION, self.info.scale)

    def known_slides(self) -> set[int]:
        """The codes of the slides that it was trained, adapted or calibrated on."""
        codes = self.validation().codes if self.validated else None
        return {
            *self.arrays("training")["slides"].tolist(),
            *([] if codes is None else codes.tolist()),
        }


def pack_weights(groups: dict[str, dict[str, np.ndarray]]) -> bytes:
    return safetensors.numpy.save(
        {
            f"{group}.{name}": np.ascontiguousarray(array)
            for group, arrays in groups.items()
            for name, array in arrays.items()
        }
    )


def built_in_models() -> list[str]:
    return sorted(path.parent.name for path in BUILT_IN.glob(f"*/{DESCRIPTION}"))


def version_of(address: str, ids: Collection[str]) -> str:
    """The version of a built-in model that has such an id, as its name may have passed on."""
    versions = [name for name in built_in_models() if name.partition("-v")[0] == address]
    return next((name for name in versions if open_model(name).info.id in ids), address)


def is_model(name: str | Path) -> bool:
    return name in built_in_models() or (Path(name) / DESCRIPTION).is_file()


def open_model(name: str | Path) -> ModelFolder:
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
    return ModelFolder(path.resolve(), _read_description(path))


def check_vacant(path: Path) -> None:
    """Refuse, before any long work, a place where a new model would replace something."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ConfgradeError(f"{path} already exists: choose another folder, or remove it first.")


def write_model(
    path: Path,
    info: ModelInfo,
    weights: bytes,
    validation: Cohort | None,
    *,
    copies: dict[str, Path],
    texts: Mapping[str, str | bytes],
) -> ModelFolder:
    """Write a whole new model or nothing. `copies` and `texts` are further files, by name."""
    check_vacant(path)
    with atomic(path) as draft:
        write_atomically(draft / WEIGHTS, weights)
        if validation:
            save_cohort(draft / VALIDATION, validation)
        for name, source in copies.items():
            (draft / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source, draft / name)
        for name, text in texts.items():
            write_atomically(draft / name, text)
        describe_model(draft, info)
    return open_model(path)


def copy_model(
    model: ModelFolder,
    path: Path,
    policy: Policy,
    validation: Cohort | None = None,
    *,
    caveats: Sequence[str] = (),
    weights: bytes | None = None,
    **changes: object,
) -> ModelFolder:
    """The model in a new folder, under a policy that was fitted to `validation`, or its own."""
    if validation is None and model.validated:
        validation = model.validation()
    model.arrays("head")  # a damaged model is not passed on
    weights = weights or (model.path / WEIGHTS).read_bytes()
    about = " ".join([model.info.about, *["In its calibration cohort:"] * bool(caveats), *caveats])
    info = changed(model.info, name=path.resolve().name, about=about.strip(), policy=policy)
    copies = {f"{ENCODER}/{file.name}": file for file in (model.path / ENCODER).glob("*")}
    info = changed(info, weights_sha256=hashlib.sha256(weights).hexdigest(), **changes)
    return write_model(path, info, weights, validation, copies=copies, texts={})


def describe_model(path: Path, info: ModelInfo) -> None:
    """Write a model's description and card, as when its thresholds change."""
    info = info.model_copy(update={"format": MODEL_FORMAT})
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
    return ModelError(f"The model {folder} is damaged ({cause}): copy or train it again.")
