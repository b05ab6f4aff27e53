import pytest

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.review.patients import read_patients_table

SLIDES = {"007": "/s/007.svs", "b": "/s/b.svs", "x/c": "/s/x/c.svs", "y/c": "/s/y/c.svs"}


def read(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return read_patients_table(tmp_path / "table.csv", SLIDES)


def test_rows_match_as_label_tables_do(tmp_path):
    text = "File name;Patient ID\n007.SVS;01\nb;n/a\nx/c.svs;p2\ny/c;P2\nelsewhere;3\n;4\n"
    assert read(tmp_path, text) == {"007": "01", "x/c": "p2", "y/c": "p2"}


def test_a_number_in_two_spellings_is_one_patient_with_a_note(tmp_path):
    (path := tmp_path / "table.csv").write_text("slide,patient\n007,007\nb,7.0\n")
    notes = []
    assert read_patients_table(path, SLIDES, notes.append) == {"007": "007", "b": "007"}
    assert [note.code for note in notes] == ["patients_merged"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("slide,grade\nb,benign\n", 'another "patient"'),
        ("slide,patient\nz,1\n", "none of these slides"),
        ("slide,patient\nc,1\n", 'Row 2 .* "x/c" or "y/c"'),
        ("slide,patient\nb,1\nb.svs,2\n", "Row 3 .* second patient"),
    ],
)
def test_wrong_tables_are_refused(tmp_path, text, cause):
    with pytest.raises(ConfgradeError, match=cause):
        read(tmp_path, text)
