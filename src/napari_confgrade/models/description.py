"""The contents of a model's model.json."""

from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field, field_validator

from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.confidence.summary import Rate
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo, SparseRecord
from napari_confgrade.models.heads import HEADS
from napari_confgrade.records import Record, digest
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.wording import counted

MODEL_FORMAT = 3
IMPORTED = "imported"
BLANK = "blank"
DISCLAIMER = "This is research software, not a medical device."


class HeadInfo(SparseRecord):
    """The kind of head, the size of its ensemble (folds × seeds) and its MC dropout settings."""

    kind: str = "attention"
    folds: int = Field(ge=1, le=100)
    seeds: int = Field(ge=1, le=100)
    dropout: float = Field(ge=0, lt=1)
    passes: int = Field(ge=0, le=10_000)  # MC dropout passes in all, shared among the members
    bar: float | None = Field(default=None, ge=0)  # if set, the worst lesion grades the slide
    focus_margin: float | None = None  # unused, but older models' ids depend on it

    @field_validator("kind")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in HEADS:
            raise ValueError(f"the head is one of {', '.join(HEADS)}")
        return name


class Adaptation(Record):
    """What a lab taught a model, and how many of the lab's `slides` it got right before and after.

    A lab's first model has no `parent`. Too few slides give no figures. `unmet` lists the grades
    that no lesson had. The changes "bias" and "linear" are those of earlier releases.
    """

    parent: str
    parent_id: str
    change: Literal["none", "bias", "linear", "tiles"]
    slides: int = Field(ge=0)
    outlines: int = Field(default=0, ge=0)
    patients: int = Field(ge=1)
    right_before: int | None
    right_after: int | None
    unmet: tuple[str, ...]

    @property
    def lessons(self) -> str:
        """What it learned from, as in "5 slides and 2 outlines"."""
        counts = (self.slides, "slide"), (self.outlines, "outline")
        return " and ".join(counted(*each) for each in counts if each[0])

    def describe(self) -> str:
        """A few sentences on its accuracy before and after, and the grades with no lessons."""
        unmet = f" Not among your labels: {', '.join(self.unmet)}." if self.unmet else ""
        before, after, slides = self.right_before, self.right_after, self.slides
        if after is None:
            return f"Taught by {self.lessons}: too few graded slides to test it on.{unmet}"
        judged = "each judged by a model that had not seen it"
        if self.change == "none":
            said = (
                f"Nothing did clearly better than {self.parent}, which is right on "
                f"{after:,} of your {slides:,}, so it keeps the old grades: check the labels."
            )
        elif before is None:
            said = f"Right on {after:,} of your {slides:,}, {judged}."
        else:
            said = (
                f"Right on {before:,} of your {slides:,} before, and on {after:,} after, {judged}."
            )
            if after <= before < slides:
                said += " That is no gain yet: outline what it gets wrong, on more patients."
        low, high = Rate(after, slides, min(self.patients, slides)).interval or (0, 1)
        return f"{said} Expect {low:.0%} to {high:.0%} on new patients.{unmet}"


class ModelInfo(Record):
    """All that grading needs, apart from weights. It names no slide, patient or path."""

    format: int = MODEL_FORMAT
    name: str
    about: str = ""
    scale: Scale
    tiling: Tiling
    encoder: Annotated[NetworkInfo | FeaturesInfo, Field(discriminator="kind")]
    head: HeadInfo
    weights_sha256: str
    policy: Policy
    training: dict[str, str | int | float | bool] = Field(default_factory=dict)
    adaptation: Adaptation | None = None

    @property
    def blank(self) -> bool:
        """Whether this is an untrained placeholder, which encodes slides until a lab teaches it."""
        return self.training.get("recipe") == BLANK and self.adaptation is None

    @property
    def imported(self) -> bool:
        """Whether the model was made from another tool's tile classifier or its scores."""
        return self.training.get("recipe") == IMPORTED

    @property
    def whole_image(self) -> bool:
        """Whether it shrinks an image to one tile, and so needs no pixel size, mask or grid."""
        return HEADS[self.head.kind].whole_image

    @property
    def id(self) -> str:
        """A digest of all that affects the model's risks. Its name and thresholds do not."""
        return _id(self.weights_sha256, self.scale, self.tiling, self.encoder, self.head)


@lru_cache(maxsize=16)  # the id is compared with each of thousands of stored results
def _id(*parts: object) -> str:
    return digest(*parts)[:16]
