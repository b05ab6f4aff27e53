"""Fitting the ensemble by folds of patients, and grading each fold with the others' members."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from threadpoolctl import threadpool_limits

from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.familiarity import Familiarity, standardisation
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.encoders.views import MOVED
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import gather_cohort
from napari_confgrade.files import write_atomically
from napari_confgrade.grading.prediction import predict, read_bag
from napari_confgrade.models.description import HeadInfo
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.bulk import Bulk, BulkHead
from napari_confgrade.models.heads.lesion import LesionHead
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.models.heads.protocol import Head
from napari_confgrade.progress import Job, Progress, as_part
from napari_confgrade.records import changed
from napari_confgrade.training.absent import rule_out
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.mil.bulk import BulkFitter, Summaries
from napari_confgrade.training.mil.choosing import STRONG, Choice, choose, merit
from napari_confgrade.training.mil.detection import Mapped, fit_bar, measure_detection
from napari_confgrade.training.mil.lesions import LesionFitter
from napari_confgrade.training.mil.member import Fitter
from napari_confgrade.training.recipes import FEWEST_TO_CHOOSE, Recipe

_STOPPING_FOLDS = 5  # a member that stops early does so on one of them, and learns from the rest
_CHOOSING_FOLDS = 3
_Head = LesionHead | MilHead | BulkHead


@dataclass(frozen=True)
class Ensemble:
    head: Head
    info: HeadInfo
    familiarity: Familiarity
    validation: Cohort
    detection: Detection = field(default_factory=Detection)
    choices: tuple[Choice, ...] = ()

    @property
    def merit(self) -> float:
        return merit(self.validation.outputs.risks, self.validation.truth)


@dataclass(frozen=True)
class Trainer:
    """Finished members are kept in `checkpoints`, so an interrupted run goes on from there.

    No fold cuts through one of the `groups`, which are the patients by default. `sites` has each
    slide's site, or "", wherever the table names any, whatever the folds are made by.
    """

    store: BagStore
    truth: np.ndarray
    patients: np.ndarray
    scale: Scale
    recipe: Recipe
    seed: int
    checkpoints: Path
    device: str = "cpu"
    tile_mm2: float | None = None
    groups: np.ndarray | None = None
    sites: np.ndarray | None = None

    def fit(self) -> Job[Ensemble]:
        """Lesions grade the slides, unless tiles have no positions or pooling them does better."""
        recipe = self.recipe
        if recipe.head != "lesion":
            return (yield from self._fit())
        pooling = replace(self, recipe=changed(recipe, head="attention"))
        if not self.store.has_positions:
            if recipe.choose:
                return (yield from pooling._fit())
            raise ConfgradeError(
                "Lesions need the tiles' positions, which some features lack: drop --head.",
                code="no_positions",
            )
        fitted = [(yield from self._fit())]
        if recipe.choose and len(self.store) >= FEWEST_TO_CHOOSE and fitted[0].merit < STRONG:
            fitted.append((yield from pooling._fit()))
        return max(fitted, key=lambda ensemble: ensemble.merit)

    def _fit(self) -> Job[Ensemble]:
        recipe, slides = self.recipe, np.arange(len(self.store))
        groups = self.patients if self.groups is None else self.groups
        folds = patient_folds(groups, self.truth, folds=recipe.folds, seed=self.seed)
        heads, choices = yield from self._fit_heads(folds)
        # Restained views would make another lab's slides look familiar without proving
        # that they are graded well.
        familiarities = [
            Familiarity.fit(self.store.sample(slides[folds != fold]))
            for fold in range(recipe.folds)
        ]
        # NumPy and torch take turns here, and each one's idle threads would spin on the cores.
        with threadpool_limits(1, "blas"):
            bars, detection = yield from self._try_lesions(heads, folds)
            kind = "bulk" if isinstance(heads[0], BulkHead) else recipe.head
            shape = recipe.model_dump(include={"seeds", "dropout", "passes"})
            infos = [HeadInfo(kind=kind, folds=1, bar=bar, **shape) for bar in bars]
            cohort = yield from self._validate(heads, infos, familiarities, folds)
        return Ensemble(
            type(heads[0]).join([head.to_arrays() for head in heads], dropout=recipe.dropout),
            changed(infos[-1], folds=recipe.folds),
            Familiarity.fit(self.store.sample(slides)),
            cohort,
            detection,
            tuple(choices),
        )

    def _try_lesions(
        self, heads: list[_Head], folds: np.ndarray
    ) -> Job[tuple[list[float | None], Detection]]:
        """The bar without each fold and then with all, and the limit of detection under that."""
        if self.recipe.head != "lesion":
            return [None] * (len(heads) + 1), Detection(tile_mm2=self.tile_mm2)
        mapped, bars = [], list[float | None]()
        for slide, fold in enumerate(folds):
            yield Progress("Mapping the slides", slide, len(folds))
            bag, labels = self.store.bag(slide), self.store.labels(slide)[0]
            assert bag.tiles
            risks = heads[fold].read(bag.vectors).tile_risks
            mapped.append(Mapped(bag.tiles, risks, labels, self.truth[slide], self.patients[slide]))
        for fold in range(len(heads) + 1):
            yield Progress("Measuring the limit of detection", fold, len(heads) + 1)
            bars.append(bar := fit_bar(list(compress(mapped, folds != fold)), self.scale))
        return bars, measure_detection(mapped, self.scale, bar, self.tile_mm2)

    def _validate(
        self,
        heads: list[_Head],
        infos: list[HeadInfo],
        familiarities: list[Familiarity],
        folds: np.ndarray,
    ) -> Job[Cohort]:
        """Off the grid, since fields that were laid out on it are easier than any real slide."""
        predictions = []
        for slide, fold in enumerate(folds):
            yield Progress("Validating", slide, len(folds))
            bag = self.store.bag(slide, MOVED)
            reading = read_bag(heads[fold], infos[fold], bag, self.recipe.passes)
            prediction = predict(bag, reading, infos[fold], familiarities[fold])
            predictions.append((prediction.outputs, prediction.observations))
        return gather_cohort(self.scale, predictions, self.truth, self.patients, folds)

    def _fit_heads(self, folds: np.ndarray) -> Job[tuple[list[_Head], list[Choice]]]:
        """A head for each fold, all of one kind, and what each fold chose if there was a choice."""
        attending, blends = [], []
        for fold in range(self.recipe.folds):
            slides = np.flatnonzero(folds != fold)
            fitter = self._fitter(slides)
            attending.append((yield from self._fit_fold(fold, fitter, slides)))
            if self.recipe.tries_bulk(len(folds)):
                blends.append((yield from self._choose(fold, fitter, slides)))
        choices = [choice for choice, _ in blends]
        blending = any(choice.share for choice in choices)
        heads: list[_Head] = [
            blends[fold][0].head(head, blends[fold][1]) if blending else head
            for fold, head in enumerate(attending)
        ]
        for head in heads:
            if isinstance(head, BulkHead):
                rule_out(head.bulk.slopes, head.bulk.offsets, self.scale, self.truth)
            last = (head.attention if isinstance(head, BulkHead) else head).output
            rule_out(last.weight, last.bias, self.scale, self.truth)
        return heads, choices

    def _fitter(self, slides: np.ndarray) -> Fitter:
        sample = self.store.sample(slides, all_views=True)
        mean, std = (torch.tensor(v, device=self.device) for v in standardisation(sample))
        kind = LesionFitter if self.recipe.head == "lesion" else Fitter
        return kind(self.store, self.truth, self.scale, self.recipe, mean, std)

    def _fit_fold(self, fold: int, fitter: Fitter, slides: np.ndarray) -> Job[MilHead]:
        recipe, members = self.recipe, []
        inner = self._inner_folds(slides, self.patients, _STOPPING_FOLDS)
        for number in range(recipe.seeds):
            stop = (inner == number % (inner.max() + 1)) & bool(recipe.patience)
            fitting = self._member(fitter, slides[~stop], slides[stop], fold, number)
            members.append((yield from fitting))
        return self._join(members)

    def _choose(self, fold: int, fitter: Fitter, slides: np.ndarray) -> Job[tuple[Choice, Bulk]]:
        """The inner folds are made as the outer ones are, so the choice suits the same test."""
        groups = self.patients
        if self.groups is not None and len(set(self.groups[slides])) >= _CHOOSING_FOLDS:
            groups = self.groups
        inner = self._inner_folds(slides, groups, _CHOOSING_FOLDS)
        risks = np.empty((len(slides), len(self.scale)))
        for part in range(inner.max() + 1):
            number = self.recipe.seeds + part
            member = yield from self._member(
                fitter, slides[inner != part], slides[:0], fold, number
            )
            head = self._join([member])
            for place in np.flatnonzero(inner == part):
                vectors = self.store.bag(slides[place]).vectors
                risks[place] = head.read(vectors).risks(np.arange(len(vectors)))
        summaries = Summaries.of(self.store, slides)
        bulk = BulkFitter(summaries, self.truth, self.patients, self.sites, len(self.scale))
        choice = choose(bulk, slides, inner, risks, must_blend=self.recipe.head == "bulk")
        return choice, bulk.fit(slides, choice.penalty)

    def _inner_folds(self, slides: np.ndarray, groups: np.ndarray, most: int) -> np.ndarray:
        parts = min(most, len(set(groups[slides])))
        return patient_folds(groups[slides], self.truth[slides], folds=parts, seed=self.seed)

    def _member(
        self, fitter: Fitter, train: np.ndarray, stop: np.ndarray, fold: int, number: int
    ) -> Job[dict[str, np.ndarray]]:
        """Those numbered past the recipe's seeds only serve a choice."""
        recipe, path = (
            self.recipe,
            self.checkpoints / f"{self.recipe.head}-{fold}-{number}.safetensors",
        )
        if member := _restore(path):
            return member
        seed = int(np.random.SeedSequence([self.seed, fold, number]).generate_state(1)[0])
        each = recipe.seeds + _CHOOSING_FOLDS * recipe.tries_bulk(len(self.store))
        task = f"seed {number + 1}" if number < recipe.seeds else "choosing the head"
        member = yield from as_part(
            fitter.fit(train, stop, seed),
            *("Training", fold * each + number, recipe.folds * each, f"fold {fold + 1}, {task}"),
        )
        write_atomically(path, safetensors.numpy.save(member))
        return member

    def _join(self, members: list[dict[str, np.ndarray]]) -> MilHead:
        head = (
            HEADS[self.recipe.member_head].load_class().join(members, dropout=self.recipe.dropout)
        )
        # Attention settles on the worst tile, so a stray one would be as convincing as a tumour.
        if isinstance(head, MilHead):
            head.context.fill_(self.recipe.context)
        return head


def _restore(path: Path) -> dict[str, np.ndarray] | None:
    with suppress(OSError, safetensors.SafetensorError):
        return safetensors.numpy.load(path.read_bytes())
    return None
