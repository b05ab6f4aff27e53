"""A table's true grades and raters' grades: names, numbers, one-hot columns or Gleason patterns."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from natsort import natsorted

from napari_confgrade.cohorts.columns import DIAGNOSIS, ROLES, TRUTH, Columns, find, headed, is_ours
from napari_confgrade.cohorts.families import families, note_positions
from napari_confgrade.cohorts.spelling import (
    grade_key,
    grades_named,
    inline,
    is_numbered,
    is_ungraded,
    plain_order,
)
from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, PRESETS, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import Table, heading_key, number
from napari_confgrade.wording import listed, quoted

_MARKED, _UNMARKED = {"1", "true", "yes", "x"}, {"0", "false", "no", ""}
_PATTERN = (
    "(gleason|pattern)(pattern|grade|score)*({0})|({0})(gleason|pattern)(pattern|grade|score)*"
)
_RATER = re.compile(
    r"(grade|label|isup)?(rater|reader|patho|pathologist|observer|annotator|expert)"
    r"(\d+|[a-h])(grade|label|isup)?"
)
_NO_RATER = re.compile(r"pred|model|member|seed|fold|run|top|rank|core|region|block|tile|gleason")


def truth_candidates(table: Table) -> list[int]:
    """The columns that are headed as grades, less a model's own and a position's y."""
    others = headed(table, "grade") if is_ours(table) or headed(table, TRUTH) else []
    others += headed(table, "y") if headed(table, "x") else []
    return [column for column in headed(table, *ROLES["grade"]) if column not in others]


def find_labels(table: Table, given: str | None, scale: Scale) -> int | None:
    """A label table's column of grades. With a chosen scale, only those that fit it are rivals."""
    usual = truth_candidates(table)
    if scale is DEFAULT_SCALE:  # none was chosen, so any column may bring its own
        fitting = [c for c in usual if c not in headed(table, DIAGNOSIS) or _fits(table, c, scale)]
    else:
        fitting = [column for column in usual if _fits(table, column, scale)]
    if not fitting and _gleason_patterns(table, scale) and given is None:
        return None
    meaning = cache(lambda cell: grades_named([cell], scale).get(cell, grade_key(cell)))
    column = find(table, "grade", given, among=fitting or usual, meaning=meaning)
    if (
        column is not None
        and _is_isup(scale)
        and _gleason_values(table, column) <= {"0", "3", "4", "5"}
    ):
        raise ConfgradeError(
            f"{table.headings([column])} in {table.name} holds single Gleason patterns, which are "
            "no ISUP grades: write both, as in 3+4, or name a column of grade groups with "
            "--grade-column.",
            code="gleason_pattern",
        )
    return column


def add_grade_column(table: Table, scale: Scale, free: Collection[int]) -> int | None:
    """Add a column of grades made from one-hot columns or from two Gleason patterns, if any."""
    one_hot = {}
    for family in filter(None, (family.covering(scale) for family in families(table, free))):
        cells = [cell for column in family.columns for cell in table.cells(column)[:100]]
        if np.mean([grade_key(cell) in _MARKED | _UNMARKED for cell in cells]) > 0.8:
            one_hot[family.columns] = family
    if len(one_hot) == 1:
        (family,) = one_hot.values()
        keys = np.array([list(map(grade_key, table.cells(c))) for c in family.columns]).T
        marked = np.isin(keys, list(_MARKED))
        wrong = np.where(marked, marked.sum(axis=1)[:, None] > 1, ~np.isin(keys, list(_UNMARKED)))
        places = ((row, family.columns[k]) for row, k in np.argwhere(wrong))
        remedy = "write one 1 in each row, and 0 elsewhere"
        table.refuse(places, "bad_one_hot", "rows that do not mark one grade", remedy)
        if scale is DEFAULT_SCALE and not grades_named(family.labels, scale):
            raise _unnamed_numbers(table, family.columns, family.labels)
        note_positions(table, scale, family)
        return table.add_column("grade", [scale.grades[r.argmax()] * bool(r.any()) for r in marked])
    patterns = _gleason_patterns(table, scale)
    if not patterns:
        return None
    said = f"The ISUP grades come from the Gleason patterns in {table.headings(patterns)}."
    table.note(said, "gleason_patterns")
    pairs = zip(*map(table.cells, patterns), strict=True)
    sums = ["" if any(map(is_ungraded, pair)) else "+".join(map(grade_key, pair)) for pair in pairs]
    return table.add_column("Gleason patterns", (cell.replace("pattern", "") for cell in sums))


def leave_out_ungraded(table: Table, column: int, scale: Scale) -> None:
    """Drop the rows with no grade, with a note. "None" is a grade where the scale has it."""
    cells = table.cells(column)
    blank = {cell for cell in set(cells) if is_ungraded(cell)}
    blank -= grades_named(blank, scale).keys()
    placeholders = Counter(cell for cell in cells if cell and cell in blank).most_common()
    tally = listed(f"{quoted(text)} × {count:,}" for text, count in placeholders)
    reason = f"no grade in {table.headings([column])}" + (f" ({tally})" if tally else "")
    table.leave_out([cell in blank for cell in cells], reason)


def read_grades(
    table: Table, columns: Sequence[int], scale: Scale, *, counted: Collection[str] = ()
) -> np.ndarray:
    """The columns' grades as (rows, columns), with -1 for none. Raises ConfgradeError otherwise.

    Numbers stand for positions on a scale of names once they, or `counted`, show where they start.
    """
    cells = {column: table.cells(column) for column in columns}
    texts = {text for column in cells.values() for text in column}
    lookup = grades_named(texts, scale)
    if not is_numbered(scale):
        unnamed = {c: each for c, each in cells.items() if lookup.keys().isdisjoint(each)}
        lookup |= _positions(table, unnamed, scale, counted)
    lookup = {text: -1 for text in texts if is_ungraded(text)} | lookup
    if not texts <= lookup.keys():
        unknown = ((r, c) for c in columns for r, text in enumerate(cells[c]) if text not in lookup)
        cause = f"grades that are not on the scale {listed(scale.grades, most=MAX_GRADES)}"
        other = _fitting_scale([text for text in sorted(texts) if lookup.get(text) != -1])
        table.refuse(unknown, "unknown_grades", cause, f"correct them, or give {other}")
    return np.array([[lookup[text] for text in cells[column]] for column in columns]).T


def find_raters(
    table: Table, columns: Columns, scale: Scale, grade: int, taken: Collection[int | None]
) -> list[int]:
    """The columns that the user named, else those that are headed as raters or follow the truth."""
    if columns.raters:
        return table.all_named(columns.raters, "raters")

    def ratings(raters: Sequence[int]) -> np.ndarray | None:
        try:
            return read_grades(replace(table, notes=[]), [grade, *raters], scale)
        except ConfgradeError:
            return None

    free = table.besides(taken)
    called = [column for column in free if _RATER.fullmatch(heading_key(table.header[column]))]
    if called and ratings(called) is None:
        table.note(
            f"Passed over {table.headings(called)} in {table.name}, which hold more than grades: "
            "if they are raters, give them to --raters to see which cells are wrong.",
            "raters_passed_over",
        )
        return []
    if called:
        return natsorted(called, key=lambda column: heading_key(table.header[column]))
    for family in families(table, free):
        panel = list(family.numbered().columns)
        found = ratings(panel) if len(panel) > 2 and not _NO_RATER.search(family.stem) else None
        if found is None:
            continue
        # Counts and yes/no columns can pass for grades, but do not follow the true ones.
        given = found[:, 1:] >= 0
        if len(set(found[:, 1:][given])) > 2 and (found[:, 1:] == found[:, :1])[given].mean() > 0.5:
            said = (
                f"Took {table.headings(panel)} in {table.name} for raters: --raters names others."
            )
            table.note(said, "raters_assumed")
            return panel
    return []


def _fits(table: Table, column: int, scale: Scale) -> bool:
    """Whether most of the column's cells could be grades of the scale. Some may be misspelt."""
    cells = Counter(table.cells(column))
    named = set(grades_named(cells, scale))
    filled = {
        text: count for text, count in cells.items() if text in named or not is_ungraded(text)
    }
    is_yes_or_no = set(map(grade_key, filled)) == {"0", "1"} and len(scale) > 2
    if is_yes_or_no or "7" in _gleason_values(table, column):  # a sum of 7 has two grade groups
        return False
    if not named and not is_numbered(scale):
        named = {text for text in filled if number(text) in range(len(scale) + 1)}
    return sum(filled[text] for text in named) > sum(filled.values()) / 2


def _is_isup(scale: Scale) -> bool:
    return scale.grades == PRESETS["isup"].grades


def _gleason_values(table: Table, column: int) -> set[str]:
    """The values of a column of Gleason patterns or sums; or {""} for any other column."""
    is_gleason = re.search("gleason(?!(grade)?group)", heading_key(table.header[column]))
    return {grade_key(c) for c in table.cells(column) if not is_ungraded(c)} if is_gleason else {""}


def _gleason_patterns(table: Table, scale: Scale) -> list[int]:
    """The columns of the primary and the secondary pattern, if the table has one of each."""
    keys = list(map(heading_key, table.header)) if _is_isup(scale) else []
    primary, secondary = (
        [column for column, key in enumerate(keys) if re.fullmatch(_PATTERN.format(role), key)]
        for role in ("primary|major|first|prim|1", "secondary|minor|second|sec|2")
    )
    return primary + secondary if len(primary) == len(secondary) == 1 else []


def _positions(
    table: Table, cells: dict[int, list[str]], scale: Scale, counted: Collection[str]
) -> dict[str, int]:
    """The grades that whole numbers stand for, in columns that hold no grade's name."""
    keys = {text: grade_key(text) for column in cells.values() for text in set(column)}
    values = {text: int(key) for text, key in keys.items() if re.fullmatch("[0-9]{1,2}", key)}
    if not values:
        return {}
    seen = sorted({*values.values(), *map(int, counted)})
    first = int(0 not in seen)
    # 0 and 1 alone more often mean no and yes than the two mildest grades.
    if scale is DEFAULT_SCALE or (first and seen[-1] < len(scale)) or seen[-1] < 2 < len(scale):
        raise _unnamed_numbers(table, cells, list(map(str, seen)))
    meanings = listed(f"{first + index} as {grade}" for index, grade in enumerate(scale.grades))
    table.note(f"Read the grades in {table.name} as numbered: {meanings}.", "grades_numbered")
    return {text: value - first for text, value in values.items() if value - first < len(scale)}


def _unnamed_numbers(
    table: Table, columns: Collection[int], numbers: Sequence[str]
) -> ConfgradeError:
    return ConfgradeError(
        f"The grades in {table.headings(columns)} of {table.name} are only the numbers "
        f"{listed(numbers)}, which do not show what they stand for: write the grades' names, or "
        f"give --scale {inline(numbers)} to keep them.",
        code="unnamed_numbers",
    )


def _fitting_scale(texts: Sequence[str]) -> str:
    for name, preset in PRESETS.items():
        if all(grades_named([text], preset) for text in texts):
            return f"--scale {name} if that is the scale"
    names = plain_order({grade_key(text): text[:80] for text in texts}.values())
    return f"your grades, mildest first, in the form --scale {inline(names or ['mild', 'severe'])}"
