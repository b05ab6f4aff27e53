"""Finding a prediction table's columns of scores and their scale, and turning them into risks."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.special import expit

from napari_confgrade.cohorts.columns import is_ours
from napari_confgrade.cohorts.spelling import (
    ColumnLabels,
    bare_key,
    column_groups,
    grade_key,
    grades_named,
    in_scale_order,
    is_healthy,
    note_positions,
    numbered,
    plain_order,
    scale_note,
    scale_of_labels,
)
from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, PRESETS, Scale, load_scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import Table, fold, is_missing, number
from napari_confgrade.wording import listed, quoted

Kind = Literal["probabilities", "logits", "risks", "grade"]

MIN_PROBABILITY = 1e-12
MAX_SCORE = 1e9
# The words in a heading that mark a column as scores, by the kind of score that they imply.
_WORDS = {
    "logits": r"logits?|log[ _]?p(rob[a-z]*)?",
    "risks": r"risks?|costs?",
    "probabilities": r"p|pr|prob[a-z]*|softmax",
    "any": r"scores?|pred[a-z]*|out(puts?)?|conf(idence)?|regression|yhat",
}
_SHARPNESS = 4  # halfway between two cuts, a grade is then 55 times as likely as its neighbour


@dataclass(frozen=True)
class Scores:
    """The score columns: one for each grade, in the scale's order, or one for all grades."""

    scale: Scale
    stem: str  # what their headings share, such as "p"
    labels: ColumnLabels

    @property
    def counted(self) -> Collection[str]:
        """The columns' labels if they run 0, 1, 2… or 1, 2, 3…, as in X0 to X3; otherwise ()."""
        counts = [[str(first + i) for i in range(len(self.scale))] for first in (0, 1)]
        return self.labels.values() if list(self.labels.values()) in counts else ()


def find_scores(
    table: Table,
    given: Sequence[str],
    scale: Scale | None,
    kind: Kind | None,
    truth: int | None,
    free: Sequence[int],
) -> Scores:
    """The score columns: those `given`, else the only ones among the `free` that can be scores.

    With no `scale`, their headings give it. Raises ConfgradeError, naming the option that settles
    it, if the columns or the scale are in doubt.
    """
    named = table.all_named(given, "scores")
    truths = [] if truth is None else table.cells(truth)
    if len(named) == 1:
        return _single(table, named[0], scale, truths)
    if not given and (own := _our_scores(table, scale, kind)):
        return own
    found = (
        _given_scores(table, named, scale) if given else _search(table, free, scale, kind, truths)
    )
    if found is None:
        return _single(table, _find_single(table, free, scale), scale, truths)
    if not given and kind is None and _rise_together(_values(table, found.labels)):
        raise _several(table, found.labels, "that rise and fall together")
    if scale is None:
        # Other tools sort columns by the alphabet, so their order is not that of severity.
        is_listed = bool(given) and "*" not in "".join(given)
        if not is_listed and not plain_order(found.scale.grades):
            raise ConfgradeError(
                f"The columns of {table.name} do not show the order of "
                f"{listed(map(quoted, found.scale.grades), most=MAX_GRADES)}: give it, mildest "
                "first, in the form --scale mild,moderate,severe.",
                code="unknown_order",
            )
        table.notes.append(scale_note(found.scale, f"the columns of {table.name}"))
    note_positions(table, found.labels, found.scale)
    return found


def truths_named_in_scores(table: Table) -> list[int]:
    """Truth columns, found by score headings that extend theirs: STAMP's X beside X_a and X_b."""
    columns = {fold(name): column for column, name in enumerate(table.header)}
    head = replace(table, rows=table.rows[:100])
    return [
        columns[stem]
        for stem, labels in column_groups(table, range(len(table.header)))
        if stem in columns
        # A risk group, or the HER2 score, may be a truth.
        and _kind_in(re.sub(r"[\W_]scores?$", "", stem)) in (None, "risks")
        and {*map(grade_key, head.cells(columns[stem]))} & {*map(grade_key, labels.values())}
        and _has_fractions(_values(head, labels))
    ]


def read_risks(table: Table, scores: Scores, kind: Kind | None, truth: np.ndarray) -> np.ndarray:
    """The scores as risks, (rows, grades), with a note on whatever was assumed.

    `truth` serves only to notice a misread column. Raises ConfgradeError for a score that is
    missing or impossible, or if the kind of score is in doubt.
    """
    columns = list(scores.labels)
    values, where = _values(table, columns), f"{table.headings(columns)} in {table.name}"

    def refuse(wrong: np.ndarray, cause: str, remedy: str = "correct or delete those rows") -> None:
        cells = ((row, columns[column]) for row, column in np.argwhere(wrong))
        table.refuse(cells, "bad_scores", cause, remedy)

    refuse(np.isnan(values), "scores that are missing, NaN or no finite number")
    outside = (values < 0) | (values > 1 + 1e-6)  # float32 leaves probabilities a hair above 1
    if len(columns) == 1:
        if kind == "grade" or (len(scores.scale) > 2 and not kind and outside.any()):
            if not scores.scale.ordered:
                problem = f"{where} cannot rank classes with no order: give --scores one for each."
                raise ConfgradeError(problem, code="needs_order")
            return _risks_of_grade(table, scores, values[:, 0], truth)
        return _risks_of_probability(table, scores, values[:, 0], kind, truth)
    if kind == "grade":
        raise ConfgradeError("--kind grade is for one column: give --scores one.", code="bad_kind")
    if kind in ("logits", "risks"):
        return -values if kind == "logits" else values
    if kind is None:
        remedy = "say what they are with --kind probabilities, logits or risks"
        refuse(outside, "scores outside 0 to 1", remedy)
        if _kind_in(scores.stem) in ("logits", "risks"):
            raise ConfgradeError(
                f"{where} may not be probabilities: {remedy}.", code="unknown_kind"
            )
    refuse(values < 0, "negative probabilities", "correct them, or give --kind logits or risks")
    sums = values.sum(axis=1, keepdims=True)
    refuse(sums == 0, "rows whose probabilities are all zero")
    uneven = not np.allclose(sums, 1, atol=0.01)
    if kind is None or uneven:
        spread = f" (the sums run from {sums.min():.3g} to {sums.max():.3g})" if uneven else ""
        note = f"Took {where} as probabilities, divided by their sum{spread}."
        table.note(note, "probabilities_assumed")
    return -np.log(np.maximum(values / sums, MIN_PROBABILITY))


def _values(table: Table, columns: Iterable[int]) -> np.ndarray:
    """The cells as numbers, (rows, columns), with NaN for any that cannot be a score."""

    def score(cell: str) -> float:
        value = number(cell.removesuffix("%"))
        if value is None or abs(value) > MAX_SCORE:
            return np.nan
        return value / 100 if cell.endswith("%") else value

    return np.array([list(map(score, table.cells(column))) for column in columns]).T


def _has_fractions(values: np.ndarray) -> bool:
    """Whether any value is not whole, which tells scores from grades and one-hot labels."""
    return bool((values % 1 > 0).any())


def _kind_in(heading: str) -> str | None:
    """The kind of score that a heading implies, "any", or None if it has no word for a score."""
    patterns = {kind: rf"(?<![a-z])({words})(?![a-z])" for kind, words in _WORDS.items()}
    return next((kind for kind in patterns if re.search(patterns[kind], fold(heading))), None)


def _rise_together(values: np.ndarray) -> bool:
    """Whether all columns correlate positively, which suggests models, not grades."""
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < 3 or not values.std(axis=0).all():
        return False
    return bool(np.corrcoef(values.T).min() > (0 if values.shape[1] == 2 else 0.5))


def _several(table: Table, columns: Iterable[int], which: str) -> ConfgradeError:
    return ConfgradeError(
        f"{table.name} has several sets or columns of scores {which} ({table.headings(columns)}): "
        "give --scores one column, or one for each grade of the --scale, mildest first.",
        code="several_scores",
    )


def _our_scores(table: Table, scale: Scale | None, kind: Kind | None) -> Scores | None:
    """The p_<grade> or risk_<grade> columns if this is one of our result files, else None."""
    stem = "risk" if kind == "risks" else "p"
    columns = {
        name.removeprefix(f"{stem}_"): column
        for column, name in enumerate(table.header)
        if name.startswith(f"{stem}_")
    }
    if not is_ours(table) or len(columns) < 2 or (scale and {*scale.grades} != {*columns}):
        return None
    scale = scale or load_scale(tuple(columns))
    return Scores(scale, stem, {columns[grade]: grade for grade in scale.grades})


def _given_scores(table: Table, columns: Sequence[int], scale: Scale | None) -> Scores:
    """The columns that the user listed: in the order listed, unless their headings name grades."""
    if len(columns) > MAX_GRADES or (scale and len(scale) != len(columns)):
        raise ConfgradeError(
            f"--scores names {len(columns)} columns: give one for each grade of the --scale, "
            "mildest first.",
            code="score_count",
        )
    groups = [group for group in column_groups(table, columns) if len(group[1]) == len(columns)]
    groups.sort(key=lambda group: -len(group[0]))  # the longest stem leaves the barest labels
    for stem, labels in groups:
        own = scale or _scale_of(labels)
        ordered = in_scale_order(labels, own, by_position=False) if own else {}
        if own and ordered:
            return Scores(own, stem, ordered)
    if scale is None:
        problem = f"{table.headings(columns)} in {table.name} do not name grades: give --scale."
        raise ConfgradeError(problem, code="unknown_scale")
    return Scores(scale, *groups[0])


def _search(
    table: Table, free: Sequence[int], scale: Scale | None, kind: Kind | None, truths: list[str]
) -> Scores | None:
    """The best columns with a score per grade, or None. Raises ConfgradeError in a tie."""
    head, true_grades = replace(table, rows=table.rows[:100]), set(truths[:1000])
    numeric = [
        column
        for column in free
        if not np.isnan(_values(head, [column])).all() or all(map(is_missing, head.cells(column)))
    ]
    ranked = []
    for stem, labels in column_groups(table, numeric):
        marked_as = _kind_in(stem)
        # A stem may have columns that are no grade's, such as p_max beside p_benign.
        scales = [*PRESETS.values(), _scale_of(numbered(labels))]
        if marked_as or (stem and true_grades & {*labels.values()}):
            scales.append(_scale_of(labels))
        for own in [scale] if scale else filter(None, scales):
            ordered = in_scale_order(labels, own, by_position=scale is not None)
            values = _values(head, ordered)
            if ordered and (marked_as or _has_fractions(values)):
                rank = (
                    len(grades_named(true_grades, own)),
                    marked_as == (kind or "probabilities"),
                    marked_as is not None,
                    np.isclose(values.sum(axis=1), 1, atol=1e-3).mean() > 0.5,
                )
                ranked.append((rank, Scores(own, stem, ordered)))
    top = max((rank for rank, _ in ranked), default=None)
    best = [scores for rank, scores in ranked if rank == top]
    if len({tuple(scores.labels) for scores in best}) > 1:
        raise _several(table, sorted({c for scores in best for c in scores.labels}), "that fit")
    return best[0] if best else None


def _scale_of(labels: ColumnLabels) -> Scale | None:
    """The preset that these column labels name, else a scale made of them, else None."""
    names = list(labels.values())
    for preset in PRESETS.values():
        if len(set(grades_named(names, preset).values())) == len(names) == len(preset):
            return preset
    try:
        return load_scale(plain_order(names) or names)
    except ConfgradeError:
        return None


def _find_single(table: Table, free: Sequence[int], scale: Scale | None) -> int:
    """The one column with fractions that is headed as a score. Raises ConfgradeError otherwise."""
    found = [
        column
        for column in free
        # A confidence or a cost says nothing of which grade was predicted.
        if _kind_in(re.sub("conf|cost", "#", fold(table.header[column])))
        and _has_fractions(_values(table, [column]))
    ]
    if len(found) > 1:
        raise _several(table, found, "that could be the prediction")
    if not found:
        grades = f"each of {listed(scale.grades, most=MAX_GRADES)}" if scale else "each grade"
        raise ConfgradeError(
            f"{table.name} has no column of scores headed for {grades}: name them, mildest first, "
            f"with --scores, and their grades with --scale; the columns are {table.headings()}.",
            code="no_scores",
        )
    return found[0]


def _single(table: Table, column: int, scale: Scale | None, truths: list[str]) -> Scores:
    """Scores for one column, on the given scale or else one inferred from the true grades."""
    if scale is None:
        scale, notes = scale_of_labels(truths, DEFAULT_SCALE, table.name)
        if not notes and len(set(grades_named(truths, scale).values())) < len(scale):
            raise ConfgradeError(
                f"{table.name} has one score for each slide: give the --scale that it is on, "
                "mildest first, or name a column for each grade with --scores.",
                code="unknown_scale",
            )
        table.notes += notes
    return Scores(scale, table.header[column], {column: ""})


def _risks_of_probability(
    table: Table, scores: Scores, values: np.ndarray, kind: Kind | None, truth: np.ndarray
) -> np.ndarray:
    """Risks from one column that holds the probability, or logit, of one of two grades."""
    where = f"{table.headings(scores.labels)} in {table.name}"

    def ask(doubt: str, remedy: str) -> ConfgradeError:
        return ConfgradeError(f"{where} {doubt}: {remedy}.", code="unknown_kind")

    if len(scores.scale) > 2:
        remedy = "give a --scale of two, or --kind grade if the number is a grade"
        raise ask("may be one probability, which fits only two grades", remedy)
    if kind == "logits":
        values = expit(values)
    elif kind == "probabilities" and values.max() > 1 + 1e-6:
        values = values / 100
    is_logit = kind is None and "logit" in fold(scores.stem)
    if kind == "risks" or is_logit or values.min() < 0 or values.max() > 1 + 1e-6:
        remedy = "give --kind logits, grade, or probabilities for percent"
        raise ask("may not be a probability", remedy)
    if kind is None and values.min() >= 0.5:
        raise ask(
            "is never below 0.5, so it may be the confidence in whichever grade was predicted",
            "name a column for each grade with --scores, or give --kind probabilities",
        )
    grade = _grade_in(scores.stem, scores.scale)
    worse = values if grade else 1 - values
    if kind is None and len(truth) >= 10 and ((worse > 0.5) == truth).mean() < 0.25:
        remedy = "head it prob_ and its grade, or give --kind probabilities"
        raise ask("is nearly always wrong, so it may be the other grade's probability", remedy)
    name = quoted(scores.scale.grades[grade])
    note = f"Took {where} as the probability of {name}, with the cut at 0.5."
    table.note(note, "one_probability")
    return -np.log(np.column_stack([1 - worse, worse]).clip(MIN_PROBABILITY))


def _grade_in(heading: str, scale: Scale) -> int:
    """Which of two grades a heading is for: 0 for prob_benign or prob_non_tumor, by default 1."""
    heading = re.sub(r"(fold|seed|run|model|member|epoch)[\W_]*\d+", "", fold(heading[:200]))
    words = re.findall(r"[^\W_]+\+?", heading)[:12]
    phrases = [" ".join(words[a:b]) for a, b in combinations(range(len(words) + 1), 2)]
    named = grades_named(phrases, scale)
    if not named:
        return 0 if {"0", "neg", "non", "not"} & {*words} or any(map(is_healthy, words)) else 1
    phrase = max(sorted(named), key=len)
    is_negated = any(f"{word} {phrase}" in phrases for word in ("no", "non", "not"))
    return named[phrase] ^ is_negated


def _risks_of_grade(
    table: Table, scores: Scores, values: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    """Risks from one column that holds a grade with decimals, as a regression model gives."""
    grades, where = scores.scale.grades, f"{table.headings(scores.labels)} in {table.name}"
    numerals = np.array([number(bare_key(grade)) for grade in grades], float)
    positions = np.arange(len(grades))
    if (np.diff(numerals) > 0).all():
        by_numeral, by_position = abs(values.mean() - [numerals[truth].mean(), truth.mean()])
        may_be_shifted = number(grades[-1]) is None and by_position < by_numeral
    else:
        numerals, may_be_shifted = positions, values.mean() - truth.mean() > 0.6
    inside = values.clip(numerals[0], numerals[-1])
    if np.median(abs(values - inside)) > 1.5:
        problem = f"Most of {where} is far off the scale: name the grades with --scores."
        raise ConfgradeError(problem, code="bad_scores")
    if may_be_shifted:
        raise ConfgradeError(
            f"{where} may count the grades from 1 or from 0: write the true grades as the numbers "
            "that the model predicts, and give those as the --scale.",
            code="unnamed_numbers",
        )
    table.note(
        f"Took {where} as one number for each slide, from {numerals[0]:g} for "
        f"{quoted(grades[0])} to {numerals[-1]:g} for {quoted(grades[-1])}, and gave each slide "
        "the nearest grade. Confidence comes from the distance to the nearest cut between grades. "
        "The model gave no probabilities, so those here, and their calibration, are nominal.",
        "one_number",
    )
    # A value beyond either end keeps its distance, since further from the last cut is surer.
    place = np.interp(inside, numerals, positions) + (values - inside).clip(-3, 3)
    return _SHARPNESS * (place[:, None] - positions) ** 2
