"""A copy of a model with thresholds fitted to a lab's own cohort."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.flags import unfamiliar
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.summary import Summary, summarise
from napari_confgrade.confidence.thresholds import Certified, Target
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.graded import grade_labelled
from napari_confgrade.evaluation.runs import Run, write_predictions
from napari_confgrade.grading.grader import Model
from napari_confgrade.models.folder import ModelFolder, check_vacant, copy_model
from napari_confgrade.progress import Job, Notice
from napari_confgrade.wording import counted


@dataclass(frozen=True)
class Calibrated:
    model: ModelFolder
    summary: Summary
    failed: int


def calibrate(model: Model, files: CohortFiles, out: Path, target: Target) -> Job[Calibrated]:
    """Write the new model into `out`. Raises ConfgradeError if the target is out of reach."""
    check_vacant(out)
    labelled = Labelled.read(files, model.info.scale)
    if isinstance(target, Certified) and labelled.uncertifiable:
        raise ConfgradeError(labelled.uncertifiable)
    graded = yield from grade_labelled(model, labelled)
    if graded.seen.all():
        raise ConfgradeError(
            f"The model was trained on every patient in {labelled.name}: "
            "calibrate it on other patients."
        )
    if graded.seen.any():
        yield Notice(f"The {counted(int(graded.seen.sum()), 'slide')} of those are left out.")
    new = np.flatnonzero(~graded.seen)
    cohort, old = graded.run.cohort[new], model.info.policy
    policy = fit_policy(cohort, target, start=old)
    if (share := unfamiliar(cohort.observations, old).mean()) > 0.2:
        yield Notice(
            f"{share:.0%} of these slides were unfamiliar to the model, and slides like them "
            "will no longer be flagged for that."
        )
    written = copy_model(model.folder, out, policy, cohort, caveats=labelled.anonymous_notes)
    run = graded.run
    slides, patients, paths = (
        list(compress(names, ~graded.seen)) for names in (run.slides, run.patients, run.paths)
    )
    info = run.info.model_copy(update={"policy": policy})
    write_predictions(written.predictions_path, Run(info, cohort, slides, patients, paths))
    return Calibrated(written, summarise(score(cohort, policy)), graded.failed)
