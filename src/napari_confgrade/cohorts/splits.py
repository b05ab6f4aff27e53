"""Splits that keep each patient, or each site, on one side."""

import warnings
from collections.abc import Sequence

import numpy as np

from napari_confgrade.errors import ConfgradeError

_GOLDEN = (5**0.5 - 1) / 2


def patient_folds(
    patients: Sequence[str] | np.ndarray, grades: np.ndarray, *, folds: int, seed: int
) -> np.ndarray:
    """Each slide's fold, from 0: grouped by patient, stratified by grade, and none empty.

    Raises ConfgradeError if there are fewer patients than folds, or fewer than two folds.
    """
    from sklearn.model_selection import StratifiedGroupKFold

    names, owners = np.unique(np.asarray(patients), return_inverse=True)
    if folds < 2:
        raise ConfgradeError(f"A cohort cannot be split into {folds} folds: ask for at least 2.")
    if len(names) < folds:
        raise ConfgradeError(
            f"{folds} folds need at least {folds} patients and there are {len(names)}: "
            "add patients or ask for fewer folds."
        )
    # Shuffled here, so that a seed's split does not rest on scikit-learn's own shuffling.
    owners = np.random.default_rng(seed).permutation(len(names))[owners]
    _, grades, counts = np.unique(grades, return_inverse=True, return_counts=True)
    assigned = np.zeros(len(owners), dtype=np.int64)
    if counts.max() >= folds:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            warnings.filterwarnings("ignore", "The number of unique classes")
            splits = StratifiedGroupKFold(folds).split(grades, grades, owners)
            for fold, (_, held) in enumerate(splits):
                assigned[held] = fold
    if len(np.unique(assigned)) == folds:
        return assigned
    # Too few cases for scikit-learn to fill each fold: deal the patients out by worst grade.
    worst = np.zeros(len(names), dtype=np.int64)
    np.maximum.at(worst, owners, grades)
    # In golden-ratio order, so that the first few folds, taken together, span the grades too.
    order = (np.arange(folds) * _GOLDEN % 1).argsort()
    return order[worst.argsort(kind="stable").argsort() % folds][owners]


def site_groups(patients: Sequence[str], sites: Sequence[str]) -> np.ndarray:
    """Each slide's group for a split by site. Sites that share a patient are merged into one.

    A group has the alphabetically first of its sites' names. A slide with no site takes its
    patient's, or else is in the group "".
    """
    from scipy.cluster.hierarchy import DisjointSet

    joined, homes = DisjointSet(["", *sites]), dict[str, str]()
    for patient, site in zip(patients, sites, strict=True):
        if site:
            joined.merge(site, homes.setdefault(patient, site))
    names = {site: min(group) for group in joined.subsets() for site in group}
    return np.array([names[homes.get(patient, "")] for patient in patients])


def whole_groups(groups: np.ndarray, share: float, *, seed: int, leaving: int = 1) -> np.ndarray:
    """A mask of slides to hold out: random whole groups that make up about `share` of them.

    At least `leaving` groups stay in. If no group is small enough, the smallest is held out.
    """
    names, sizes = np.unique(groups, return_counts=True)
    chosen, missing = list[int](), share * len(groups)
    for group in np.random.default_rng(seed).permutation(len(names)):
        if sizes[group] < 2 * missing and len(chosen) < len(names) - leaving:
            chosen.append(group)
            missing -= sizes[group]
    return np.isin(groups, names[chosen or [int(sizes.argmin())]])
