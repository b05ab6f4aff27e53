"""One slide's grade, confidence, flag and range, with the reasons in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_confgrade.confidence.flags import (
    FLAGS,
    CohortObservations,
    Flag,
    flag_levels,
    forced_levels,
    passes,
    unfamiliar,
)
from napari_confgrade.confidence.measures import MEASURES, Outputs, measure, probabilities
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Policy, Thresholds
from napari_confgrade.confidence.ranges import grade_ranges
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.wording import counted

UNUSUAL_SIZE = 4  # times more, or fewer, tiles than any validation slide had


@dataclass(frozen=True, eq=False)
class Assessment:
    """Grades are indices into the scale. `range` holds the mildest and the worst plausible."""

    grade: int
    runner_up: int
    confidence: float
    probabilities: np.ndarray
    risks: np.ndarray
    measures: dict[str, float]
    flag: Flag
    reasons: tuple[str, ...]
    range: tuple[int, int]


def assess(
    outputs: Outputs,
    observations: CohortObservations,
    scale: Scale,
    policy: Policy,
    *,
    focus_name: str = "",
) -> Assessment:
    """Judge a single slide. `focus_name` names the place that has the observations' focus grade."""
    (risks,) = outputs.risks
    grade, runner_up = risks.argsort(kind="stable")[:2].tolist()
    p = probabilities(outputs.risks, policy.temperature)
    measures = measure(outputs, policy.temperature)
    forced = forced_levels(outputs.grades, observations, policy)
    flag = FLAGS[flag_levels(measures, forced, policy.thresholds).item()]
    low, high = grade_ranges(p, policy.range_cut)[0].tolist()
    first, second = scale.grades[grade], scale.grades[runner_up]
    reasons = [
        *_overriding_reasons(observations, grade, scale, policy, focus_name),
        *_threshold_reasons(measures, policy.thresholds, first, second),
    ] or [f"The model prefers {first} to {second} clearly enough to pass its thresholds."]
    return Assessment(
        grade=grade,
        runner_up=runner_up,
        confidence=measures["confidence"].item(),
        probabilities=p[0],
        risks=risks,
        measures={name: values.item() for name, values in measures.items()},
        flag=flag,
        reasons=(*reasons, *_warnings(observations, policy)),
        range=(low, high),
    )


def _overriding_reasons(
    observations: CohortObservations, grade: int, scale: Scale, policy: Policy, focus_name: str
) -> Iterator[str]:
    if unfamiliar(observations, policy).item():
        yield (
            "The slide looks unlike those the model learned from (another organ, stain or "
            "scanner?), so its grade and confidence cannot be trusted."
        )
    if lost := observations.lost.item():
        yield f"{counted(lost, 'tile')} could not be read, so some tissue was not examined."
    if (focus := observations.focus_grade.item()) > grade:
        place = focus_name or "a small area"
        yield (
            f"{place[0].upper()}{place[1:]} looks like {scale.grades[focus]}, "
            "which is worse than the slide's grade."
        )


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


def _warnings(observations: CohortObservations, policy: Policy) -> Iterator[str]:
    if blurred := observations.blurred.item():
        yield f"Blur affects {counted(blurred, 'tile')}: check the scan's focus."
    if (tiles := observations.tiles.item()) and policy.usual_tiles:
        fewest, most = policy.usual_tiles
        if not fewest / UNUSUAL_SIZE <= tiles <= most * UNUSUAL_SIZE:
            yield (
                f"The slide has far {'more' if tiles > most else 'less'} tissue than the model was "
                f"validated on ({counted(tiles, 'tile')}, against {fewest:,} to {most:,})."
            )


def _told_apart(value: float, threshold: float) -> tuple[str, str]:
    """Both numbers, with as many decimals as it takes for them to differ."""
    digits = next((d for d in range(2, 9) if round(value, d) != round(threshold, d)), 9)
    return f"{value:.{digits}f}", f"{threshold:.{digits}f}"
