"""Auditing a model: counting blind readings towards a certificate, and monitoring it afterwards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from napari_confgrade.confidence import sequential
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import is_writable
from napari_confgrade.lab.readings import Evidence
from napari_confgrade.lab.worklist import last_model
from napari_confgrade.models.folder import ModelFolder, describe_model
from napari_confgrade.records import changed
from napari_confgrade.results.store import ResultStore
from napari_confgrade.standing import Standing, Tally, is_spot_check
from napari_confgrade.standing.entries import Slide, StandingEntry, Trusted, limits_of
from napari_confgrade.wording import counted, listed, percent


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The outcome of an audit: how far blind readings have certified a model at its thresholds.

    `alarm` is the cause of an alarm that this audit raised. `tally` is then that of the attempt
    which the alarm ended.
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
        needed = sequential.readings_needed(wrong, self.max_error)
        return min(needed, checked) if self.earned else needed

    @property
    def needed_after_an_error(self) -> int:
        return sequential.readings_needed(self.tally.score[1] + 1, self.max_error)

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
    def slides(self) -> list[Slide]:
        return list(self.tally.slides.values())

    @property
    def due(self) -> Slide | None:
        """The randomly sampled slide to read blind next, or None if more slides are needed."""
        tally = self.tally
        if not self.earned:
            return tally.slides.get(tally.sampled or "")
        for slide in self.slides:
            sampled = is_spot_check(slide.fingerprint, tally.model_id, tally.attempt.spot_share)
            if sampled and slide.passes and tally.is_eligible(slide) and not self.was_seen(slide):
                return slide
        return None

    def was_seen(self, slide: Slide) -> bool:
        return slide.fingerprint in self.standing.seen_by

    @property
    def unknown_patients(self) -> int:
        """How many counted slides have no patient named, and so count as one patient each."""
        return sum(self.tally.slides[key].patient == key for key in self.tally.counted)

    def describe(self) -> str:
        checked, wrong = self.tally.score
        target = f"at most {percent(self.max_error)} errors among accepted slides"
        if self.state == "alarm":
            return (
                f"Alarm. {self.standing.alarm} The model accepts nothing until new "
                "blind readings certify it again."
            )
        if self.earned:
            spots = counted(len(self.tally.spot_checks), "spot check")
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
    """The `given` model, or else the one that graded all the folders. Raises ConfgradeError."""
    if given:
        return given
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
    evidence: Evidence,
    *,
    max_error: float | None = None,
    spot_share: float | None = None,
    stated_by: str = "",
) -> Audit:
    """Add new slides and readings to the model's record, starting an attempt if none is running.

    Raises ConfgradeError if `max_error` differs from that of an attempt which already has readings.
    """
    target, tallies = {"max_error": max_error, "spot_share": spot_share}, []

    def news(standing: Standing) -> Iterator[StandingEntry]:
        tally = standing.tally_for(model.info.id, model.info.policy)
        if not tally:
            yield standing.next_attempt(model.info.policy, **target)
        else:
            aimed = changed(tally.attempt, **target)
            if aimed.max_error != tally.attempt.max_error and (tally.counted or tally.certificate):
                raise ConfgradeError(
                    f"This count is for {percent(tally.attempt.max_error)} errors, and has "
                    "readings already: drop --max-error, or begin a new count with --restart.",
                    code="target_fixed",
                )
            if aimed != tally.attempt:
                yield aimed
        tallies.append((standing, standing.tally))  # now, since an alarm would replace the tally
        yield from evidence.entries(standing, stated_by)

    now = model.extend(news)
    ((standing, tally),) = tallies
    assert tally
    return Audit(now, standing, tally, "" if tally is standing.tally else standing.alarm)


def start_count(
    model: ModelFolder,
    evidence: Evidence,
    *,
    confidence: float | None = None,
    max_error: float | None = None,
    stated_by: str = "",
) -> ModelFolder:
    """Put a model on probation and start a new attempt, in which no slide seen so far counts."""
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
        yield from evidence.entries(standing, stated_by)
        yield Trusted(by="")
        yield standing.next_attempt(policy, max_error=max_error)

    model.extend(afresh)
    if policy != model.info.policy:
        describe_model(model.path, changed(model.info, policy=policy))
    return model.now()
