"""Fitting a correction of a model's risks to a few labels, with nested cross-validation.

A correction rescales the risks, and adds a bias and a linear function of the pooled vector.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.models.correction import Correction
from napari_confgrade.progress import Job, Progress

# A reach is the prior's scale: how far the linear part may move a typical slide's log-odds.
REACHES = 0.0, 2.0, 5.0, 15.0
_BIAS_REACH, _FACTOR_REACH, _LEAST_FACTOR = 2.0, 0.5, 0.05
_OUTER_FOLDS, _INNER_FOLDS = 10, 5
_CLEAR_GAIN = 2.0  # in log-likelihood over all the slides
_CLEAR_ASSOCIATION = 2.33  # which shuffled labels reach once in a hundred times


@dataclass(eq=False)
class Examples:
    """Labelled slides to fit a correction to: the model's risks and pooled vector for each.

    `spread` holds the standard deviations that the vectors are divided by.
    """

    risks: np.ndarray
    temperature: float
    truth: np.ndarray
    patients: np.ndarray
    vectors: np.ndarray
    spread: np.ndarray

    def __post_init__(self) -> None:
        # The slides' principal axes lose nothing of them, and keep every fit small.
        self.centre = self.vectors.mean(axis=0, dtype=float)
        z = (self.vectors - self.centre) / self.spread
        typical = max(np.sqrt(np.square(z).sum(axis=1).mean()), 1e-9)
        self.axes = (np.linalg.svd(z, full_matrices=False).Vh / self.spread / typical).T
        self.coordinates = (self.vectors - self.centre) @ self.axes

    def fit(self, slides: np.ndarray, reach: float | None) -> Correction:
        """The regularised correction for these slides. A `reach` of None gives the identity."""
        width, grades = len(self.axes), self.risks.shape[1]
        if reach is None:
            return Correction.none(width, grades)
        truth, logits = self.truth[slides], -self.risks[slides] / self.temperature
        inputs = np.insert(reach * self.coordinates[slides], 0, _BIAS_REACH, axis=1)
        tied, wanted = _tie_absent_grades(truth, grades), np.eye(grades)[truth]
        # Halfway to equal grades, so that a few patients' mix does not become the model's prior.
        weights = np.bincount(truth)[truth, None] ** -0.5
        weights /= weights.mean()

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            factor, matrix = 1 + _FACTOR_REACH * flat[0], flat[1:].reshape(-1, len(tied))
            log_p = log_softmax(factor * logits + inputs @ matrix @ tied, axis=1)
            errors = weights * (np.exp(log_p) - wanted)
            slopes = np.append(_FACTOR_REACH * (errors * logits).sum(), inputs.T @ errors @ tied.T)
            return flat @ flat / 2 - (weights * wanted * log_p).sum(), flat + slopes

        start = np.zeros(1 + inputs.shape[1] * len(tied))
        flat = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-5}).x
        bias, *linear = -self.temperature * flat[1:].reshape(-1, len(tied)) @ tied
        weight = reach * self.axes @ np.array(linear)
        factor = max(1 + _FACTOR_REACH * flat[0], _LEAST_FACTOR)
        return Correction(np.array([factor]), weight, _BIAS_REACH * bias - self.centre @ weight)

    def choose(self, slides: np.ndarray, *, must_change: bool) -> float | None:
        """The best reach by cross-validation on these slides, or None if none clearly helps."""
        parts, truth = self.parts(slides, _INNER_FOLDS), self.truth[slides]
        if len(parts) < 2:
            return REACHES[-1] if must_change else None

        def left_out(reach: float | None) -> np.ndarray:
            risks = self.risks.copy()
            for held in parts:
                correction = self.fit(np.setdiff1d(slides, held), reach)
                risks[held] = correction(risks[held], self.vectors[held])
            return log_softmax(-risks[slides] / self.temperature, axis=1)

        reaches = REACHES[1:] if must_change else REACHES
        tried = {reach: left_out(reach) for reach in (*reaches, None)}
        likelihood = {r: log_p[np.arange(len(truth)), truth].sum() for r, log_p in tried.items()}
        best = max(reaches, key=likelihood.__getitem__)
        new, old = tried[best], tried[None]
        helps = (
            (new.argmax(axis=1) == truth).sum() > (old.argmax(axis=1) == truth).sum()
            and likelihood[best] > likelihood[None] + _CLEAR_GAIN
            # Labels that have nothing to do with the slides are "learned" too, as a mix of grades.
            and association(np.exp(new), truth) > _CLEAR_ASSOCIATION
        )
        return best if helps or must_change else None

    def parts(self, slides: np.ndarray, most: int) -> list[np.ndarray]:
        """These slides split by patient into at most `most` folds."""
        patients = self.patients[slides]
        count = min(most, len(set(patients)))
        if count < 2:
            return [slides]
        folds = patient_folds(patients, self.truth[slides], folds=count, seed=0)
        return [slides[folds == fold] for fold in np.unique(folds)]


@dataclass(frozen=True, eq=False)
class Fitted:
    """The chosen correction. `unseen` has, for each slide, one fitted without its patient."""

    reach: float | None
    correction: Correction
    unseen: list[Correction]


def fit_correction(examples: Examples, *, must_change: bool = False) -> Job[Fitted]:
    """Choose and fit a correction. Set `must_change` for a blank model, which always needs one."""
    slides = np.arange(len(examples.truth))
    reach = examples.choose(slides, must_change=must_change)
    correction = examples.fit(slides, reach)
    unseen = [correction] * len(slides)
    parts = [] if reach is None else examples.parts(slides, _OUTER_FOLDS)
    for done, held in enumerate(parts):
        yield Progress("Cross-validating", done, len(parts))
        others = np.setdiff1d(slides, held)
        theirs = examples.fit(others, examples.choose(others, must_change=must_change))
        for slide in held:
            unseen[slide] = theirs
    return Fitted(reach, correction, unseen)


def association(p: np.ndarray, truth: np.ndarray) -> float:
    """By how many standard deviations the labels' probabilities beat those of shuffled labels."""
    labels = np.eye(p.shape[1])[truth]
    labels, p = labels - labels.mean(axis=0), p - p.mean(axis=0)
    variance = ((p.T @ p) * (labels.T @ labels)).sum() / (len(truth) - 1)
    return float((p * labels).sum() / np.sqrt(max(variance, 1e-12)))


def _tie_absent_grades(truth: np.ndarray, grades: int) -> np.ndarray:
    """A matrix (grades present, all grades) that makes an absent grade follow its neighbours.

    Left free, it would only ever be pushed away, until no slide could get it.
    """
    present = np.unique(truth)
    return np.array([np.interp(np.arange(grades), present, row) for row in np.eye(len(present))])
