"""One slide's grade, confidence, flag and range, with the reasons in plain words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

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
from napari_confgrade.confidence.ranges import plausible_grades
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.wording import counted

CANNOT_JUDGE = "This model cannot judge this slide"
ONLY_SCREENED = "part of it was only screened"
MAX_REASONS = 3
_FIGURES = re.compile(
    r" \([^()]*, (?:needs|limit) [^()]*\)| In [^()]* the limit of detection \(.*?\.(?= |$)"
)


@dataclass(frozen=True, eq=False)
class Assessment:
    """One slide's grade, confidence, flag and plausible range, with the reasons for the flag.

    Grades are indices into the scale. `forced` is the mildest flag that the slide could get at any
    confidence. `passes` says whether it would be accepted under a certificate for its grade.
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
    range: tuple[int, ...]  # the mildest and the worst plausible grade; with no order, all of them
    cause: str = ""  # the main reason, in a few words, if the slide is not accepted

    def of_screened_slide(self) -> Self:
        """A copy flagged at least caution, for a slide whose tiles were not all fully encoded."""
        held = replace(self, forced="caution") if self.forced == "accept" else self
        if self.flag != "accept":
            return held
        reason = "Part of the slide was only screened: grade it again, and it may be accepted."
        reasons = (reason, *self.reasons)[:MAX_REASONS]
        return replace(held, flag="caution", cause=ONLY_SCREENED, reasons=reasons)


def assess(
    outputs: Outputs,
    seen: CohortObservations,
    scale: Scale,
    policy: Policy,
    *,
    focus_name: str = "a lesion",
    unfamiliar_name: str = "a region",
) -> Assessment:
    """Grade and flag one slide.

    `focus_name` and `unfamiliar_name` are what the reasons call its worst lesion and its unfamiliar
    regions.
    """
    (risks,) = outputs.risks
    grade, runner_up = risks.argsort(kind="stable")[:2].tolist()
    p = probabilities(outputs.risks, policy.temperature)
    measures = measure(outputs, policy.temperature)
    held = overrides(outputs.risks, seen, policy)
    flag = FLAGS[flag_levels(measures, held.levels, policy.thresholds).item()]
    inside = plausible_grades(outputs.risks, p, measures, seen, policy, scale.ordered)
    plausible = np.flatnonzero(inside).tolist()
    first, second = scale.grades[grade], scale.grades[runner_up]
    objections = [
        *_tissue_objections(held, seen, scale, focus_name, unfamiliar_name),
        *_threshold_objections(measures, policy.thresholds, first, second),
    ]
    if held.oversized.item():
        objections.append(("too large to be sure of", _unusual_size("more", seen, policy)))
    if objections:
        cause, reasons = objections[0][0], [sentence for _, sentence in objections]
    else:
        cause = "the model is on probation"
        reasons = [f"The model prefers {first} to {second} clearly enough to pass its thresholds."]
        if policy.thresholds.basis.probation:
            reasons.insert(0, policy.thresholds.basis.describe())
        elif held.uncertified.item():
            cause = f"only {scale.grades[0]} slides are certified"
            reasons.insert(0, f"The certificate is for {scale.grades[0]} slides only.")
    reasons += _warnings(seen, grade, scale, policy)
    return Assessment(
        grade=grade,
        runner_up=runner_up,
        confidence=measures["confidence"].item(),
        probabilities=p[0],
        risks=risks,
        measures={name: values.item() for name, values in measures.items()},
        flag=flag,
        passes=not objections,
        forced=FLAGS[held.levels.item()],
        unfamiliar=held.unfamiliar.item(),
        reasons=tuple(reasons[:MAX_REASONS]),
        cause="" if flag == "accept" else cause,
        range=(plausible[0], plausible[-1]) if scale.ordered else tuple(plausible),
    )


def without_figures(reasons: str) -> str:
    """The reasons without threshold values or the limit of detection, for a pathologist."""
    return _FIGURES.sub("", reasons)


def describe_large_slides(policy: Policy, scale: Scale) -> str:
    """Sentences on the model's limit of detection and the largest slide that it may accept."""
    if not policy.usual_tiles:
        return ""
    detection, largest = policy.detection, UNUSUAL_SIZE * policy.usual_tiles[1]
    return f"{detection.describe(scale)} No slide of over {detection.area(largest)} is accepted."


def _tissue_objections(
    held: Overrides, seen: CohortObservations, scale: Scale, focus_name: str, place: str
) -> Iterator[tuple[str, str]]:
    """Tissue problems that bar acceptance, worst first, each as (short cause, sentence)."""
    if held.unfamiliar.item():
        why = "it is unfamiliar, unlike those the model learned from (another organ or stain?)"
        yield "unlike what the model knows", f"{CANNOT_JUDGE}: {why}. Its grade is only a guess."
    if held.lost.item():
        lost = f"{counted(seen.lost.item(), 'tile')} could not be read"
        yield "part of the file is unreadable", f"{lost}, so some tissue was not examined."
    if held.focus.item():
        looks = f"looks like {scale.grades[seen.focus_grade.item()]}"
        lesion = focus_name[0].upper() + focus_name[1:]
        yield f"a part {looks}", f"{lesion} {looks}, which is worse than the slide's grade."
    if (held.unfamiliar_deciding | held.unfamiliar_region).item() and not held.unfamiliar.item():
        part = "that decides the grade" if held.unfamiliar_deciding.item() else f"in {place}"
        sentence = f"The tissue {part} is unlike any that the model learned from."
        yield "a part is unfamiliar", sentence


def _threshold_objections(
    measures: dict[str, np.ndarray], thresholds: Thresholds, first: str, second: str
) -> Iterator[tuple[str, str]]:
    """The thresholds that the slide fails, each as (short cause, sentence)."""
    confident, steady = passes(measures, thresholds)
    if thresholds.confidence == ACCEPT_NOTHING:
        sentence = "This model accepts no slide, because its validation did not reach the target."
        yield "this model accepts no slide", sentence
    elif not confident.item():
        value, needed = _told_apart(measures["confidence"].item(), thresholds.confidence)
        doubt = f"The model does not prefer {first} to {second} clearly enough"
        yield f"could be {second}", f"{doubt} (confidence {value}, needs {needed})."
    if steady.item() or thresholds.uncertainty is None:
        return
    cause, label = "the model is uncertain", MEASURES[thresholds.measure].label
    if thresholds.measure in measures:
        value, limit = _told_apart(measures[thresholds.measure].item(), thresholds.uncertainty)
        yield cause, f"The model's prediction is too uncertain ({label} {value}, limit {limit})."
    else:
        yield cause, f"The model's uncertainty could not be checked ({label} is unavailable)."


def _warnings(seen: CohortObservations, grade: int, scale: Scale, policy: Policy) -> Iterator[str]:
    """Warnings about the slide that do not change its flag."""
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
