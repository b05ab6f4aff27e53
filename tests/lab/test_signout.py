from dataclasses import replace

import numpy as np
import pytest
import shapely

from napari_confgrade.confidence.assessment import without_figures
from napari_confgrade.confidence.detection import Detection
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.signout import SignOut, signed_parts, tissue_by_grade
from tests.lab.results import SCALE, make_result, subject_of

TILE_MM2 = 0.224**2


@pytest.fixture
def result():
    """One fragment of 8 by 2 tiles, whose left half is carcinoma."""
    result = make_result(cells=[(x, y) for x in range(8) for y in range(2)])
    return with_tile_grades(result, [3] * 8 + [0] * 8)


def with_tile_grades(result, grades):
    risks = 9 - 18 * np.eye(4, dtype="f4")[grades]
    worst = risks[[np.argmax(grades)]]
    return replace(result, maps=replace(result.maps, risks=risks), fragment_risks=worst)


def shown(result, *findings, decision=None):
    signout = SignOut(decision, findings)
    parts = signed_parts(result, signout)
    tiles = {k: round(v / TILE_MM2, 3) for k, v in tissue_by_grade(result, signout, parts).items()}
    return [(part.kind, part.grade, part.by) for part in parts], tiles


def on_lesion(result, grade, **more):
    outline = signed_parts(result)[0].outline
    said = {"kind": "lesion", "replaces": shapely.GeometryCollection([outline]).wkt}
    return replace(Finding("case", "f" * 32, outline.wkt, 1, "x", grade, "", "ana", **said), **more)


def test_a_readers_grade_and_outline_decide_the_fragment_and_the_shares(result):
    assert shown(result)[1] == {"benign": 8, "carcinoma": 8}
    assert signed_parts(result)[1].size == pytest.approx((16 * TILE_MM2, np.hypot(8, 2) * 0.224))
    parts, tiles = shown(
        result, on_lesion(result, "low-grade", wkt=shapely.box(0, 0, 336, 448).wkt)
    )
    assert parts == [("lesion", "low-grade", "reader"), ("fragment", "low-grade", "reader")]
    assert tiles == {"benign": 13, "low-grade": 3}
    parts, tiles = shown(result, on_lesion(result, "benign", deleted=True))
    assert parts[1] == ("fragment", "benign", "reader") and tiles == {"benign": 16}


def test_a_region_that_readers_grade_differently_has_no_grade(result):
    both = on_lesion(result, "low-grade"), on_lesion(result, "carcinoma", reviewer="ben")
    parts, tiles = shown(result, *both)
    assert parts == [("lesion", "", "dispute"), ("fragment", "", "dispute")]
    assert tiles == {"benign": 8, "in dispute": 8}


@pytest.mark.parametrize(
    ("grade", "tiles"), [("benign", {"benign": 16}), ("low-grade", {"benign": 8, "not graded": 8})]
)
def test_a_milder_diagnosis_overrules_the_models_lesions(result, tmp_path, grade, tiles):
    decision = DecisionLog(tmp_path).decide(subject_of(result), "ana", "graded", grade=grade)
    parts, found = shown(result, decision=decision)
    assert parts[0] == ("lesion", "", "overruled") and parts[1][1] != "carcinoma" and found == tiles
    earlier = replace(decision, fingerprint="another file")
    assert shown(result, decision=earlier) == shown(result)


@pytest.mark.parametrize(
    ("verdict", "grade", "tiles"),
    [
        ("graded", "carcinoma", {"not graded": 16}),
        ("other", None, {"not graded": 16}),
        ("second_opinion", None, {"benign": 16}),
    ],
)
def test_a_diagnosis_that_the_model_missed_leaves_no_tissue_called_benign(
    result, tmp_path, verdict, grade, tiles
):
    missed = with_tile_grades(result, [0] * 16)
    decision = DecisionLog(tmp_path).decide(subject_of(missed), "ana", verdict, grade=grade)
    assert shown(missed, decision=decision)[1] == tiles


def test_a_finding_outlasts_the_lesions_of_the_model_that_it_was_made_on(result):
    finding = on_lesion(result, "low-grade", name="lesion 1")
    shrunk = with_tile_grades(result, [3] * 4 + [0] * 12)
    assert shown(shrunk, finding)[0] == shown(result, finding)[0]
    moved = with_tile_grades(result, [0] * 12 + [3] * 4)
    names = [part.name for part in signed_parts(moved, SignOut(None, (finding,)))]
    assert names == ["lesion 1", "lesion 1 (new)", "fragment 1"]
    deleted = replace(finding, grade="benign", deleted=True)
    assert [p.deleted for p in signed_parts(moved, SignOut(None, (deleted,)))][:2] == [False, True]


def test_a_lesion_that_a_reader_outlined_overrules_a_worse_one_within_it(result):
    wider = on_lesion(result, "low-grade", replaces="", wkt=shapely.box(0, 0, 1344, 448).wkt)
    assert shown(result, wider)[0] == [
        ("lesion", "low-grade", "reader"),
        ("lesion", "", "overruled"),
        ("fragment", "low-grade", "reader"),
    ]


def test_reasons_lose_their_figures_and_nothing_else():
    limit = Detection(smallest=(3, None, 5), among=99, tile_mm2=0.05).describe(SCALE)
    said = f"Unsure (Ensemble spread 0.08, limit 0.03). It may be missed. {limit} Blur (3 tiles)."
    assert without_figures(said) == "Unsure. It may be missed. Blur (3 tiles)."


def test_a_region_contradicts_only_a_diagnosis_of_the_same_file(result, tmp_path):
    decision = DecisionLog(tmp_path).decide(subject_of(result), "ana", "graded", grade="benign")
    worse = (on_lesion(result, "carcinoma"),)
    assert len(SignOut(decision, worse).contradictions(SCALE)) == 1
    assert not SignOut(replace(decision, fingerprint="another file"), worse).contradictions(SCALE)
