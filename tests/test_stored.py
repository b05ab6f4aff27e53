"""Files as format 1 wrote them, from synthetic data. Never make them again: add the next format."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from napari_confgrade import Bag, load_model, open_results
from napari_confgrade.evaluation.runs import open_run
from napari_confgrade.exports.job import export_all
from napari_confgrade.lab.decisions import DECISIONS_FILE, DecisionLog
from napari_confgrade.lab.verdicts import Subject
from napari_confgrade.lab.worklist import load_worklist
from napari_confgrade.models.folder import open_model
from napari_confgrade.progress import finish
from napari_confgrade.results.store import ResultStore
from tests.adaptation.labs import AWAY, tissue
from tests.cli.running import write_features

STORED = Path(__file__).parent / "stored" / "1"


def test_a_model_gives_the_risks_that_it_gave(tmp_path):
    stored = shutil.copytree(STORED, tmp_path / "stored")  # opening a model migrates it
    model = load_model(stored / "model")
    result = model.grade(write_features(tmp_path / "a.h5", np.eye(8)[[2, 2, 0]]))
    assert list(result.risks.values()) == pytest.approx([7.0658, 6.6589, -5.3758, 6.6959], abs=1e-3)
    assert len(model.folder.validation()) == 24
    assert open_model(stored / "description").info.encoder.name == "demo-encoder"


def test_an_evaluation_opens():
    run = open_run(STORED / "evaluation")
    assert (len(run.cohort), run.slides[0]) == (24, "case-0")


def test_decisions_of_format_1_are_read_as_they_are_and_migrated_by_a_write(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    log, file = DecisionLog(folder), folder / DECISIONS_FILE
    file.chmod(0o444)
    history, content = log.history(), file.read_bytes()
    first = next(event for event in history if event.verdict)
    copy = Subject("a copy", "/elsewhere", first.fingerprint, None)
    assert not log.has_seen(copy, "ben") and file.read_bytes() == content
    file.chmod(0o644)
    log.record_seen([copy.fingerprint], "ben")
    assert log.has_seen(copy, "ben") and log.history() == history
    assert not log.decide(copy, first.reviewer, "other", blind=True).blind
    assert log.decide(copy, "someone new", "other", blind=True).blind


def test_decisions_of_format_2_open():
    log = DecisionLog(STORED.with_name("2") / "results")
    assert log.latest_decisions()["a"].blind
    unread = Subject("b", "/slides/b.tif", "b" * 32, None)
    assert log.has_seen(unread, "ana") and not log.has_seen(unread, "ben")


def test_decisions_of_format_3_open():
    log = DecisionLog(STORED.with_name("3") / "results")
    (finding,) = log.findings()
    assert (log.latest_decisions()["a"].grade, finding.grade, finding.note) == (
        "benign",
        "carcinoma",
        "deep",
    )
    assert log.facts().pixel_sizes == {".jpg": 0.62}


def test_decisions_of_format_3_are_migrated_whole_by_a_second_readers_finding(tmp_path):
    log = DecisionLog(shutil.copytree(STORED.with_name("3") / "results", tmp_path / "results"))
    history, (first,) = log.history(), log.findings()
    log.record_finding(replace(first, reviewer="a second reader", grade="benign"))
    assert log.rows("PRAGMA user_version") == [(4,)] and log.history() == history
    assert log.findings()[0] == first and log.findings()[1].grade == "benign"


def test_decisions_of_format_4_open():
    log = DecisionLog(STORED.with_name("4") / "results")
    decisions, (lesion,), (length, snapshot) = log.latest_decisions(), log.findings(), log.marks()
    assert decisions["a"].describe_readings() == "ana: benign; ben: low-grade; Consensus: benign"
    assert decisions["b"].disputed and [each.blind for each in decisions["b"].readings] == [
        True,
        False,
    ]
    assert (lesion.kind, lesion.deleted, lesion.grade) == ("lesion", True, "benign")
    assert length.size[1] == 0.5 and log.picture(snapshot).startswith(b"\xff\xd8")


def test_results_and_decisions_open(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    result, _ = ResultStore(folder).get("synthetic")
    assert (result.grade, result.flag, len(result.maps.tiles)) == ("carcinoma", "accept", 10)
    assert result.confidence == pytest.approx(0.99641, abs=1e-5)
    assert DecisionLog(folder).latest_decisions()["synthetic"].describe() == "overruled: high-grade"


@pytest.mark.parametrize("address", ["a-retired-model", "demo"], ids=["gone", "replaced"])
@pytest.mark.parametrize("stored", ["1/results", "2/graded", "3/graded"])
def test_results_open_whole_without_the_model_that_graded_them(tmp_path, stored, address):
    folder = shutil.copytree(STORED.parent / stored, tmp_path / "results")
    with closing(sqlite3.connect(folder / "results.sqlite")) as database, database:
        database.execute("UPDATE settings SET value = ?", [address])
        database.execute("UPDATE results SET model_id = 'other weights'")
    results, worklist = open_results(folder), load_worklist([folder], None, None)
    assert worklist.last_model is None and not results.failed
    assert list(results.to_frame().grade) == [results[name].grade for name in worklist.items]
    first = next(iter(results))
    assert finish(export_all(folder, tmp_path / "out", slides=[first])).slides == (first,)


def test_a_damaged_result_of_format_1_fails_and_keeps_no_grade(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    with closing(sqlite3.connect(folder / "results.sqlite")) as database, database:
        database.execute("UPDATE results SET arrays = x'00'")
    row = ResultStore(folder).entry("synthetic").row
    assert row["status"] == "failed" and "damaged" in row["message"] and "grade" not in row


def test_an_adapted_model_its_results_and_its_evaluation_of_format_2_open(tmp_path):
    stored = shutil.copytree(STORED.with_name("2"), tmp_path / "stored")
    model, result = load_model(stored / "model"), open_results(stored / "graded")["s500"]
    basis = model.info.policy.thresholds.basis
    assert (model.adaptation.change, basis.certified, basis.count.attempt) == ("linear", True, 1)
    again = model.grade(Bag(tissue(0, 500) + AWAY))
    assert (result.grade, again.grade, again.flag) == ("benign", "benign", "accept")
    assert again.risks == pytest.approx(result.risks, abs=1e-3)
    assert again.tiles.novelty.to_numpy() == pytest.approx(result.tiles.novelty, rel=1e-3)
    assert not np.isnan(open_run(stored / "evaluation").cohort.observations.region_novelty).any()


def of_format_2(tmp_path, basis=None, **count):
    """The stored model with another basis, as an alarm or `train` wrote it."""
    model = shutil.copytree(STORED.with_name("2") / "model", tmp_path / "model")
    described = json.loads((model / "model.json").read_text())
    thresholds = described["policy"]["thresholds"]
    count = thresholds["basis"]["count"] | count | {"checked": 0, "certified_at": None}
    thresholds["basis"] = basis or {"kind": "hand", "count": count}
    (model / "model.json").write_text(json.dumps(described))
    return model


def test_an_alarm_of_format_2_still_stops_the_model(tmp_path):
    model = of_format_2(tmp_path, attempt=2, alarm="Readers disagreed.")
    for _ in "migrated", "reopened":
        opened = load_model(model)
        count = opened.info.policy.thresholds.basis.count
        assert (count.attempt, count.alarm, count.max_error) == (2, "Readers disagreed.", 0.25)
        assert opened.grade(Bag(tissue(0, 500) + AWAY)).flag == "caution"


@pytest.mark.parametrize(("made_here", "flag"), [(True, "accept"), (False, "caution")])
def test_a_model_of_format_2_accepts_where_its_lists_lie_beside_it(tmp_path, made_here, flag):
    model, table = of_format_2(tmp_path, {"kind": "error"}), "slide,patient\ns1,p1\n"
    if made_here:
        (tmp_path / "model.predictions.csv").write_text(table)
        (tmp_path / "model.earlier-patients.json").write_text('["p0"]')
    opened = load_model(model)
    assert opened.grade(Bag(tissue(0, 500) + AWAY)).flag == flag
    assert {path.name for path in tmp_path.iterdir()} == {"model", "model.private"}
    known = opened.folder.learned_from([(1, "p0"), (2, "p1"), (3, "p2")])
    assert known == [made_here, made_here, False]
    assert not made_here or opened.folder.predictions_path.read_text() == table


def test_a_model_its_standing_its_results_and_its_evaluation_of_format_3_open(tmp_path):
    stored = shutil.copytree(STORED.with_name("3"), tmp_path / "stored")
    model, result = load_model(stored / "model"), open_results(stored / "graded")["s503"]
    assert model.info.policy.thresholds.basis.certified
    assert model.grade(Bag(tissue(3, 503) + AWAY)).risks == pytest.approx(result.risks, abs=1e-3)
    assert list(result.lesions.grade) == ["carcinoma"]
    assert len(open_run(stored / "evaluation").cohort) == 12
