"""A forecast for a running count, from its slides and from what the model was tested on."""

import numpy as np

from napari_confgrade.confidence.forecast import Forecast, belief, readings_to_come
from napari_confgrade.confidence.scoring import score
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.standing import Standing, Tally


def forecast(
    model: ModelFolder, standing: Standing, tally: Tally, scope: str, delta: float
) -> Forecast:
    """What it will take to certify the slides of the grade `scope`, or all if that is empty."""
    slides = list(tally.slides.values())
    # The model is surer of the slides that taught it, so they stand in only if there are no others.
    slides = [s for s in slides if not standing.has_learned(s.code, s.patient)] or slides
    passing = [slide for slide in slides if slide.passes and scope in ("", slide.grade)]
    alpha, (checked, wrong) = tally.attempt.max_error, tally.score_of(scope)
    doubts = [alpha / 2 if slide.doubt is None else slide.doubt for slide in passing]
    tested, missed = _tested_here(model, scope)
    rate = belief(float(np.mean(doubts or [1])), checked + tested, wrong + missed)
    done = {tally.slides[key].patient for key in tally.samples[scope].counted}
    unread = {s.patient for s in passing if tally.is_eligible(s)} - done
    return Forecast(
        grade=scope,
        max_error=alpha,
        share=len(passing) / max(len(slides), 1),
        error=rate[0] / sum(rate),
        readings=readings_to_come(rate, checked, wrong, alpha, delta) if passing else None,
        at_hand=len(unread),
    )


def _tested_here(model: ModelFolder, scope: str) -> tuple[int, int]:
    """Of the lab's slides that teaching left out in turn: how many passed, and were wrong."""
    if not (model.info.adaptation and model.validated):
        return 0, 0
    scored = score(model.validation().one_per_patient(), model.info.policy.anywhere())
    passed = scored.accepted & ((scored.grades == 0) | (not scope))
    return int(passed.sum()), int(scored.wrong[passed].sum())
