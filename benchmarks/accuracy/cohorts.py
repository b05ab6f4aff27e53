"""The public colorectal cohorts, encoded, fitted and graded by the product's own code."""

import io
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from napari_confgrade.models.head import Head
from napari_confgrade.models.reading import Reading

from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.scale import PRESETS, Scale
from napari_confgrade.encoders.cache import Bag
from napari_confgrade.encoders.encoder import Encoder, open_encoder
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.evaluation.runs import gather_cohort
from napari_confgrade.files import cache_folder
from napari_confgrade.grading.prediction import Prediction, predict
from napari_confgrade.models.description import HeadInfo
from napari_confgrade.progress import finish
from napari_confgrade.records import digest
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.gathering import Gatherer
from napari_confgrade.training.mil.ensemble import Ensemble, Trainer
from napari_confgrade.training.recipes import Plan, Recipe

DATA = Path(os.environ.get("CONFGRADE_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
SCALE = PRESETS["dysplasia"]


def default_encoder(name: str) -> Encoder:
    pooling = Plan(encoder=name).chosen_pooling
    return finish(open_encoder(name, choose_runtime(), tile_px=224, pooling=pooling))


@dataclass(frozen=True)
class Grader:
    head: Head
    info: HeadInfo
    familiarity: Familiarity

    def __call__(self, bag: Bag) -> Prediction:
        return predict(bag, Reading(self.head, bag.vectors), self.info, self.familiarity)


@dataclass(frozen=True)
class Encoded:
    labelled: Labelled
    store: BagStore

    @classmethod
    def of(cls, name: str, encoder: Encoder, views: int = 1) -> "Encoded":
        labelled = Labelled.read(CohortFiles(DATA / name / "labels.csv"), SCALE)
        store = BagStore(io.BytesIO())
        return cls(finish(Gatherer(store, encoder, Tiling(), views).gather(labelled)), store)

    @cached_property
    def bags(self) -> list[Bag]:
        return [self.store.bag(slide) for slide in range(len(self.store))]

    @cached_property
    def field_grades(self) -> list[np.ndarray]:
        """The grade of each tile of each colorectal slide. Training never sees them."""
        table = pd.read_csv(DATA / "colorectal" / "fields.csv")
        grades = {(f.slide, f.x, f.y): SCALE.grades.index(f.grade) for f in table.itertuples()}
        return [
            np.array([grades[item.case.slide, x, y] for x, y in bag.tiles.xy])
            for item, bag in zip(self.labelled.items, self.bags, strict=True)
        ]

    def fit(
        self, recipe: Recipe, seed: int = 0, scale: Scale = SCALE, truth: np.ndarray | None = None
    ) -> Ensemble:
        """Members are kept in the cache: clear its `members` after a change to training."""
        truth = self.labelled.truth if truth is None else truth
        fitting = recipe.model_dump(exclude={"seeds", "context"})  # they change no member
        key = digest(
            fitting, seed, scale, truth.tolist(), self.store.sample([0], all_views=True).tolist()
        )
        patients, kept = np.array(self.labelled.patients), cache_folder() / "members" / key
        return finish(Trainer(self.store, truth, patients, scale, recipe, seed, kept).fit())

    def fold_graders(self, ensemble: Ensemble) -> list[Grader]:
        """For each fold, the members that never saw its patients."""
        info, arrays = ensemble.info, ensemble.head.to_arrays()
        graders = []
        for fold in range(info.folds):
            own = {name: np.split(array, info.folds)[fold] for name, array in arrays.items()}
            head = Head.from_arrays([own], dropout=info.dropout)
            sample = self.store.sample(np.flatnonzero(ensemble.validation.folds != fold))
            one = info.model_copy(update={"folds": 1})
            graders.append(Grader(head, one, Familiarity.fit(sample)))
        return graders

    def cohort(self, predictions: list[Prediction]) -> Cohort:
        graded = [(prediction.outputs, prediction.observations) for prediction in predictions]
        return gather_cohort(SCALE, graded, self.labelled.truth, self.labelled.patients)


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
