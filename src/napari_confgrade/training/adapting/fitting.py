"""Learning from lessons: a penalised logistic regression on tiles, added to the model's risks.

The model's kept examples take part, as they are and as they would look in this lab. Without them,
a lab that shows only benign slides would teach that its own stain is benign.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from napari_confgrade.confidence.familiarity import principal_subspace, standardisation
from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.models.correction import Correction
from napari_confgrade.models.kept import KeptExamples
from napari_confgrade.results.support import SUPPORT, leads_or_worse

_REACH = 8.0  # the prior's scale: about how far a typical tile's log-odds may move
# Of each grade's examples together, as they are and in the lab's look. A lesson weighs the root of
# its number of tiles.
_KEPT_WEIGHT, _MOVED_WEIGHT = 20.0, 60.0
_HOLD = 4.0  # the penalty on moving the examples of a grade that no lesson shows
_INSISTING = 10.0  # times its weight, for an outline that the first fit ignored
_FEW_TILES, _GUARDED_AXES = 250, 32
_ALL_ROWS, _FEWEST_ROWS, _MOST_ROWS = 2000, 4, 144  # tiles in a fit, and from each lesson
_LESION_SHARE = 0.05  # of a slide's tiles, the most suspicious, which are taken to have its grade
_HARM = 0.1  # the share of a grade's kept examples that lessons may cost
_RATE = {"maxiter": 40, "ftol": 1e-4}


@dataclass(frozen=True, eq=False)
class Lesson:
    """The tiles under one outline or slide grade: a sample out of `size`, with untaught risks.

    No tile is worse than `grade`. `held_by` says how many have that grade: "all", "some" unknown
    ones, or "none" for the rest of a slide whose lesion is outlined.
    """

    vectors: np.ndarray
    risks: np.ndarray
    shares: np.ndarray  # of each tile that is tissue
    size: int
    grade: int
    held_by: Literal["all", "some", "none"]
    drawn: bool = False
    emphasis: float = 1.0

    def is_ignored(self, correction: Correction) -> bool:
        """Whether a correction fails this outline: half is still wrong, or a fifth too severe."""
        if not (self.drawn and self.held_by == "all"):
            return False
        given = correction(self.risks, self.vectors).argmin(axis=1)
        right, worse = np.average([given == self.grade, given > self.grade], 1, self.shares)
        return bool(right < 0.5 or worse > 0.2)


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Tiles to fit. Each has its `grade` if it is `exact`, and otherwise none worse."""

    vectors: np.ndarray
    risks: np.ndarray
    grades: np.ndarray
    exact: np.ndarray
    weights: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["TrainingRows"]) -> "TrainingRows":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True, eq=False)
class CorrectionFitter:
    """Fits corrections for one model. `risks_of` gives its risks for vectors, each graded alone.

    `moments` are the mean and standard deviation of its training vectors, if it has them.
    """

    risks_of: Callable[[np.ndarray], np.ndarray]
    temperature: float
    moments: tuple[np.ndarray, np.ndarray] | None
    kept: KeptExamples
    kept_risks: np.ndarray
    blank: bool = False
    ordered: bool = True

    def fit(self, lessons: Sequence[Lesson]) -> Correction:
        """The correction that these lessons call for. The same lessons always give the same one."""
        # An untaught model suspects the wrong tiles. So it first learns what is certain, and then
        # looks again for each slide's lesion, and for the benign tiles that it still gets wrong.
        most = _rows_each(lessons)
        sure = [lesson for lesson in lessons if lesson.held_by == "all"]
        if self.blank:
            sure += [replace(each, held_by="all") for each in lessons if each.held_by == "some"]
        enough = {"all": _MOST_ROWS, "some": SUPPORT, "none": np.inf}
        first = None
        if sure and any(len(lesson.risks) > enough[lesson.held_by] for lesson in lessons):
            first = self._solve(rows_of(sure, None, most))
        # A few tiles of one grade cannot show where it ends. So they leave alone the main
        # directions in which the model's examples differ.
        grades, tiles = {each.grade for each in lessons}, sum(each.size for each in lessons)
        guarded = self._main_axes if len(grades) == 1 and tiles < _FEW_TILES else None
        rows = rows_of(lessons, first, most)
        correction = self._solve(rows, guarded)
        right = correction(rows.risks, rows.vectors).argmin(axis=1) == rows.grades
        if guarded is not None and right[rows.exact].mean() < 0.5:  # the lab's look lies in them
            correction = self._solve(rows)
        ignored = [lesson for lesson in lessons if lesson.is_ignored(correction)]
        if not (ignored and len(self.kept)):
            return correction
        # The kept examples outweighed the reader, who may well be right. Any harm is told of.
        lessons = [replace(e, emphasis=_INSISTING) if e in ignored else e for e in lessons]
        return self._solve(rows_of(lessons, correction, most))

    def forgotten(self, correction: Correction) -> dict[int, tuple[int, int]]:
        """The grades that a correction harms, each with its examples right before and after."""
        after = correction(self.kept_risks, self.kept.vectors)
        grades, harmed = self.kept.grades, {}
        for grade in np.unique(grades).tolist():
            own = grades == grade
            old, new = (
                int((r[own].argmin(axis=1) == grade).sum()) for r in (self.kept_risks, after)
            )
            if old - new > max(_HARM * old, 1):
                harmed[grade] = old, new
        return harmed

    def _solve(self, taught: TrainingRows, guarded: np.ndarray | None = None) -> Correction:
        count = taught.risks.shape[1]
        shown = np.unique(taught.grades[taught.exact])
        tied = np.eye(count) if self.blank else _tie_absent_grades(shown, count, self.ordered)
        mean, std = self.moments or standardisation(taught.vectors)
        scale = _REACH / np.sqrt(len(std)) / std

        def inputs(vectors: np.ndarray) -> np.ndarray:
            scaled = np.ones((len(vectors), len(std) + 1), np.float32)  # the last is for the bias
            np.multiply(vectors - mean, scale.astype(np.float32), out=scaled[:, :-1])
            return scaled

        rows, held = self._with_kept(taught, shown)
        absent = ~np.isin(self.kept.grades, shown)
        each = np.sqrt(_HOLD / np.bincount(self.kept.grades)[self.kept.grades[absent], None])
        still = inputs(held[absent]) * each.astype(np.float32)
        matrix = _regress(inputs(rows.vectors), rows, self.temperature, tied, still, guarded)
        weight = -self.temperature * scale[:, None] * matrix[:-1]
        return Correction(np.ones(1), weight, -self.temperature * matrix[-1] - mean @ weight)

    @cached_property
    def _main_axes(self) -> np.ndarray | None:
        """The kept examples' principal axes, with a zero for the bias. Most directions are left."""
        count = min(_GUARDED_AXES, min(self.kept.vectors.shape) // 8)
        if not (count and self.moments):
            return None
        axes = principal_subspace(self.kept.vectors / self.moments[1], count)[1:]
        return np.pad(axes, [(0, 0), (0, 1)])

    def _with_kept(
        self, taught: TrainingRows, shown: np.ndarray
    ) -> tuple[TrainingRows, np.ndarray]:
        """The rows with the kept examples added, and those examples' vectors in the lab's look."""
        kept = self.kept
        if not len(kept):
            return taught, kept.vectors
        look = np.zeros(kept.vectors.shape[1], np.float32)
        shared = taught.exact & np.isin(taught.grades, kept.grades)
        for grade in np.intersect1d(shown, kept.grades):
            weights = taught.weights * (shared & (taught.grades == grade))
            weights = (weights / taught.weights[shared].sum()).astype(np.float32)
            usual = kept.vectors[kept.grades == grade].mean(axis=0)
            look += weights @ taught.vectors - weights.sum() * usual
        moved = kept.vectors + look
        labels = kept.grades, np.ones(len(kept), bool)
        weights = 1 / np.bincount(kept.grades)[kept.grades]
        theirs = TrainingRows(kept.vectors, self.kept_risks, *labels, _KEPT_WEIGHT * weights)
        ours = TrainingRows(moved, self.risks_of(moved), *labels, _MOVED_WEIGHT * weights)
        return TrainingRows.joined([taught, theirs, ours]), moved


def suspicion(risks: np.ndarray, grade: int) -> np.ndarray:
    """The tiles' indices, first those that look most like this grade or worse, and not benign."""
    return np.argsort(-leads_or_worse(risks)[:, max(grade - 1, 0)], kind="stable")


def rows_of(
    lessons: Sequence[Lesson], so_far: Correction | None, most: int = _MOST_ROWS
) -> TrainingRows:
    """Up to `most` tiles of each lesson, chosen by their risks under the correction `so_far`."""
    rows = TrainingRows.joined(
        [part for lesson in lessons for part in _parts(lesson, so_far, most)]
    )
    # Halfway to equal grades, so that a few patients' mix does not become the model's prior.
    grades, weights = rows.grades[rows.exact], rows.weights[rows.exact]
    balanced = weights / np.sqrt(np.bincount(grades, weights)[grades])
    rows.weights[rows.exact] = balanced * weights.sum() / balanced.sum()
    return rows


def _rows_each(lessons: Sequence[Lesson]) -> int:
    """The most rows that a lesson may have. What small lessons leave goes to the large ones."""
    sizes = np.array([len(lesson.risks) for lesson in lessons])
    allowed = range(_MOST_ROWS, _FEWEST_ROWS, -1)
    return next((most for most in allowed if sizes.clip(0, most).sum() <= _ALL_ROWS), _FEWEST_ROWS)


def _parts(lesson: Lesson, so_far: Correction | None, most: int) -> list[TrainingRows]:
    def part(tiles: np.ndarray, *, exact: bool) -> TrainingRows:
        shares, count = lesson.shares[tiles].astype(float), len(tiles)
        weight = lesson.emphasis * np.sqrt(lesson.size) * (1 if exact else 0.5)
        labels = np.full(count, lesson.grade), np.full(count, exact)
        weights = weight * shares / shares.sum()
        return TrainingRows(lesson.vectors[tiles], lesson.risks[tiles], *labels, weights)

    grade, tiles = lesson.grade, np.arange(len(lesson.risks))  # in random order already
    if lesson.held_by == "all" and (grade or len(tiles) <= most):
        return [part(tiles[:most], exact=True)]
    order = suspicion(so_far(lesson.risks, lesson.vectors) if so_far else lesson.risks, grade)
    if lesson.held_by == "all":
        hard = np.append(order[: most // 4], suspicion(lesson.risks, grade)[: most // 4])
        return [part(np.union1d(hard, tiles[: most // 2]), exact=True)]
    lesion = order[:0]
    if lesson.held_by == "some":
        lesion = order[: max(min(int(_LESION_SHARE * lesson.size), most // 2), SUPPORT)]
    rest = np.setdiff1d(tiles, lesion)[: most // 2]
    parts = [part(lesion, exact=True)] if len(lesion) else []
    return [*parts, part(rest, exact=False)] if len(rest) else parts


def _regress(
    inputs: np.ndarray,
    rows: TrainingRows,
    temperature: float,
    tied: np.ndarray,
    still: np.ndarray,
    guarded: np.ndarray | None,
) -> np.ndarray:
    """The matrix (inputs, grades) to add to the logits, under a standard normal prior.

    It also pays the square of whatever it adds for the inputs in `still`. It has no part along the
    orthonormal axes in `guarded`.
    """
    logits, scale = -rows.risks / temperature, np.arange(tied.shape[1])
    allowed = np.where(
        rows.exact[:, None], scale == rows.grades[:, None], scale <= rows.grades[:, None]
    )
    tied = tied.astype(np.float32)
    centred = tied - tied.mean(axis=1, keepdims=True)

    def free(matrix: np.ndarray) -> np.ndarray:
        return matrix if guarded is None else matrix - guarded.T @ (guarded @ matrix)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = flat.reshape(-1, len(tied)).astype(np.float32)
        p = probabilities(-logits - (inputs @ matrix @ tied).astype(float)).clip(1e-300)
        likelihood = (p * allowed).sum(axis=1, keepdims=True)
        errors = (rows.weights[:, None] * (p - p * allowed / likelihood)) @ tied.T
        moves = still @ matrix @ centred
        slopes = errors.T.astype(np.float32) @ inputs + centred @ moves.T @ still
        penalty = flat @ flat + np.square(moves).sum()
        return penalty / 2 - rows.weights @ np.log(likelihood[:, 0]), flat + free(slopes.T).ravel()

    start = np.zeros(inputs.shape[1] * len(tied))
    with threadpool_limits(1, "blas"):  # numpy's and scipy's threads would wait on each other
        flat = minimize(loss, start, jac=True, method="L-BFGS-B", options=_RATE).x
    return flat.reshape(-1, len(tied)) @ tied


def _tie_absent_grades(shown: np.ndarray, count: int, ordered: bool) -> np.ndarray:
    """A matrix (free grades, all grades) that makes a grade with no lesson follow its neighbours.

    Left free, it would only ever be pushed away, until no tile could get it.
    """
    grades = np.arange(count)
    if len(shown) == 1 or not ordered:  # the others have no neighbours, so they move as one
        return np.array([*(grades == grade for grade in shown), ~np.isin(grades, shown)], float)
    return np.array([np.interp(grades, shown, row) for row in np.eye(len(shown))])
