"""Cross-validated training: members for each fold of patients, and their out-of-fold grades."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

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
from napari_confgrade.grading.prediction import pooled_by_lesions, predict
from napari_confgrade.models.description import HeadInfo
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.models.heads.protocol import Head
from napari_confgrade.models.kept import KeptExamples
from napari_confgrade.progress import Job, Progress, as_part
from napari_confgrade.records import changed
from napari_confgrade.training.absent import rule_out
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.mil.bulk import STRONG, Blend, BulkFitter, Summaries, correlation
from napari_confgrade.training.mil.detection import Mapped, fit_bar, measure_detection
from napari_confgrade.training.mil.lesions import LesionFitter
from napari_confgrade.training.mil.member import Fitter
from napari_confgrade.training.recipes import FEWEST_TO_CHOOSE, Recipe

_STOPPING_FOLDS = 5  # a member that stops early does so on one of them, and learns from the rest
_BLENDING_FOLDS = 3
_TILES_TO_KEEP_FROM = 1024


@dataclass(frozen=True)
class Ensemble:
    """A trained head and its validation outputs, with a Blend per fold if bulk was tried."""

    head: Head
    info: HeadInfo
    familiarity: Familiarity
    validation: Cohort
    detection: Detection = field(default_factory=Detection)
    blends: tuple[Blend, ...] = ()
    kept: KeptExamples | None = None

    @property
    def correlation(self) -> float:
        return correlation(self.validation.outputs.risks, self.validation.truth)


@dataclass(frozen=True)
class Trainer:
    """Trains an ensemble on a store's slides. `truth`, `patients` and `groups` are per slide.

    No fold cuts through one of the `groups`. Finished members are saved in `checkpoints`, so an
    interrupted run resumes. `sites` has each slide's site, or "", if the labels name any.
    """

    store: BagStore
    truth: np.ndarray
    patients: np.ndarray
    groups: np.ndarray
    scale: Scale
    recipe: Recipe
    seed: int
    checkpoints: Path
    device: str = "cpu"
    tile_mm2: float | None = None
    sites: np.ndarray | None = None

    def fit(self) -> Job[Ensemble]:
        """Train the recipe's head.

        If the recipe may choose, attention replaces the lesion head where tiles have no
        positions, or where the lesion head is weak and attention does better.
        """
        recipe, is_lesion = self.recipe, self.recipe.head == "lesion"
        pooling = replace(self, recipe=changed(recipe, head="attention"))
        if is_lesion and not self.store.has_positions:
            if recipe.choose:
                return (yield from pooling._fit())
            raise ConfgradeError(
                "Lesions need the tiles' positions, which some features lack: drop --head.",
                code="no_positions",
            )
        fitted = yield from self._fit()
        may_choose = is_lesion and recipe.choose and len(self.store) >= FEWEST_TO_CHOOSE
        if may_choose and fitted.correlation < STRONG:
            return max(fitted, (yield from pooling._fit()), key=lambda each: each.correlation)
        return fitted

    def _fit(self) -> Job[Ensemble]:
        recipe, store = self.recipe, self.store
        folds = patient_folds(self.groups, self.truth, folds=recipe.folds, seed=self.seed)
        heads, blends, familiarities = [], [], []
        for fold in range(recipe.folds):
            slides = np.flatnonzero(folds != fold)
            head, blend = yield from self._fit_fold(fold, slides)
            heads.append(head)
            blends += [blend] if blend else []
            # Not from augmented views, which would make another lab's slides look familiar
            # without proving that they are graded well.
            familiarities.append(Familiarity.fit(store.sample(slides)))
        kind = "bulk" if any(blend.share for blend in blends) else recipe.head
        for fold, head in enumerate(heads):
            if kind == "bulk":
                heads[fold] = both = blends[fold].joined_to(head)
                rule_out(both.bulk.slopes, both.bulk.offsets, self.scale, self.truth)
            rule_out(head.output.weight, head.output.bias, self.scale, self.truth)

        info = HeadInfo(
            kind=kind, **recipe.model_dump(include={"folds", "seeds", "dropout", "passes"})
        )
        bars, detection, graded = [None] * (len(heads) + 1), Detection(tile_mm2=self.tile_mm2), []
        # NumPy and torch take turns here, and each one's idle threads would spin on the cores.
        with threadpool_limits(1, "blas"):
            if kind == "lesion":
                bars, detection = yield from self._fit_bars(heads, folds)
            for slide, fold in enumerate(folds):
                yield Progress("Validating", slide, len(folds))
                # On the moved grid: fields that were laid out on the grid are unrealistically easy.
                bag, own = store.bag(slide, MOVED), changed(info, folds=1, bar=bars[fold])
                output = pooled_by_lesions(heads[fold].run(bag.vectors, recipe.passes), own, bag)
                novelty = familiarities[fold].novelty(bag.vectors, bag.shares)
                prediction = predict(bag, output, own, novelty)
                graded.append((prediction.outputs, prediction.observations))
        joined = type(heads[0]).join([head.to_arrays() for head in heads], dropout=recipe.dropout)
        return Ensemble(
            joined,
            changed(info, bar=bars[-1]),
            Familiarity.fit(store.sample(np.arange(len(store)))),
            gather_cohort(self.scale, graded, self.truth, self.patients, folds),
            detection,
            tuple(blends),
            self._kept(joined),
        )

    def _kept(self, head: Head) -> KeptExamples:
        """Examples to keep for later teaching, from tiles that get the grade of their slide."""
        rng, found = np.random.default_rng(0), []
        for grade in np.unique(self.truth):
            tiles = self.store.sample(np.flatnonzero(self.truth == grade))
            tiles = tiles[rng.permutation(len(tiles))[:_TILES_TO_KEEP_FROM]].astype(np.float32)
            found.append(tiles[head.run(tiles).tile_risks.argmin(axis=1) == grade])
        grades = np.repeat(np.unique(self.truth), list(map(len, found)))
        return KeptExamples.summarising(np.vstack(found), grades)

    def _fit_bars(self, heads: list, folds: np.ndarray) -> Job[tuple[list, Detection]]:
        """A bar for each fold from the other folds, then the final bar; and its detection limit."""
        mapped, bars = [], []
        for slide, fold in enumerate(folds):
            yield Progress("Mapping the slides", slide, len(folds))
            bag, labels = self.store.bag(slide), self.store.labels(slide)[0]
            assert bag.tiles
            risks = heads[fold].run(bag.vectors).tile_risks
            mapped.append(Mapped(bag.tiles, risks, labels, self.truth[slide], self.patients[slide]))
        for fold in range(len(heads) + 1):
            yield Progress("Measuring the limit of detection", fold, len(heads) + 1)
            bars.append(fit_bar(list(compress(mapped, folds != fold)), self.scale))
        return bars, measure_detection(mapped, self.scale, bars[-1], self.tile_mm2)

    def _fit_fold(self, fold: int, slides: np.ndarray) -> Job[tuple[Any, Blend | None]]:
        """A head with the members for one fold's training `slides`, and their blend with bulk."""
        recipe, members = self.recipe, []
        moments = standardisation(self.store.sample(slides, all_views=True))
        inner = self._inner_folds(slides, self.patients, _STOPPING_FOLDS)
        for number in range(recipe.seeds):
            stop = (inner == number % (inner.max() + 1)) & bool(recipe.patience)
            job = self._member(fold, number, moments, slides[~stop], slides[stop])
            members.append((yield from job))
        if not recipe.tries_bulk(len(self.store)):
            return self._join(members), None

        # These inner folds are made as the outer ones are, so the blend suits the same test.
        enough = len(set(self.groups[slides])) >= _BLENDING_FOLDS
        inner = self._inner_folds(slides, self.groups if enough else self.patients, _BLENDING_FOLDS)
        risks = np.empty((len(slides), len(self.scale)))
        for part in range(inner.max() + 1):
            train, no_stop = slides[inner != part], slides[:0]
            job = self._member(fold, recipe.seeds + part, moments, train, no_stop)
            head = self._join([(yield from job)])
            for place in np.flatnonzero(inner == part):
                vectors = self.store.bag(slides[place]).vectors
                risks[place] = head.run(vectors).risks(np.arange(len(vectors)))
        summaries = Summaries.of(self.store, slides)
        bulk = BulkFitter(summaries, self.truth, self.patients, self.sites, len(self.scale))
        return self._join(members), bulk.blend(slides, inner, risks, always=recipe.head == "bulk")

    def _inner_folds(self, slides: np.ndarray, groups: np.ndarray, most: int) -> np.ndarray:
        parts = min(most, len(set(groups[slides])))
        return patient_folds(groups[slides], self.truth[slides], folds=parts, seed=self.seed)

    def _member(
        self, fold: int, number: int, moments: tuple, train: np.ndarray, stop: np.ndarray
    ) -> Job[dict[str, np.ndarray]]:
        """One member's weights: from its checkpoint, or else trained and saved there.

        `moments` are the vectors' mean and standard deviation. Members numbered past the
        recipe's seeds only serve to choose the blend.
        """
        recipe = self.recipe
        path = self.checkpoints / f"{recipe.head}-{fold}-{number}.safetensors"
        with suppress(OSError, safetensors.SafetensorError):
            return safetensors.numpy.load(path.read_bytes())
        seed = int(np.random.SeedSequence([self.seed, fold, number]).generate_state(1)[0])
        rng, noise = np.random.default_rng(seed), torch.Generator(self.device).manual_seed(seed)
        mean, std = (torch.tensor(values, device=self.device) for values in moments)
        kind = LesionFitter if recipe.head == "lesion" else Fitter
        fitter = kind(self.store, self.truth, self.scale, recipe, mean, std, rng, noise)
        job = fitter.fit(train, stop)
        each = recipe.seeds + _BLENDING_FOLDS * recipe.tries_bulk(len(self.store))
        task = f"seed {number + 1}" if number < recipe.seeds else "choosing the head"
        done, total = fold * each + number, recipe.folds * each
        member = yield from as_part(job, "Training", done, total, f"fold {fold + 1}, {task}")
        write_atomically(path, safetensors.numpy.save(member))
        return member

    def _join(self, members: list[dict[str, np.ndarray]]) -> Any:
        head_class = HEADS[self.recipe.member_head].load_class()
        head = head_class.join(members, dropout=self.recipe.dropout)
        # Attention settles on the worst tile, so a stray one would be as convincing as a tumour.
        if isinstance(head, MilHead):
            head.context.fill_(self.recipe.context)
        return head
