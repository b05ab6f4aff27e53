"""Learning from lessons: a penalised logistic regression on tiles, added to the model's risks.

The model's kept examples are fitted too: once as they are, and once shifted by the mean difference
of this lab's tiles. Otherwise a lab with only benign lessons would teach that its stain is benign.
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

_PRIOR_SCALE = 8.0  # about how far a typical tile's log-odds may move
# The total weight in the loss of one grade's kept examples: as they are, and shifted towards this
# lab. For comparison, a lesson of n tiles weighs about √n.
_KEPT_WEIGHT, _SHIFTED_WEIGHT = 20.0, 60.0
_ANCHOR_PENALTY = 4.0  # on changing the logits of kept examples whose grade no lesson has
_IGNORED_EMPHASIS = 10.0  # multiplies the weight of an outline that the first fit did not learn
_FEW_TILES, _GUARDED_AXES = 250, 32
_ALL_ROWS, _FEWEST_ROWS, _MOST_ROWS = 2000, 4, 144  # tiles in a fit, and from each lesson
_LESION_SHARE = 0.05  # of a slide's tiles, the most suspicious, which are taken to have its grade
_HARM = 0.1  # warn if teaching loses more than this share of a grade's rightly graded examples
_LBFGS_OPTIONS = {"maxiter": 40, "ftol": 1e-4}
HeldBy = Literal["all", "some", "none"]


@dataclass(frozen=True, eq=False)
class Lesson:
    """A sample of the `size` tiles under one outline or slide grade, with risks before teaching.

    No tile is worse than `grade`. `held_by` says how many have that grade: "all", "some" unknown
    ones, or "none" for the rest of a slide whose lesion is outlined.
    """

    vectors: np.ndarray
    risks: np.ndarray
    shares: np.ndarray  # of each tile that is tissue
    size: int
    grade: int
    held_by: HeldBy
    drawn: bool = False
    emphasis: float = 1.0

    def is_ignored(self, correction: Correction) -> bool:
        """Whether this is an outline of one grade throughout that the correction has not learned.

        That is so if over half of its tissue still gets another grade, or over a fifth a worse one.
        """
        if not (self.drawn and self.held_by == "all"):
            return False
        given = correction(self.risks, self.vectors).argmin(axis=1)
        right, worse = np.average([given == self.grade, given > self.grade], 1, self.shares)
        return bool(right < 0.5 or worse > 0.2)


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Weighted tiles to fit. A tile's grade is its label if `exact`, and else an upper bound."""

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
        """Fit a linear correction of the model's tile risks to the lessons. It is repeatable."""
        # An untaught model suspects the wrong tiles. So it first learns what is certain, and then
        # looks again for each slide's lesion, and for the benign tiles that it still gets wrong.
        most = _rows_each(lessons)
        sure = [lesson for lesson in lessons if lesson.held_by == "all"]
        if self.blank:
            sure += [replace(each, held_by="all") for each in lessons if each.held_by == "some"]
        enough = {"all": _MOST_ROWS, "some": SUPPORT, "none": np.inf}
        first = None
        if sure and any(len(lesson.risks) > enough[lesson.held_by] for lesson in lessons):
            first = self._solve(training_rows(sure, None, most))
        # A few tiles of one grade cannot show its boundary with the others. So the correction is
        # kept off the principal axes of the kept examples, unless it then gets most tiles wrong.
        grades, tiles = {each.grade for each in lessons}, sum(each.size for each in lessons)
        guarded = self._main_axes if len(grades) == 1 and tiles < _FEW_TILES else None
        rows = training_rows(lessons, first, most)
        correction = self._solve(rows, guarded)
        right = correction(rows.risks, rows.vectors).argmin(axis=1) == rows.grades
        if guarded is not None and right[rows.exact].mean() < 0.5:
            correction = self._solve(rows)
        ignored = [lesson for lesson in lessons if lesson.is_ignored(correction)]
        if not (ignored and len(self.kept)):
            return correction
        # The kept examples outweighed an outline, so fit again with more weight on it.
        lessons = [replace(e, emphasis=_IGNORED_EMPHASIS) if e in ignored else e for e in lessons]
        return self._solve(training_rows(lessons, correction, most))

    def forgotten(self, correction: Correction) -> dict[int, tuple[int, int]]:
        """For each grade that a correction harms: its kept examples right (before, after)."""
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
        scale = _PRIOR_SCALE / np.sqrt(len(std)) / std

        def inputs(vectors: np.ndarray) -> np.ndarray:
            scaled = np.ones((len(vectors), len(std) + 1), np.float32)  # the last is for the bias
            np.multiply(vectors - mean, scale.astype(np.float32), out=scaled[:, :-1])
            return scaled

        rows, shifted = self._with_kept(taught, shown)
        absent = ~np.isin(self.kept.grades, shown)
        counts = np.bincount(self.kept.grades)[self.kept.grades[absent], None]
        anchors = inputs(shifted[absent]) * np.sqrt(_ANCHOR_PENALTY / counts).astype(np.float32)
        matrix = _regress(inputs(rows.vectors), rows, self.temperature, tied, anchors, guarded)
        weight = -self.temperature * scale[:, None] * matrix[:-1]
        return Correction(np.ones(1), weight, -self.temperature * matrix[-1] - mean @ weight)

    @cached_property
    def _main_axes(self) -> np.ndarray | None:
        """The first few principal axes of the kept examples, each padded with 0 for the bias."""
        count = min(_GUARDED_AXES, min(self.kept.vectors.shape) // 8)
        if not (count and self.moments):
            return None
        axes = principal_subspace(self.kept.vectors / self.moments[1], count)[1:]
        return np.pad(axes, [(0, 0), (0, 1)])

    def _with_kept(
        self, taught: TrainingRows, shown: np.ndarray
    ) -> tuple[TrainingRows, np.ndarray]:
        """Add the kept examples, as they are and shifted to this lab. Also returns the latter."""
        kept = self.kept
        if not len(kept):
            return taught, kept.vectors
        shift = np.zeros(kept.vectors.shape[1], np.float32)  # the lab's mean minus the examples'
        shared = taught.exact & np.isin(taught.grades, kept.grades)
        for grade in np.intersect1d(shown, kept.grades):
            weights = taught.weights * (shared & (taught.grades == grade))
            weights = (weights / taught.weights[shared].sum()).astype(np.float32)
            usual = kept.vectors[kept.grades == grade].mean(axis=0)
            shift += weights @ taught.vectors - weights.sum() * usual
        shifted = kept.vectors + shift
        labels = kept.grades, np.ones(len(kept), bool)
        weights = 1 / np.bincount(kept.grades)[kept.grades]
        theirs = TrainingRows(kept.vectors, self.kept_risks, *labels, _KEPT_WEIGHT * weights)
        ours = TrainingRows(shifted, self.risks_of(shifted), *labels, _SHIFTED_WEIGHT * weights)
        return TrainingRows.joined([taught, theirs, ours]), shifted


def by_suspicion(risks: np.ndarray, grade: int) -> np.ndarray:
    """Tile indices, those most like `grade` or worse first. For grade 0, the least benign first."""
    return np.argsort(-leads_or_worse(risks)[:, max(grade - 1, 0)], kind="stable")


def training_rows(
    lessons: Sequence[Lesson], so_far: Correction | None, most: int = _MOST_ROWS
) -> TrainingRows:
    """Up to `most` weighted tiles of each lesson: random ones, and the most suspicious `so_far`."""
    rows = TrainingRows.joined([part for each in lessons for part in _parts(each, so_far, most)])
    # Balance the grades halfway, so that a few patients' case mix does not become the prior.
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
    order = by_suspicion(so_far(lesson.risks, lesson.vectors) if so_far else lesson.risks, grade)
    if lesson.held_by == "all":
        hard = np.append(order[: most // 4], by_suspicion(lesson.risks, grade)[: most // 4])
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
    anchors: np.ndarray,
    guarded: np.ndarray | None,
) -> np.ndarray:
    """Fit by L2-penalised logistic regression a matrix W, so that `inputs` @ W corrects the logits.

    A second squared penalty keeps the logits of the inputs `anchors` from changing. W is orthogonal
    to the axes in `guarded`, and `tied` maps its free columns to all the grades.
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
        moves = anchors @ matrix @ centred
        slopes = errors.T.astype(np.float32) @ inputs + centred @ moves.T @ anchors
        penalty = flat @ flat + np.square(moves).sum()
        return penalty / 2 - rows.weights @ np.log(likelihood[:, 0]), flat + free(slopes.T).ravel()

    start = np.zeros(inputs.shape[1] * len(tied))
    with threadpool_limits(1, "blas"):  # numpy's and scipy's threads would wait on each other
        flat = minimize(loss, start, jac=True, method="L-BFGS-B", options=_LBFGS_OPTIONS).x
    return flat.reshape(-1, len(tied)) @ tied


def _tie_absent_grades(shown: np.ndarray, count: int, ordered: bool) -> np.ndarray:
    """A matrix (free grades, all grades) that makes a grade with no lesson follow its neighbours.

    Left free, it would only ever be pushed away, until no tile could get it.
    """
    grades = np.arange(count)
    if len(shown) == 1 or not ordered:  # the others have no neighbours, so they move as one
        return np.array([*(grades == grade for grade in shown), ~np.isin(grades, shown)], float)
    return np.array([np.interp(grades, shown, row) for row in np.eye(len(shown))])
