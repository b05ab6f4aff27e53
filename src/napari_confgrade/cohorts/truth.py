"""Which column holds the true grades. Where two could, the user is asked."""

import re
from collections.abc import Collection

from napari_confgrade.cohorts.columns import GRADE, TRUTH
from napari_confgrade.cohorts.gleason import (
    is_gleason,
    is_isup,
    is_one_pattern,
    is_sum,
    pattern_columns,
)
from napari_confgrade.cohorts.grades import fits
from napari_confgrade.cohorts.spelling import grade_key, grades_named
from napari_confgrade.confidence.scale import DEFAULT_SCALE, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message, setting
from napari_confgrade.tables.table import Table, fold, heading_key, is_missing, number

_GRADE_WORD = re.compile("grade|grading|isup|differentiation")
_OTHER_WORD = re.compile(
    r"pred|model|auto|^ai|ai$|prob|(?<!isup)score|rater|reader|observer|pathologist|\d|primary|secondary"
    "|gleason(?!(grade)?group)|pattern|system|date|graded|grader(?!e)|upgrade|lowgrade|highgrade"
)


def is_ours(table: Table) -> bool:
    """Whether this product wrote the table. Its "grade" is then the model's."""
    keys = set(map(heading_key, table.header))
    return bool(keys & {"runnerup", "rangelow"}) or keys >= {"confidence", "flag"}


def find_true_grades(table: Table, given: str | None, stems: Collection[int]) -> int | None:
    """The truth in a table of predictions, where `stems` may hold it whatever their headings."""
    if given is not None:
        return table.named(given, "truth")
    found = _without_gleason(table, sorted({*_candidates(table), *stems}))
    return _only(table, found, "truth", None)


def find_labels(table: Table, given: str | None, scale: Scale) -> int | None:
    """The grades in a label table. A model's own grades are taken only if the user names them."""
    if given is not None:
        column: int | None = table.named(given, "grade_column")
    else:
        column = _fitting(table, scale)
    if column is None or heading_key(table.header[column]) != "grade" or not _has_scores(table):
        return column
    doubt = Message(
        "truth_is_prediction",
        "{table} holds a model's results, so its {column} may be the model's own: "
        "name the column of true grades with {grade_column}.",
        table=table.name,
        column=table.headings([column]),
    )
    if given is None:
        raise ConfgradeError(doubt)
    table.notes.append(doubt)
    return column


def _fitting(table: Table, scale: Scale) -> int | None:
    """The one column of grades that fits the scale, or None if the Gleason patterns give them."""
    usual = _candidates(table)
    # A diagnosis in free text is no rival to a column of grades.
    usual = [column for column in usual if not _is_free_text(table, column, scale)] or usual
    if scale is DEFAULT_SCALE:  # none was chosen, so any column may bring its own
        found = _without_gleason(table, usual) or _lookalikes(table)
    else:
        found = _that_fit(table, usual, scale)
        headings = {heading_key(table.header[column]) for column in found}
        # Under one heading they are the same kind of thing, such as two readers' grades.
        found = [column for column in usual if heading_key(table.header[column]) in headings]
        if not found and is_isup(scale) and pattern_columns(table, table.besides(())):
            # The user's own column of grades goes first, however badly it is spelt.
            usual = [column for column in usual if not is_gleason(table, column)]
            if all(_is_yes_or_no(table, c, scale) or _is_free_text(table, c, scale) for c in usual):
                return None
        found = found or _that_fit(table, _lookalikes(table), scale) or usual
        found = _without_gleason(table, found) if is_isup(scale) else found
    column = _only(table, found, "grade_column", scale)
    if column is not None and is_isup(scale) and is_one_pattern(table, column):
        raise ConfgradeError.of(
            "gleason_pattern",
            "{column} in {table} holds single Gleason patterns, which are no ISUP grades: write "
            "both, as in 3+4, or name a column of grade groups with {grade_column}.",
            column=table.headings([column]),
            table=table.name,
        )
    if column is not None:
        _note_dissent(table, column, scale)
    rivals = [other for other in usual if other not in found and not _is_empty(table, other)]
    if column is not None and (rivals or column not in usual):
        table.notes.append(
            Message(
                "grade_column_assumed",
                "Took the grades in {table} from {column}{rivals}; {grade_column} names another.",
                table=table.name,
                column=table.headings([column]),
                rivals=f", which fits the scale better than {table.headings(rivals)}"
                * bool(rivals),
            )
        )
    return column


def _that_fit(table: Table, columns: list[int], scale: Scale) -> list[int]:
    # Benign slides' sums of 0 may outnumber the others, and are on the scale.
    sums = [column for column in columns if is_isup(scale) and is_sum(table, column)]
    others = (c for c in columns if c not in sums and not _is_yes_or_no(table, c, scale))
    return [column for column in others if fits(table, column, scale)]


def _is_yes_or_no(table: Table, column: int, scale: Scale) -> bool:
    """Whether it holds nothing, or only 0 and 1 where there are more grades."""
    keys = {grade_key(cell) for cell in set(table.cells(column)) if not is_missing(cell)}
    return not keys or (len(scale) > 2 and keys == {"0", "1"})


def _note_dissent(table: Table, column: int, scale: Scale) -> None:
    own = _meaning(table.cells(column), scale)
    others = [c for c in _lookalikes(table) if c not in _candidates(table)]
    others = others if scale is DEFAULT_SCALE else _that_fit(table, others, scale)
    if others := [
        c for c in others if not _is_empty(table, c) and _meaning(table.cells(c), scale) != own
    ]:
        table.notes.append(
            Message(
                "grade_column_assumed",
                "Took the grades in {table} from {column}, and not the other ones in {others}; "
                "{grade_column} names another.",
                table=table.name,
                column=table.headings([column]),
                others=table.headings(others),
            )
        )


def _without_gleason(table: Table, columns: list[int]) -> list[int]:
    """Beside ISUP grades, Gleason scores say the same in another form."""
    keys = [heading_key(table.header[c]) for c in columns if not _is_empty(table, c)]
    has_groups = any(re.search("isup|gradegroup", key) for key in keys)
    return [column for column in columns if not (has_groups and is_gleason(table, column))]


def _lookalikes(table: Table) -> list[int]:
    """Columns with a word for grades in a longer heading, unless they may be a model's."""
    keys = [] if _has_scores(table) else map(heading_key, table.header)
    return [
        column
        for column, key in enumerate(keys)
        if _GRADE_WORD.search(key) and not _OTHER_WORD.search(key)
    ]


def _is_empty(table: Table, column: int) -> bool:
    return all(map(is_missing, table.cells(column)))


def _has_scores(table: Table) -> bool:
    scores = [name for name in table.header if re.match("(p|prob|risk)_", fold(name))]
    return is_ours(table) or len(scores) > 1


def _candidates(table: Table) -> list[int]:
    keys = [heading_key(name) for name in table.header]
    usual = set(" ".join([TRUTH, *GRADE]).split())
    if is_ours(table) or set(keys) & set(TRUTH.split()):
        usual.remove("grade")
    if "x" in keys:  # a position
        usual.remove("y")
    return [column for column, key in enumerate(keys) if key in usual]


def _is_free_text(table: Table, column: int, scale: Scale) -> bool:
    if heading_key(table.header[column]) not in GRADE[-1].split():
        return False
    texts = set(table.cells(column))
    return not grades_named(texts, scale) and all(number(text) is None for text in texts)


def _only(table: Table, columns: list[int], option: str, scale: Scale | None) -> int | None:
    """Columns that are empty, or say the same as another, are no rivals."""
    filled = [column for column in columns if not _is_empty(table, column)]
    if len({_meaning(table.cells(column), scale) for column in filled}) > 1:
        raise ConfgradeError.of(
            "several_columns",
            "{table} has several columns that could hold the true grades ({columns}): "
            "name one with {option}.",
            table=table.name,
            columns=table.headings(filled),
            option=setting(option),
        )
    return next(iter(filled or columns), None)


def _meaning(cells: list[str], scale: Scale | None) -> tuple[int | str, ...]:
    named = grades_named(cells, scale) if scale else {}
    meanings = {text: named.get(text, grade_key(text)) for text in set(cells)}
    return tuple(meanings[cell] for cell in cells)
