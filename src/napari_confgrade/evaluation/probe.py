"""A linear stand-in for a model: ridge regression of the grade on a bag's mean and spread."""

from collections.abc import Iterable

import numpy as np

_PENALTIES = np.logspace(0, 5, 11)


def summarise(bags: Iterable[np.ndarray]) -> np.ndarray:
    """A row for each bag: the mean of its vectors, then their standard deviation."""
    return np.array([np.hstack([b.mean(0, dtype=float), b.std(0, dtype=float)]) for b in bags])


def probe_predictions(
    summaries: np.ndarray, truth: np.ndarray, unseen: np.ndarray, ordered: bool = True
) -> np.ndarray:
    """Fit the regression to `summaries` and their grades `truth`, and grade the rows `unseen`.

    The scores are cut so that each grade has its share of the training slides, since rounding
    a shrunken score would hardly ever give the mildest grade or the worst. Classes with no order
    get a regression each.
    """
    from sklearn.linear_model import RidgeClassifierCV, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if not ordered and len(set(truth)) > 1:
        classifier = make_pipeline(StandardScaler(), RidgeClassifierCV(_PENALTIES))
        return classifier.fit(summaries, truth).predict(unseen)
    ridge = make_pipeline(StandardScaler(), RidgeCV(_PENALTIES)).fit(summaries, truth)
    grades, counts = np.unique(truth, return_counts=True)
    cuts = np.quantile(ridge.predict(summaries), counts.cumsum()[:-1] / len(truth))
    return grades[cuts.searchsorted(ridge.predict(unseen))]


def probe_by_folds(
    summaries: np.ndarray, truth: np.ndarray, folds: np.ndarray, ordered: bool = True
) -> np.ndarray:
    """Each slide's out-of-fold grade by the ridge regression."""
    grades = np.empty_like(truth)
    for fold in np.unique(folds):
        held = folds == fold
        grades[held] = probe_predictions(summaries[~held], truth[~held], summaries[held], ordered)
    return grades
