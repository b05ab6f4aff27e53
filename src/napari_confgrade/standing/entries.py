"""The kinds of entry in a model's standing record."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from napari_confgrade.confidence.policy import Basis, ErrorKind, Policy
from napari_confgrade.confidence.sequential import DELTA
from napari_confgrade.records import Record
from napari_confgrade.slides.fingerprint import fingerprint_code

SPOT_SHARE = 0.1
How = Literal["trained", "copied", "adapted", "received"]
Limits = tuple[float, float, str, float | None]
_now = partial(datetime.now, UTC)  # only for reports: entries are ordered by number, never by time


def limits_of(policy: Policy) -> Limits:
    """The temperature and thresholds, which must stay the same throughout an attempt."""
    thresholds = policy.thresholds
    return policy.temperature, thresholds.confidence, thresholds.measure, thresholds.uncertainty


class StandingEntry(Record):
    """One event in the record. A subclass is stored under its name, so never rename one."""


class Made(StandingEntry):
    """A model was made, and later entries are about it. `parent` is where its parent is kept."""

    model_id: str
    how: How
    parent: str = ""


class Learned(StandingEntry):
    """Slide codes and patients that fitted the model or its thresholds. They cannot certify it."""

    slides: tuple[int, ...] = ()
    patients: tuple[str, ...] = ()


class Trusted(StandingEntry):
    """The user named `by` lets the model accept without a certificate. An empty name revokes it."""

    by: str


class Attempt(StandingEntry):
    """Starts an attempt to certify that at most `max_error` of the accepted slides are wrong.

    With the number and `limits` of the running attempt, it only changes that one's target. With
    `limits` of None, it ends the running attempt and starts no other. With a `first_grade`, it
    also tries for a certificate on that grade's slides alone, and the two share δ.
    """

    number: int
    limits: Limits | None
    max_error: float = 0.05
    errors: ErrorKind = "any"
    first_grade: str = ""
    spot_share: float = SPOT_SHARE
    folders: tuple[Path, ...] = ()  # results folders that are known to hold its readings
    began: datetime = Field(default_factory=_now)

    @property
    def scopes(self) -> tuple[str, ...]:
        """What it may certify, in order: `first_grade` alone if set, then "" for all grades."""
        return (self.first_grade, "") if self.first_grade else ("",)

    @property
    def delta(self) -> float:
        """The chance of a false certificate that each scope is allowed."""
        return DELTA / len(self.scopes)


class GradedSlide(Record):
    """A slide that the model graded. If its patient is unknown, `patient` is its fingerprint."""

    fingerprint: str
    patient: str
    grade: str
    passes: bool  # whether it meets the thresholds, even if probation prevents "accept"
    unfamiliar: bool = False
    doubt: float | None = None  # the model's own probability that its grade is wrong
    folder: Path = Path()
    name: str = ""
    path: str = ""

    @property
    def code(self) -> int:
        return fingerprint_code(self.fingerprint)


class Graded(StandingEntry):
    """Adds graded slides to the running attempt.

    `earlier` has the fingerprints of those that cannot count, as a reader saw them before it.
    """

    slides: tuple[GradedSlide, ...]
    earlier: tuple[str, ...] = ()


class Seen(StandingEntry):
    """A reader was shown the model's grade for these slides. An empty name means any reader."""

    reviewer: str
    fingerprints: tuple[str, ...]


class Reading(Record):
    """A reader's answer for one slide. `grade` is None for "not gradable" or another diagnosis.

    `milder` lists the grades below `grade`. `logged` identifies the decision in the decision log,
    and is empty for a label from a table.
    """

    fingerprint: str
    grade: str | None
    milder: tuple[str, ...] = ()
    reviewer: str = ""
    blind: bool = True
    logged: str = ""


class Read(StandingEntry):
    """Adds one verdict or a table's labels. `stated_by` names who vouched that it is blind."""

    readings: tuple[Reading, ...]
    stated_by: str = ""


class Certificate(StandingEntry):
    """The model is certified. `unfamiliar` is the share of unfamiliar slides up to then."""

    basis: Basis
    wrong: int
    unfamiliar: float = 0


class Alarm(StandingEntry):
    """Monitoring found too many errors or unfamiliar slides, which ends the certificate."""

    cause: str
    time: datetime = Field(default_factory=_now)


class Copy(StandingEntry):
    """This model was copied. Alarms are passed on to the copy's record, which is at `path`."""

    path: Path
