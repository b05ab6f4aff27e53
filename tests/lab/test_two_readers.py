import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab import merging
from napari_confgrade.lab.agreement import kappa
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.verdicts import Subject
from napari_confgrade.progress import finish
from tests.lab.results import make_result, subject_of

A, B = subject_of(make_result("a")), Subject("b", "/b.svs", "b" * 32, None)
TIP = Finding("a", A.fingerprint, "POLYGON ((0 0, 9 0, 9 9, 0 0))", 1, "tip", "benign", "", "ana")


def merge_logs(folder, other, told=lambda _: None):
    return finish(merging.merge_logs(folder, other), told)


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Two folders' logs, under a clock that moves on by a year whenever it is read."""
    years = count(2001)
    now = "napari_confgrade.lab.decisions._now"
    monkeypatch.setattr(now, lambda: f"{next(years)}-01-01T00:00:00+00:00")
    return DecisionLog(tmp_path / "ours"), DecisionLog(tmp_path / "theirs")


def test_readers_who_differ_are_in_dispute_until_a_consensus(logs):
    log, _ = logs
    log.decide(A, "ana", "graded", grade="benign")
    assert not log.decide(A, "cy", "second_opinion").disputed
    decision = log.decide(A, "ben", "graded", grade="low-grade", blind=True)
    assert (decision.describe(), decision.grade) == ("in dispute: benign or low-grade", None)
    assert log.latest_decisions("ben")["a"].grade == "low-grade"
    settled = log.decide(A, "dee", "consensus", grade="benign", blind=True)
    assert (settled.grade, settled.blind, len(settled.readings)) == ("benign", False, 3)
    assert log.decide(A, "cy", "ungradable").disputed
    log.undo("cy")
    assert log.latest_decisions()["a"] == settled
    assert not log.decide(replace(A, fingerprint="rescanned"), "ben", "agree").disputed


def test_another_diagnosis_is_not_replaced_by_not_gradable(logs):
    log, _ = logs
    log.decide(A, "ana", "other")
    assert log.decide(A, "ben", "ungradable").disputed
    assert not log.decide(A, "ben", "consensus").disputed


def test_a_name_is_one_reader_whatever_its_capitals(logs):
    log, _ = logs
    log.decide(A, "Ana", "agree")
    assert list(log.latest_decisions("ana")) == ["a"] and not log.latest_decisions("")
    assert log.undo("ANA") == "a" and not log.latest_decisions()


def test_a_merge_says_when_two_folders_differ_under_one_name(logs):
    (ours, theirs), told = logs, []
    ours.decide(A, "lab", "graded", grade="carcinoma")
    theirs.decide(A, "lab", "graded", grade="benign")
    for _ in range(2):
        merge_logs(ours.folder, theirs.folder, told.append)
    assert [(each.code, "by lab" in each.stage) for each in told] == [("same_reader", True)]


def test_each_reader_has_their_own_finding_on_an_outline(logs):
    log, bens = logs[0], replace(TIP, reviewer="ben", grade="carcinoma")
    for finding in TIP, bens:
        log.record_finding(finding)
    assert [each.grade for each in log.findings()] == ["benign", "carcinoma"]
    log.record_finding(None, removing=[bens])
    assert [each.reviewer for each in log.findings()] == ["ana"]


def test_a_merge_loses_no_row_and_adds_none_twice(logs):
    ours, theirs = logs
    ours.decide(A, "ana", "agree", blind=True)
    shutil.copytree(ours.folder, theirs.folder)
    theirs.decide(B, "ana", "graded", grade="carcinoma")
    ours.decide(B, "ana", "graded", grade="benign")  # her later word, in the other folder
    theirs.decide(A, "ben", "other", blind=True)
    theirs.decide(A, "ben", "ungradable")
    theirs.undo("ben")
    theirs.record_finding(TIP)
    theirs.record_finding(replace(TIP, kind="snapshot", name=theirs.keep_picture(b"jpeg")))
    theirs.set_patients({"b": "P"})
    content = theirs.path.read_bytes()
    assert [merge_logs(ours.folder, theirs.folder) for _ in range(2)] == [6, 0]
    assert theirs.path.read_bytes() == content and len(ours.history()) == 6
    a, b = (ours.latest_decisions()[name] for name in "ab")
    assert a.describe_readings() == "ana: high-grade; ben: other diagnosis" and a.disputed
    assert [each.blind for each in a.readings] == [True, True] and b.grade == "benign"
    assert ours.findings() == theirs.findings() and ours.picture(ours.marks()[0]) == b"jpeg"
    assert ours.patients() == {"b": "P"}
    assert [merge_logs(theirs.folder, ours.folder) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("into", [0, 1])
@pytest.mark.parametrize("who", ["Ana", ""])
def test_a_reading_is_not_blind_after_a_look_in_the_other_folder(logs, into, who):
    one, other = logs
    one.record_seen([A.fingerprint], who)
    for subject in A, B:
        assert other.decide(subject, "ana", "other", blind=True).blind
    one.record_seen([B.fingerprint], who)  # after her answer
    merge_logs(logs[into].folder, logs[1 - into].folder)
    assert list(logs[into].blind_answers()) == ["b"] and logs[into].has_seen(A, "ana")
    assert [event.blind for event in logs[into].history()] == [False, True]


@pytest.mark.parametrize("into", [0, 1])
def test_a_consensus_settles_no_reading_that_its_folder_lacked(logs, into, tmp_path):
    one, other = logs
    one.decide(A, "cy", "graded", grade="carcinoma")
    other.decide(A, "ana", "graded", grade="low-grade")
    other.decide(A, "ben", "consensus", grade="benign")
    merge_logs(logs[into].folder, logs[1 - into].folder)
    third = DecisionLog(tmp_path / "third")
    third.decide(B, "dee", "other")
    merge_logs(third.folder, logs[into].folder)
    assert logs[into].latest_decisions()["a"].disputed and third.latest_decisions()["a"].disputed
    assert logs[into].decide(A, "ben", "consensus", grade="benign").grade == "benign"


def test_slides_are_matched_by_content_and_a_clash_of_names_merges_nothing(logs):
    ours, theirs = logs
    ours.decide(A, "ana", "agree", blind=True)
    theirs.decide(replace(A, slide="copy"), "ana", "other", blind=True)
    merge_logs(ours.folder, theirs.folder)
    assert [(each.slide, each.blind) for each in ours.history()] == [("a", True), ("a", False)]
    theirs.decide(replace(B, slide="a"), "ben", "other")
    with pytest.raises(ConfgradeError, match="another file"):
        merge_logs(ours.folder, theirs.folder)
    assert len(ours.history()) == 2


@pytest.mark.parametrize("weights", [None, "quadratic"])
def test_kappa_is_cohens_and_its_interval_covers_the_truth(weights):
    rng, options = np.random.default_rng(1), {"weighted": bool(weights)}

    def rated(slides):
        errors = rng.choice([-1, 0, 1], (slides, 2), p=[0.15, 0.7, 0.15])
        return (rng.integers(0, 4, (slides, 1)) + errors).clip(0, 3)

    truth, covered = cohen_kappa_score(*rated(50_000).T, weights=weights), 0
    for _ in range(100):
        value, low, high = kappa(pairs := rated(40), range(40), 4, **options)
        covered += low <= truth <= high
    assert value == pytest.approx(cohen_kappa_score(*pairs.T, weights=weights), abs=1e-3)
    assert covered >= 88
    twice = kappa(pairs.repeat(2, axis=0), np.arange(40).repeat(2), 4, **options)
    assert twice[2] - twice[1] == pytest.approx(high - low, rel=0.2)  # patients count, not slides
    assert kappa(np.array([[0, 0], [1, 1], [2, 2]]), range(3), 4, **options)[1] < 0.5
