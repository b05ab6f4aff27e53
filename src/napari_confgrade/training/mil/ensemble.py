"""Fitting the ensemble by folds of patients, and grading each fold with the others' members."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.calibration import best_temperature
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.confidence.familiarity import Familiarity, standardisation
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.evaluation.runs import gather_cohort
from napari_confgrade.files import write_atomically
from napari_confgrade.grading.focus import false_lead, focus_margin
from napari_confgrade.grading.prediction import predict
from napari_confgrade.models.description import HeadInfo
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.mil import MilHead
from napari_confgrade.models.heads.protocol import Head
from napari_confgrade.progress import Job, Progress, as_part
from napari_confgrade.training.absent import rule_out
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.mil.detection import LesionTrials
from napari_confgrade.training.mil.member import Fitter
from napari_confgrade.training.recipes import Recipe

_INNER_FOLDS = 5  # a member that stops early does so on one of them, and learns from the rest


@dataclass(frozen=True)
class Ensemble:
    head: Head
    info: HeadInfo
    familiarity: Familiarity
    validation: Cohort
    detection: Detection = field(default_factory=Detection)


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
        recipe, slides = self.recipe, np.arange(len(self.store))
        groups = self.patients if self.groups is None else self.groups
        folds = patient_folds(groups, self.truth, folds=recipe.folds, seed=self.seed)
        heads, familiarities = [], []
        for fold in range(recipe.folds):
            # Restained views would make another lab's slides look familiar without proving
            # that they are graded well.
            familiarities.append(Familiarity.fit(self.store.sample(slides[folds != fold])))
            heads.append((yield from self._fit_fold(fold, slides[folds != fold])))

        risks, leads = np.empty((len(slides), len(self.scale))), np.empty(len(slides))
        for slide, fold in enumerate(folds):
            yield Progress("Validating", slide, 2 * len(slides))
            reading = heads[fold].read(self.store.bag(slide).vectors)
            risks[slide] = reading.risks(np.arange(len(reading.tile_risks)))
            leads[slide] = false_lead(reading.tile_risks, risks[slide].argmin(), self.truth[slide])
        infos = [self._info(1, risks, leads, folds != fold) for fold in range(recipe.folds)]
        predictions = []
        for slide, fold in enumerate(folds):
            yield Progress("Validating", len(slides) + slide, 2 * len(slides))
            bag = self.store.bag(slide)
            prediction = predict(
                bag, heads[fold].read(bag.vectors, recipe.passes), infos[fold], familiarities[fold]
            )
            predictions.append((prediction.outputs, prediction.observations))
        info = self._info(recipe.folds, risks, leads, slides)
        cohort = gather_cohort(self.scale, predictions, self.truth, self.patients, folds)
        trials = LesionTrials(self.store, cohort, heads, info.focus_margin)
        return Ensemble(
            self._join([head.to_arrays() for head in heads]),
            info,
            Familiarity.fit(self.store.sample(slides)),
            cohort,
            (yield from trials.measure(self.tile_mm2)),
        )

    def _info(
        self, folds: int, risks: np.ndarray, leads: np.ndarray, among: np.ndarray
    ) -> HeadInfo:
        recipe = self.recipe
        margin = focus_margin(best_temperature(risks[among], self.truth[among]), leads[among])
        return HeadInfo(
            kind=recipe.head,
            folds=folds,
            seeds=recipe.seeds,
            dropout=recipe.dropout,
            passes=recipe.passes,
            focus_margin=margin,
        )

    def _join(self, parts: list[dict[str, np.ndarray]]) -> MilHead:
        return HEADS[self.recipe.head].load_class().join(parts, dropout=self.recipe.dropout)

    def _fit_fold(self, fold: int, slides: np.ndarray) -> Job[MilHead]:
        recipe, sample = self.recipe, self.store.sample(slides, all_views=True)
        mean, std = (torch.tensor(v, device=self.device) for v in standardisation(sample))
        fitter = Fitter(self.store, self.truth, self.scale, recipe, mean, std)
        patients = self.patients[slides]
        parts = min(_INNER_FOLDS, len(set(patients)))
        inner = patient_folds(patients, self.truth[slides], folds=parts, seed=self.seed)
        members = []
        for number in range(recipe.seeds):
            path = self.checkpoints / f"{fold}-{number}.safetensors"
            if not (member := _restore(path)):
                stop = (inner == number % parts) & bool(recipe.patience)
                seed = int(np.random.SeedSequence([self.seed, fold, number]).generate_state(1)[0])
                member = yield from as_part(
                    fitter.fit(slides[~stop], slides[stop], seed),
                    *("Training", fold * recipe.seeds + number, recipe.folds * recipe.seeds),
                    f"fold {fold + 1}, seed {number + 1}",
                )
                write_atomically(path, safetensors.numpy.save(member))
            members.append(member)
        head = self._join(members)
        # Attention settles on the worst tile, so a stray one would be as convincing as a tumour.
        head.context.fill_(recipe.context)
        rule_out(head.output.weight, head.output.bias, self.scale, self.truth)
        return head


def _restore(path: Path) -> dict[str, np.ndarray] | None:
    with suppress(OSError, safetensors.SafetensorError):
        return safetensors.numpy.load(path.read_bytes())
    return None
