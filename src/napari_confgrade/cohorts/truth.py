"""Which column holds the true grades. Where two could, the user is asked."""

import re
from collections.abc import Collection

from napari_confgrade.cohorts.columns import GRADE, TRUTH
from napari_confgrade.cohorts.spelling import grade_key, grades_named
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message, setting
from napari_confgrade.tables.table import Table, fold, heading_key, is_missing, number


def is_ours(table: Table) -> bool:
    """Whether this product wrote the table. Its "grade" is then the model's."""
    keys = set(map(heading_key, table.header))
    return bool(keys & {"runnerup", "rangelow"}) or keys >= {"confidence", "flag"}


def find_true_grades(table: Table, given: str | None, stems: Collection[int]) -> int | None:
    """The truth in a table of predictions, where `stems` may hold it whatever their headings."""
    if given is not None:
        return table.named(given, "truth")
    return _only(table, sorted({*_candidates(table), *stems}), "truth", None)


def find_labels(table: Table, given: str | None, scale: Scale) -> int | None:
    """The grades in a label table. A model's own grades are taken only if the user names them."""
    if given is not None:
        column: int | None = table.named(given, "grade_column")
    else:
        found = _candidates(table)
        # A diagnosis in free text is no rival to a column of grades.
        graded = [column for column in found if not _is_free_text(table, column, scale)]
        column = _only(table, graded or found, "grade_column", scale)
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
    filled = [column for column in columns if not all(map(is_missing, table.cells(column)))]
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
