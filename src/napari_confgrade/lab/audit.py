"""Auditing a model: counting blind readings towards a certificate, and monitoring it afterwards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from napari_confgrade.confidence import sequential
from napari_confgrade.confidence.forecast import Forecast, error_prior, readings_to_come
from napari_confgrade.confidence.scoring import score
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import is_writable
from napari_confgrade.lab.readings import AuditInput
from napari_confgrade.lab.worklist import last_model
from napari_confgrade.models.folder import ModelFolder, write_description
from napari_confgrade.progress import Notice
from napari_confgrade.records import changed
from napari_confgrade.results.store import ResultStore
from napari_confgrade.standing import Standing, Tally, is_spot_check
from napari_confgrade.standing.entries import GradedSlide, StandingEntry, Trusted, limits_of
from napari_confgrade.wording import counted, listed, percent

LADDER = 0.02, 0.05, 0.1, 0.2  # error targets to show progress for. Any other is as valid.


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The outcome of an audit: how far blind readings have certified a model at its thresholds.

    If this audit raised an alarm, `alarm` says why, and `tally` is of the attempt that it ended.
    """

    model: ModelFolder
    standing: Standing
    tally: Tally
    alarm: str = ""

    @property
    def state(self) -> Literal["collecting", "certified", "alarm"]:
        if self.alarm or (self.standing.alarm and not self.tally.counted):
            return "alarm"
        return "certified" if self.earned else "collecting"

    @property
    def earned(self) -> bool:
        """Whether the attempt has earned a certificate."""
        return self.tally.certificate is not None

    @property
    def checked(self) -> int:
        """How many readings count, towards the certificate or as spot checks."""
        return self.tally.score[0] + len(self.tally.spot_checks)

    @property
    def wrong(self) -> int:
        return self.tally.score[1] + sum(map(self.tally.is_wrong, self.tally.spot_checks))

    @property
    def needed(self) -> int:
        """How many readings a certificate needs in total, if there is no further error."""
        checked, wrong = self.tally.score
        return min(self.tally.needed(wrong), checked) if self.earned else self.tally.needed(wrong)

    @property
    def ladder(self) -> dict[float, int]:
        """For each target, the total of readings that certify it if there is no further error."""
        _, wrong = self.tally.score
        return {rung: self.tally.needed(wrong, rung) for rung in sorted({*LADDER, self.max_error})}

    @cached_property
    def forecasts(self) -> list[Forecast]:
        """A forecast for each certificate that is still possible, the mildest grade's first."""
        scale, scopes = self.model.info.scale, self.tally.open_scopes
        deltas = dict.fromkeys(scopes, self.tally.attempt.delta)
        if scopes == ("",) and scale.ordered and not self.tally.has_begun:
            deltas = {scale.grades[0]: sequential.DELTA / 2} | deltas  # it can still be chosen
        return [self._forecast(scope, delta) for scope, delta in deltas.items()]

    def _forecast(self, scope: str, delta: float) -> Forecast:
        tally, alpha = self.tally, self.max_error
        # The model is surer of the slides that taught it, so use them only if there are no others.
        new = [s for s in self.slides if not self.standing.has_learned(s.code, s.patient)]
        slides = new or self.slides
        passing = [slide for slide in slides if slide.passes and scope in ("", slide.grade)]
        share = len(passing) / max(len(slides), 1)
        to_sample = [slide for slide in passing if not tally.is_certified(slide)]
        if not to_sample:
            return Forecast(scope, alpha, share, 0, None, None)
        doubt = np.mean([alpha / 2 if s.doubt is None else s.doubt for s in to_sample])
        errors, agreements = error_prior(float(doubt), *self._validation(scope))
        checked, wrong = tally.score_of(scope)
        rate = errors + wrong, agreements + checked - wrong
        readings, more = readings_to_come(rate, checked, wrong, alpha, delta), None
        if readings is not None:
            done = {tally.slides[key].patient for key in tally.samples[scope].counted}
            at_hand = {slide.patient for slide in to_sample if tally.is_eligible(slide)} - done
            slides_each = len(slides) / len({slide.patient for slide in to_sample})
            more = math.ceil(max(readings - len(at_hand), 0) * slides_each)
        return Forecast(scope, alpha, share, rate[0] / sum(rate), readings, more)

    def _validation(self, scope: str) -> tuple[np.ndarray, np.ndarray]:
        """For each validation slide that could be sampled: the model's doubt, and if it erred."""
        if not self.model.validated:
            return np.zeros(0), np.zeros(0)
        scored = score(
            self.model.validation().one_per_patient(), self.model.info.policy.without_standing()
        )
        passed = scored.accepted
        if scope or self.earned:  # only the mildest grade is sampled, or only the others
            passed = passed & ((scored.grades == 0) == bool(scope))
        return 1 - scored.probabilities[passed].max(axis=1), scored.wrong[passed]

    @property
    def best(self) -> Forecast | None:
        """The forecast that needs the fewest readings, or None if it is better to teach more."""
        worthwhile = [each for each in self.forecasts if not each.teach_first]
        return min(worthwhile, key=lambda each: each.readings or 0, default=None)

    def describe_forecast(self) -> str:
        """A line for each forecast, and one that advises teaching if none is worth pursuing."""
        lines = [
            f"{'Only ' + each.grade if each.grade else 'All grades'}: {each.describe()}"
            for each in self.forecasts
        ]
        if lines and not (self.best or self.earned):
            lines.append("Teaching it more is the better use of your time.")
        return "\n".join(lines)

    def describe_ladder(self) -> str:
        rungs = (f"{percent(alpha)} after {needed:,}" for alpha, needed in self.ladder.items())
        return f"Every reading counts for every target. With no further error: {', '.join(rungs)}."

    @property
    def out_of_reach(self) -> bool:
        return not self.earned and sequential.is_out_of_reach(*self.tally.score, self.max_error)

    @property
    def max_error(self) -> float:
        return self.tally.attempt.max_error

    @property
    def attempt(self) -> int:
        return self.tally.attempt.number

    @property
    def slides(self) -> list[GradedSlide]:
        return list(self.tally.slides.values())

    @property
    def due(self) -> GradedSlide | None:
        """The randomly sampled slide to read blind next, or None if more slides are needed."""
        tally = self.tally
        if not self.earned:
            return tally.slides.get(tally.sampled or "")
        for slide in self.slides:
            sampled = is_spot_check(slide.fingerprint, tally.model_id, tally.attempt.spot_share)
            if sampled and tally.covers(slide, tally.scope) and not self.was_seen(slide):
                return slide
        wider = tally.slides.get(tally.sampled or "")  # towards a certificate for all grades
        return None if wider is None or self.was_seen(wider) else wider

    @property
    def hindrance(self) -> Notice | None:
        """Why no further reading can count towards a first certificate, if that is so."""
        due = self.due
        if self.earned or (due and not self.was_seen(due)):
            return None
        if due:
            return Notice(
                f"{due.name} was sampled, but was not read blind, so no later slide counts: ask a "
                "reader who has not seen its grade, or restart the count with unseen slides.",
                code="not_blind",
            )
        unseen = [slide for slide in self.slides if not self.was_seen(slide)]
        if self.checked or any(slide.passes for slide in unseen or self.slides):
            said = "No further slide here is new and passes the thresholds: grade more slides."
            return Notice(said, code="no_slide_due")
        return Notice(
            "None of these slides passes the thresholds and is still unread, so there is nothing "
            "to certify yet: teach the model on more slides, or lower the threshold.",
            code="none_passes",
        )

    def was_seen(self, slide: GradedSlide) -> bool:
        return slide.fingerprint in self.standing.seen_by

    @property
    def unknown_patients(self) -> int:
        """How many counted slides have no patient named, and so count as one patient each."""
        return sum(self.tally.slides[key].patient == key for key in self.tally.counted)

    def describe(self) -> str:
        checked, wrong = self.tally.score
        scope = self.tally.scope
        errors = f"missed lesions among accepted {scope}" if scope else "errors among accepted"
        target = f"at most {percent(self.max_error)} {errors} slides"
        if self.state == "alarm":
            return (
                f"Alarm. {self.standing.alarm} The model accepts nothing until new "
                "blind readings certify it again."
            )
        if self.earned:
            spots = counted(len(self.tally.spot_checks), "spot check")
            said = (
                f"Certified for {target}, by {counted(checked, 'patient')} with "
                f"{counted(wrong, 'error')}. Since then: {spots}, {self.wrong - wrong:,} wrong."
            )
            if not scope:
                return said
            checked, wrong = self.tally.score_of("")
            needed = self.tally.needed(wrong)
            said += f" Towards all grades: {checked:,} of about {needed:,} blind readings."
            if self.tally.sampled in self.standing.seen_by:
                name = self.tally.slides[self.tally.sampled].name
                said += f" It goes on once a reader who has not seen {name} reads that blind."
            return said
        said = f"{checked:,} of about {self.needed:,} blind readings, {wrong:,} wrong, "
        said += f"towards {target}."
        if self.out_of_reach:
            return (
                f"{said} At this rate the target is out of reach: teach it more, choose a "
                "stricter threshold, or allow more errors, which keeps your readings."
            )
        after = self.tally.needed(wrong + 1)
        return f"{said} If you disagree with it on one more slide, it will take {after:,} in all."

    def __repr__(self) -> str:
        return f"<Audit of {self.model.info.name}: {self.describe()}>"


def audited_model(folders: Sequence[Path]) -> ModelFolder:
    """The model that graded all of these folders. Raises ConfgradeError if none or several."""
    found = []
    for folder in folders:
        model = last_model(ResultStore(folder))
        if not model:
            said = f"The model that graded {folder} has moved or is gone: name it with --model."
            raise ConfgradeError(said, code="no_model")
        found.append(model)
    if len({(m.info.id, limits_of(m.info.policy)) for m in found}) > 1:
        names = listed(dict.fromkeys(model.info.name for model in found))
        raise ConfgradeError(
            f"These folders were graded by other models or thresholds ({names}), and each has a "
            "count of its own: audit them apart, or grade them with one.",
            code="several_models",
        )
    return max(found, key=lambda model: model.record.standing().attempt.number)


def audit(
    model: ModelFolder,
    inputs: AuditInput,
    *,
    max_error: float | None = None,
    first_grade: str | None = None,
    spot_share: float | None = None,
    stated_by: str = "",
) -> Audit:
    """Add new slides and readings to the model's record, starting an attempt if none is running.

    Raises ConfgradeError for another `max_error` once there is a certificate, and for another
    `first_grade` once there is a reading.
    """
    target = {"max_error": max_error, "first_grade": first_grade, "spot_share": spot_share}
    tallies = []

    def new_entries(standing: Standing) -> Iterator[StandingEntry]:
        tally = standing.tally_for(model.info.id, model.info.policy)
        if not tally or inputs.retracts(tally):
            yield standing.next_attempt(model.info.policy, **target)
        else:
            aimed = changed(tally.attempt, **target)
            if aimed.max_error != tally.attempt.max_error and tally.certificate:
                raise ConfgradeError(
                    f"The certificate is for {percent(tally.attempt.max_error)} errors: drop "
                    "--max-error, or begin a new count with --restart.",
                    code="target_fixed",
                )
            if aimed.scopes != tally.attempt.scopes and tally.has_begun:
                raise ConfgradeError(
                    "This count is for all grades, and has readings already: drop --benign-first, "
                    "or begin a new count with --restart.",
                    code="target_fixed",
                )
            laxer = aimed.max_error > tally.attempt.max_error and tally.readings
            if laxer:  # errors and patients that are not yet recorded come first
                yield from inputs.entries(standing, stated_by)
            if aimed != tally.attempt and not (laxer and tally.certificate):
                yield aimed
        tallies.append((standing, standing.tally))  # now, since an alarm would replace the tally
        yield from inputs.entries(standing, stated_by)

    now = model.extend(new_entries)
    ((standing, tally),) = tallies
    assert tally
    return Audit(now, standing, tally, "" if tally is standing.tally else standing.alarm)


def start_count(
    model: ModelFolder,
    inputs: AuditInput,
    *,
    confidence: float | None = None,
    max_error: float | None = None,
    first_grade: str | None = None,
    stated_by: str = "",
) -> ModelFolder:
    """Put a model on probation and begin certifying it anew. No slide seen so far will count."""
    policy = model.info.policy
    if confidence not in (None, policy.thresholds.confidence):
        if model.built_in or not is_writable(model.path):
            raise ConfgradeError(
                f"{model.info.name} cannot be changed, so it takes no other --confidence: adapt "
                "or save a copy.",
                code="unwritable",
            )
        policy = policy.with_thresholds(policy.thresholds.moved(confidence=confidence))

    def afresh(standing: Standing) -> Iterator[StandingEntry]:
        yield from inputs.entries(standing, stated_by)
        yield Trusted(by="")
        yield standing.next_attempt(policy, max_error=max_error, first_grade=first_grade or "")

    model.extend(afresh)
    if policy != model.info.policy:
        write_description(model.path, changed(model.info, policy=policy))
    return model.reopened()
