"""For the report: the learning curve, and how much kappa falls when whole sites are held out.

They take dozens of fits, so they use a ridge regression in place of the model.
"""

from typing import Any

import numpy as np

from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.cohorts.splits import patient_folds, site_groups
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.probe import probe_by_folds, probe_predictions, summarise
from napari_confgrade.progress import Job, Progress
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.recipes import ImageRecipe, Plan

_SHARES = 1 / 8, 1 / 4, 1 / 2, 1
_FEWEST_PATIENTS = 20
_FOLDS = 5
_SAMPLED_SLIDES = 1500  # small cohorts are sampled repeatedly, to about this many in all
_MOST_REPEATS = 5
_RISING = 0.03  # a gain in recall over the last doubling of patients that counts as growth


def study(store: BagStore, cohort: Cohort, labelled: Labelled, plan: Plan) -> Job[dict[str, Any]]:
    """The learning curve and site study for evaluate_cohort, unless of images or a tiny cohort."""
    found: dict[str, Any] = {"sites": {"held_out": plan.split_by == "site"}}
    if isinstance(plan.recipe, ImageRecipe) or cohort.patient_count < _FEWEST_PATIENTS:
        return found
    summaries = summarise(store.bag(slide).vectors for slide in range(len(store)))
    found["learning_curve"] = yield from _learning_curve(summaries, cohort, plan.seed)
    sites = site_groups(labelled.patients, labelled.sites) if labelled.sites else np.empty(0)
    if len(set(sites)) > 1:
        kappas, truth, ordered = {}, cohort.truth, cohort.scale.ordered
        for name, groups in ("by_patient", cohort.patients), ("by_site", sites):
            count = min(_FOLDS, len(set(groups)))
            folds = patient_folds(groups, truth, folds=count, seed=plan.seed)
            kappas[name] = _kappa(truth, probe_by_folds(summaries, truth, folds, ordered), ordered)
        found["sites"]["flattery"] = kappas | {"gap": kappas["by_patient"] - kappas["by_site"]}
    return found


def _learning_curve(summaries: np.ndarray, cohort: Cohort, seed: int) -> Job[dict[str, Any]]:
    """Out-of-fold kappa and recalls after learning from each share of the training patients."""
    assert cohort.folds is not None
    truth, ordered, rng = cohort.truth, cohort.scale.ordered, np.random.default_rng(seed)
    repeats = int(np.clip(_SAMPLED_SLIDES // len(truth), 1, _MOST_REPEATS))
    grades = np.empty((len(_SHARES), repeats, len(truth)), int)
    sizes = np.empty(grades.shape)
    folds = np.unique(cohort.folds)
    for done, fold in enumerate(folds):
        yield Progress("Measuring the learning curve", done, len(folds))
        held = cohort.folds == fold
        for repeat in range(repeats):
            order = rng.permutation(np.unique(cohort.patients[~held]))
            for step, share in enumerate(_SHARES):
                seen = np.isin(cohort.patients, order[: max(2, round(share * len(order)))])
                sizes[step, repeat, held] = seen.sum()
                if repeat and share == 1:  # every repeat would learn from the same patients
                    guesses = grades[step, 0, held]
                else:
                    guesses = probe_predictions(
                        summaries[seen], truth[seen], summaries[held], ordered
                    )
                grades[step, repeat, held] = guesses
    recalls = {
        cohort.scale.grades[k]: (grades[..., truth == k] == k).mean(axis=(1, 2)).tolist()
        for k in np.unique(truth)
    }
    return {
        "slides": sizes.mean(axis=(1, 2)).round().tolist(),
        "kappa": [_kappa(np.tile(truth, repeats), each.ravel(), ordered) for each in grades],
        "recall": recalls,
        "growing": [grade for grade, curve in recalls.items() if curve[-1] - curve[-2] >= _RISING],
    }


def _kappa(truth: np.ndarray, grades: np.ndarray, ordered: bool) -> float:
    return float(weighted.kappa(truth, grades, np.ones((len(truth), 1)), ordered)[0])
