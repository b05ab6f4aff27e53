"""Where a model stands in a lab: collecting readings, certified, or under an alarm."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from napari_confgrade.adaptation.draws import draw, lot
from napari_confgrade.adaptation.readings import (
    GradedSlide,
    earlier_attempts,
    limits_of,
    without_copies,
)
from napari_confgrade.cohorts.columns import patient_key
from napari_confgrade.confidence import sequential
from napari_confgrade.confidence.fitting import ALL_FALSE_ALARMS
from napari_confgrade.confidence.policy import Count
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import known_patients
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.records import changed
from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.worklist import last_model
from napari_confgrade.wording import counted, listed, percent

State = Literal["collecting", "certified", "alarm"]
SPOT_SHARE = 0.1
WINDOW, _FEWEST_IN_WINDOW = 50, 10  # slides, for the unfamiliar share
_JUMP, _JUMP_SIGNIFICANCE = 0.1, 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What blind readings say of a model's frozen thresholds.

    `counted` are the readings towards the certificate, or behind it, and `spot_checks` those
    since. `due` is the slide to read next, if there is one.
    """

    model: ModelFolder
    count: Count
    slides: list[GradedSlide]
    counted: list[GradedSlide]
    spot_checks: list[GradedSlide]
    due: GradedSlide | None
    earned: bool
    spot_share: float

    @property
    def state(self) -> State:
        fresh_alarm = self.count.alarm and not self.counted
        return (
            "alarm" if self.alarm or fresh_alarm else "certified" if self.earned else "collecting"
        )

    @property
    def checked(self) -> int:
        """All the readings that count, the certificate's and the spot checks."""
        return self.certificate[0] + len(self.spot_checks)

    @property
    def wrong(self) -> int:
        return self.certificate[1] + sum(map(self.is_wrong, self.spot_checks))

    @property
    def needed(self) -> int:
        """How many readings certify in all, if there is no further error."""
        checked, wrong = self.certificate
        needed = sequential.readings_needed(wrong, self.max_error)
        return min(needed, checked) if self.earned else needed

    @property
    def needed_after_an_error(self) -> int:
        return sequential.readings_needed(self.certificate[1] + 1, self.max_error)

    @property
    def out_of_reach(self) -> bool:
        return not self.earned and sequential.is_out_of_reach(*self.certificate, self.max_error)

    @property
    def max_error(self) -> float:
        return self.count.max_error

    @property
    def certificate(self) -> tuple[int, int]:
        """The readings towards it or behind it, and the errors among them."""
        basis = self.model.info.policy.thresholds.basis
        if basis.certified:
            return basis.patients, self.count.wrong
        return len(self.counted), sum(map(self.is_wrong, self.counted))

    @property
    def unknown_patients(self) -> int:
        """How many counted slides stand for a patient each, only because none was named."""
        return sum(slide.patient == slide.fingerprint for slide in self.counted)

    def is_wrong(self, slide: GradedSlide) -> bool:
        """Another diagnosis is wrong too: the model would have accepted a grade."""
        assert slide.reading
        info, read = self.model.info, slide.reading.grade
        if info.policy.thresholds.basis.errors == "under" and read in info.scale.grades:
            return info.scale.grades.index(slide.grade) < info.scale.grades.index(read)
        return read != slide.grade

    @cached_property
    def watch(self) -> list[float]:
        """The CUSUM after each spot check."""
        return sequential.cusum([*map(self.is_wrong, self.spot_checks)], self.max_error)

    @cached_property
    def unfamiliar_shares(self) -> list[tuple[int, int]]:
        """After each slide that was graded: how many of how many recent ones were unfamiliar."""
        totals = np.cumsum([0, *(slide.unfamiliar for slide in self.slides)]).tolist()
        return [
            (total - totals[max(end - WINDOW, 0)], min(end, WINDOW))
            for end, total in enumerate(totals[1:], 1)
        ]

    @cached_property
    def alarm(self) -> str:
        """What has gone wrong since the certificate, in plain words; or nothing."""
        # Easy slides that a reader adds would dilute the drawn ones, which are also watched alone.
        drawn = [
            self.is_wrong(s)
            for s in self.spot_checks
            if is_spot_check(s.fingerprint, self.model, self.spot_share)
        ]
        if (
            max([0, *self.watch, *sequential.cusum(drawn, self.max_error)])
            >= sequential.ALARM_LEVEL
        ):
            return (
                f"Readers disagreed with {sum(map(self.is_wrong, self.spot_checks)):,} of the "
                f"{counted(len(self.spot_checks), 'accepted slide')} checked since the "
                f"certificate, far more than its {percent(self.max_error)} allows."
            )
        if not self.model.info.policy.thresholds.basis.certified:
            return ""
        usual = max(self.count.unfamiliar, ALL_FALSE_ALARMS)
        for slide, (odd, among) in zip(self.slides, self.unfamiliar_shares, strict=True):
            is_new = slide.graded_at > (self.count.certified_at or self.count.since)
            is_jump = among >= _FEWEST_IN_WINDOW and odd / among >= usual + _JUMP
            if is_new and is_jump and sequential.is_excess(odd, among, usual, _JUMP_SIGNIFICANCE):
                return (
                    f"{odd:,} of {among:,} slides in a row were unfamiliar, where about "
                    f"{usual:.0%} were before. Has the stain, the scanner or the tissue changed?"
                )
        return ""

    def describe(self) -> str:
        checked, wrong = self.certificate
        target = f"at most {percent(self.max_error)} errors among accepted slides"
        if self.state == "alarm":
            return (
                f"Alarm. {self.alarm or self.count.alarm} The model accepts nothing until new "
                "blind readings certify it again."
            )
        if self.earned:
            spots = counted(len(self.spot_checks), "spot check")
            return (
                f"Certified for {target}, by {counted(checked, 'patient')} with "
                f"{counted(wrong, 'error')}. Since then: {spots}, {self.wrong - wrong:,} wrong."
            )
        said = f"{checked:,} of about {self.needed:,} blind readings, {wrong:,} wrong, "
        said += f"towards {target}."
        if self.out_of_reach:
            return (
                f"{said} At this rate the target is out of reach: adapt on more slides, choose a "
                "stricter threshold, or a laxer target."
            )
        return f"{said} An error now would make it about {self.needed_after_an_error:,}."

    def __repr__(self) -> str:
        return f"<Audit of {self.model.info.name}: {self.describe()}>"


def audited_model(folders: Sequence[Path], given: ModelFolder | None = None) -> ModelFolder:
    """The model that graded the folders, at its latest standing. Raises ConfgradeError."""
    models = [given] if given else [last_model(ResultStore(folder)) for folder in folders]
    found = [model for model in models if model]
    if lost := [folder for folder, model in zip(folders, models, strict=False) if not model]:
        template = "The model that graded {folder} has moved or is gone: name it with {model}."
        raise ConfgradeError.of("no_model", template, folder=lost[0])
    if len({(m.info.id, limits_of(m.info.policy.thresholds)) for m in found}) > 1:
        raise ConfgradeError.of(
            "several_models",
            "These folders were graded by other models or thresholds ({names}), and each "
            "has a count of its own: audit them apart, or grade them with one.",
            names=listed(dict.fromkeys(model.info.name for model in found)),
        )

    def progress(model: ModelFolder) -> tuple[int, bool]:
        basis = model.info.policy.thresholds.basis
        return basis.count.attempt if basis.count else 0, basis.certified

    return max(found, key=progress)


def audit(
    model: ModelFolder,
    slides: Sequence[GradedSlide],
    *,
    max_error: float | None = None,
    spot_share: float = SPOT_SHARE,
) -> Audit:
    """Count the readings of these slides. It changes nothing."""
    basis = model.info.policy.thresholds.basis
    count = _count(model, slides, max_error)
    slides = without_copies(slides)
    fresh = _fresh(model, slides, count)
    if basis.certified:
        behind = set(count.slides)
        counted, due, earned = [s for s in slides if s.code in behind and s.reading], None, True
    else:
        counted, due = draw(fresh, model.info.id)
        errors = [slide.discordant for slide in counted]
        enough = sequential.certified_after(errors, count.max_error)
        if any(slide.reading and not slide.reading.time for slide in counted):
            # A table has no order that lasts as it grows, so only all of it may be looked at.
            is_enough = len(errors) >= sequential.readings_needed(sum(errors), count.max_error)
            enough = len(errors) if is_enough else None
        counted, earned = counted[:enough], enough is not None
    spot_checks = []
    if earned:
        rest = [slide for slide in fresh if slide not in counted]
        spot_checks = _in_order_read([slide for slide in rest if slide.reading], model)
        unread = (
            s
            for s in rest
            if not (s.reading or s.met_at) and is_spot_check(s.fingerprint, model, spot_share)
        )
        due = next((s for s in rest if s.withdrawn and not s.reading), None) or next(unread, None)
    return Audit(model, count, slides, counted, spot_checks, due, earned, spot_share)


def _count(model: ModelFolder, slides: Sequence[GradedSlide], max_error: float | None) -> Count:
    basis = model.info.policy.thresholds.basis
    if basis.certified and max_error not in (None, basis.level):
        template = "The model is certified for {level} errors already: drop {max_error}."
        raise ConfgradeError.of("certified_already", template, level=percent(basis.level))
    count = basis.count
    if count is None:
        attempts, since = earlier_attempts(list({slide.folder for slide in slides}), model.info)
        count = Count(attempt=attempts + 1, since=since)
    return changed(
        count, max_error=min(basis.level, sequential.MAX_ERROR) if basis.certified else max_error
    )


def learned_from(model: ModelFolder, slides: Sequence[GradedSlide]) -> list[GradedSlide]:
    """The slides of patients who had a part in choosing the model or its thresholds."""
    known = model.known_slides()
    patients = {slide.patient for slide in slides if slide.code in known}
    patients |= set(map(patient_key, known_patients(model)))
    return [slide for slide in slides if slide.patient in patients]


def _fresh(model: ModelFolder, slides: Sequence[GradedSlide], count: Count) -> list[GradedSlide]:
    """The slides that pass, and that are new to the model and to this count."""
    learned, spent, since = set(learned_from(model, slides)), set(count.slides), count.since

    def is_earlier(slide: GradedSlide) -> bool:
        if slide.code in spent:
            return True
        if slide.reading and not slide.reading.time:  # a table does not say when it was read
            return slide.graded_at < since
        return slide.met_at is not None and slide.met_at < since.replace(microsecond=0)

    return [s for s in slides if s.passes and s not in learned and not is_earlier(s)]


def is_spot_check(fingerprint: str, model: ModelFolder, share: float = SPOT_SHARE) -> bool:
    """Whether this slide is to be read blind, if the certified model accepts it."""
    return lot(fingerprint, f"spot check of {model.info.id}") < share


def _in_order_read(slides: list[GradedSlide], model: ModelFolder) -> list[GradedSlide]:
    """A table's readings go by folder, and within one at random: names may follow the grade."""
    opened = {slide.folder: slide.graded_at for slide in reversed(slides)}

    def turn(slide: GradedSlide) -> tuple[datetime, float]:
        time = slide.reading.time if slide.reading else None
        return time or opened[slide.folder], lot(slide.fingerprint, model.info.id)

    return sorted(slides, key=turn)
