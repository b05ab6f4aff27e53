"""Reading the folds and the test set that a label table, or CLAM's split file, prescribes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from napari_confgrade.cohorts.columns import Columns, find, headed
from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables.reading import read_table
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, heading_key, is_missing, patient_key, rows_named
from napari_confgrade.wording import counted, listed, quoted

TEST = "test"
_TESTING = "test", "testing", "testset", "holdout", "heldout"
_TRAINING = "train", "training", "trainset", "trainval", "dev", "development"
_VALIDATION = "val", "valid", "validation", "tune", "tuning"
_SIDES = *_TRAINING, *_VALIDATION, *_TESTING
_HEADINGS = "fold folds kfold cvfold split splits set subset partition traintest"


def find_split(table: Table, columns: Columns, slide: int) -> int | None:
    """The column that says train or test: the one named, or one added from CLAM's split file.

    None if no split was given. Slides that the split file does not list are left out, with a note.
    """
    if columns.splits is None:
        return None if columns.split is None else table.named(columns.split, "split_column")
    name, listed_slides = _read_split_file(columns.splits)
    index = SourceIndex({cell: cell for cell in table.cells(slide)})
    sides: dict[str, str] = {}
    unknown = []
    for wanted, side in listed_slides:
        # pandas writes the id 7 as 7.0 in a column that is shorter than the others.
        found = index.find(wanted) or index.find(wanted.removesuffix(".0"))
        if not found:
            unknown.append(quoted(wanted))
        elif found[1:] or sides.setdefault(found[0], side) != side:
            raise ConfgradeError(
                f"{quoted(wanted)} in {name} is on two sides of the split, or fits several slides: "
                "list each slide once, by its whole name.",
                code="bad_split",
            )
    if not sides:
        raise ConfgradeError(
            f"{name} names no slide of {table.name}: give the split file that was made for it.",
            code="bad_split",
        )
    if unknown:
        lacking = f"{counted(len(unknown), 'slide')} with no label or no file"
        table.note(f"{name} lists {lacking}: {listed(unknown)}.", "splits_unmatched")
    unlisted = [cell not in sides for cell in table.cells(slide)]
    table.leave_out(unlisted, f"a slide that {name} does not list", cause="no place in the split")
    return table.add_column(name, [sides[cell] for cell in table.cells(slide)])


def read_splits(
    table: Table, columns: Columns, split: int | None, patients: Sequence[str]
) -> list[str]:
    """Each row's fold: its name, TEST, or "" where training may choose.

    `split` is from `find_split`. Raises ConfgradeError for a cell that is unclear, or a patient who
    is on two sides.
    """
    folds = [""] * len(patients) if split is None else _test_rows(table, split)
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
    """For a warning: the headings that look like a split, or "" if the user gave a split."""
    is_given = columns.fold or columns.split or columns.splits
    return "" if is_given else table.headings(headed(table, _HEADINGS))


def _read_split_file(source: Path | Frame) -> tuple[str, list[tuple[str, str]]]:
    """The name of one of CLAM's split files, and each slide in it with its side.

    splits_0.csv lists slides under train, val and test. splits_0_bool.csv has a row for each
    slide, with True or False under those headings.
    """
    table = read_table(source, _SIDES, [], ragged=True)
    columns = headed(table, *_SIDES)
    if not (headed(table, *_TRAINING) and headed(table, *_TESTING)):
        raise ConfgradeError(
            f"{table.name} has no columns train and test: give a file such as CLAM's splits_0.csv.",
            code="bad_split",
        )
    slides = []
    for column in columns:
        cells = table.cells(column)
        marks = [cell.casefold() for cell in cells]
        if "true" in marks or "false" in marks:
            names = table.cells(_slide_column(table, columns))
            cells = [name for name, mark in zip(names, marks, strict=True) if mark == "true"]
        slides += [(cell, table.header[column]) for cell in cells if not is_missing(cell)]
    return table.name, slides


def _slide_column(table: Table, sides: Sequence[int]) -> int:
    """The column of slide ids in a split file of True and False. CLAM gives it no heading."""
    if (known := find(table, "slide")) is not None:
        return known
    # pandas heads it "Unnamed: 0" on saving it again, and puts row numbers before it.
    unnamed = headed(table, "unnamed0") or table.besides(sides)
    return unnamed[0] if unnamed else len(table.header)  # a last column with no heading


def _test_rows(table: Table, column: int) -> list[str]:
    """TEST for each test row of a train/test column, and "" for training and validation rows."""
    words = list(map(heading_key, table.cells(column)))
    unclear = [(row, column) for row, word in enumerate(words) if word not in _SIDES]
    remedy = "write train or test in each row, or give numbered folds with --fold-column"
    table.refuse(unclear, "bad_split", "a split that is neither train nor test", remedy)
    is_test = [word in _TESTING for word in words]
    if all(is_test) or not any(is_test):
        raise ConfgradeError(
            f"{table.headings([column])} in {table.name} says test in "
            f"{'every' if all(is_test) else 'no'} row: mark some as train and some as test.",
            code="bad_split",
        )
    if any(word in _VALIDATION for word in words):
        note = f"The validation rows of {table.name} join the training rows, to be cross-validated."
        table.note(note, "validation_joined")
    return [TEST if test else "" for test in is_test]


def _folds(table: Table, column: int, tested: list[str]) -> list[str]:
    """Each row's fold name, with spellings merged, or TEST if the cell or `tested` says so."""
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
