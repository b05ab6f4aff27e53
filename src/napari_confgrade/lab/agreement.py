"""How well readers agree with each other and with the model: Cohen's kappa, with an interval."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from napari_confgrade.lab.verdicts import Decision, Event

COLUMNS = [
    *("reader", "compared_with", "slides", "patients", "blind", "same_grade"),
    *("kappa", "kappa_low", "kappa_high"),
    *("weighted_kappa", "weighted_kappa_low", "weighted_kappa_high"),
]
THE_MODEL = "the model"
_RESAMPLES = 2000
_PRIOR_SLIDES = 1


def agreement_rows(
    decisions: Iterable[Decision],
    later_grades: Mapping[str, str],
    patients: Mapping[str, str],
    grades: Sequence[str],
) -> list[dict[str, Any]]:
    """A row for each pair of readers, and for each reader and the model, on the slides they share.

    It compares the readers' own grades, whatever consensus followed, and the model's grade at the
    time of each reading, since it may have been taught that reading since. `later_grades` has the
    model's grades for slides that were read before it had graded them.
    """
    readers: dict[str, dict[str, Event]] = defaultdict(dict)
    for decision in decisions:
        for reading in decision.readings:
            if reading.grade in grades:
                readers[reading.reviewer.casefold()][decision.slide] = reading
    rows = []
    for one, other in [*combinations(readers.values(), 2), *((r, None) for r in readers.values())]:
        if other:
            theirs = {slide: each.grade for slide, each in other.items()}
        else:
            theirs = {slide: _model_grade(each, later_grades) for slide, each in one.items()}
        shared = [slide for slide in one if theirs.get(slide) in grades]
        if not shared:
            continue
        pairs = np.array([[grades.index(g) for g in (one[s].grade, theirs[s])] for s in shared])
        owners = [patients.get(slide, slide) for slide in shared]
        row = {
            "reader": one[shared[0]].reviewer,
            "compared_with": other[shared[0]].reviewer if other else THE_MODEL,
            "slides": len(shared),
            "patients": len(set(owners)),
            "blind": sum(one[s].blind and (not other or other[s].blind) for s in shared),
            "same_grade": int((pairs[:, 0] == pairs[:, 1]).sum()),
        }
        for name, weighted in ("kappa", False), ("weighted_kappa", True):
            figures = kappa(pairs, owners, len(grades), weighted=weighted)
            row |= dict(zip([name, f"{name}_low", f"{name}_high"], figures, strict=False))
        rows.append(row)
    return rows


def _model_grade(reading: Event, later_grades: Mapping[str, str]) -> str | None:
    if not reading.model_grade:
        return later_grades.get(reading.slide)
    return None if reading.verdict == "graded" else reading.model_grade  # None for a guess


def kappa(pairs: np.ndarray, patients: Sequence[str], size: int, *, weighted: bool) -> list[float]:
    """Kappa and its 95% interval, for (slides, 2) grades. Empty if all of them are one grade.

    The interval is a Bayesian bootstrap over patients. Its prior, one slide spread over all pairs
    of grades, keeps a few slides in full agreement from looking certain. Weights are quadratic.
    """
    if pairs.min() == pairs.max():
        return []
    apart = np.subtract.outer(range(size), range(size))
    cost = apart**2 if weighted else apart != 0
    owner = np.unique(patients, return_inverse=True)[1]
    tables = np.zeros((owner.max() + 1, size, size))
    np.add.at(tables, (owner, *pairs.T), 1)

    def of(counts: np.ndarray) -> np.ndarray:
        by_chance = np.einsum("di,ij,dj->d", counts.sum(2), cost, counts.sum(1))
        return 1 - (counts * cost).sum((1, 2)) * counts.sum((1, 2)) / by_chance

    rng = np.random.default_rng(0)
    resampled = np.tensordot(rng.exponential(size=(_RESAMPLES, len(tables))), tables, 1)
    resampled += rng.gamma(_PRIOR_SLIDES / size**2, size=resampled.shape)
    (value,), (low, high) = of(tables.sum(0)[None]), np.nanquantile(of(resampled), [0.025, 0.975])
    return [round(float(each), 3) for each in (value, min(low, value), max(high, value))]
