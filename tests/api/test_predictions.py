import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import napari_confgrade as cg
from napari_confgrade.cohorts.arrays import read_arrays
from napari_confgrade.confidence.scale import load_scale

NAMES = ["mild", "bad", "awful"]
TRUTH = np.arange(60) % 3
LOGITS = np.random.default_rng(0).normal(size=(60, 3)) + 1.5 * np.eye(3)[TRUTH]
P = softmax(LOGITS, axis=1)
PATIENTS = np.arange(60) // 2


def read(truth=TRUTH, scores=P, scale=NAMES, patients=PATIENTS, kind=None):
    scale = scale and load_scale(scale)
    return read_arrays(truth, scores, patients=patients, scale=scale, kind=kind)


def test_arrays_give_the_figures_of_the_same_table(quick_reports, warned, tmp_path):
    found = cg.evaluate_predictions(TRUTH, P, scale=NAMES, patients=PATIENTS, out=tmp_path)
    assert not warned() and (tmp_path / "report.html").read_text() == found.report
    assert found.metrics["accuracy"] == (P.argmax(axis=1) == TRUTH).mean()
    table = pd.DataFrame(P, columns=NAMES).assign(truth=np.take(NAMES, TRUTH), patient=PATIENTS)
    same = cg.evaluate(predictions=table, scale=NAMES, scores=NAMES, kind="probabilities")
    assert same.metrics == found.metrics and found.metrics["patients"] == 30


@pytest.mark.parametrize(
    "given",
    [
        {"truth": np.take(NAMES, TRUTH)},
        {"truth": pd.Series(np.take(NAMES, TRUTH), dtype="category")},
        {"truth": TRUTH.astype(float).tolist(), "scores": P.astype("f4").tolist()},
        {"scores": pd.DataFrame(P, columns=NAMES)[sorted(NAMES)]},
        {"scores": pd.DataFrame(P)},
        {"scores": LOGITS, "kind": "logits"},
        {"scale": None},
        {"truth": TRUTH + 1, "scale": "1,2,3"},
        {"truth": TRUTH + 1, "scale": "G1,G2,G3"},
    ],
)
def test_each_plain_form_is_read_alike_and_without_a_word(given):
    table = read(**given)
    assert table.truth.tolist() == TRUTH.tolist() and not table.notes
    assert softmax(-table.risks, axis=1) == pytest.approx(P, abs=1e-6)


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"truth": TRUTH.clip(1)}, "grades_numbered"),
        ({"scale": "1,2,3"}, "grades_numbered"),
        ({"truth": np.where(np.arange(60) == 5, np.nan, TRUTH)}, "rows_left_out"),
        ({"scores": P / 2}, "probabilities_assumed"),
        ({"patients": None}, "no_patients"),
        ({"patients": [None, *PATIENTS[1:]]}, "no_patients"),
        ({"truth": P.argmax(axis=1)}, "truth_is_prediction"),
    ],
)
def test_what_is_assumed_is_said(given, code):
    assert [note.code for note in read(**given).notes] == [code]


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"truth": ["fine", *np.take(NAMES, TRUTH[1:])]}, "unknown_grades"),
        ({"truth": TRUTH + 1}, "unknown_grades"),
        ({"truth": TRUTH - 1}, "unknown_grades"),
        ({"truth": TRUTH / 2}, "unknown_grades"),
        ({"truth": TRUTH.clip(1), "scale": "1,2,3"}, "unnamed_numbers"),
        ({"truth": np.take(NAMES, TRUTH), "scale": None}, "unknown_scale"),
        ({"truth": TRUTH[1:]}, "bad_shape"),
        ({"patients": PATIENTS[1:]}, "bad_shape"),
        ({"scores": P[:, 0]}, "unknown_kind"),
        ({"scores": P[..., None]}, "bad_shape"),
        ({"scores": LOGITS}, "bad_scores"),
        ({"scores": np.where(P > 0.9, np.nan, P)}, "bad_scores"),
        ({"scale": "isup"}, "score_count"),
        ({"truth": pd.Series(TRUTH)[::-1], "scores": pd.DataFrame(P)}, "rows_out_of_order"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(given, code):
    with pytest.raises(cg.ConfgradeError) as refused:
        read(**given)
    assert refused.value.code == code
