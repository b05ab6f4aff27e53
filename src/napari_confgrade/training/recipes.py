"""The settings of a training run, and the named sets of them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from napari_confgrade.confidence.scale import DEFAULT_SCALE, Scale
from napari_confgrade.encoders.description import Pooling
from napari_confgrade.encoders.registry import known_encoder
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.models.heads import HEADS
from napari_confgrade.records import Record, changed
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.wording import option

DEFAULT_ENCODER = "dinov2-small-texture"
SMALL_ENCODER = "resnet18.a1_in1k"  # for the papers' recipes, which may have to train it
# Trained on photographs: pooling their inner layers was measured to grade tissue better.
_BETTER_BY_STAGES = ("resnet18.a1_in1k", "dinov2-small")
FEWEST_TO_CHOOSE = 100  # slides: on fewer, inner folds would choose by chance


class Recipe(Record):
    """How a head is trained and validated. A model's card lists these settings."""

    name: str = "default"
    head: str = "lesion"
    choose: bool = Field(default=True, description="Take attention or bulk where they suit better")
    loss: Literal["sosr", "cross-entropy"] = "sosr"
    dropout: float = Field(default=0.5, ge=0, lt=1)
    jitter: float = Field(default=1, ge=0, description="Noise on vectors, in their own spreads")
    optimiser: Literal["adamw", "rmsprop"] = "adamw"
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    batch: int = Field(default=32, ge=1, description="Bags in a step")
    max_tiles: int = Field(default=512, ge=0, description="From a bag in a step; 0 is all")
    epochs: int = Field(default=30, ge=1, le=10_000)
    patience: int = Field(default=0, ge=0, description="Epochs with no gain; 0 never stops early")
    balanced: bool = True
    mixing: float = Field(default=0.3, ge=0, le=1, description="Share of the loss from mixed bags")
    context: float = Field(default=0.3, ge=0, le=1, description="Attention spread evenly in use")
    views: int = Field(default=8, ge=1, le=64, description="Encodings of a slide, at most")
    folds: int = Field(default=5, ge=2, le=20)
    seeds: int = Field(default=3, ge=1, le=20)
    passes: int = Field(default=50, ge=0, le=10_000)
    fit_temperature: bool = True
    holdout: float = Field(default=0, ge=0, le=0.5, description="Share of patients set aside")

    @property
    def encoder(self) -> str:
        """The encoder to use if the user names none."""
        return DEFAULT_ENCODER if self.name == "default" else SMALL_ENCODER

    @property
    def member_head(self) -> str:
        """The kind of head that gradient descent trains: for the bulk head, its attention part."""
        return "attention" if self.head == "bulk" else self.head

    def tries_bulk(self, slides: int) -> bool:
        """Whether training on so many slides tries blending the bulk score with attention."""
        choosing = self.choose and self.head == "attention" and slides >= FEWEST_TO_CHOOSE
        return choosing or self.head == "bulk"

    def for_scale(self, scale: Scale) -> Self:
        """For unordered classes, swap the default head for attention; refuse lesion and bulk."""
        if scale.ordered:
            return self
        head = "attention" if self.choose and self.head == "lesion" else self.head
        if head in ("lesion", "bulk"):
            raise ConfgradeError(
                f"The {head} head needs grades in order, and these classes have none: drop --head.",
                code="needs_order",
            )
        return self.model_copy(update={"head": head, "choose": False, "mixing": 0})

    def weights(self, truth: np.ndarray) -> np.ndarray:
        """Slide weights that sum to 1. If the recipe is balanced, each grade has an equal share."""
        weights = 1 / np.bincount(truth)[truth] if self.balanced else np.ones(len(truth))
        return weights / weights.sum()


class ImageRecipe(Recipe):
    """The recipe for whole images, after Carneiro et al. One of the `folds` validates."""

    name: str = "carneiro"
    head: str = "bayesian"
    frozen: bool = False
    loss: Literal["cross-entropy"] = "cross-entropy"
    batch: int = Field(default=32, ge=4)
    epochs: int = Field(default=800, ge=1, le=10_000)
    patience: int = Field(default=50, ge=1)
    balanced: bool = False
    views: int = Field(default=1, ge=1, le=64, description="Encodings of an image, when frozen")
    folds: int = Field(default=4, ge=2, le=20)
    seeds: Literal[1] = 1
    passes: int = Field(default=10, ge=2, le=10_000)
    holdout: float = Field(default=0.2, ge=0, le=0.5)

    @model_serializer(mode="wrap")
    def _only_own_fields(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave the settings that only apply to bags of tiles off the model's card."""
        own = {*ImageRecipe.__annotations__, "learning_rate", "fit_temperature"}
        return {name: value for name, value in dump(self).items() if name in own}


RECIPES = {
    "default": Recipe(),
    "lubrano": Recipe(
        name="lubrano",
        head="attention",
        choose=False,
        dropout=0.5,
        jitter=0,
        optimiser="rmsprop",
        learning_rate=1e-4,
        weight_decay=0,
        batch=1,
        max_tiles=0,
        epochs=100,
        patience=10,
        balanced=False,
        mixing=0,
        context=0,
        views=1,
        seeds=5,
        fit_temperature=False,
    ),
    "carneiro": ImageRecipe(),
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that a training run is asked for, apart from its cohort.

    The labels may replace the default `scale`. `about` is the opening text of the model's card.
    """

    scale: Scale = DEFAULT_SCALE
    recipe: Recipe = field(default_factory=Recipe)
    encoder: str = DEFAULT_ENCODER
    pooling: Pooling | None = None
    tiling: Tiling = field(default_factory=Tiling)
    split_by: Literal["patient", "site", "given folds"] = "patient"
    outlines: bool = False
    seed: int = 0
    device: str | None = None
    exact: bool = False
    about: str = ""

    @property
    def chosen_pooling(self) -> Pooling | None:
        """How to pool the encoder's layers into a vector. None is the encoder's own way."""
        record = known_encoder(self.encoder) or known_encoder(Path(self.encoder).name)
        tuned = self.recipe.name == "default" and record and record.name in _BETTER_BY_STAGES
        return self.pooling or ("stages" if tuned else None)


def choose_recipe(name: str, **changes: object) -> Recipe:
    """The named recipe, with each of the `changes` that is not None. Raises ConfgradeError."""
    if name not in RECIPES:
        raise ConfgradeError(
            f"There is no recipe {name}: choose {' or '.join(RECIPES)}.", code="no_recipe"
        )
    for keyword, value in changes.items():
        if value is not None and keyword not in type(RECIPES[name]).model_fields:
            raise ConfgradeError(
                f"Only --recipe carneiro takes {option(keyword)}: choose that, or drop it.",
                code="not_in_recipe",
            )
    recipe = changed(RECIPES[name], **changes)
    if changes.get("head"):
        recipe = recipe.model_copy(update={"choose": False})
    whole_image = HEADS[RECIPES[name].head].whole_image
    fitting = [
        head for head, kind in HEADS.items() if kind.trainable and kind.whole_image == whole_image
    ]
    if recipe.head not in fitting:
        raise ConfgradeError(
            f"The recipe {name} has no --head {recipe.head}: choose {' or '.join(fitting)}, or "
            "another --recipe.",
            code="no_head",
        )
    return recipe
