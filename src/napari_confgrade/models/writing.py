"""Writing a new model's folder, or a copy that inherits its original's standing."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import atomic, check_output, check_vacant, outputs, write_atomically
from napari_confgrade.models.cohort_file import save_cohort
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.folder import (
    ENCODER,
    HOLDOUT,
    KEPT,
    VALIDATION,
    WEIGHTS,
    ModelFolder,
    open_model,
    private_beside,
    write_description,
)
from napari_confgrade.records import changed
from napari_confgrade.standing import Standing, entries

REPORTS = "metrics.json", "report.html"
PRIVATE_FILES = "predictions.csv", "report.html", "second-look.csv", "examples.npz"


def check_new_model(path: Path) -> None:
    """Raise ConfgradeError if a new model here would replace anything of the user's."""
    check_vacant(path)
    check_output(private_beside(path.resolve()), PRIVATE_FILES)


@contextmanager
def new_model(
    path: Path,
    info: ModelInfo,
    weights: bytes,
    validation: Cohort | None,
    files: Mapping[str, Path | str | bytes],
) -> Iterator[ModelFolder]:
    """Write a new model, and yield it so that the block can fill its private folder.

    It appears at `path` only if the block succeeds. `files` maps the names of further files to
    their contents, or to files to copy.
    """
    check_new_model(path)
    with atomic(path) as draft:
        write_atomically(draft / WEIGHTS, weights)
        if validation:
            save_cohort(draft / VALIDATION, validation)
        for name, source in files.items():
            content = source.read_bytes() if isinstance(source, Path) else source
            write_atomically(draft / name, content)
        write_description(draft, info)
        yield open_model(draft, private_beside(path.resolve()))


@contextmanager
def new_copy(
    model: ModelFolder,
    path: Path,
    policy: Policy,
    validation: Cohort | None = None,
    *,
    caveats: Sequence[str] = (),
    weights: bytes | None = None,
    how: entries.How = "copied",
    files: Mapping[str, Path | bytes] | None = None,
    counting: bool = True,
    **changes: object,
) -> Iterator[ModelFolder]:
    """Write a copy of a model with another policy, and yield it as `new_model` does.

    `validation` is the cohort that the policy was fitted on, and `changes` replace fields of the
    description. The copy inherits the original's standing and the patients that it knows.
    An adapted one starts counting blind readings towards a certificate, unless `counting` is off.
    """
    if validation is None and model.validated and not weights:
        validation = model.validation()
    model.arrays("head")  # raises if the weights are damaged, so that they are not copied
    weights = weights or (model.path / WEIGHTS).read_bytes()
    about = model.info.about
    if caveats:
        about += f" In its calibration cohort: {' '.join(caveats)}"
    info = changed(model.info, name=path.resolve().name, about=about.strip(), policy=policy)
    info = changed(info, weights_sha256=hashlib.sha256(weights).hexdigest(), **changes)
    encoder = {f"{ENCODER}/{file.name}": file for file in (model.path / ENCODER).glob("*")}
    kept = {file.name: file for file in model.path.glob(KEPT)}
    with new_model(path, info, weights, validation, {**encoder, **kept, **(files or {})}) as copy:
        certifying = policy.thresholds.basis.certified and policy != model.info.policy
        yield _inherit(model, copy, how, may_count=counting and not certifying)


def copy_model(model: ModelFolder, path: Path, how: entries.How = "copied") -> ModelFolder:
    """Copy a model unchanged to a new folder, with its reports and its standing."""
    reports = {path.name: path for name in REPORTS for path in model.path.glob(name)}
    holdout = model.private / HOLDOUT
    with new_copy(model, path, model.info.policy, how=how, files=reports) as copy:
        if holdout.is_dir():
            shutil.copytree(holdout, copy.private / HOLDOUT, dirs_exist_ok=True)
    return open_model(path)


def _inherit(
    model: ModelFolder, copy: ModelFolder, how: entries.How, *, may_count: bool
) -> ModelFolder:
    """Give a new copy its original's private files and standing, and link the two for alarms."""
    model.record.copy_to(copy.record)
    with outputs(copy.private, PRIVATE_FILES) as draft:
        for source in model.predictions_path, model.examples_path:
            if source.is_file() and (copy.validated or source == model.examples_path):
                shutil.copyfile(source, draft / source.name)
    parent = model.address if how == "adapted" else ""

    def inherited(standing: Standing) -> Iterator[entries.StandingEntry]:
        if model.record.standing().model_id != model.info.id:
            yield model.first_entry()
        counting = (how == "adapted" or standing.tally) and may_count
        yield entries.Learned(slides=tuple(sorted(model.known_slides())))
        yield entries.Made(model_id=copy.info.id, how=how, parent=parent)
        if how == "adapted" or not standing.tally_for(copy.info.id, copy.info.policy):
            yield standing.next_attempt(copy.info.policy if counting else None)
        if copy.info.id == model.info.id:
            yield entries.Copy(path=model.record.path)

    copy.record.extend(inherited)
    if copy.info.id == model.info.id:
        with suppress(ConfgradeError):  # a read-only record has no alarm to pass on
            model.extend(lambda _: [entries.Copy(path=copy.record.path)])
    return copy.reopened()
