"""Everything that turns a slide's risks into a flag and a range, as a model stores it."""

import math
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer

from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.sequential import MAX_ERROR, readings_needed
from napari_confgrade.records import Record, changed
from napari_confgrade.wording import counted, percent

ACCEPT_NOTHING = math.nextafter(1, 2)  # a confidence threshold that even 1.0 fails
CLEAR_CONFIDENCE = 0.5  # under it, the model hesitates
# For models stored without them: the other two cuts, in times the slides' cut. A median over few
# tiles varies about as a region does, and one over many far less.
_FEW_TILES, _AFTER_FEW, _AFTER_MANY = 4, (1.15, 1.5), (5, 5)
ErrorKind = Literal["any", "under"]


class Count(Record):
    """An attempt to certify frozen thresholds by blind readings, which began at `since`."""

    attempt: int = Field(ge=1)
    since: datetime
    max_error: float = Field(default=0.05, gt=0, le=MAX_ERROR)
    checked: int | None = Field(default=None, ge=0)  # None where the decisions are not at hand
    wrong: int = Field(default=0, ge=0)
    alarm: str = ""  # what ended the attempt before
    slides: tuple[int, ...] = ()  # codes of those behind a certificate, or spent in earlier counts
    # Of a certificate: when it was written, and the share that was unfamiliar then.
    certified_at: datetime | None = None
    unfamiliar: float = Field(default=0, ge=0, le=1)

    @classmethod
    def start(cls, attempt: int = 1, **more: Any) -> Self:
        return cls(attempt=attempt, since=datetime.now(UTC), **more)

    def again(self, **more: Any) -> Self:
        return self.start(self.attempt + 1, **{"max_error": self.max_error} | more)

    def describe(self) -> str:
        """Why a slide that passes the thresholds is not accepted."""
        needed = readings_needed(self.wrong, self.max_error)
        so_far = "it takes" if self.checked is None else f"{self.checked:,} so far, of"
        return (
            "The model is on probation, and accepts no slide until blind readings have certified "
            f"it here: {so_far} about {needed:,}."
        )


class Basis(Record):
    """How thresholds came about, and on how many patients.

    `level` is the share kept, the NPV or the error rate that was asked for.
    """

    kind: Literal["hand", "keep", "npv", "error", "certified"] = "hand"
    patients: int = Field(default=0, ge=0)
    level: float = Field(default=0, ge=0, le=1)
    grade: int = Field(default=1, ge=1)  # the NPV is for this grade or worse
    grade_name: str = ""
    delta: float = Field(default=0, ge=0, lt=1)
    errors: ErrorKind = "any"
    reached: bool = True
    count: Count | None = None
    integers: bool | None = None  # of a certificate, where the encoder can also run in floats

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored results know their policy by its digest, which a new field must not change."""
        return {k: v for k, v in dump(self).items() if k != "integers" or v is not None}

    @property
    def probation(self) -> bool:
        return self.count is not None and not self.certified

    def counted(self, checked: int, wrong: int) -> Self:
        """On probation, with the count so far for the slides' reasons."""
        if not (self.count and self.probation):
            return self
        return changed(self, count=changed(self.count, checked=checked, wrong=wrong))

    @property
    def certified(self) -> bool:
        return self.kind == "certified"

    def describe(self) -> str:
        """One sentence that says estimate or certificate, and on how many patients it rests."""
        if self.count and self.probation:
            return self.count.describe()
        patients, level = counted(self.patients, "patient"), percent(self.level)
        if self.count:
            patients += f" read blind, at attempt {self.count.attempt}"
        wrong = "under-graded" if self.errors == "under" else "wrong"
        claim = {
            "hand": "the thresholds were set by hand",
            "keep": f"the thresholds accept at most {level} of their slides",
            "npv": f"at least {level} of their accepted slides graded below {self.grade_name} "
            "truly were below it",
            "error": f"at most {level} of their accepted slides were wrong",
            "certified": f"with {percent(1 - self.delta)} confidence, at most {level} of accepted "
            f"slides are {wrong}, on average over a case mix like theirs",
        }[self.kind]
        if not self.reached:
            claim = f"no slide is accepted, since no thresholds were found under which {claim}"
        return f"{'Certificate' if self.certified else 'Estimate'} from {patients}: {claim}."


class Thresholds(Record):
    """A slide passes with at least `confidence`, and with `measure` as sure as `uncertainty`.

    An `uncertainty` of None is no limit.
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

        Any change drops a certificate, and ends probation. A new measure has no limit until
        it is given one.
        """
        if changes.get("measure", self.measure) != self.measure:
            changes.setdefault("uncertainty", None)
        moved = self.model_validate(dict(self) | changes)
        if moved == self:
            return self
        return moved.model_copy(update={"basis": Basis(patients=self.basis.patients)})


class Span(Record):
    """A measure's values on the validation slides. Nine in ten are at least as sure as `usual`."""

    low: float
    high: float
    usual: float


class Policy(Record):
    """The temperature, thresholds and cuts of a model. The defaults are fitted to nothing.

    A `range_cut` of None spans every grade; a `novelty_cut` of None finds no slide unfamiliar.
    That cut is for a slide's median tile, and the next two for its deciding tiles and its regions.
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
        """The cuts in force for a slide, for its deciding tiles, and for a region of it."""
        slide = math.inf if self.novelty_cut is None else self.novelty_cut
        has_few = self.usual_tiles and self.usual_tiles[0] <= _FEW_TILES
        deciding, region = _AFTER_FEW if has_few else _AFTER_MANY
        return slide, self.deciding_cut or deciding * slide, self.region_cut or region * slide

    def with_thresholds(self, thresholds: Thresholds) -> Self:
        return self.model_copy(update={"thresholds": thresholds})

    def describe_range(self) -> str:
        """What a grade range promises, in one sentence."""
        patients = counted(self.range_patients, "validation patient")
        if self.range_cut is None:
            return f"The range spans every grade: it takes more than {patients} to narrow it."
        return (
            f"Such ranges held the true grade for at least {percent(self.range_coverage)} "
            f"of {patients}."
        )
