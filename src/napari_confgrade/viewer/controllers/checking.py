"""Evaluating and calibrating the model in use, and where the viewer keeps what comes of it."""

from itertools import count
from pathlib import Path
from typing import Any

from napari_confgrade.api import calibrating, evaluating
from napari_confgrade.confidence.thresholds import Certified, Keep, Npv, Target
from napari_confgrade.evaluation.runs import open_run
from napari_confgrade.lab.worklist import results_folder
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import OnProgress
from napari_confgrade.results.store import RESULTS_FILE
from napari_confgrade.viewer.controllers.tuning import Tuning


def evaluate(
    model: ModelFolder, cohort: dict[str, Any], on_progress: OnProgress
) -> tuple[Path, list[str]]:
    """Returns the evaluation's folder, and the sighting keys of the slides that it names."""
    out = _vacant(cohort["labels"], "evaluations", model.info.name)
    evaluating.evaluate(model.address, out=out, **cohort, on_progress=on_progress)
    tuning = Tuning.of(open_run(out), model)
    return out, list(map(tuning.slide_key, range(len(tuning.run.cohort))))


def calibrate(
    model: ModelFolder,
    cohort: dict[str, Any],
    target: Target,
    stated_by: str,
    on_progress: OnProgress,
) -> ModelFolder:
    stem = f"{model.info.name.partition('-calibrated-')[0]}-calibrated"
    options = _aim(target, model.info.scale.grades) | cohort
    options |= {"blind": bool(stated_by), "reviewer": stated_by or None, "on_progress": on_progress}
    out = _vacant(cohort["labels"], "models", stem)
    return calibrating.calibrate(model.address, out=out, **options).folder


def _aim(target: Target, grades: tuple[str, ...]) -> dict[str, Any]:
    match target:
        case Keep(share):
            return {"keep": share}
        case Npv(level, grade):
            return {"npv": level, "npv_grade": grades[min(grade, len(grades) - 1)]}
        case Certified(alpha, delta, errors):
            return {"max_error": alpha, "delta": delta, "errors": errors}
    return {"estimated_error": target.alpha}


def _vacant(labels: Path, kind: str, stem: str) -> Path:
    """A new folder among the results that the labels belong to."""
    results = labels if (labels / RESULTS_FILE).is_file() else results_folder([labels])
    name = "".join(letter if letter.isalnum() else "-" for letter in stem)
    return next(path for n in count(1) if not (path := results / kind / f"{name}-{n}").exists())
