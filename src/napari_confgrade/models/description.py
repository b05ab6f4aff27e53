"""What a model says of itself: the contents of its model.json."""

from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer

from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.confidence.summary import Rate
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.models.heads import HEADS
from napari_confgrade.records import Record, digest
from napari_confgrade.slides.tiling import Tiling

MODEL_FORMAT = 3
IMPORTED = "imported"
BLANK = "blank"
DISCLAIMER = "This is research software, not a medical device."


class HeadInfo(Record):
    """The ensemble's shape, and how it is run."""

    kind: str = "attention"
    folds: int = Field(ge=1, le=100)
    seeds: int = Field(ge=1, le=100)
    dropout: float = Field(ge=0, lt=1)
    passes: int = Field(ge=0, le=10_000, description="MC passes in all, shared by the members")
    bar: float | None = Field(
        default=None, ge=0, description="With one, the worst lesion grades the slide: see Support"
    )
    focus_margin: float | None = Field(default=None, description="Only a part of older models' ids")

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Ids digest this, and must not change when an optional field is added."""
        return {name: value for name, value in dump(self).items() if value is not None}

    @field_validator("kind")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in HEADS:
            raise ValueError(f"the head is one of {', '.join(HEADS)}")
        return name


class Adaptation(Record):
    """How a model came from its parent; a first model has none. `unmet` grades had no label."""

    parent: str
    parent_id: str
    change: Literal["none", "bias", "linear"]
    slides: int = Field(ge=1)
    patients: int = Field(ge=1)
    right_before: int | None
    right_after: int
    unmet: tuple[str, ...]

    def describe(self) -> str:
        """What it gained, with the interval, and what it could not learn."""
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
        unmet = f"Not yet met in your slides: {', '.join(self.unmet)}." if self.unmet else ""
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
        """Whether it has learned nothing yet, and only encodes."""
        return self.training.get("recipe") == BLANK and self.adaptation is None

    @property
    def imported(self) -> bool:
        """Whether it pools another tool's tile classifier."""
        return self.training.get("recipe") == IMPORTED

    @property
    def whole_image(self) -> bool:
        """Whether it shrinks an image to one tile, and so needs no pixel size, mask or grid."""
        return HEADS[self.head.kind].whole_image

    @property
    def id(self) -> str:
        """Equal for models that give the same risks, whatever their names and thresholds."""
        return _id(self.weights_sha256, self.scale, self.tiling, self.encoder, self.head)


@lru_cache(maxsize=16)  # it is compared with each of thousands of rows
def _id(*parts: object) -> str:
    return digest(*parts)[:16]
