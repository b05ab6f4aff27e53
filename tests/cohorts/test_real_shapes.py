"""Registry exports, labels by patient, and predictions that are one number. All are made up."""

import numpy as np
import pytest

from napari_confgrade.cohorts.arrays import read_arrays
from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.cohorts.predictions import read_predictions
from napari_confgrade.confidence.outputs import grade_sensitive, probabilities
from napari_confgrade.confidence.scale import load_scale
from tests.refusals import refused

SCALE = load_scale("G1,G2,G3")
REGISTRY = """\
bcr_patient_uuid\tbcr_patient_barcode\ttumor_grade
bcr_patient_uuid\tbcr_patient_barcode\tneoplasm_histologic_grade
CDE_ID:\tCDE_ID:1\tCDE_ID:2
u1\tLAB-AA-1\tG1
u2\tLAB-AA-10\tG3
u3\tLAB-AA-2\tGX
u4\tLAB-AA-3\t[Not Available]
u5\tLAB-AA-4\t[Discrepancy]
u6\tLAB-AA-5\tnonsense
"""
NAMES = "1-01Z-DX1", "1-01Z-DX2", "10-01Z-DX1", "2-01Z", "3-01Z", "4-01Z"
FILES = {f"LAB-AA-{name}": f"/slides/LAB-AA-{name}.svs" for name in NAMES}


def graded(labels):
    return [(case.slide, case.patient, case.grade) for case in labels.cases]


def test_a_registrys_patients_take_the_slides_whose_names_they_begin(save):
    labels = read_labels(save(REGISTRY), SCALE, files=FILES)
    assert graded(labels) == [
        ("LAB-AA-1-01Z-DX1", "LAB-AA-1", 0),
        ("LAB-AA-1-01Z-DX2", "LAB-AA-1", 0),
        ("LAB-AA-10-01Z-DX1", "LAB-AA-10", 2),
    ]
    said = " ".join(map(str, labels.notes))
    assert all(words in said for words in ("GX", "LAB-AA-5", "how their names begin"))


def test_a_misspelt_grade_is_an_error_if_its_row_has_a_file(save):
    with refused("nonsense"):
        read_labels(save(REGISTRY), SCALE, files=FILES | {"LAB-AA-5-x": "LAB-AA-5-x.svs"})


def test_a_slide_table_joins_by_patient(save):
    slides = save(
        "PATIENT,FILENAME\nlab-aa-10,one.h5\nLAB-AA-1,two.h5\nLAB-AA-1,three\n", name="s.csv"
    )
    files = {name: f"{name}.h5" for name in ("one", "two", "three")}
    labels = read_labels(save(REGISTRY), SCALE, Columns(slide_table=slides), files)
    assert [(slide, grade) for slide, _, grade in graded(labels)] == [
        ("two.h5", 0),
        ("three", 0),
        ("one.h5", 2),
    ]


def test_gleason_patterns_are_used_beside_their_sum(save):
    table = "slide,gleason_score,primary_pattern,secondary_pattern\na,7,3,4\nb,7,4,3\nc,9,4,5\n"
    assert [c.grade for c in read_labels(save(table), load_scale("isup")).cases] == [2, 3, 5]


def grades(path, scale=None, **options):
    table = read_predictions(path, scale=scale and load_scale(scale), **options)
    return table.risks.argmin(axis=1).tolist(), " ".join(map(str, table.notes))


def test_one_number_is_rounded_and_clipped_to_the_scale(save):
    path = save("image_id,isup_grade,score\na,0,-0.7\nb,1,1.49\nc,3,2.51\nd,5,6.2\n")
    found, said = grades(path, "isup")
    assert found == [0, 1, 3, 5] and "distance to the nearest cut" in said
    counted_from_1 = save("slide,truth,pred\na,1,1.2\nb,2,2.4\nc,3,2.6\n")
    assert grades(counted_from_1)[0] == [0, 1, 2]
    with refused("from 1 or from 0"):
        grades(save("slide,truth,pred\na,low,1.2\nb,mid,2.4\nc,high,2.6\n"), "low,mid,high")


def test_confidence_follows_the_distance_to_the_nearest_cut():
    truth, numbers = [1, 2, 1, 2, 1, 2, 5], np.array([1.5, 2.45, 0.6, 2.7, 1.2, 2.0, 5.3])
    table = read_arrays(truth, numbers, patients=None, scale=load_scale("isup"), kind=None)
    assert (np.diff(grade_sensitive(probabilities(table.risks))) > 0).all()
    assert any("nearest cut" in note.stage for note in table.notes)


@pytest.mark.parametrize(
    ("heading", "expected"),
    [("prob_tumor", [0, 1, 1]), ("probability", [0, 1, 1]), ("p_normal", [1, 0, 0])],
)
def test_one_probability_is_of_the_grade_that_it_names_or_else_the_worse(save, heading, expected):
    path = save(f"slide,label,{heading}\na,normal,0.1\nb,tumor,0.9\nc,normal,0.6\n")
    assert grades(path, "normal,tumor")[0] == expected


@pytest.mark.parametrize("scale", [None, "isup", "0,1"])
@pytest.mark.parametrize("headings", ["score_a,score_b", "pred_0,pred_1", "score,prediction"])
def test_two_such_columns_are_a_question(save, headings, scale):
    path = save(f"slide,label,{headings}\na,0,0.1,0.2\nb,1,0.9,0.7\nc,1,0.6,0.8\nd,0,0.3,0.1\n")
    with refused("--scores") as caught:
        grades(path, scale)
    assert caught.value.code == "several_scores"


def test_a_logit_or_a_probability_on_a_long_scale_is_a_question(save):
    logits = save("slide,label,score\na,0,-2.5\nb,1,0.25\n")
    with refused("--kind logits"):
        grades(logits)
    assert grades(logits, kind="logits")[0] == [0, 1]
    with refused("whichever grade was predicted"):
        grades(save("slide,label,pred_score\na,0,0.9\nb,1,0.7\n"))
    with refused("only two grades"):
        grades(save("slide,label,prob\na,0,0.1\nb,4,0.9\n"), "isup")


def test_scores_named_after_the_truths_values_are_found(save):
    path = save("PATIENT,GRADE,GRADE_high,GRADE_low\na,low,0.2,0.8\nb,high,0.7,0.3\n")
    assert grades(path, "low,high")[0] == [0, 1]
