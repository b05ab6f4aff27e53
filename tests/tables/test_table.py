"""One table, saved in many ways; damaged files; limits."""

import zipfile
from contextlib import suppress

import pandas as pd
import pytest
import xlwt
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.cohorts.predictions import read_predictions
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.tables import limits, workbooks
from napari_confgrade.tables.reading import read_table
from tests.refusals import refused

DYSPLASIA = PRESETS["dysplasia"]
HEADER = "slide,patient,grade,mpp\n"
BODY = "007,Zoé,benign,0.25\n1.10,Müller,carcinoma,0.5\n1e3,Müller,low-grade,\n"
TEXT = HEADER + BODY
ROWS = [line.split(",") for line in TEXT.splitlines()]
CASES = [("007", "Zoé", 0, 0.25), ("1.10", "Müller", 3, 0.5), ("1e3", "Müller", 1, None)]
GERMAN = TEXT.replace(",", ";").replace("0.", "0,")
SAVED = {
    "plain": TEXT,
    "windows": TEXT.replace("\n", "\r\n") + "\x1a",
    "windows twice": TEXT.replace("\n", "\r\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "spaces": TEXT.replace(",", " "),
    "decimal commas": GERMAN,
    "commas in a title": "Exported, checked\nBy A, B\n" + GERMAN,
    "quoted decimal commas": TEXT.replace("0.25", '"0,25"'),
    "separator line": "sep=;\n" + GERMAN,
    "title": 'Grade\n"Colon" cohort,,,\nPatient:,all\n\n' + TEXT,
    "groups above": "Case,,Result,\n" + TEXT,
    "units and totals": HEADER + ",,,(µm)\n" + BODY + "Total,,3,\n* a footnote\n",
    "empty rows": HEADER + "\n,,,\n   \n" + BODY + ",,,\n",
    "header repeated": TEXT.replace("1e3", HEADER + "1e3"),
    "padded": TEXT.replace(",", " , ").replace("benign", "\xa0benign\u200b"),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in row) for row in ROWS),
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(TEXT.splitlines())),
    "other headings": "File Name,PATIENT_ID,Diagnosis,Pixel size (µm/px)\n" + BODY,
    "text formulas": TEXT.replace("007", '="007"'),
    "decomposed accents": TEXT.replace("ü", "u\u0308", 1),
    "unit in a cell": TEXT.replace("0.25", "0.25 µm/px"),
    "registry": HEADER + "File,Subject,Diagnosis,mpp\nCDE_ID:1,CDE_ID:,CDE_ID:22,\n" + BODY,
    "portal": "#Slide,Patient,Grade,Size\n#STRING,STRING,STRING,NUMBER\n#1,1,1,1\n" + TEXT,
    "markdown": "".join(f"| {' | '.join(row)} |\n" for row in [ROWS[0], ["---"] * 4, *ROWS[1:]]),
}


def read(path):
    return [(c.slide, c.patient, c.grade, c.mpp) for c in read_labels(path, DYSPLASIA).cases]


def repacked(path, part, edit):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    changed = edit(parts[part])
    assert changed != parts[part]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (parts | {part: changed}).items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_cases(save, way):
    assert read(save(SAVED[way])) == CASES


def test_a_byte_order_mark_is_no_part_of_the_table(save):
    assert read(save(TEXT, "utf-8-sig")) == CASES


@pytest.mark.parametrize("encoding", ["cp1250", "cp1252", "mac_latin2", "utf-16-le"])
def test_no_encoding_is_guessed(save, encoding):
    with refused("save it as CSV UTF-8"):
        read(save(f"{HEADER}a,Šimek,benign,1\n", encoding))


def test_rows_are_numbered_as_a_spreadsheet_shows_them(save):
    path = save('Title\n\nslide,grade,remark\na,benign,"two\nlines"\n\nb,benign,\n')
    assert [case.row for case in read_labels(path, DYSPLASIA).cases] == [4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (HEADER, "only a header"),
        (TEXT.replace("0.5", "0,5"), "Row 3 .* 5 cells under 4 headings"),
        (TEXT.replace("Zoé", '"Zoé'), "Row 2 .* quotation mark"),
        (TEXT.replace("Zoé", '"Zoé').replace("1e3", '"1e3"'), "Row 2 .* quotation mark"),
        (TEXT.encode("cp1252"), "see line 2"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "damaged"),
        (b"PK\x03\x04" + bytes(100), "damaged"),
        (bytes(range(256)) * 4, "neither UTF-8 text nor a workbook"),
    ],
)
def test_broken_files_get_their_cause(save, content, message):
    with refused(message):
        read(save(content))


def test_a_missing_file_and_a_folder(tmp_path):
    for path in tmp_path / "absent.csv", tmp_path:
        with refused("There is no file"):
            read(path)


def test_a_workbook_is_read_from_the_sheet_with_the_table(workbook, save):
    offset = [[], ["Cohort"], *([None, *row] for row in ROWS)]
    path = workbook(Notes=[["Read me", "first"]], Data=offset)
    assert read(path) == CASES
    assert read_labels(path, DYSPLASIA).notes == ()
    assert read(save(path.read_bytes())) == CASES  # named .csv


def test_a_second_sheet_of_labels_is_named(workbook):
    (note,) = read_labels(workbook(Train=ROWS, Test=ROWS), DYSPLASIA).notes
    assert '"Train"' in note.stage
    assert 'not "Test"' in note.stage


def test_whole_numbers_in_a_workbook_have_no_decimals(workbook):
    path = workbook(Data=[ROWS[0], [7, 12.0, 0, 0.25], [8, 13, 3.0, None]])
    assert read(path) == [("7", "12", 0, 0.25), ("8", "13", 3, None)]


def test_the_sheet_can_be_chosen(workbook, save):
    path = workbook(Train=ROWS, **{"Test set": ROWS[:2]})
    table = read_table(path, ["slide"], [], "test SET")
    assert (table.rows, table.notes) == (ROWS[1:2], [])
    with refused('--sheet one of "Train", "Test set"'):
        read_table(path, ["slide"], [], "Other")
    with refused("no workbook: leave --sheet out"):
        read_table(save(TEXT), ["slide"], [], "Train")


def test_an_old_excel_workbook(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for number, row in enumerate(ROWS):
        for column, cell in enumerate(row):
            sheet.write(number + 2, column + 1, cell)
    book.save(tmp_path / "table.xls")
    assert read(tmp_path / "table.xls") == CASES
    assert read_table(tmp_path / "table.xls", ["slide"], []).numbers == [4, 5, 6]


def test_an_open_document_workbook(tmp_path):
    pd.DataFrame(ROWS[1:], columns=ROWS[0]).to_excel(tmp_path / "table.ods", index=False)
    assert read(tmp_path / "table.ods") == CASES


def test_data_that_looks_like_a_heading_is_kept(save):
    text = "slide,grade\nslide (1),benign\nslide (2),benign"
    assert [case[0] for case in read(save(text))] == ["slide (1)", "slide (2)"]


def test_a_named_column_may_be_in_the_second_header_row(save):
    path = save("patient,grade\npatient,how_bad\na,benign\nb,benign")
    assert read_table(path, ["patient grade"], ["how_bad"]).header == ["patient", "how_bad"]


@pytest.mark.parametrize("claim", [b"A1:XFD1048576", b"A1"])
def test_a_sheets_declared_size_is_not_believed(workbook, claim):
    path = workbook(Data=ROWS)
    repacked(path, "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b"A1:D4", claim))
    assert read(path) == CASES


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda xml: xml + b" " * 20_000_000, "MB unpacked"),
        (lambda xml: xml.replace(b'r="C4"', b'r="XFD1048576"'), "cells"),
        (lambda xml: xml.replace(b'r="D3"', b'r="XFD3"'), "columns"),
        (lambda xml: b'<!DOCTYPE w [<!ENTITY a "7">]>' + xml.replace(b"007", b"&a;"), "damaged"),
        (lambda xml: xml[: len(xml) // 2], "damaged"),
    ],
)
def test_absurd_workbooks_are_refused(workbook, monkeypatch, edit, message):
    monkeypatch.setattr(workbooks, "FREELY_UNPACKED", 0)
    with refused(message):
        read(repacked(workbook(Data=ROWS), "xl/worksheets/sheet1.xml", edit))


@pytest.mark.parametrize(
    ("row", "count", "limit"),
    [
        ("a,b,benign,1\n", 2_001, "2,000 rows"),
        ("\n", 3_000_000, "2,000 rows"),
        ("a,", 2_000, "1,000 columns"),
        (",", 2_000_000, "characters in a row"),
        ("," * 999 + "\n", 2_600, "2,500,000 cells"),
    ],
    ids=["rows", "lines", "columns", "line", "cells"],
)
def test_text_past_a_limit_is_refused(save, monkeypatch, row, count, limit):
    monkeypatch.setattr(limits, "MAX_ROWS", 2_000)
    monkeypatch.setattr(limits, "MAX_CELLS", 2_500_000)
    with refused(limit):
        read(save(HEADER + row * count))


def test_a_huge_file_is_refused_unread(save):
    path = save(TEXT)
    with path.open("ab") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with refused("500 MB"):
        read(path)


HEADINGS = "slide patient grade truth mpp p_0 p_1 p_2 p_3 0 1 2 3 p_benign p_low rater1 rater2 x"
CELLS = [*["0", "1", "2", "3", "0.5", "benign", "LG"] * 4, "", "NaN", "-1", "1e999", "5%", '"', "²"]
grids = st.builds(
    lambda header, rows: "\n".join(",".join(row[: len(header)]) for row in [header, *rows]),
    st.lists(st.sampled_from(HEADINGS.split()) | st.text(max_size=4), min_size=1, max_size=9),
    st.lists(st.lists(st.sampled_from(CELLS), min_size=7, max_size=9), max_size=4),
)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(content=grids | st.text() | st.binary())
def test_any_file_is_read_or_refused_with_a_message(save, content):
    path = save(content)
    with suppress(ConfgradeError):
        assert all(
            case.slide and 0 <= case.grade < 4 for case in read_labels(path, DYSPLASIA).cases
        )
    with suppress(ConfgradeError):
        table = read_predictions(path)
        assert table.risks.shape == (len(table.truth), len(table.scale))
        assert (table.risks >= 0).all()
        assert table.truth.min() >= 0


@settings(suppress_health_check=list(HealthCheck))
@given(start=st.integers(0, 900), noise=st.binary(min_size=1, max_size=4))
def test_a_corrupted_sheet_is_read_or_refused_with_a_message(workbook, start, noise):
    path = workbook(Data=ROWS)
    repacked(path, "xl/worksheets/sheet1.xml", lambda xml: xml[:start] + noise + xml[start:])
    with suppress(ConfgradeError):
        assert len(read(path)) <= len(CASES)
