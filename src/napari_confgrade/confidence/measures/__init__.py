"""Every measure of confidence and uncertainty, by the name of its column in results.csv."""

from collections.abc import Collection

import numpy as np

from napari_confgrade.confidence.measures import single, spread
from napari_confgrade.confidence.outputs import Outputs

MEASURES = {
    "confidence": single.CONFIDENCE,
    "raw_risk": single.RAW_RISK,
    "top_probability": single.TOP_PROBABILITY,
    "entropy": single.ENTROPY,
    "mc_dropout": spread.MC_DROPOUT,
    "ensemble": spread.ENSEMBLE,
    "predictive_variance": spread.PREDICTIVE_VARIANCE,
    "mc_dropout_risk": spread.MC_DROPOUT_RISK,
    "ensemble_risk": spread.ENSEMBLE_RISK,
    "predictive_variance_risk": spread.PREDICTIVE_VARIANCE_RISK,
    "aleatoric": single.ALEATORIC,
}


def measure(outputs: Outputs, temperature: float = 1.0) -> dict[str, np.ndarray]:
    """Each slide's value of every measure that these outputs allow."""
    values = {name: each.compute(outputs, temperature) for name, each in MEASURES.items()}
    return {name: found for name, found in values.items() if found is not None}


def default_measure(available: Collection[str]) -> str:
    """The uncertainty measure that flags use unless the user picks another."""
    return next((name for name in ("ensemble", "mc_dropout") if name in available), "entropy")
