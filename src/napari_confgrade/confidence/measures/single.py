"""The measures that one answer for each slide allows."""

from scipy.special import entr

from napari_confgrade.confidence.measures.base import Measure
from napari_confgrade.confidence.outputs import grade_sensitive, probabilities

CONFIDENCE = Measure(
    "Confidence",
    "How far the chosen grade leads the runner-up: 0 is a toss-up, 1 is no hesitation. "
    "It is not the chance of being right.",
    lambda outputs, temperature: grade_sensitive(probabilities(outputs.risks, temperature)),
    higher_is_surer=True,
)
RAW_RISK = Measure(
    "Raw risk",
    "The strength of the model's raw score for the chosen grade. Higher is surer; "
    "it has no unit and compares only slides graded by one model.",
    lambda outputs, _: -outputs.risks.min(axis=-1),
    higher_is_surer=True,
)
TOP_PROBABILITY = Measure(
    "Top probability",
    "The probability of the chosen grade. Of slides like the validation slides that score "
    "0.8, about 8 in 10 should be graded right.",
    lambda outputs, temperature: probabilities(outputs.risks, temperature).max(axis=-1),
    higher_is_surer=True,
)
ENTROPY = Measure(
    "Entropy",
    "How evenly the model spreads its bet over the grades: 0 is all on one grade.",
    lambda outputs, temperature: entr(probabilities(outputs.risks, temperature)).sum(axis=-1),
)
ALEATORIC = Measure(
    "Aleatoric",
    "How ambiguous the model finds the image itself, which more training would not cure.",
    lambda outputs, _: None if outputs.aleatoric is None else outputs.aleatoric.astype(float),
)
