"""Sentences for pathologists on what a model is for and how well it did."""

from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.wording import counted


def describe_purpose(info: ModelInfo) -> str:
    """A sentence that names the model's organ, stain and grades."""
    organ = info.training.get("organ") or "an organ that it does not name"
    stain = info.training.get("stain") or "stain not stated"
    return f"For {organ}, {stain}. Grades: {', '.join(info.scale.grades)}."


def describe_record(model: ModelFolder) -> str:
    """A sentence on a model's validation accuracy, and on which slides. Raises ModelError."""
    info = model.info
    if info.blank:
        return "It has learned nothing yet."
    if not model.validated:
        origin = "taught" if info.adaptation else "imported"
        return f"It was {origin}, and has not been tested on labelled slides."
    cohort = model.validation()
    right = (cohort.outputs.grades == cohort.truth).mean()
    if info.adaptation:
        where = "the lab that it was adapted to"
    elif cohort.folds is None:
        where = "the cohort that it was calibrated on"
    else:
        where = f"{info.training.get('source') or 'its training cohort'}, in cross-validation"
    slides = counted(len(cohort), "slide")
    return f"Right on {right:.0%} of {slides} from {where}. It may do worse elsewhere."


def describe_trust(model: ModelFolder) -> str:
    """What to tell a user who has just set the model's thresholds by hand."""
    if model.info.policy.thresholds.basis.probation:
        return "The model is under an alarm, so it accepts nothing until it is certified again."
    return (
        "The model now accepts the slides that pass these thresholds, on your word. "
        "No certificate bounds how many of them are wrong."
    )
