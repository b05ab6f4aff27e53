import numpy as np
import pytest
from scipy.special import softmax

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.predictions import read_predictions
from napari_confgrade.confidence.scale import PRESETS, Scale
from napari_confgrade.tables.writing import write_table
from tests.refusals import refused

DYSPLASIA = PRESETS["dysplasia"]
EXPECTED = [[0.1, 0.2, 0.3, 0.4], [0.7, 0.15, 0.1, 0.05]]
BODY = "\ncarcinoma,0.1,0.2,0.3,0.4\nlow-grade,0.7,0.15,0.1,0.05\n"
NAMED = "truth,p_benign,p_low-grade,p_high-grade,p_carcinoma"


def probabilities(table):
    return softmax(-table.risks, axis=1)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (NAMED + BODY, {}),
        ("Label,Benign,Low grade,High grade,Carcinoma" + BODY, {}),
        ("y_true,P(benign),P(low grade),P(high grade),P(carcinoma)" + BODY, {}),
        ("grade,benign_prob,low_grade_prob,high_grade_prob,carcinoma_prob" + BODY, {}),
        ("truth,prob_0.0,prob_1.0,prob_2.0,prob_3.0" + BODY, {"scale": DYSPLASIA}),
        ("truth,a,b,c,d" + BODY, {"scale": DYSPLASIA, "scores": "abcd"}),
        ("mine,p1,p2,p3,p4" + BODY, {"scale": DYSPLASIA, "truth": "Mine", "scores": ["p*"]}),
        (NAMED + BODY, {"scores": ["p_carcinoma", "p_benign", "p_high-grade", "p_low-grade"]}),
        ((NAMED + BODY).replace(",", ";").replace(".", ","), {}),
        (NAMED + "\ncarcinoma,10%,20%,30%,40%\nLG,70%,15%,10%,5%\n,1%,1%,1%,1%", {}),
        (NAMED + "\n4,10,20,30,40\n2,70,15,10,5", {"kind": "probabilities"}),
        ("truth,p0,p1,p2,p3\n3,.1,.2,.3,.4\n1,.7,.15,.1,.05", {"scale": DYSPLASIA}),
        (NAMED + ",p_max\ncarcinoma,.1,.2,.3,.4,.4\nLG,.7,.15,.1,.05,.7", {}),
        ("truth,p_carcinoma,p_high,p_low,p_benign\ncarcinoma,.4,.3,.2,.1\nLG,.05,.1,.15,.7", {}),
        (
            "t0,t1,t2,t3,p0,p1,p2,p3\n0,0,0,1,.1,.2,.3,.4\n0,1,0,0,.7,.15,.1,.05",
            {"scale": DYSPLASIA},
        ),
    ],
)
def test_ways_to_write_one_table(save, text, options):
    table = read_predictions(save(text), **options)
    assert table.scale == DYSPLASIA
    assert table.truth.tolist() == [3, 1]
    np.testing.assert_allclose(probabilities(table), EXPECTED)
    assert table.slides == table.patients == ("row 2", "row 3")
    assert table.ratings is None


def test_probabilities_are_divided_by_their_sum_and_zeros_clipped(save):
    table = read_predictions(save("truth,p_0,p_1\n0,0.6,0.2\n1,0,1"))
    np.testing.assert_allclose(table.risks, -np.log([[0.75, 0.25], [1e-12, 1]]))
    assert any(
        "divided by their sum (the sums run from 0.8 to 1)" in note.stage for note in table.notes
    )


@pytest.mark.parametrize(("kind", "expected"), [("logits", [-2, 1.5]), ("risks", [2, -1.5])])
def test_logits_are_negated_and_risks_kept(save, kind, expected):
    table = read_predictions(save("truth,out0,out1\n0,2,−1.5"), kind=kind)
    assert table.risks.tolist() == [expected]


@pytest.mark.parametrize(
    ("header", "truth", "grades"),
    [
        ("p_severe,p_mild,p_moderate", "mild", ("mild", "moderate", "severe")),
        ("p_carcinoma,p_benign,p_low-grade", "benign", ("benign", "low-grade", "carcinoma")),
        ("p_3,p_1,p_2", "1", ("1", "2", "3")),
    ],
)
def test_the_columns_give_a_scale_and_a_note_says_which(save, header, truth, grades):
    table = read_predictions(save(f"truth,{header}\n{truth},0.2,0.3,0.5"))
    assert table.scale.grades == grades
    assert table.truth[0] == grades.index(truth)
    assert any(", ".join(grades) in note.stage for note in table.notes)


@pytest.mark.parametrize(
    "grades",
    [
        *(scale.grades for scale in PRESETS.values()),
        ("None", "1+", "so so"),
        (*DYSPLASIA.grades, "x"),
    ],
)
def test_our_own_table_reads_back(tmp_path, grades):
    scale = Scale.model_validate({"grades": grades})
    risks = np.random.default_rng(0).normal(size=(3, len(scale)))
    rows = [
        {"slide": f"=é{i}", "patient": "007", "truth": grades[i], "grade": grades[1]}
        | {"runner_up": grades[0], "confidence": 0.5, "flag": "accept"}
        | {f"p_{grade}": p for grade, p in zip(grades, softmax(-risk / 2), strict=True)}
        | {f"risk_{grade}": r for grade, r in zip(grades, risk, strict=True)}
        for i, risk in enumerate(risks)
    ]
    path = tmp_path / "predictions.csv"
    write_table(path, rows, list(rows[0]))
    table = read_predictions(path)
    assert (table.scale.grades, table.truth.tolist()) == (grades, [0, 1, 2])
    assert (table.slides, table.patients) == (("=é0", "=é1", "=é2"), ("007",) * 3)
    np.testing.assert_allclose(probabilities(table), softmax(-risks / 2, axis=1))
    np.testing.assert_allclose(read_predictions(path, scale=scale, kind="risks").risks, risks)

    write_table(path, rows, [name for name in rows[0] if name != "truth"])
    with refused("no column of true grades"):
        read_predictions(path)


def test_a_truth_that_is_always_the_prediction_is_questioned(save):
    table = read_predictions(save("label,p0,p1\n" + "0,0.9,0.1\n1,0.2,0.8\n" * 10))
    assert any("if it is the prediction" in note.stage for note in table.notes)


def test_raters_and_repeated_slides(save):
    path = save("id,truth,p0,p1,Ames,Bell\na,0,0.9,0.1,0,1\na,1,0.2,0.8,NA,1")
    table = read_predictions(path, columns=Columns(raters=("Ames", "Bell")))
    assert table.ratings.tolist() == [[0, 1], [-1, 1]]
    assert any('duplicates of "a" in rows 2, 3' in note.stage for note in table.notes)


def test_numbered_columns_are_raters_only_if_they_follow_the_truth(save):
    header = "truth,p0,p1,p2,k1,k2,k3\n"
    panel = "".join(f"{g},.5,.3,.2,{g},{g},{(g + 1) % 3}\n" for g in range(3))
    counts = "".join(f"{g},.5,.3,.2,0,1,2\n" for g in range(3))
    assert read_predictions(save(header + panel)).ratings.shape == (3, 3)
    assert read_predictions(save(header + counts)).ratings is None


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (NAMED + BODY.replace("0.15", "NaN"), {}, '"NaN" in row 3 of column "p_low-grade"'),
        (NAMED + BODY.replace("0.15", ""), {}, "an empty cell in row 3"),
        (NAMED + BODY.replace("0.15", "1e999"), {"kind": "logits"}, "row 3"),
        (NAMED + BODY.replace("0.15", "2.5"), {}, '"2.5" in row 3.*--kind'),
        (NAMED + BODY.replace("0.15", "-1"), {"kind": "probabilities"}, "negative.* row 3"),
        (NAMED + BODY + "benign,0,0,0,0", {}, "all zero.* row 4"),
        (NAMED + BODY, {"scale": PRESETS["isup"]}, "--scores"),
        (NAMED + BODY, {"scores": ["p_benign"]}, "one score for each slide"),
        (NAMED + BODY, {"scores": ["p_benign"] * 4}, "twice"),
        (NAMED.replace("p_", "risk_") + BODY, {}, "--kind"),
        (NAMED.replace("truth", "mine") + BODY, {}, '--truth one of "mine"'),
        ("truth,p0,p1,p2,p3" + BODY, {}, "--scale dysplasia"),
        ("truth,a,b,c,d" + BODY, {}, "--scores.*--scale"),
        ("truth,a,b,c,d" + BODY, {"scores": "abcd"}, "--scale"),
        ("truth,pred_label,pred_score\nbenign,benign,0.9", {}, "--scores"),
        ("truth,p0,p1,p2,p3\n1,.1,.2,.3,.4\n4,.1,.2,.3,.4", {"scale": DYSPLASIA}, '"4" in row 3'),
        ("label,grade,p0,p1\n0,1,0.5,0.5", {}, "several columns.*--truth"),
        ("truth,a_p0,a_p1,b_p0,b_p1\n0,.5,.5,.4,.6", {}, "several sets.*--scores"),
    ],
)
def test_doubtful_tables_are_refused(save, text, options, message):
    with refused(message):
        read_predictions(save(text), **options)


@pytest.mark.parametrize(("name", "raters"), [("", False), ("-other-lab", False), ("-panel", True)])
def test_the_prostate_tables_need_no_options(real_data, name, raters):
    import pandas as pd

    path = real_data / f"tables/prostate-predictions{name}.csv"
    table, frame = read_predictions(path), pd.read_csv(path)
    scores = frame.filter(regex="^X").to_numpy()
    assert table.scale == PRESETS["isup"]
    assert table.truth.tolist() == frame["ISUP"].tolist()
    np.testing.assert_allclose(probabilities(table), scores / scores.sum(1)[:, None], atol=1e-9)
    if raters:
        np.testing.assert_array_equal(table.ratings, frame.filter(regex="^IB"))
    else:
        assert table.ratings is None
