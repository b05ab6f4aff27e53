"""How well a set of slides is graded, under any weightings of them (see weighted.py)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import confusion_matrix
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.bootstrap import Figures


@dataclass(frozen=True, eq=False)
class Performance:
    """Means over grades cover those `present` in the whole cohort.

    A subset that lacks one of them has no mean, because it would not compare with the others.
    """

    truth: np.ndarray
    grades: np.ndarray
    p: np.ndarray
    costs: np.ndarray
    present: np.ndarray

    @classmethod
    def of(cls, scored: Scored) -> Self:
        truth, costs = scored.cohort.truth, np.array(scored.cohort.scale.costs)
        return cls(truth, scored.grades, scored.probabilities, costs, np.unique(truth))

    def __getitem__(self, some: np.ndarray) -> Self:
        return replace(self, truth=self.truth[some], grades=self.grades[some], p=self.p[some])

    def confusion(self) -> np.ndarray:
        return confusion_matrix(self.truth, self.grades, len(self.costs))

    def accuracy(self, weights: np.ndarray) -> np.ndarray:
        return weighted.mean(self.truth == self.grades, weights)

    def overall(self, weights: np.ndarray) -> Figures:
        """Accuracy, kappa, mean cost, one-vs-rest AUCs, and the NPV for "grade k or worse"."""
        truth, grades, count = self.truth, self.grades, len(self.costs)
        aucs = np.array([weighted.auc(self.p[:, k], truth == k, weights) for k in range(count)])
        worse = np.arange(1, count)[:, None]
        return {
            "accuracy": self.accuracy(weights),
            "kappa": weighted.kappa(truth, grades, weights),
            "mean_cost": weighted.mean(self.costs[truth, grades], weights),
            "auc": aucs[self.present].mean(axis=0),
            "grade_auc": aucs,
            "or_worse_npv": weighted.share(truth < worse, grades < worse, weights),
        }

    def or_worse_auc(self, weights: np.ndarray) -> Figures:
        """The AUC for "grade k or worse", k from 1."""
        aucs = [
            weighted.auc(self.p[:, k:].sum(axis=1), self.truth >= k, weights)
            for k in range(1, len(self.costs))
        ]
        return {"or_worse_auc": np.array(aucs)}

    def precision(self, weights: np.ndarray) -> Figures:
        """Each grade's average precision, and their mean."""
        each = np.array(
            [
                weighted.average_precision(self.p[:, k], self.truth == k, weights)
                for k in range(len(self.costs))
            ]
        )
        return {
            "mean_average_precision": each[self.present].mean(axis=0),
            "grade_average_precision": each,
        }
