"""A prediction table's scores: which columns hold them, on what scale, and of what kind."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from napari_confgrade.cohorts.columns import is_ours
from napari_confgrade.cohorts.families import Family, families, note_positions
from napari_confgrade.cohorts.spelling import grade_key, grades_named, plain_order, scale_note
from napari_confgrade.confidence.scale import MAX_GRADES, PRESETS, Scale, load_scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import Table, fold, number
from napari_confgrade.wording import listed, quoted

Kind = Literal["probabilities", "logits", "risks", "grade"]

MIN_PROBABILITY = 1e-12
MAX_SCORE = 1e9
_ALIKE = 0.5  # the correlation that even the mildest grade's score and the worst's would need
_WORDS: dict[Kind, str] = {
    "logits": r"logits?|log[ _]?p(rob[a-z]*)?",
    "risks": r"risks?|costs?",
    "probabilities": r"p|pr|prob[a-z]*|softmax",
}
SCORE_WORDS = "|".join([*_WORDS.values(), r"scores?|pred[a-z]*|out(puts?)?|conf(idence)?"])
# A risk group, or the HER2 score, may be a truth.
_PREDICTED = f"{_WORDS['logits']}|{_WORDS['probabilities']}|^scores?$|pred[a-z]*|out(puts?)?"


@dataclass(frozen=True)
class Scores:
    """A column for each grade of the scale, in its order."""

    scale: Scale
    family: Family

    @property
    def counted(self) -> tuple[str, ...]:
        """The columns' labels if they count the grades from 0 or from 1, as X0 to X3 do."""
        counts = [tuple(str(first + i) for i in range(len(self.scale))) for first in (0, 1)]
        return self.family.labels if self.family.labels in counts else ()


def find_scores(
    table: Table, given: Sequence[str], *, scale: Scale | None, kind: Kind | None, truth: int | None
) -> Scores:
    """The columns that the user named, else the one set that can be a model's scores.

    Without a scale, their headings give it. Raises ConfgradeError if that takes an option.
    """
    own = None if given else _our_own(table, scale, kind)
    if own:
        return own
    truths = set() if truth is None else set(table.cells(truth)[:1000])
    found = _given(table, given, scale, truths) if given else _sought(table, scale, kind, truths)
    if not given and kind is None and _are_rivals(table, found.family):
        raise ConfgradeError(
            f"{table.headings(found.family.columns)} in {table.name} rise and fall together, as "
            "several models' predictions would: name one with --scores. If each is one grade's, "
            "name them all, mildest first.",
            code="several_scores",
        )
    if scale is None:
        found = _in_order(table, found, listed_by_user=bool(given) and "*" not in "".join(given))
        table.notes.append(scale_note(found.scale, f"the columns of {table.name}"))
    note_positions(table, found.scale, found.family)
    return found


def _our_own(table: Table, scale: Scale | None, kind: Kind | None) -> Scores | None:
    """Our tables head their scores by the grades' exact names, mildest first."""
    stem = "risk" if kind == "risks" else "p"
    columns = {
        name.removeprefix(f"{stem}_"): column
        for column, name in enumerate(table.header)
        if name.startswith(f"{stem}_")
    }
    if not is_ours(table) or len(columns) < 2 or (scale and {*scale.grades} != {*columns}):
        return None
    scale = scale or load_scale(tuple(columns))
    return Scores(scale, Family(stem, scale.grades, tuple(columns[name] for name in scale.grades)))


def stem_columns(table: Table) -> list[int]:
    """Columns of grades that others are named after: STAMP heads its scores X_a and X_b by X."""
    columns = {fold(name): column for column, name in enumerate(table.header)}
    head = replace(table, rows=table.rows[:100])
    return [
        column
        for family in families(table, range(len(table.header)))
        if (column := columns.get(family.stem)) is not None
        and not _says(family, _PREDICTED)
        and {*map(grade_key, head.cells(column))} & {*map(grade_key, family.labels)}
        and (_values(head, family) % 1 > 0).any()
    ]


def _are_rivals(table: Table, family: Family) -> bool:
    """One grade's score falls as the other's rises."""
    values = _values(table, family)
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < 3 or not values.std(axis=0).all():
        return False
    return bool(np.corrcoef(values.T).min() > (0 if len(family.columns) == 2 else _ALIKE))


def _in_order(table: Table, found: Scores, *, listed_by_user: bool) -> Scores:
    """Other tools sort columns by the alphabet, so their order is not that of severity."""
    grades = found.scale.grades
    if listed_by_user or plain_order(grades):
        return found
    raise ConfgradeError(
        f"The columns of {table.name} do not show the order of "
        f"{listed(map(quoted, grades), most=MAX_GRADES)}: give it, mildest first, in the form "
        "--scale mild,moderate,severe.",
        code="unknown_order",
    )


def read_risks(table: Table, family: Family, kind: Kind | None) -> np.ndarray:
    """The scores as risks, (rows, grades). Raises ConfgradeError for NaN or an unknown kind."""
    values = _values(table, family)

    def refuse(wrong: np.ndarray, cause: str, remedy: str) -> None:
        cells = ((row, family.columns[column]) for row, column in np.argwhere(wrong))
        table.refuse(cells, "bad_scores", cause, remedy)

    cause = "scores that are missing, NaN or no finite number"
    refuse(np.isnan(values), cause, "correct them, or delete those rows")
    if kind == "grade":
        raise ConfgradeError(
            "--kind grade is for one column of scores: name it with --scores.", code="bad_kind"
        )
    if kind == "logits":
        return -values
    if kind == "risks":
        return values
    headings = table.headings(family.columns)
    if kind is None:
        remedy = "say what they are with --kind probabilities, logits or risks"
        # Rounding in float32 leaves probabilities a hair above 1.
        refuse((values < 0) | (values > 1 + 1e-6), "scores outside 0 to 1", remedy)
        if _kind_named(family) in ("logits", "risks"):
            raise ConfgradeError(
                f"{headings} in {table.name} may be no probabilities: {remedy}.",
                code="unknown_kind",
            )
    refuse(
        values < 0,
        "negative probabilities",
        "correct them, or give --kind logits or risks",
    )
    sums = values.sum(axis=1, keepdims=True)
    refuse(sums == 0, "rows whose probabilities are all zero", "correct or delete those rows")
    uneven = not np.allclose(sums, 1, atol=0.01)
    if kind is None or uneven:
        spread = f" (the sums run from {sums.min():.3g} to {sums.max():.3g})" if uneven else ""
        table.note(
            f"Took {headings} in {table.name} as probabilities, divided by their sum{spread}.",
            "probabilities_assumed",
        )
    return -np.log(np.maximum(values / sums, MIN_PROBABILITY))


def _values(table: Table, family: Family) -> np.ndarray:
    return np.array([[read_score(cell) for cell in table.cells(c)] for c in family.columns]).T


def read_score(cell: str) -> float:
    value = number(cell.removesuffix("%"))
    if value is None or abs(value) > MAX_SCORE:
        return np.nan
    return value / 100 if cell.endswith("%") else value


def _says(family: Family, words: str) -> bool:
    return re.search(rf"(?<![a-z])({words})(?![a-z])", family.stem) is not None


def _kind_named(family: Family) -> Kind | None:
    return next((kind for kind, words in _WORDS.items() if _says(family, words)), None)


def _given(table: Table, names: Sequence[str], scale: Scale | None, truths: set[str]) -> Scores:
    columns = table.all_named(names, "scores")
    if not 2 <= len(columns) <= MAX_GRADES or (scale and len(scale) != len(columns)):
        needed = len(scale) if scale else f"2 to {MAX_GRADES}"
        raise ConfgradeError(
            f"--scores names {len(columns)} columns for {needed} grades: give one column for each "
            "grade of the --scale, mildest first.",
            code="score_count",
        )
    # The longest shared stem comes first: it leaves the barest labels.
    whole = [family for family in families(table, columns) if len(family.columns) == len(columns)]
    whole.sort(key=lambda family: -len(family.stem))
    for family in whole:
        own = scale or _scale_of(family)
        if own is None or not (ordered := family.covering(own)):
            continue
        trusted = scale or own in PRESETS.values() or not truths or grades_named(truths, own)
        if trusted and len(grades_named(family.labels, own)) == len(columns):
            return Scores(own, ordered)
    if scale is None:
        raise ConfgradeError(
            f"The headings {table.headings(columns)} in {table.name} do not name its grades: give "
            "them with --scale.",
            code="unknown_scale",
        )
    return Scores(scale, whole[0])


def _sought(table: Table, scale: Scale | None, kind: Kind | None, truths: set[str]) -> Scores:
    head = replace(table, rows=table.rows[:100])
    ranked: dict[tuple[int, ...], tuple[tuple[int, ...], Scores]] = {}
    for family in families(table, range(len(table.header))):
        called = _says(family, SCORE_WORDS)
        # A stem may have columns that are no grade's, such as p_max beside p_benign.
        guesses = [_scale_of(_plain_labels(family))]
        if called or (family.stem and not truths.isdisjoint(family.labels)):
            guesses.append(_scale_of(family))
        for own in [scale] if scale else filter(None, guesses):
            if (ordered := family.covering(own)) is None:
                continue
            sample = _values(head, ordered)
            # Scores have fractions, where raters' grades and one-hot columns have none.
            if not (sample != sample.round())[np.isfinite(sample)].any() and not called:
                continue
            fits = len(grades_named(truths, own))
            if scale is None and not fits and np.isnan(sample).all(axis=0).any():
                continue
            whole = bool(np.isclose(sample.sum(axis=1), 1, atol=1e-3).mean() > 0.5)
            rank = (fits, _kind_named(family) == (kind or "probabilities"), called, whole)
            if ordered.columns not in ranked or rank > ranked[ordered.columns][0]:
                ranked[ordered.columns] = rank, Scores(own, ordered)
    top = max((rank for rank, _ in ranked.values()), default=None)
    best = [scores for rank, scores in ranked.values() if rank == top]
    if len(best) == 1:
        return best[0]
    if best:
        sets = listed((table.headings(scores.family.columns) for scores in best), separator="; ")
        raise ConfgradeError(
            f"{table.name} has several sets of scores ({sets}): name one set with --scores.",
            code="several_scores",
        )
    grades = f"each of {listed(scale.grades, most=MAX_GRADES)}" if scale else "each grade"
    raise ConfgradeError(
        f"{table.name} has no column of scores headed for {grades}: name them, mildest first, "
        f"with --scores, and their grades with --scale; the columns are {table.headings()}.",
        code="no_scores",
    )


def _plain_labels(family: Family) -> Family:
    """Where no stem marks columns as scores, only numbers and the presets' grades can."""
    for preset in PRESETS.values():
        named = family.only(grades_named(family.labels, preset))
        if len(named.labels) == len(preset) and not named.numbered().labels:
            return named
    return family.numbered()


def _scale_of(family: Family) -> Scale | None:
    """The preset that the labels name, else a scale of the labels themselves."""
    numbered = family.numbered().labels
    labels = numbered if len(numbered) == len(family.labels) else family.labels
    if not 2 <= len(labels) <= MAX_GRADES or len({*map(fold, labels)} - {""}) < len(labels):
        return None
    for preset in PRESETS.values():
        named = grades_named(labels, preset)
        if len(set(named.values())) == len(labels) == len(preset):
            return preset
    return Scale.model_validate({"grades": plain_order(labels) or labels})
