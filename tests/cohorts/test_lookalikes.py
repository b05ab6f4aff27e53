"""Columns that look like the grade, the id or the score, and are something else. All made up."""

import numpy as np
import pytest

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.cohorts.predictions import read_predictions
from napari_confgrade.confidence.scale import load_scale
from tests.refusals import refused

SICK = np.array([0.1, 0.9, 0.2, 0.8, 0.3, 0.7, 0.6, 0.85, 0.15, 0.95])  # the seventh is wrong


@pytest.fixture
def labels(tmp_path):
    def read(text, scale="G1,G2,G3", files="abcd", **columns):
        (path := tmp_path / "t.csv").write_text(text.replace("|", "\n"))
        found = read_labels(
            path, load_scale(scale), Columns(**columns), {name: f"/{name}.svs" for name in files}
        )
        read.notes = " ".join(map(str, found.notes))
        read.patients = [case.patient for case in found.cases]
        return {case.slide: found.scale.grades[case.grade] for case in found.cases}

    return read


@pytest.fixture
def right(tmp_path):
    def read(truth, scale=None, kind=None, **columns):
        rows = zip(truth, *columns.values(), strict=True)
        lines = [",".join(map(str, row)) for row in [["label", *columns], *rows]]
        (path := tmp_path / "p.csv").write_text("\n".join(lines))
        found = read_predictions(path, scale=scale and load_scale(scale), kind=kind)
        return int((found.risks.argmin(axis=1) == found.truth).sum())

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Slide,Gleason,,|,Primary,Secondary,Sum|a,3,4,7|b,4,4,8|c,0,0,0",
        "slide,label,Gleason primary,Gleason secondary|a,1,3,4|b,1,4,4|c,0,0,0",
        "slide,label,ISUP score|a,1,2|b,1,4|c,0,0",
    ],
)
def test_grade_groups_are_found_among_patterns_and_yes_or_no(labels, text):
    assert labels(text, "isup") == {"a": "2", "b": "4", "c": "0"}


def test_one_gleason_pattern_is_no_grade_group(labels):
    with refused("single Gleason patterns"):
        labels("slide,gleason|a,0|b,3|c,4|d,5", "isup")


def test_two_opinions_are_a_question_unless_one_has_a_known_heading(labels):
    with refused("Grade Central"):
        labels("Slide,Grade,|,Local,Central|a,G1,G2|b,G2,G2")
    assert labels("slide,grade,Central review grade|a,G1,G2|b,G2,G2")["a"] == "G1"


def test_a_grade_may_carry_its_meaning(labels):
    assert labels("slide,grade|a,G2: Moderately differentiated|b,G1") == {"a": "G2", "b": "G1"}


def test_row_numbers_take_no_other_patients_slides(labels):
    text = "ID,Patient,Grade|1,2,G1|2,3,G2|3,5,G3"
    with refused("different rows"):
        labels(text, files="235")
    assert labels(text, files="235", slide="Patient") == {"2": "G1", "3": "G2", "5": "G3"}
    assert labels("ID,Patient,Grade|1,1,G1|2,1,G2|3,2,G3", files="123")["2"] == "G2"


def test_whichever_id_names_the_files_is_used(labels):
    files = ["S21-1-A", "S21-1-B", "S21-10-A"]
    found = labels("MRN,Accession,Grade|9,S21-1,G1|9,S21-10,G3", files=files)
    assert found == dict(zip(files, ["G1", "G1", "G3"], strict=True))
    assert set(labels.patients) == {"9"}
    text = "Patient,Slide,Grade|P1,A1,G3|P2,A1,G1"
    assert labels(text, files=["P1_A1", "P1_A2", "P2_A1"]) == {"P1_A1": "G3", "P2_A1": "G1"}


def test_a_slide_table_joins_by_any_id_and_overrules_no_grade(labels, tmp_path):
    clinical = "bcr_patient_barcode,patient_id,grade|LAB-1,1,G3|LAB-2,2,G2"
    (slides := tmp_path / "s.csv").write_text("PATIENT,FILENAME\nLAB-1,a\nLAB-2,b")
    assert labels(clinical, slide_table=slides) == {"a": "G3", "b": "G2"}
    slides.write_text("PATIENT,FILENAME,GRADE\nLAB-1,a,G1\nLAB-2,b,G2")
    with refused("differ from their patients'"):
        labels(clinical, slide_table=slides)


@pytest.mark.parametrize(
    ("heading", "grades"),
    [
        ("prob_benign", [0, 1]),
        ("y_prob_0", [0, 1]),
        ("p_normal", ["benign", "tumor"]),
        ("prob_neg", ["negative", "positive"]),
        ("prob_non_tumor", ["normal", "tumor"]),
        ("prob_grade_low", ["low", "high"]),
        ("benign_prob_ensemble", ["benign", "malignant"]),
    ],
)
def test_one_probability_may_be_the_milder_grades(right, heading, grades):
    assert right(grades * 5, **{heading: 1 - SICK}) == 9


def test_one_probability_in_percent_or_upside_down(right):
    assert right([0, 1] * 5, prob_fold_0=SICK) == 9
    assert right([0, 1] * 5, kind="probabilities", prob=100 * SICK + 0.1) == 9
    with refused("other grade's"):
        right([0, 1] * 5, prob=1 - SICK)


def test_one_number_is_on_the_grades_own_numbers(right):
    truth, score = ["G1", "G2", "G3"] * 2, np.array([1.1, 1.9, 2.8, 1.2, 2.6, 3.1])
    assert right(truth, score=score) == 5
    with refused("from 1 or from 0"):
        right(truth, score=score - 1)
    with refused("far off the scale"):
        right(truth, score=score * 31)
    with refused("rise and fall together"):
        right([0, 1, 2] * 2, **{f"prob_fold{n}": score / 4 + n / 100 for n in range(3)})


def test_a_join_checks_the_id_columns_that_it_uses(labels, tmp_path):
    (slides := tmp_path / "s.csv").write_text("patient,filename\nP1,a\nP2,b")
    two_ids = "patient,patient_id,grade|P1,1,G3|P2,2,G2"
    assert labels(two_ids, slide_table=slides, patient="patient") == {"a": "G3", "b": "G2"}
    slides.write_text("code,filename\n2.023E+12,a\n2.023E+12,b")
    with refused("may have rounded"):
        labels("code,grade|2.023E+12,G3", slide_table=slides, patient="code")
