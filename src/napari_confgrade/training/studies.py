"""Would more slides help, and do folds by patient flatter? Asked of a linear stand-in.

The answers take dozens of fits, which the model itself could not afford.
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
_DRAWN_SLIDES = 1500  # small cohorts are drawn from repeatedly, to about this many in all
_MOST_DRAWS = 5
_RISING = 0.03  # of a grade's recall, over the last doubling


def study(store: BagStore, cohort: Cohort, labelled: Labelled, plan: Plan) -> Job[dict[str, Any]]:
    """The `studies` of evaluate_cohort. Whole images and tiny cohorts get no stand-in."""
    found: dict[str, Any] = {"sites": {"held_out": plan.split_by == "site"}}
    if isinstance(plan.recipe, ImageRecipe) or cohort.patient_count < _FEWEST_PATIENTS:
        return found
    summaries = summarise(store.bag(slide).vectors for slide in range(len(store)))
    found["learning_curve"] = yield from _learning_curve(summaries, cohort, plan.seed)
    if labelled.sites and len(set(sites := site_groups(labelled.patients, labelled.sites))) > 1:
        found["sites"]["flattery"] = _flattery(summaries, cohort, sites, plan.seed)
    return found


def _learning_curve(summaries: np.ndarray, cohort: Cohort, seed: int) -> Job[dict[str, Any]]:
    """Each fold's slides, graded after learning from a share of the other folds' patients."""
    assert cohort.folds is not None
    truth, rng = cohort.truth, np.random.default_rng(seed)
    draws = int(np.clip(_DRAWN_SLIDES // len(truth), 1, _MOST_DRAWS))
    grades = np.empty((len(_SHARES), draws, len(truth)), int)
    sizes = np.empty(grades.shape)
    folds = np.unique(cohort.folds)
    for done, fold in enumerate(folds):
        yield Progress("Drawing the learning curve", done, len(folds))
        held = cohort.folds == fold
        for draw in range(draws):
            order = rng.permutation(np.unique(cohort.patients[~held]))
            for step, share in enumerate(_SHARES):
                seen = np.isin(cohort.patients, order[: max(2, round(share * len(order)))])
                sizes[step, draw, held] = seen.sum()
                grades[step, draw, held] = (
                    grades[step, 0, held]
                    if draw and share == 1
                    else probe_predictions(summaries[seen], truth[seen], summaries[held])
                )
    recalls = {
        cohort.scale.grades[k]: (grades[..., truth == k] == k).mean(axis=(1, 2)).tolist()
        for k in np.unique(truth)
    }
    return {
        "slides": sizes.mean(axis=(1, 2)).round().tolist(),
        "kappa": [_kappa(np.tile(truth, draws), each.ravel()) for each in grades],
        "recall": recalls,
        "growing": [grade for grade, curve in recalls.items() if curve[-1] - curve[-2] >= _RISING],
    }


def _flattery(
    summaries: np.ndarray, cohort: Cohort, sites: np.ndarray, seed: int
) -> dict[str, float]:
    kappas = {}
    for name, groups in ("by_patient", cohort.patients), ("by_site", sites):
        folds = patient_folds(groups, cohort.truth, folds=min(_FOLDS, len(set(groups))), seed=seed)
        kappas[name] = _kappa(cohort.truth, probe_by_folds(summaries, cohort.truth, folds))
    return kappas | {"gap": kappas["by_patient"] - kappas["by_site"]}


def _kappa(truth: np.ndarray, grades: np.ndarray) -> float:
    return float(weighted.kappa(truth, grades, np.ones((len(truth), 1)))[0])
