"""Predictions that are one number for each slide: a grade with decimals, or one probability."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit

from napari_confgrade.cohorts.scores import MIN_PROBABILITY, SCORE_WORDS, Kind, read_score
from napari_confgrade.cohorts.spelling import bare_key, grades_named, is_healthy, scale_of_labels
from napari_confgrade.confidence.scale import DEFAULT_SCALE, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import Table, fold, number
from napari_confgrade.wording import quoted

_CALLED = re.compile(rf"(?<![a-z])(?!conf|cost)({SCORE_WORDS}|regression|yhat)(?![a-z])")
_SHARPNESS = 4  # halfway between two cuts, a grade is then 55 times as likely as its neighbour
_OFF_BY_ONE, _OFF_THE_SCALE = 0.6, 1.5
_INVERTED, _FEWEST = 0.25, 10  # a share of right grades, and of how many slides
_NO_GRADES = re.compile(r"(fold|seed|run|model|member|epoch)[\W_]*\d+")


@dataclass(frozen=True)
class Single:
    column: int
    scale: Scale


def find_single(table: Table, taken: Collection[int | None]) -> int | None:
    """The one column with fractions that is headed as a score. Two raise ConfgradeError."""

    def has_fractions(column: int) -> bool:
        return bool((np.array([read_score(c) for c in table.cells(column)[:1000]]) % 1 > 0).any())

    called = (c for c in table.besides(taken) if _CALLED.search(fold(table.header[c])))
    found = list(filter(has_fractions, called))
    if len(found) > 1:
        raise ConfgradeError(
            f"{table.name} has scores in {table.headings(found)}. If each is a prediction of its "
            "own, name one with --scores. If each is one grade's, name them all, mildest first, "
            "and give --scale.",
            code="several_scores",
        )
    return found[0] if found else None


def scale_of_single(table: Table, truth: int | None, scale: Scale | None) -> Scale:
    """The given scale, or else that of the true grades. Raises ConfgradeError if they hide it."""
    if scale:
        return scale
    cells = [] if truth is None else table.cells(truth)
    own, notes = scale_of_labels(cells, DEFAULT_SCALE, table.name)
    if not notes and len(set(grades_named(cells, own).values())) < len(own):
        raise ConfgradeError(
            f"{table.name} has one score for each slide: give the --scale that it is on, mildest "
            "first, or name a column for each grade with --scores.",
            code="unknown_scale",
        )
    table.notes += notes
    return own


def single_risks(table: Table, single: Single, kind: Kind | None, truth: np.ndarray) -> np.ndarray:
    """Risks (rows, grades), with a note on how the number was read. Raises ConfgradeError."""
    values = np.array([read_score(cell) for cell in table.cells(single.column)])
    missing = ((row, single.column) for row in np.flatnonzero(np.isnan(values)).tolist())
    table.refuse(
        missing, "bad_scores", "scores that are no numbers", "correct or delete those rows"
    )
    is_share = values.min() >= 0 and values.max() <= 1 + 1e-6

    def doubt(question: str) -> ConfgradeError:
        said = f"{table.headings([single.column])} in {table.name} {question}."
        return ConfgradeError(said, code="unknown_kind")

    if kind == "grade" or (len(single.scale) > 2 and not kind and not is_share):
        return _of_number(table, single, values, truth)
    if len(single.scale) > 2:
        raise doubt(
            "may be one probability, which fits only two grades: give a --scale of two, or "
            "--kind grade if the number is a grade"
        )
    if kind == "logits":
        return _of_probability(table, single, expit(values))
    if kind == "probabilities" and 0 <= values.min() <= values.max() <= 100:
        return _of_probability(table, single, values if is_share else values / 100)
    if kind or not is_share or "logit" in fold(table.header[single.column]):
        raise doubt(
            "may be no probability: give --kind logits, grade, or probabilities for percent"
        )
    if values.min() >= 0.5:
        raise doubt(
            "is never below 0.5, so it may be the confidence in whichever grade was predicted: "
            "name a column for each grade with --scores, or give --kind probabilities"
        )
    risks = _of_probability(table, single, values)
    if len(truth) >= _FEWEST and (risks.argmin(axis=1) == truth).mean() < _INVERTED:
        raise doubt(
            "is nearly always wrong, so it may be the other grade's probability: head it prob_ and "
            "its grade, or give --kind probabilities"
        )
    return risks


def _grade_in(heading: str, scale: Scale) -> int:
    """The one of two grades that a heading names, or else the worse."""
    words = re.findall(r"[^\W_]+\+?", _NO_GRADES.sub("", fold(heading[:200])))[:12]
    phrases = [" ".join(words[a:b]) for a, b in combinations(range(len(words) + 1), 2)]
    named = grades_named(phrases, scale)
    if not named:
        return int(
            not any(word in ("0", "neg", "non", "not") or is_healthy(word) for word in words)
        )
    phrase = max(sorted(named), key=len)
    denied = any(f"{word} {phrase}" in phrases for word in ("no", "non", "not"))
    return named[phrase] ^ denied


def _of_probability(table: Table, single: Single, values: np.ndarray) -> np.ndarray:
    grade = _grade_in(table.header[single.column], single.scale)
    name, column = quoted(single.scale.grades[grade]), table.headings([single.column])
    table.note(
        f"Took {column} in {table.name} as the probability of {name}, with the cut at 0.5.",
        "one_probability",
    )
    worse = values if grade else 1 - values
    return -np.log(np.column_stack([1 - worse, worse]).clip(MIN_PROBABILITY))


def _of_number(table: Table, single: Single, values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    grades, column = single.scale.grades, table.headings([single.column])
    numerals = np.array([number(bare_key(grade)) for grade in grades], float)
    positions = np.arange(len(grades))
    if (np.diff(numerals) > 0).all():
        own, from_zero = abs(values.mean() - [numerals[truth].mean(), truth.mean()])
        doubtful = number(grades[-1]) is None and from_zero < own
    else:
        numerals, doubtful = positions, values.mean() - truth.mean() > _OFF_BY_ONE
    if np.median(abs(values - values.clip(numerals[0], numerals[-1]))) > _OFF_THE_SCALE:
        raise ConfgradeError(
            f"Most of {column} in {table.name} is far off the scale: name the grades with "
            "--scores.",
            code="bad_scores",
        )
    if doubtful:
        raise ConfgradeError(
            f"{column} in {table.name} may count the grades from 1 or from 0: write the true "
            "grades as the numbers that the model predicts, and give those as the --scale.",
            code="unnamed_numbers",
        )
    # Past either end it goes on at one step to the unit: further from the last cut is surer.
    inside = values.clip(numerals[0], numerals[-1])
    place = np.interp(inside, numerals, positions) + (values - inside).clip(-3, 3)
    table.note(
        f"Took {column} in {table.name} as one number for each slide, from {numerals[0]:g} for "
        f"{quoted(grades[0])} to {numerals[-1]:g} for {quoted(grades[-1])}, and gave each slide "
        "the nearest grade. Confidence comes from the distance to the nearest cut between grades. "
        "The model gave no probabilities, so those here, and their calibration, are nominal.",
        "one_number",
    )
    return _SHARPNESS * (place[:, None] - positions) ** 2
