"""Everything that turns a slide's risks into a flag and a range, as a model stores it."""

import math
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from napari_confgrade.confidence.certificate import fewest_within
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.sequential import DELTA, readings_needed
from napari_confgrade.records import Record, changed
from napari_confgrade.wording import counted, percent

ACCEPT_NOTHING = math.nextafter(1, 2)  # a confidence threshold that even 1.0 fails
CLEAR_CONFIDENCE = 0.5  # under it, the model hesitates
# Older models store only the slide's novelty cut. Their cuts for deciding tiles and for regions are
# these multiples of it, which are larger for large slides, whose median novelty varies less.
_FEW_TILES, _AFTER_FEW, _AFTER_MANY = 4, (1.15, 1.5), (5, 5)
ErrorKind = Literal["any", "under"]


class Count(Record):
    """Progress in certifying a model at a lab: blind readings `checked`, and how many `wrong`.

    `alarm` says why an earlier certificate was withdrawn, if one was.
    """

    retired = "since", "slides", "certified_at", "unfamiliar"

    attempt: int = Field(ge=0)
    max_error: float = Field(default=0.05, gt=0, lt=1)
    delta: float = Field(default=DELTA, gt=0, lt=1)  # this target's part of the overall δ
    checked: int | None = Field(default=None, ge=0)  # None if the readings are unavailable
    wrong: int = Field(default=0, ge=0)
    alarm: str = ""

    def describe(self) -> str:
        """How many readings a certificate takes, as in "12 so far, of about 60"."""
        needed = readings_needed(self.wrong, self.max_error, self.delta)
        so_far = "it takes" if self.checked is None else f"{self.checked:,} so far, of"
        return f"{so_far} about {needed:,}"


class Basis(Record):
    """How a model's thresholds were set, and on how many patients.

    `level` is the share kept, the NPV or the error rate that was asked for. `count` and `probation`
    come from the model's standing at one lab. `stated_by` is who vouched that a table was read
    blind.
    """

    kind: Literal["hand", "keep", "npv", "error", "certified"] = "hand"
    patients: int = Field(default=0, ge=0)
    level: float = Field(default=0, ge=0, le=1)
    grade: int = Field(default=1, ge=1)  # the NPV is for this grade or worse
    grade_name: str = ""
    delta: float = Field(default=0, ge=0, lt=1)
    errors: ErrorKind = "any"
    only_grade: str = ""  # the mildest grade, if a certificate is for its slides alone
    reached: bool = True  # false if no thresholds met the target, so no slide is accepted
    count: Count | None = None
    probation: bool = False
    stated_by: str = ""
    integers: bool | None = None  # whether it was certified in int8, if the encoder has that mode

    @model_validator(mode="before")
    @classmethod
    def _of_format_2(cls, data: Any) -> Any:
        """Upgrade format 2, where probation was implied by a count without a certificate."""
        count = data.get("count") if isinstance(data, dict) else None
        if isinstance(count, dict) and "since" in count:
            return data | {"probation": data.get("kind") != "certified"}
        return data

    def counted(self, checked: int, wrong: int) -> Self:
        """A copy with this tally of blind readings, if on probation with a `count`."""
        if not (self.count and self.probation):
            return self
        return changed(self, count=changed(self.count, checked=checked, wrong=wrong))

    @property
    def certified(self) -> bool:
        return self.kind == "certified"

    def describe(self) -> str:
        """A sentence on what the thresholds promise, and whether it is certified or estimated."""
        if self.probation:
            count = self.count or Count(attempt=0)
            return (
                f"The model is on probation{' after an alarm' * bool(count.alarm)}, and accepts no "
                f"slide until blind readings have certified it here: {count.describe()}."
            )
        patients, level = counted(self.patients, "patient"), percent(self.level)
        if self.count:
            stated = f" as {self.stated_by} stated" if self.stated_by else ""
            patients += f" read blind{stated}, at attempt {self.count.attempt}"
        wrong = "under-graded" if self.errors == "under" else "wrong"
        claim = {
            "hand": "the thresholds were set by hand",
            "keep": f"the thresholds accept at most {level} of their slides",
            "npv": f"at least {level} of their accepted slides graded below {self.grade_name} "
            "truly were below it",
            "error": f"at most {level} of accepted slides are wrong",
            "certified": f"with {percent(1 - self.delta)} confidence, at most {level} of accepted "
            f"slides are {wrong}, on average over a case mix like theirs",
        }[self.kind]
        if not self.reached:
            claim = f"no slide is accepted, since no thresholds were found under which {claim}"
        said = f"{'Certificate' if self.certified else 'Estimate'} from {patients}: {claim}."
        if not self.reached and self.kind == "error":
            fewest = fewest_within(self.level)
            said += f" That takes {fewest} patients if all are accepted and right."
        if self.only_grade:
            said += f" It accepts {self.only_grade} slides only, so that bounds the missed lesions."
        return said


class Thresholds(Record):
    """The two limits that a slide must pass to be accepted.

    Its confidence must be at least `confidence`, and its value of `measure` at least as sure as
    `uncertainty`, for which None is no limit.
    """

    confidence: float = Field(default=0.5, ge=0, le=ACCEPT_NOTHING)
    measure: str = "entropy"
    uncertainty: float | None = None
    basis: Basis = Basis()

    @field_validator("measure")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in MEASURES:
            raise ValueError(f"the measure is one of {', '.join(MEASURES)}")
        return name

    def moved(self, **changes: Any) -> Self:
        """These thresholds with another confidence, uncertainty or measure, set by hand.

        Any change drops a certificate, and ends probation unless there was an alarm. A new
        measure has no limit until it is given one.
        """
        if changes.get("measure", self.measure) != self.measure:
            changes.setdefault("uncertainty", None)
        moved = self.model_validate(dict(self) | changes)
        if moved == self:
            return self
        count = self.basis.count if self.basis.count and self.basis.count.alarm else None
        basis = Basis(patients=self.basis.patients, count=count, probation=bool(count))
        return moved.model_copy(update={"basis": basis})


class Span(Record):
    """A measure's range on the validation slides. Nine in ten are at least as sure as `usual`."""

    low: float
    high: float
    usual: float


class Policy(Record):
    """A model's rules for turning risks into probabilities, a flag and a range of grades.

    `range_cut` is the conformal cut for ranges, and None spans every grade. Tissue is unfamiliar
    above `novelty_cut` for a slide's median tile, `deciding_cut` for the tiles that decide its
    grade, and `region_cut` for a region. With a `novelty_cut` of None, no slide is unfamiliar.
    """

    temperature: float = Field(default=1.0, gt=0)
    thresholds: Thresholds = Thresholds()
    range_cut: float | None = Field(default=None, ge=0)
    range_coverage: float = Field(default=0.9, gt=0, lt=1)
    range_patients: int = Field(default=0, ge=0)
    novelty_cut: float | None = None
    deciding_cut: float | None = None
    region_cut: float | None = None
    usual_tiles: tuple[int, int] | None = None  # the fewest and the most in a validation slide
    detection: Detection = Detection()
    spans: dict[str, Span] = Field(default_factory=dict)
    # Sketches (see Cohort.sketch) of the slides behind the temperature, and behind the rest.
    temperature_from: tuple[int, ...] = ()
    cuts_from: tuple[int, ...] = ()

    @property
    def novelty_cuts(self) -> tuple[float, float, float]:
        """The novelty cuts for a slide, its deciding tiles and a region. Infinite if not fitted."""
        slide = math.inf if self.novelty_cut is None else self.novelty_cut
        has_few = self.usual_tiles and self.usual_tiles[0] <= _FEW_TILES
        deciding, region = _AFTER_FEW if has_few else _AFTER_MANY
        return slide, self.deciding_cut or deciding * slide, self.region_cut or region * slide

    def with_thresholds(self, thresholds: Thresholds) -> Self:
        return self.model_copy(update={"thresholds": thresholds})

    def without_standing(self) -> Self:
        """A copy fit for sharing: without this lab's certificate, readings or probation."""
        old = self.thresholds.basis
        cleared = old.model_copy(update={"count": None, "probation": False})
        basis = Basis(patients=old.patients) if old.certified else cleared
        return self.with_thresholds(changed(self.thresholds, basis=basis))

    def describe_range(self) -> str:
        """What a grade range promises, in one sentence."""
        patients = counted(self.range_patients, "validation patient")
        if not self.range_patients and self.range_cut is None:
            return "The range spans every grade, as no validation patients have narrowed it."
        if self.range_cut is None:
            return f"The range spans every grade: it takes more than {patients} to narrow it."
        return (
            "The range of plausible grades held the true one for at least "
            f"{percent(self.range_coverage)} of {patients}."
        )
