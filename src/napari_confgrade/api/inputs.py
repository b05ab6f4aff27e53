"""Opening the model, folder of results or cohort that an argument names."""

from pathlib import Path
from typing import TYPE_CHECKING

from napari_confgrade.api.arguments import ModelLike, Table, conflict
from napari_confgrade.errors import ConfgradeError

if TYPE_CHECKING:
    from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
    from napari_confgrade.confidence.scale import Scale
    from napari_confgrade.grading.grader import Grader
    from napari_confgrade.models.folder import ModelFolder


def folder_of(model: ModelLike) -> "ModelFolder":
    """Open a model's folder by name or path, or take a Model's own. It loads no torch."""
    from napari_confgrade.models.folder import open_model

    return open_model(model) if isinstance(model, str) else model.folder


def loaded(model: ModelLike, device: str | None, exact: bool) -> "Grader":
    """Load a model for grading. A loaded one is reused, unless the device or precision differs."""
    folder = folder_of(model)
    if not isinstance(model, str):
        device, exact = device or model.options["device"], exact or model.options["exact"]
        if {"device": device, "exact": exact} == model.options:
            return model
    from napari_confgrade.grading.grader import Grader

    return Grader(folder, device=device, exact=exact)


def feature_files(folder: Path) -> list[Path]:
    """A folder's files of tile features or tile scores, if any. Raises if it mixes encoders."""
    from napari_confgrade.bags.features import find_features

    try:
        return list(map(Path, find_features(folder).values()))
    except ConfgradeError as error:
        if error.code == "no_features":
            return []
        raise


def results_at(folder: Path) -> Path | None:
    """Find results in a folder, or where the viewer keeps them for a folder of slides."""
    from napari_confgrade.lab.worklist import results_folder
    from napari_confgrade.results.store import RESULTS_FILE

    if not folder.is_dir():
        raise ConfgradeError(
            f"There is no folder {folder}: check the path, and give no file.", code="no_folder"
        )
    places = folder, results_folder([folder])
    return next((place for place in places if (place / RESULTS_FILE).is_file()), None)


def results_in(folder: Path) -> Path:
    """As `results_at`, but raises ConfgradeError if there are none."""
    if results := results_at(folder):
        return results
    raise ConfgradeError(
        f"{folder} holds no results.sqlite: give the folder that slides were graded into.",
        code="no_results",
    )


def read_cohort(files: "CohortFiles", scale: "Scale") -> "Labelled":
    """Read labelled slides from a table, a folder for each grade, or the readers' decisions."""
    from napari_confgrade.cohorts.labelled import Labelled
    from napari_confgrade.lab.labels import decided_cohort

    results = results_of(files.labels, scale)
    if results:
        return decided_cohort(results, scale, files.features, files.settings)
    return Labelled.read(files, scale)


def results_of(labels: Table, scale: "Scale") -> Path | None:
    """The results folder whose decisions are the `labels`. None for a table or grade folders."""
    from napari_confgrade.cohorts.spelling import grades_named

    if not labels.is_dir():
        return None
    inside = [child.name for child in labels.iterdir() if child.is_dir()]
    return None if grades_named(inside, scale) else results_at(labels)


def stated_by(blind: bool, reviewer: str | None) -> str:
    """Who vouches that a table was read blind. Raises ConfgradeError if nobody does."""
    from napari_confgrade.lab.decisions import login_name

    if not blind:
        raise conflict(
            "A table certifies only if its readers saw no model's grade first, and nothing in it "
            "can show that. If so, state it with --blind: the certificate records that you did."
        )
    return reviewer or login_name() or "the user"
