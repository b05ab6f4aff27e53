"""Reading the folds and the test set that a label table prescribes."""

from collections import defaultdict
from collections.abc import Sequence

from napari_confgrade.cohorts.columns import Columns, headed
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.table import Table, heading_key, is_missing, patient_key, rows_named
from napari_confgrade.wording import listed, quoted

TEST = "test"
_TESTING = "test", "testing", "testset", "holdout", "heldout"
_TRAINING = "train", "training", "trainset", "trainval", "dev", "development"
_VALIDATION = "val", "valid", "validation", "tune", "tuning"
_HEADINGS = "fold folds kfold cvfold split splits set subset partition traintest"


def read_splits(table: Table, columns: Columns, patients: Sequence[str]) -> list[str]:
    """Each row's fold: its name, TEST, or "" where training may choose.

    Raises ConfgradeError for a cell that is unclear, or a patient who is on two sides.
    """
    folds = [""] * len(patients)
    if columns.split is not None:
        folds = _test_rows(table, table.named(columns.split, "split_column"))
    if columns.fold is not None:
        folds = _folds(table, table.named(columns.fold, "fold_column"), folds)
    sides: dict[str, dict[str, int]] = defaultdict(dict)
    for patient, fold, row in zip(patients, folds, table.numbers, strict=True):
        sides[patient].setdefault(fold, row)
    torn = [
        f"{quoted(patient)} in {rows_named(list(rows.values()))}"
        for patient, rows in sides.items()
        if len(rows) > 1
    ]
    if torn:
        raise ConfgradeError(
            f"{table.name} puts a patient on both sides of a split, which would flatter the model "
            f"({listed(torn, separator='; ')}): keep each patient's slides together.",
            code="patient_on_both_sides",
        )
    return folds


def unused_splits(table: Table, columns: Columns) -> str:
    """The headings of columns that look like a split, if the user named none."""
    return table.headings(headed(table, _HEADINGS)) if columns.fold is columns.split is None else ""


def _test_rows(table: Table, column: int) -> list[str]:
    words = list(map(heading_key, table.cells(column)))
    known = *_TESTING, *_TRAINING, *_VALIDATION
    unclear = [(row, column) for row, word in enumerate(words) if word not in known]
    remedy = "write train or test in each row, or give numbered folds with --fold-column"
    table.refuse(unclear, "bad_split", "a split that is neither train nor test", remedy)
    is_test = [word in _TESTING for word in words]
    if all(is_test) or not any(is_test):
        raise ConfgradeError(
            f"{table.headings([column])} in {table.name} says test in "
            f"{'every' if all(is_test) else 'no'} row: mark some as train and some as test, or "
            "drop --split-column.",
            code="bad_split",
        )
    if any(word in _VALIDATION for word in words):
        note = f"The validation rows of {table.name} join the training rows, to be cross-validated."
        table.note(note, "validation_joined")
    return [TEST if test else "" for test in is_test]


def _folds(table: Table, column: int, tested: list[str]) -> list[str]:
    spelling: dict[str, str] = {}
    folds = [
        TEST
        if test or heading_key(cell) in _TESTING
        else spelling.setdefault(patient_key(cell), cell)
        for cell, test in zip(table.cells(column), tested, strict=True)
    ]
    unclear = [
        (row, column)
        for row, fold in enumerate(folds)
        if is_missing(fold) or heading_key(fold) in (*_TRAINING, *_VALIDATION)
    ]
    remedy = "give each row its fold, or name a column of train and test with --split-column"
    table.refuse(unclear, "bad_split", "cells that name no fold", remedy)
    return folds
