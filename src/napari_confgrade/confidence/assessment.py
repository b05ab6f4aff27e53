"""One slide's grade, confidence, flag and range, with the reasons in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_confgrade.confidence.flags import (
    FLAGS,
    UNUSUAL_SIZE,
    CohortObservations,
    Flag,
    Overrides,
    flag_levels,
    overrides,
    passes,
)
from napari_confgrade.confidence.measures import MEASURES, measure
from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Policy, Thresholds
from napari_confgrade.confidence.ranges import plausible_ranges
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.wording import counted

CANNOT_JUDGE = "This model cannot judge this slide"
MAX_REASONS = 3


@dataclass(frozen=True, eq=False)
class Assessment:
    """Grades are indices into the scale. `range` holds the mildest and the worst plausible.

    `forced` is the mildest flag that the slide could get under any thresholds, and `passes`
    whether it would be accepted but for probation.
    """

    grade: int
    runner_up: int
    confidence: float
    probabilities: np.ndarray
    risks: np.ndarray
    measures: dict[str, float]
    flag: Flag
    forced: Flag
    passes: bool
    unfamiliar: bool
    reasons: tuple[str, ...]
    range: tuple[int, int]
    cause: str = ""  # of a flag other than accept, in a few words


def assess(
    outputs: Outputs,
    seen: CohortObservations,
    scale: Scale,
    policy: Policy,
    *,
    focus_name: str = "a lesion",
    unfamiliar_name: str = "a region",
) -> Assessment:
    """Judge a single slide. The names are those of its worst lesion and unfamiliar regions."""
    (risks,) = outputs.risks
    grade, runner_up = risks.argsort(kind="stable")[:2].tolist()
    p = probabilities(outputs.risks, policy.temperature)
    measures = measure(outputs, policy.temperature)
    held = overrides(outputs.risks, seen, policy)
    flag = FLAGS[flag_levels(measures, held.levels, policy.thresholds).item()]
    low, high = plausible_ranges(outputs.risks, p, measures, seen, policy)[0].tolist()
    first, second = scale.grades[grade], scale.grades[runner_up]
    reasons = [
        *_tissue_reasons(held, seen, scale, focus_name, unfamiliar_name),
        *_threshold_reasons(measures, policy.thresholds, first, second),
    ]
    if held.oversized.item():
        reasons.append(_unusual_size("more", seen, policy))
    if passing := not reasons:
        reasons = [f"The model prefers {first} to {second} clearly enough to pass its thresholds."]
        if policy.thresholds.basis.probation:
            reasons.insert(0, policy.thresholds.basis.describe())
    reasons += _warnings(seen, grade, scale, policy)
    return Assessment(
        grade=grade,
        runner_up=runner_up,
        confidence=measures["confidence"].item(),
        probabilities=p[0],
        risks=risks,
        measures={name: values.item() for name, values in measures.items()},
        flag=flag,
        passes=passing,
        forced=FLAGS[held.levels.item()],
        unfamiliar=held.unfamiliar.item(),
        reasons=tuple(reasons[:MAX_REASONS]),
        cause="" if flag == "accept" else _cause(held, seen, measures, policy, scale, second),
        range=(low, high),
    )


def describe_large_slides(policy: Policy, scale: Scale) -> str:
    """What a card and a report say of slides far larger than the validation slides."""
    if not policy.usual_tiles:
        return ""
    detection, largest = policy.detection, UNUSUAL_SIZE * policy.usual_tiles[1]
    return f"{detection.describe(scale)} No slide of over {detection.area(largest)} is accepted."


def _cause(
    held: Overrides,
    seen: CohortObservations,
    measures: dict[str, np.ndarray],
    policy: Policy,
    scale: Scale,
    second: str,
) -> str:
    """The weightiest reason, in a few words."""
    confident, steady = passes(measures, policy.thresholds)
    causes = {
        "unlike what the model knows": held.unfamiliar,
        "part of the file is unreadable": held.lost,
        f"a part looks like {scale.grades[seen.focus_grade.item()]}": held.focus,
        "a part is unfamiliar": held.unfamiliar_deciding | held.unfamiliar_region,
        "this model accepts no slide": policy.thresholds.confidence == ACCEPT_NOTHING,
        f"could be {second}": ~confident,
        "the reading is unsteady": ~steady,
        "too large to be sure of": held.oversized,
    }
    return next((words for words, holds in causes.items() if holds), "the model is on probation")


def _tissue_reasons(
    held: Overrides, seen: CohortObservations, scale: Scale, focus_name: str, place: str
) -> Iterator[str]:
    """The weightiest first."""
    if held.unfamiliar.item():
        yield (
            f"{CANNOT_JUDGE}: it is unfamiliar, unlike those the model learned from (another "
            "organ or stain?). Its grade is only a guess."
        )
    if held.lost.item():
        lost = counted(seen.lost.item(), "tile")
        yield f"{lost} could not be read, so some tissue was not examined."
    if held.focus.item():
        yield (
            f"{focus_name[0].upper()}{focus_name[1:]} looks like "
            f"{scale.grades[seen.focus_grade.item()]}, which is worse than the slide's grade."
        )
    if held.unfamiliar.item():
        return
    if held.unfamiliar_deciding.item():
        yield "The tissue that decides the grade is unlike any that the model learned from."
    elif held.unfamiliar_region.item():
        yield f"The tissue in {place} is unlike any that the model learned from."


def _threshold_reasons(
    measures: dict[str, np.ndarray], thresholds: Thresholds, first: str, second: str
) -> Iterator[str]:
    confident, steady = passes(measures, thresholds)
    if thresholds.confidence == ACCEPT_NOTHING:
        yield "This model accepts no slide, because its validation did not reach the target."
    elif not confident.item():
        value, needed = _told_apart(measures["confidence"].item(), thresholds.confidence)
        yield (
            f"The model does not prefer {first} to {second} clearly enough "
            f"(confidence {value}, needs {needed})."
        )
    if steady.item() or thresholds.uncertainty is None:
        return
    label = MEASURES[thresholds.measure].label
    if thresholds.measure in measures:
        value, limit = _told_apart(measures[thresholds.measure].item(), thresholds.uncertainty)
        yield f"The model's reading is too uncertain ({label} {value}, limit {limit})."
    else:
        yield f"The model's uncertainty could not be checked ({label} is unavailable)."


def _warnings(seen: CohortObservations, grade: int, scale: Scale, policy: Policy) -> Iterator[str]:
    """What a reader should know, though it changes no flag."""
    tiles, detection = seen.tiles.item(), policy.detection
    if grade == 0 and detection.smallest and tiles > UNUSUAL_SIZE * (detection.smallest[-1] or 1):
        yield f"A small lesion may be missed. {detection.describe(scale)}"
    if policy.usual_tiles and 0 < tiles < policy.usual_tiles[0] / UNUSUAL_SIZE:
        yield _unusual_size("less", seen, policy)
    if blurred := seen.blurred.item():
        yield f"Blur affects {counted(blurred, 'tile')}: check the scan's focus."


def _unusual_size(amount: str, seen: CohortObservations, policy: Policy) -> str:
    assert policy.usual_tiles
    own, fewest, most = map(policy.detection.area, (seen.tiles.item(), *policy.usual_tiles))
    return (
        f"The slide has far {amount} tissue than the model was validated on "
        f"({own}, against {fewest} to {most})."
    )


def _told_apart(value: float, threshold: float) -> tuple[str, str]:
    """Both numbers, with as many decimals as it takes for them to differ."""
    digits = next((d for d in range(2, 9) if round(value, d) != round(threshold, d)), 9)
    return f"{value:.{digits}f}", f"{threshold:.{digits}f}"
