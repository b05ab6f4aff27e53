"""What a model's record can hold."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from napari_confgrade.confidence.policy import Basis, ErrorKind, Policy
from napari_confgrade.records import Record
from napari_confgrade.slides.fingerprint import fingerprint_code

SPOT_SHARE = 0.1
How = Literal["trained", "copied", "adapted", "received"]
Limits = tuple[float, float, str, float | None]


def limits_of(policy: Policy) -> Limits:
    """What a count freezes."""
    thresholds = policy.thresholds
    return policy.temperature, thresholds.confidence, thresholds.measure, thresholds.uncertainty


def _now() -> datetime:
    """For reports alone: nothing is ordered by it."""
    return datetime.now(UTC)


class StandingEntry(Record):
    """It is stored under its class's name, which therefore never changes."""


class Made(StandingEntry):
    """From here on the record is this model's. `parent` opens the one that it came from."""

    model_id: str
    how: How
    parent: str = ""


class Learned(StandingEntry):
    """These had a part in the model or its thresholds, and so can never certify it."""

    slides: tuple[int, ...] = ()
    patients: tuple[str, ...] = ()


class Trusted(StandingEntry):
    """A user lets the model accept with no certificate; or, with no name, takes that back."""

    by: str


class Attempt(StandingEntry):
    """A count begins, or gets another target before it has counted. With no `limits`, it ends."""

    number: int
    limits: Limits | None
    max_error: float = 0.05
    errors: ErrorKind = "any"
    spot_share: float = SPOT_SHARE
    folders: tuple[Path, ...] = ()  # of results, if any are known to hold its readings
    began: datetime = Field(default_factory=_now)


class Slide(Record):
    """One that the model graded. Without a named `patient`, its fingerprint stands for one."""

    fingerprint: str
    patient: str
    grade: str
    passes: bool  # the thresholds, whatever probation makes of that
    unfamiliar: bool = False
    folder: Path = Path()
    name: str = ""
    path: str = ""

    @property
    def code(self) -> int:
        return fingerprint_code(self.fingerprint)


class Graded(StandingEntry):
    """Slides join the count. Someone had met the `earlier` ones before it began."""

    slides: tuple[Slide, ...]
    earlier: tuple[str, ...] = ()


class Seen(StandingEntry):
    """A reader was shown these slides' grades. With no name, anyone may have been."""

    reviewer: str
    fingerprints: tuple[str, ...]


class Reading(Record):
    """`grade` is None for another diagnosis, and `milder` has the grades below it.

    `logged` tells one decision from all others, and is empty for a table's label.
    """

    fingerprint: str
    grade: str | None
    milder: tuple[str, ...] = ()
    reviewer: str = ""
    blind: bool = True
    logged: str = ""


class Read(StandingEntry):
    """A decision, or a whole table, of which someone stated that it was read blind."""

    readings: tuple[Reading, ...]
    stated_by: str = ""


class Certificate(StandingEntry):
    """`unfamiliar` is the share of slides that were so when it was earned."""

    basis: Basis
    wrong: int
    unfamiliar: float = 0


class Alarm(StandingEntry):
    cause: str
    time: datetime = Field(default_factory=_now)


class Copy(StandingEntry):
    """The record of another copy of these weights, which an alarm reaches too."""

    path: Path
