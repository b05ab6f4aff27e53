"""Predictions that are one number for each slide: a grade with decimals, or one probability."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit

from napari_confgrade.cohorts.order import is_clear, scale_of_labels
from napari_confgrade.cohorts.scores import MIN_PROBABILITY, SCORE_WORDS, Kind, read_score
from napari_confgrade.cohorts.spelling import bare_key, grades_named
from napari_confgrade.confidence.scale import DEFAULT_SCALE, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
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
        raise ConfgradeError.of(
            "several_scores",
            "{table} has scores in {columns}. If each is a prediction of its own, name one with "
            "{scores}. If each is one grade's, name them all, mildest first, and give {scale}.",
            table=table.name,
            columns=table.headings(found),
        )
    return found[0] if found else None


def scale_of_single(table: Table, truth: int | None, scale: Scale | None) -> Scale:
    """The given scale, or else that of the true grades. Raises ConfgradeError if they hide it."""
    if scale:
        return scale
    cells = [] if truth is None else table.cells(truth)
    own, notes = scale_of_labels(cells, DEFAULT_SCALE, table.name)
    if not notes and len(set(grades_named(cells, own).values())) < len(own):
        template = (
            "{table} has one score for each slide: give the {scale} that it is on, mildest first, "
            "or name a column for each grade with {scores}."
        )
        raise ConfgradeError.of("unknown_scale", template, table=table.name)
    table.notes += notes
    return own


def single_risks(table: Table, single: Single, kind: Kind | None, truth: np.ndarray) -> np.ndarray:
    """Risks (rows, grades), with a note on how the number was read. Raises ConfgradeError."""
    values = np.array([read_score(cell) for cell in table.cells(single.column)])
    missing = ((row, single.column) for row in np.flatnonzero(np.isnan(values)).tolist())
    table.refuse(
        missing, "bad_scores", "scores that are no numbers", "correct or delete those rows"
    )
    said = {"table": table.name, "column": table.headings([single.column])}
    bounded, yes_or_no = values.min() >= 0 and values.max() <= 1 + 1e-6, len(single.scale) == 2
    named_logit = "logit" in fold(table.header[single.column])
    if yes_or_no and not kind and bounded and values.min() >= 0.5:
        template = (
            "{column} in {table} is never below 0.5, so it may be the confidence in whichever "
            "grade was predicted: name a column for each grade with {scores}, or give {kind} "
            "probabilities."
        )
        raise ConfgradeError.of("unknown_kind", template, **said)
    if yes_or_no and kind == "logits":
        return _of_probability(table, single, expit(values))
    if (
        yes_or_no
        and kind == "probabilities"
        and not bounded
        and 0 <= min(values) < max(values) <= 100
    ):
        return _of_probability(table, single, values / 100)
    if yes_or_no and bounded and (kind == "probabilities" or not (kind or named_logit)):
        risks = _of_probability(table, single, values)
        if (
            not kind
            and len(truth) >= _FEWEST
            and (risks.argmin(axis=1) == truth).mean() < _INVERTED
        ):
            template = (
                "{column} in {table} is nearly always wrong, so it may be the other grade's "
                "probability: head it prob_ and its grade, or give {kind} probabilities."
            )
            raise ConfgradeError.of("unknown_kind", template, **said)
        return risks
    if kind == "grade" or not (kind or bounded or yes_or_no):
        return _of_number(table, single, values, truth)
    if yes_or_no:
        template = (
            "{column} in {table} is not between 0 and 1: give {kind} logits, grade, or "
            "probabilities if it is in percent."
        )
    else:
        template = (
            "{column} in {table} may be one probability, which fits only two grades: give a "
            "{scale} of two, or {kind} grade if the number is a grade."
        )
    raise ConfgradeError.of("unknown_kind", template, **said)


def _grade_in(heading: str, scale: Scale) -> int:
    """The one of two grades that a heading names, or else the worse."""
    words = re.findall(r"[^\W_]+\+?", _NO_GRADES.sub("", fold(heading[:200])))[:12]
    phrases = [" ".join(words[a:b]) for a, b in combinations(range(len(words) + 1), 2)]
    named = grades_named(phrases, scale)
    if not named:
        return int(not any(word in ("0", "neg", "non", "not") or is_clear(word) for word in words))
    phrase = max(sorted(named), key=len)
    denied = any(f"{word} {phrase}" in phrases for word in ("no", "non", "not"))
    return named[phrase] ^ denied


def _of_probability(table: Table, single: Single, values: np.ndarray) -> np.ndarray:
    grade = _grade_in(table.header[single.column], single.scale)
    template = "Took {column} in {table} as the probability of {grade}, with the cut at 0.5."
    name, column = quoted(single.scale.grades[grade]), table.headings([single.column])
    table.notes.append(
        Message("one_probability", template, column=column, table=table.name, grade=name)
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
        template = (
            "Most of {column} in {table} is far off the scale: name the grades with {scores}."
        )
        raise ConfgradeError.of("bad_scores", template, column=column, table=table.name)
    if doubtful:
        raise ConfgradeError.of(
            "unnamed_numbers",
            "{column} in {table} may count the grades from 1 or from 0: write the true "
            "grades as the numbers that the model predicts, and give those as the {scale}.",
            column=column,
            table=table.name,
        )
    # Past either end it goes on at one step to the unit: further from the last cut is surer.
    inside = values.clip(numerals[0], numerals[-1])
    place = np.interp(inside, numerals, positions) + (values - inside).clip(-3, 3)
    template = (
        "Took {column} in {table} as one number for each slide, from {low:g} for {first} to "
        "{high:g} for {last}, and gave each slide the nearest grade. Confidence comes from the "
        "distance to the nearest cut between grades. The model gave no probabilities, so those "
        "here, and their calibration, are nominal."
    )
    ends = {
        "low": numerals[0],
        "high": numerals[-1],
        "first": quoted(grades[0]),
        "last": quoted(grades[-1]),
    }
    table.notes.append(Message("one_number", template, column=column, table=table.name, **ends))
    return _SHARPNESS * (place[:, None] - positions) ** 2
