from collections import Counter

import pytest

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.cohorts.labels import LabelRow, match_cases, read_labels
from napari_confgrade.confidence.scale import PRESETS, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.slides.fingerprint import fingerprint
from napari_confgrade.slides.scan import find_slides
from tests.refusals import refused

DYSPLASIA, ISUP, POLYP = PRESETS["dysplasia"], PRESETS["isup"], PRESETS["polyp"]


def scale_of(*grades):
    return Scale.model_validate({"grades": grades})


def graded(*cells):
    return "slide;patient;grade\n" + "".join(f"s{i};p{i};{cell}\n" for i, cell in enumerate(cells))


def grades(labels):
    return [case.grade for case in labels.cases]


def cases(*slides):
    return [LabelRow(slide, slide, 0, None, (), row) for row, slide in enumerate(slides, start=2)]


@pytest.mark.parametrize(
    ("scale", "cells", "expected"),
    [
        (
            DYSPLASIA,
            ["Low grade", "LOW_GRADE", "low–grade", "HighGrade", "Benign."],
            [1, 1, 1, 2, 0],
        ),
        (DYSPLASIA, ["LGD", "high-grade dysplasia"], [1, 2]),
        (POLYP, ["ii", "IIO", "Type IIIa", "III b"], [2, 1, 3, 4]),
        (ISUP, ["1", "5.0", "2,0", "ISUP 3", "GG4", "Grade group 2"], [1, 5, 2, 3, 4, 2]),
        (ISUP, ["3+3", "3 + 4", "4+3", "5+3", "4+5"], [1, 2, 3, 4, 5]),
        (scale_of("None", "Mild"), ["None", "mild", "none"], [0, 1, 0]),
        (scale_of("-", "+", "++"), ["++", "-", "+"], [2, 0, 1]),
        (scale_of("HER2-", "HER2+"), ["her2+", "HER2-"], [1, 0]),
        (scale_of("3", "4", "5"), ["3", "5"], [0, 2]),
        (scale_of("G1", "G2", "G3"), ["1", "2"], [0, 1]),
    ],
)
def test_grades_by_name(save, scale, cells, expected):
    labels = read_labels(save(graded(*cells)), scale)
    assert (grades(labels), labels.notes) == (expected, ())


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [([0, 3, 1], [0, 3, 1], "0 as benign"), ([1, 4, 2], [0, 3, 1], "1 as benign")],
)
def test_numbers_show_where_they_start_and_a_note_says_so(save, cells, expected, note):
    labels = read_labels(save(graded(*cells)), DYSPLASIA)
    assert grades(labels) == expected
    assert note in labels.notes[0].stage


@pytest.mark.parametrize(
    ("scale", "cells", "message"),
    [
        (DYSPLASIA, [1, 2, 3], "only the numbers 1, 2, 3.*--scale"),
        (DYSPLASIA, [0, 1], "only the numbers 0, 1"),
        (DYSPLASIA, [0, 1, 4, 5], '"4" in row 4.*"5" in row 5.*--scale isup'),
        (DYSPLASIA, ["benign", 0, 3], '"0" in row 3'),
        (DYSPLASIA, [0, 3, -1, 1.5], '"-1" in row 4.*"1.5" in row 5'),
        (DYSPLASIA, ["benign", "serrated", "serrated"], '"serrated" in rows 3, 4'),
        (ISUP, [1, 6], '"6" in row 3'),
        (scale_of("3", "4", "5"), [0, 1, 2], '"0" in row 2'),
        (DYSPLASIA, ["", "n/a"], "Every row .* no grade"),
    ],
)
def test_doubtful_grades_are_refused(save, scale, cells, message):
    with refused(message):
        read_labels(save(graded(*cells)), scale)


def test_rows_without_a_grade_are_left_out_by_name(save):
    labels = read_labels(save(graded("benign", "", "N/A", "carcinoma")), DYSPLASIA)
    assert [case.slide for case in labels.cases] == ["s0", "s3"]
    assert "rows 3, 4" in labels.notes[0].stage


@pytest.mark.parametrize(
    "text",
    [
        "file,0,1,2,3\na,0,0,1,0\nb,1,0,0,0\n",
        "file,0.0,1.0,2.0,3.0\na,0.0,0.0,1.0,0.0\nb,1.0,0.0,0.0,0.0\n",
        "file,class_4,class_3,class_2,class_1\na,0,1,0,0\nb,0,0,0,1\n",
        "file,Carcinoma,High grade,Benign,Low grade\na,,x,,\nb,,,X,\n",
        "file,is_benign,is_low-grade,is_high-grade,is_carcinoma\na,False,False,True,False\n"
        "b,TRUE,FALSE,FALSE,FALSE\n",
    ],
)
def test_one_hot_columns(save, text):
    assert grades(read_labels(save(text), DYSPLASIA)) == [2, 0]


def test_one_hot_rows_mark_one_grade(save):
    with refused(r"do not mark one grade.* row 3"):
        read_labels(save("file,0,1,2,3\na,0,0,1,0\nb,1,1,0,0\n"), DYSPLASIA)


def test_gleason_patterns_give_isup_grades(save):
    text = "slide,Gleason primary,Gleason secondary\na,0,0\nb,3,4\nc,NA,NA\nd,4,3\ne,5,5\n"
    assert grades(read_labels(save(text), ISUP)) == [0, 2, 3, 5]


def test_no_patient_column_warns_of_leakage(save):
    labels = read_labels(save("case_id,grade\na,benign\nb,benign\n"), DYSPLASIA)
    assert [case.patient for case in labels.cases] == ["a", "b"]
    assert "leakage" in labels.notes[0].stage


def test_patients_that_are_blank_or_differ_in_case(save):
    text = "slide_id,case_id,label\na,P1,benign\nb,p1,benign\nc,,benign\nd,#REF!,benign\n"
    labels = read_labels(save(text), DYSPLASIA)
    assert [case.patient for case in labels.cases] == ["P1", "P1", "c", "d"]
    assert "rows 4, 5" in labels.notes[0].stage
    assert "same patient" in labels.notes[1].stage


def test_a_table_with_fingerprints_is_not_matched_to_a_namesake(save, tmp_path):
    (slide := tmp_path / "a.svs").write_bytes(b"reviewed")
    files = CohortFiles(save(f"slide,grade,fingerprint\na,benign,{fingerprint(slide)}"), tmp_path)
    assert len(Labelled.read(files, PRESETS["dysplasia"]).items) == 1
    slide.write_bytes(b"a namesake")
    with refused("other files than those found for a"):
        Labelled.read(files, PRESETS["dysplasia"])


def test_raters_are_found_and_may_leave_gaps(save):
    text = "slide,grade,Rater 10,Rater 2\na,benign,low-grade,benign\nb,carcinoma,,carcinoma\n"
    labels = read_labels(save(text), DYSPLASIA)
    assert labels.raters == ("Rater 2", "Rater 10")
    assert [case.ratings for case in labels.cases] == [(0, 1), (3, None)]


def test_a_column_of_readers_names_is_passed_over(save):
    labels = read_labels(save("slide,grade,reader 1\na,benign,Dr Lee\n"), DYSPLASIA)
    assert labels.raters == ()
    assert "--raters" in labels.notes[0].stage


def test_options_name_the_columns(save):
    path = save("Nr;Wer;Dr Ames;Dr Bell;Größe\nx;P;benign;low-grade;0,5\n")
    columns = Columns("nr", "DR_BELL", "Wer", "größe", ("Dr *",))
    assert read_labels(path, DYSPLASIA, columns).cases == (LabelRow("x", "P", 1, 0.5, (0, 1), 2),)


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("lame_x,grade\na,benign", Columns(), '--slide-column one of "lame_x"'),
        ("slide,Ames,Bell\na,0,3", Columns(), '--grade-column one of "Ames", "Bell"'),
        ("slide,Grade (A),Grade (B)\na,0,3", Columns(), "several columns.*--grade-column"),
        ("slide,grade\na,benign", Columns(patient="who"), 'no column "who".*--patient-column'),
        ("slide,grade\na,benign", Columns(raters=("R*",)), "--raters"),
        ("slide,grade,mpp\na,benign,40x\nb,benign,0", Columns(), '"40x" in row 2.*"0" in row 3'),
        ("slide,grade,mpp\na,benign,0.25\nb,benign,250", Columns(), 'be right ."250" in row 3'),
    ],
)
def test_messages_name_the_option_or_the_row(save, text, columns, message):
    with refused(message):
        read_labels(save(text), DYSPLASIA, columns)


@pytest.fixture
def sources(tmp_path):
    names = ["007.svs", "1.10.ndpi", "a.v2.SVS", "e\u0301.ome.tiff", "twin.svs", "twin.tif"]
    for name in [*names, "north/x.svs", "south/x.svs", "north/y.svs"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return find_slides([tmp_path]).slides


@pytest.mark.parametrize(
    ("slide", "file"),
    [
        ("007", "007.svs"),
        ("007.tif", "007.svs"),
        ("1.10", "1.10.ndpi"),
        ("A.V2", "a.v2.SVS"),
        ("D:\\scans\\a.v2.svs", "a.v2.SVS"),
        ("É.ome.tiff", "e\u0301.ome.tiff"),
        ("twin.TIF", "twin.tif"),
        ("south/x", "south/x.svs"),
        ("D:\\North\\x.svs", "north/x.svs"),
        ("north/y", "north/y.svs"),
    ],
)
def test_ids_match_their_files(tmp_path, sources, slide, file):
    assert match_cases(cases(slide), sources) == [str(tmp_path / file)]


def test_ids_match_feature_files_and_prefer_their_own_letter_case():
    sources = {"a": "f/a.h5", "A": "f/A.h5", "b.svs": "f/b.svs.h5"}
    assert match_cases(cases("A.svs", "a.h5", "b"), sources) == ["f/A.h5", "f/a.h5", "f/b.svs.h5"]


def test_every_mismatch_is_reported_at_once(sources):
    with pytest.raises(ConfgradeError) as caught:
        match_cases(cases("7", "1.1", "a", "south/y", "x", "a.v2", "A.v2.svs"), sources)
    unmatched, ambiguous, repeated = str(caught.value).splitlines()
    assert '"7" in row 2 (there is "007")' in unmatched and unmatched.count("lose their zeros") == 1
    assert '"1.1" in row 3 (there is "1.10"' in unmatched
    assert '"a" in row 4, "south/y" in row 5' in unmatched
    assert '"x" in row 6 ("north/x" or "south/x")' in ambiguous
    assert '"a.v2" in rows 7, 8' in repeated


def test_the_public_cohorts(real_data):
    labels = read_labels(real_data / "colorectal/labels.csv", DYSPLASIA)
    assert Counter(grades(labels)) == {0: 73, 1: 88, 2: 20, 3: 80}
    assert len({case.patient for case in labels.cases}) == 250
    slides = find_slides([real_data / "colorectal/slides"]).slides
    assert len(set(match_cases(labels.cases, slides))) == 261
    external = read_labels(real_data / "colorectal-external/labels.csv", DYSPLASIA)
    assert [case.mpp for case in external.cases] == [0.62] * 80


def test_the_public_label_tables(real_data):
    import pandas as pd

    tables = real_data / "tables"
    one_hot = pd.read_csv(tables / "tissuenet_labels.csv", index_col=0).to_numpy()
    assert grades(read_labels(tables / "tissuenet_labels.csv", DYSPLASIA)) == [*one_hot.argmax(1)]

    workbook = read_labels(tables / "wsi_labels.xlsx", ISUP)
    assert Counter(grades(workbook)) == {0: 36, 1: 14, 2: 22, 3: 23, 4: 18, 5: 42}

    spots, patterns = tables / "ZT80_gleason_scores.csv", scale_of("benign", "3+", "4+", "5+")
    with refused(r"--grade-column one of"):
        read_labels(spots, DYSPLASIA)
    labels = read_labels(
        spots, patterns, Columns(grade="patho1_class_primary", raters=("*primary",))
    )
    assert Counter(grades(labels)) == {0: 12, 1: 108, 2: 109, 3: 16}
    assert Counter(case.ratings[1] for case in labels.cases) == {0: 10, 1: 59, 2: 151, 3: 25}
