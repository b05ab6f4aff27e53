import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import accuracy_score

from napari_confgrade import ConfgradeError, load_model
from napari_confgrade.evaluation.runs import open_run
from napari_confgrade.models.folder import open_model
from tests.cli.running import GRADES, confgrade, read_rows, write_cohort


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Patients that the model never saw, with one label wrong."""
    folder = write_cohort(tmp_path_factory.mktemp("others"), 36, first=100)
    text = (folder / "labels.csv").read_text()
    (folder / "labels.csv").write_text(text.replace("high-grade", "carcinoma", 1))
    return folder


def on(command, cohort, model, out, *options):
    given = cohort / "labels.csv", "--features", cohort, "--model", model, "--out", out
    return confgrade(command, *given, *options)


def outputs(folder):
    rows = read_rows(folder / "predictions.csv")
    metrics = json.loads((folder / "metrics.json").read_bytes())
    truth, grades = ([row[name] for row in rows] for name in ("truth", "grade"))
    assert (metrics["n"], metrics["accuracy"]) == (len(rows), accuracy_score(truth, grades))
    assert Counter(metrics["flags"]["counts"]) == Counter(row["flag"] for row in rows)
    assert {"kappa", "auc", "ece"} <= set(metrics) and (folder / "report.html").is_file()
    return rows, metrics


def test_evaluation_agrees_with_grading_and_opens_again(trained, others, tmp_path):
    ran = on("evaluate", others, trained, tmp_path)
    rows, metrics = outputs(tmp_path)
    assert (ran.status, metrics["notes"]) == (0, []) and metrics["accuracy"] > 0.9
    result = load_model(trained).grade(rows[3]["path"])
    assert (rows[3]["grade"], rows[3]["flag"]) == (result.grade, result.flag)
    assert float(rows[3]["confidence"]) == pytest.approx(result.confidence)
    assert "is a model" in on("evaluate", others, trained, trained).refusal
    assert open_run(tmp_path).slides == [row["slide"] for row in rows]
    for content, message in ('{"format": 99}', "newer release"), ("[]", "is damaged"):
        (tmp_path / "run.json").write_text(content)
        with pytest.raises(ConfgradeError, match=message):
            open_run(tmp_path)


@pytest.mark.parametrize("command", ["evaluate", "calibrate"])
def test_copies_and_a_hopeless_output_are_refused_before_the_grading(trained, tmp_path, command):
    write_cohort(tmp_path, 4, first=300)
    ran = on(command, tmp_path, trained, tmp_path / "labels.csv" / "out")
    assert "Cannot write" in ran.refusal and "Grading" not in ran.err
    shutil.copy(tmp_path / "case-300.h5", tmp_path / "case-301.h5")
    ran = on(command, tmp_path, trained, tmp_path / "out")
    assert "case-300 and case-301 are the same file" in ran.refusal and "Grading" not in ran.err


def test_labels_that_all_equal_the_models_grades_are_warned_of(trained, tmp_path):
    on("evaluate", write_cohort(tmp_path, 20, first=400), trained, tmp_path / "out")
    assert "the figures mean nothing" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_a_renamed_training_slide_is_noticed_and_never_calibrates(trained, cohort, tmp_path):
    mixed = write_cohort(tmp_path / "mixed", 12, first=200, grades=GRADES[:3])
    shutil.copy(cohort / "case-2.h5", mixed / "case-200.h5")
    ran = on("evaluate", mixed, trained, tmp_path / "out")
    (note,) = (metrics := outputs(tmp_path / "out")[1])["notes"]
    assert "Left out 1 slide of 1 patient" in note and note in ran.err and metrics["n"] == 11
    assert metrics["per_grade"][3]["recall"]["value"] is None  # a grade that the cohort lacks
    assert "from 11 patients" in on("calibrate", mixed, trained, tmp_path / "a", "--keep", 1).out
    for command in "evaluate", "calibrate":
        ran = on(command, cohort, trained, tmp_path / "b")
        assert "only patients that the model was trained on" in ran.refusal
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("options", "claim"),
    [
        ([], "Estimate from 36 patients: no slide is accepted"),
        (["--estimated-error", 0.3], "Estimate from 36 patients: at most 30%"),
        (["--keep", 0.5], "Estimate from 36 patients: the thresholds accept at most 50%"),
        (["--npv", 0.9, "--npv-grade", "high-grade"], "graded below high-grade"),
        (["--max-error", 0.4, "--blind"], "Certificate from 24 patients read blind as"),
    ],
)
def test_each_target_gives_a_new_model_with_the_same_risks(
    trained, others, tmp_path, options, claim
):
    before = open_model(trained).info
    ran = on("calibrate", others, trained, tmp_path / "new", *options)
    assert ran.status == 0 and claim in ran.out and "truly carcinoma" in ran.out
    new = load_model(tmp_path / "new")
    assert claim in new.info.policy.thresholds.basis.describe()
    assert open_model(trained).info == before and new.info.id == before.id
    row = read_rows(new.folder.predictions_path)[0]
    assert new.grade(row["path"]).flag == row["flag"]
    assert not [path for path in new.folder.path.iterdir() if b"person-" in path.read_bytes()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--max-error", 0.01, "--blind"],
            "No certificate of at most 1% errors comes from 36 patients: it takes 528",
        ),
        (["--max-error", 0.4], "state it with --blind"),
        (["--keep", 0.5, "--npv", 0.9], "only one of"),
        (["--keep", 50], "50.0 is no valid --keep"),
        (["--errors", "under"], "go with --max-error"),
        (["--npv-grade", "carcinoma"], "goes with --npv"),
        (["--npv", 0.9, "--npv-grade", "benign"], "--npv-grade is one of low-grade"),
    ],
)
def test_a_target_out_of_reach_writes_no_model(trained, others, tmp_path, options, message):
    assert message in on("calibrate", others, trained, tmp_path / "new", *options).refusal
    assert not list(tmp_path.iterdir())


def test_calibration_slides_are_known_again_whatever_the_arithmetic(trained, others, tmp_path):
    assert on("calibrate", others, trained, tmp_path / "ours").status == 0
    assert "served to calibrate" in on("evaluate", others, tmp_path / "ours", tmp_path / "out").err
    run = open_run(tmp_path / "out")
    rounded = replace(run.cohort.outputs, members=run.cohort.outputs.members * 1.001)
    assert replace(run.cohort, outputs=rounded).has_fitted(run.info.policy)
    assert not open_model(trained).validation().has_fitted(run.info.policy)


def test_a_table_of_logits_needs_its_kind_and_is_never_overwritten(tmp_path):
    truth = np.arange(200) % 4
    logits = np.random.default_rng(0).normal(size=(200, 4)) + 2.5 * np.eye(4)[truth]
    lines = [f"{GRADES[t]},{','.join(map(str, row))}" for t, row in zip(truth, logits, strict=True)]
    table = tmp_path / "predictions.csv"
    table.write_text("\n".join([f"truth,{','.join(GRADES)}", *lines]))
    command = "evaluate", "--predictions", table, "--out"
    assert "would be replaced" in confgrade(*command, tmp_path).refusal
    assert "--kind" in confgrade(*command, tmp_path / "out").refusal
    assert "Give either" in confgrade(*command, tmp_path / "out", "--model", "demo").refusal
    assert confgrade(*command, tmp_path / "out", "--kind", "logits").status == 0
    assert outputs(tmp_path / "out")[1]["accuracy"] == (logits.argmax(axis=1) == truth).mean()


def test_the_prostate_tables(real_data, tmp_path):
    found = {}
    for name in "", "-other-lab", "-panel":
        table = real_data / "tables" / f"prostate-predictions{name}.csv"
        assert confgrade("evaluate", "--predictions", table, "--out", tmp_path).status == 0
        found[name] = outputs(tmp_path)[1]
    assert [metrics["n"] for metrics in found.values()] == [1631, 330, 87]
    assert [found[""]["accuracy"], found[""]["error_auroc"]] == pytest.approx(
        [0.837, 0.884], abs=1e-3
    )
    assert found["-panel"]["raters"]["n"] == 20
