"""Reading a table's true grades and its raters' grades.

They may be names, numbers, one-hot columns or Gleason patterns.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from natsort import natsorted

from napari_confgrade.cohorts.columns import DIAGNOSIS, ROLES, TRUTH, find, headed, is_ours
from napari_confgrade.cohorts.spelling import (
    as_option,
    column_groups,
    grade_key,
    grades_named,
    in_scale_order,
    is_numbered,
    is_ungraded,
    note_positions,
    numbered,
    plain_order,
)
from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, PRESETS, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import Table, heading_key, number
from napari_confgrade.wording import listed, quoted

_ISUP = PRESETS["isup"].grades
_MARKED, _UNMARKED = ["1", "true", "yes", "x"], ["0", "false", "no", ""]
_PATTERN = "(gleason|pattern)(pattern|grade|score)*"
_RATER = re.compile(
    r"(grade|label|isup)?(rater|reader|patho|pathologist|observer|annotator|expert)"
    r"(\d+|[a-h])(grade|label|isup)?"
)
_NO_RATER = re.compile(r"pred|model|member|seed|fold|run|top|rank|core|region|block|tile|gleason")


def truth_candidates(table: Table) -> list[int]:
    """The columns that may hold true grades: not a predicted "grade", nor a coordinate "y"."""
    others = headed(table, "grade") if is_ours(table) or headed(table, TRUTH) else []
    others += headed(table, "y") if headed(table, "x") else []
    return [column for column in headed(table, *ROLES["grade"]) if column not in others]


def find_labels(table: Table, given: str | None, scale: Scale) -> int | None:
    """A label table's column of true grades, or None. Prefers columns that fit the scale."""
    candidates = truth_candidates(table)
    # Where the user chose no scale, any column but a free-text diagnosis may bring its own.
    checked = headed(table, DIAGNOSIS) if scale is DEFAULT_SCALE else candidates
    fitting = [c for c in candidates if c not in checked or _fits(table, c, scale)]
    if given is None and not fitting and _gleason_patterns(table, scale):
        return None
    meaning = cache(lambda cell: grades_named([cell], scale).get(cell, grade_key(cell)))
    column = find(table, "grade", given, among=fitting or candidates, meaning=meaning)
    if column is None or scale.grades != _ISUP:
        return column
    if _gleason_values(table, column) <= {"0", "3", "4", "5"}:
        raise ConfgradeError(
            f"{table.headings([column])} in {table.name} holds single Gleason patterns, not ISUP "
            "grades: write both, as in 3+4, or name a column of grade groups with --grade-column.",
            code="gleason_pattern",
        )
    return column


def add_grade_column(table: Table, scale: Scale, free: Collection[int]) -> int | None:
    """Add a column of grades made from one-hot columns or two Gleason patterns, if there are any.

    Returns the new column, or None. Only the `free` columns are searched for one-hot labels.
    """
    groups = (in_scale_order(labels, scale) for _, labels in column_groups(table, free))
    one_hot = {tuple(labels): labels for labels in groups if labels and _is_one_hot(table, labels)}
    if len(one_hot) == 1:
        ((columns, labels),) = one_hot.items()
        cells = np.array([list(map(grade_key, table.cells(column))) for column in columns]).T
        marked = np.isin(cells, _MARKED)
        wrong = np.where(marked, marked.sum(axis=1)[:, None] > 1, ~np.isin(cells, _UNMARKED))
        places = ((row, columns[grade]) for row, grade in np.argwhere(wrong))
        remedy = "write one 1 in each row, and 0 elsewhere"
        table.refuse(places, "bad_one_hot", "rows that do not mark one grade", remedy)
        if scale is DEFAULT_SCALE and not grades_named(labels.values(), scale):
            raise _unnamed_numbers(table, columns, labels.values())
        note_positions(table, labels, scale)
        grades = [scale.grades[row.argmax()] if row.any() else "" for row in marked]
        return table.add_column("grade", grades)
    patterns = _gleason_patterns(table, scale)
    if not patterns:
        return None
    note = f"The ISUP grades come from the Gleason patterns in {table.headings(patterns)}."
    table.note(note, "gleason_patterns")
    pairs = zip(*map(table.cells, patterns), strict=True)
    sums = ["" if any(map(is_ungraded, pair)) else "+".join(map(grade_key, pair)) for pair in pairs]
    return table.add_column("Gleason patterns", (cell.replace("pattern", "") for cell in sums))


def leave_out_ungraded(table: Table, column: int, scale: Scale) -> None:
    """Drop the rows with no grade, with a note. "None" is a grade where the scale has it."""
    cells = table.cells(column)
    blank = set(filter(is_ungraded, set(cells)))
    blank -= grades_named(blank, scale).keys()
    placeholders = Counter(cell for cell in cells if cell and cell in blank).most_common()
    tally = listed(f"{quoted(text)} × {count:,}" for text, count in placeholders)
    reason = f"no grade in {table.headings([column])}" + (f" ({tally})" if tally else "")
    table.leave_out([cell in blank for cell in cells], reason, cause="no grade")


def read_grades(
    table: Table, columns: Sequence[int], scale: Scale, *, counted: Collection[str] = ()
) -> np.ndarray:
    """The columns' grades as positions on the scale, (rows, columns), with -1 for no grade.

    On a scale of names, numbers are read as positions if they, or the `counted` numbers of score
    columns, show whether they start at 0 or 1. Raises ConfgradeError for a cell that is no grade.
    """
    cells = {column: table.cells(column) for column in columns}
    texts = set().union(*cells.values())
    lookup = grades_named(texts, scale)
    if not is_numbered(scale):
        unnamed = [column for column in cells if lookup.keys().isdisjoint(cells[column])]
        lookup |= _positions(table, unnamed, scale, counted)
    lookup = {text: -1 for text in texts if is_ungraded(text)} | lookup
    if not texts <= lookup.keys():
        unknown = ((r, c) for c in columns for r, text in enumerate(cells[c]) if text not in lookup)
        cause = f"grades that are not on the scale {listed(scale.grades, most=MAX_GRADES)}"
        advice = _suggest_scale([text for text in sorted(texts) if lookup.get(text) != -1])
        table.refuse(unknown, "unknown_grades", cause, f"correct them, or give {advice}")
    return np.array([[lookup[text] for text in cells[column]] for column in columns]).T


def find_raters(
    table: Table, given: Sequence[str], scale: Scale, truth: int, free: Sequence[int]
) -> list[int]:
    """The raters' columns: those `given`, else those of the `free` ones that look like raters'.

    They are headed as raters, or are three or more numbered columns that mostly match the truth.
    """
    if given:
        return table.all_named(given, "raters")

    def grades_or_none(raters: Sequence[int]) -> np.ndarray | None:
        try:
            return read_grades(replace(table, notes=[]), [truth, *raters], scale)
        except ConfgradeError:
            return None

    raters = [column for column in free if _RATER.fullmatch(heading_key(table.header[column]))]
    if raters and grades_or_none(raters) is None:
        table.note(
            f"Passed over {table.headings(raters)} in {table.name}, which hold more than grades: "
            "if they are raters, give them to --raters to see which cells are wrong.",
            "raters_passed_over",
        )
        return []
    if raters:
        return natsorted(raters, key=lambda column: heading_key(table.header[column]))
    for stem, labels in column_groups(table, free):
        raters = list(numbered(labels))
        grades = grades_or_none(raters) if len(raters) > 2 and not _NO_RATER.search(stem) else None
        if grades is None:
            continue
        # Counts and yes/no columns can pass for grades, but do not follow the true ones.
        ratings, rated = grades[:, 1:], grades[:, 1:] >= 0
        if len(set(ratings[rated])) > 2 and (ratings == grades[:, :1])[rated].mean() > 0.5:
            took = f"Took {table.headings(raters)} in {table.name} for raters"
            table.note(f"{took}: --raters names others.", "raters_assumed")
            return raters
    return []


def _is_one_hot(table: Table, columns: Collection[int]) -> bool:
    cells = [grade_key(cell) for column in columns for cell in table.cells(column)[:100]]
    return bool(np.isin(cells, _MARKED + _UNMARKED).mean() > 0.8)


def _fits(table: Table, column: int, scale: Scale) -> bool:
    """Whether most of the column's cells could be grades of the scale. Some may be misspelt."""
    counts = Counter(table.cells(column))
    named = set(grades_named(counts, scale))
    filled = {text for text in counts if text in named or not is_ungraded(text)}
    is_yes_or_no = set(map(grade_key, filled)) == {"0", "1"} and len(scale) > 2
    if is_yes_or_no or "7" in _gleason_values(table, column):  # a sum of 7 has two grade groups
        return False
    if not named and not is_numbered(scale):
        named = {text for text in filled if number(text) in range(len(scale) + 1)}
    return sum(counts[text] for text in named) > sum(counts[text] for text in filled) / 2


def _gleason_values(table: Table, column: int) -> set[str]:
    """The values in a column of Gleason patterns or sums, or {""} for any other column."""
    is_gleason = re.search("gleason(?!(grade)?group)", heading_key(table.header[column]))
    return {grade_key(c) for c in table.cells(column) if not is_ungraded(c)} if is_gleason else {""}


def _gleason_patterns(table: Table, scale: Scale) -> list[int]:
    """The primary and secondary Gleason columns, on the ISUP scale; otherwise []."""
    keys = list(map(heading_key, table.header)) if scale.grades == _ISUP else []
    primary, secondary = (
        [c for c, key in enumerate(keys) if re.fullmatch(f"{_PATTERN}{role}|{role}{_PATTERN}", key)]
        for role in ("(primary|major|first|prim|1)", "(secondary|minor|second|sec|2)")
    )
    return primary + secondary if len(primary) == len(secondary) == 1 else []


def _positions(
    table: Table, columns: Sequence[int], scale: Scale, counted: Collection[str]
) -> dict[str, int]:
    """Map these columns' whole numbers to scale positions, counting from 0 or 1, with a note."""
    keys = {text: grade_key(text) for column in columns for text in set(table.cells(column))}
    values = {text: int(key) for text, key in keys.items() if re.fullmatch("[0-9]{1,2}", key)}
    if not values:
        return {}
    seen = sorted({*values.values(), *map(int, counted)})
    first = int(0 not in seen)
    # 0 and 1 alone more often mean no and yes than the two mildest grades.
    if scale is DEFAULT_SCALE or (first and seen[-1] < len(scale)) or seen[-1] < 2 < len(scale):
        raise _unnamed_numbers(table, columns, list(map(str, seen)))
    meanings = listed(f"{value} as {grade}" for value, grade in enumerate(scale.grades, first))
    table.note(f"Read the grades in {table.name} as numbered: {meanings}.", "grades_numbered")
    return {text: value - first for text, value in values.items() if value - first < len(scale)}


def _unnamed_numbers(table: Table, columns: Sequence[int], seen: Collection[str]) -> ConfgradeError:
    return ConfgradeError(
        f"The grades in {table.headings(columns)} of {table.name} are only the numbers "
        f"{listed(seen)}, which do not show what they stand for: write the grades' names, or "
        f"give {as_option(seen)} to keep them.",
        code="unnamed_numbers",
    )


def _suggest_scale(texts: Sequence[str]) -> str:
    for name, preset in PRESETS.items():
        if len(grades_named(texts, preset)) == len(texts):
            return f"--scale {name} if that is the scale"
    names = plain_order({grade_key(text): text[:80] for text in texts}.values())
    form = as_option(names or ["mild", "severe"])
    return (
        f"your grades, mildest first, in the form {form} (or unordered:a,b if they have no order)"
    )
