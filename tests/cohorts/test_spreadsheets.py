"""What spreadsheets do to ids and cells."""

import openpyxl

from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.confidence.scale import DEFAULT_SCALE
from tests.refusals import refused


def sheet_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def read(path):
    return [(c.slide, c.patient, c.grade) for c in read_labels(path, DEFAULT_SCALE).cases]


def test_ids_that_are_numbers_are_read_as_the_sheet_shows_them(tmp_path):
    book, sheet = sheet_of(["slide", "patient", "grade"], [7.1, 1, "benign"], [7.1, 2, "carcinoma"])
    sheet["A3"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [("7.1", "1", 0), ("7.10", "2", 3)]


def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("slide,patient,grade\na,1.23457E+17,benign\n")
    with refused("took for numbers.*as text"):
        read(tmp_path / "a.csv")


def test_a_cell_that_is_merged_over_rows_holds_for_each(tmp_path):
    book, sheet = sheet_of(["patient", "grade", "slide"], ["P", "carcinoma", "a"], ["", "", "b"])
    sheet.merge_cells("A2:A3")
    sheet.merge_cells("B2:B3")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [("a", "P", 3), ("b", "P", 3)]


def test_excels_unicode_text_is_read_by_its_byte_order_mark(tmp_path):
    (tmp_path / "a.txt").write_text("slide\tpatient\tgrade\r\nå\tP\tbenign\r\n", "utf-16")
    assert read(tmp_path / "a.txt") == [("å", "P", 0)]


def test_an_unknown_heading_is_a_question_that_lists_the_candidates(tmp_path):
    (tmp_path / "a.csv").write_text("slide,first look,second look\na,benign,carcinoma\n")
    with refused('--grade-column one of "first look", "second look"'):
        read(tmp_path / "a.csv")
