"""Saving and loading a model's outputs on a cohort. The file names no slide or patient."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.flags import CohortObservations
from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import write_atomically


def save_cohort(path: Path, cohort: Cohort) -> None:
    arrays = {
        "truth": cohort.truth,
        "patients": cohort.patients,
        "folds": cohort.folds,
        "codes": cohort.codes,
        "members": cohort.outputs.members,
        "passes": cohort.outputs.passes,
        "aleatoric": cohort.outputs.aleatoric,
        **vars(cohort.observations),
    }
    present = {name: np.ascontiguousarray(a) for name, a in arrays.items() if a is not None}
    write_atomically(path, safetensors.numpy.save(present))


def load_cohort(path: Path, scale: Scale) -> Cohort:
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        # Format 1 has no novelty of deciding tiles and regions.
        unknown = vars(CohortObservations.none(len(arrays["truth"])))
        noticed = {name: arrays.get(name, blank) for name, blank in unknown.items()}
        return Cohort(
            scale=scale,
            outputs=Outputs(arrays["members"], arrays.get("passes"), arrays.get("aleatoric")),
            truth=arrays["truth"],
            patients=arrays["patients"],
            folds=arrays.get("folds"),
            observations=CohortObservations(**noticed),
            codes=arrays.get("codes"),
        )
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise ConfgradeError(
            f"{path.name} in {path.parent} is missing or damaged: copy the folder again."
        ) from error
