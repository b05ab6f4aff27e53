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
    """How a model was adapted to a lab's slides, and how many were right before and after.

    A lab's first model has no `parent`. `unmet` lists the grades that no labelled slide had.
    """

    parent: str
    parent_id: str
    change: Literal["none", "bias", "linear"]
    slides: int = Field(ge=1)
    patients: int = Field(ge=1)
    right_before: int | None
    right_after: int
    unmet: tuple[str, ...]

    def describe(self) -> str:
        """A few sentences on its accuracy before and after, and the grades with no labels."""
        low, high = Rate(self.right_after, self.slides, self.patients).interval or (0, 1)
        likely = f"Expect {low:.0%} to {high:.0%} on new patients."
        if self.change == "none":
            said = (
                f"Nothing did clearly better than {self.parent}, which is right on "
                f"{self.right_after:,} of your {self.slides:,}, so it keeps the old grades."
            )
        elif self.right_before is None:
            said = (
                f"Right on {self.right_after:,} of your {self.slides:,}, each judged by a model "
                "that had not seen it."
            )
        else:
            said = (
                f"Right on {self.right_before:,} of your {self.slides:,} before, and on "
                f"{self.right_after:,} after, each judged by a model that had not seen it."
            )
        unmet = f"Not among your labels: {', '.join(self.unmet)}." if self.unmet else ""
        return f"{said} {likely} {unmet}".strip()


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
