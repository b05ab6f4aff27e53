import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_confgrade.confidence.policy import Policy
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.decisions import DECISIONS_FILE, DecisionLog
from napari_confgrade.lab.verdicts import Subject
from tests.lab.results import POLICY, TEXTS, make_result, subject_of

A, B = subject_of(make_result("a")), subject_of(make_result("b", grade=0, fingerprint="b" * 32))
UNGRADED = Subject("c", "/nowhere/c.svs", "c" * 32, None)


@pytest.fixture
def log(tmp_path):
    return DecisionLog(tmp_path)


def connect(folder):
    return closing(sqlite3.connect(folder / DECISIONS_FILE))


def test_reading_an_empty_log_makes_no_file(log, tmp_path):
    assert (log.latest_decisions(), log.history(), log.patients()) == ({}, [], {})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("subject", "verdict", "grade", "words"),
    [
        (A, "agree", None, "agreed: high-grade"),
        (A, "overrule", "carcinoma", "overruled: carcinoma"),
        (A, "overrule", "high-grade", "agreed: high-grade"),
        (A, "ungradable", None, "not gradable"),
        (A, "other", None, "other diagnosis"),
        (A, "second_opinion", None, "second opinion"),
        (UNGRADED, "overrule", "benign", "graded: benign"),
    ],
)
def test_each_verdict_stands(log, tmp_path, subject, verdict, grade, words):
    decision = log.decide(subject, "ana", verdict, grade=grade)
    assert decision.describe() == words
    assert DecisionLog(tmp_path).latest_decisions() == {subject.slide: decision}


@pytest.mark.parametrize(
    ("subject", "reviewer", "verdict", "grade", "cause"),
    [
        (UNGRADED, "ana", "agree", None, "no such grade"),
        (A, "ana", "agree", "benign", "no such grade"),
        (A, "ana", "overrule", None, "takes a grade"),
        (A, "ana", "overrule", "IV", "not on the scale"),
        (A, "ana", "other", "benign", "takes no grade"),
        (A, "ana", "maybe", None, "no verdict"),
        (A, " ", "agree", None, "your name"),
    ],
)
def test_contradictions_are_refused(log, subject, reviewer, verdict, grade, cause):
    with pytest.raises(ConfgradeError, match=cause):
        log.decide(subject, reviewer, verdict, grade=grade)
    assert log.history() == []


def test_a_decision_records_what_was_in_force(log, tmp_path):
    before = datetime.now(UTC).replace(microsecond=0)
    decision = log.decide(A, "ana", "overrule", grade="benign")
    assert before <= decision.time <= datetime.now(UTC)
    (event,) = log.history()
    assert (event.reviewer, event.fingerprint) == ("ana", A.fingerprint)
    assert (event.model, event.model_id) == ("handmade", "0123456789abcdef")
    assert (event.model_grade, event.model_flag) == ("high-grade", A.result.flag)
    assert json.loads(event.thresholds)["confidence"] == 0.4
    with connect(tmp_path) as database:
        policies = dict(database.execute("SELECT * FROM policies"))
    assert Policy.model_validate_json(policies[event.policy_id]) == POLICY


def test_only_a_first_verdict_is_blind(log):
    log.note(A, "ana", "a note shows nothing of the model")
    assert log.decide(A, "ana", "agree", blind=True).blind
    assert not log.decide(A, "ana", "other", blind=True).blind
    log.undo("ana")
    assert log.latest_decisions()["a"].blind
    log.undo("ana")
    assert not log.decide(A, "ana ", "agree", blind=True).blind
    assert log.decide(A, "ben", "agree", blind=True).blind
    assert log.decide(B, "ana", "agree", blind=True).blind


def test_no_verdict_is_blind_after_seeing_the_grade_or_a_verdict_on_the_same_content(log):
    log.record_seen([A.fingerprint], "Ana")
    assert not log.decide(replace(A, slide="a copy"), "ana", "agree", blind=True).blind
    assert log.decide(A, "ben", "agree", blind=True).blind
    assert not log.decide(replace(A, slide="another copy"), "ben", "agree", blind=True).blind
    assert log.decide(B, "ana", "agree", blind=True).blind


def test_a_note_does_not_move_a_verdict_to_a_changed_slide(log):
    log.decide(A, "ana", "agree")
    decision = log.note(replace(A, fingerprint="new"), "ben", "rescanned")
    assert (decision.fingerprint, decision.reviewer) == (A.fingerprint, "ana")
    assert decision.note == "rescanned"


ACTIONS = st.tuples(
    st.sampled_from(["other", "ungradable", "note", "undo", "undo"]),
    st.sampled_from(["ana", "ben"]),
    st.sampled_from([A, B]),
)


@given(actions=st.lists(ACTIONS, max_size=8))
def test_undo_behaves_as_a_stack_for_each_reviewer(tmp_path_factory, actions):
    log, kept = DecisionLog(tmp_path_factory.mktemp("log")), []
    for step, (action, reviewer, subject) in enumerate(actions):
        if action == "undo":
            own = [i for i, entry in enumerate(kept) if entry[0] == reviewer]
            assert log.undo(reviewer) == (kept.pop(own[-1])[1] if own else None)
        elif action == "note":
            log.note(subject, reviewer, str(step))
            kept.append((reviewer, subject.slide, {"note": str(step)}))
        else:
            log.decide(subject, reviewer, action)
            kept.append((reviewer, subject.slide, {"verdict": action}))
    expected, latest = {}, {}
    for reviewer, slide, said in kept:
        expected.setdefault(slide, {"verdict": None, "note": ""}).update(said)
        if "verdict" in said:
            latest.setdefault(slide, {})[reviewer] = said["verdict"]
    for slide, verdicts in latest.items():
        if len(set(verdicts.values())) > 1:
            expected[slide]["verdict"] = "disputed"
    found = {
        name: {"verdict": s.verdict, "note": s.note} for name, s in log.latest_decisions().items()
    }
    assert found == expected


def test_nothing_can_be_changed_or_removed(log, tmp_path):
    log.decide(A, "ana", "agree")
    log.set_patients({"a": "P1"})
    log.undo("ana")
    assert [event.kind for event in log.history() if event.slide == "a"] == ["verdict", "undo"]
    with connect(tmp_path) as database:
        for table in ("events", "policies", "patients"):
            for statement in (f"DELETE FROM {table}", f"UPDATE {table} SET id = id || '0'"):
                with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                    database.execute(statement)


@pytest.mark.parametrize("text", TEXTS)
def test_text_stays_text(log, text):
    log.note(Subject(text, text, "", None), text, text)
    log.set_patients({"earlier": "P1"})
    log.set_patients({text: text})
    decision = log.latest_decisions()[text]
    assert (decision.note, decision.reviewer, decision.verdict) == (text, text, None)
    assert log.patients() == {text: text}


def test_an_endless_note_is_refused(log):
    with pytest.raises(ConfgradeError, match="shorten"):
        log.note(A, "ana", "x" * 10_001)


def test_a_newer_or_damaged_log_is_refused(log, tmp_path):
    log.decide(A, "ana", "agree")
    with connect(tmp_path) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (4,)
        database.execute("PRAGMA user_version = 5")
    with pytest.raises(ConfgradeError, match="upgrade"):
        log.latest_decisions()
    (tmp_path / DECISIONS_FILE).write_bytes(b"no database" * 100)
    with pytest.raises(ConfgradeError, match="damaged"):
        log.decide(A, "ana", "agree")


_REVIEWER = """
import sys
from pathlib import Path
from napari_confgrade.lab.decisions import DecisionLog, Subject

folder, name, count = sys.argv[1:]
print("ready", flush=True)
sys.stdin.readline()
for number in range(int(count)):
    slide = f"{name}-{number}"
    DecisionLog(Path(folder)).decide(Subject(slide, "", "f", None), name, "other")
    print(slide, flush=True)
"""


@contextmanager
def reviewers(folder, names, count):
    """Processes that print each slide once it is decided. They all start at the same moment."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    command = [sys.executable, "-c", _REVIEWER, folder]
    processes = [subprocess.Popen([*command, name, str(count)], **pipes) for name in names]
    try:
        assert all(process.stdout.readline().strip() == b"ready" for process in processes)
        for process in processes:
            process.stdin.write(b"\n")
        yield processes
    finally:
        for process in processes:
            with process:
                process.kill()


def test_killed_processes_lose_no_confirmed_decision(log, tmp_path):
    def kill_after_five(process):
        first = [process.stdout.readline().strip().decode() for _ in range(5)]
        process.kill()
        return first + process.communicate(timeout=60)[0].decode().split()

    # In threads, since either process may keep the other from the lock until it is killed.
    with reviewers(tmp_path, "ab", 5000) as processes, ThreadPoolExecutor() as pool:
        confirmed = [slide for slides in pool.map(kill_after_five, processes) for slide in slides]
    log.decide(A, "ana", "agree")
    decided = set(log.latest_decisions()) - {A.slide}
    assert set(confirmed) <= decided
    assert len(decided) - len(confirmed) <= 2  # each may die between a write and its confirmation
    with connect(tmp_path) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_two_processes_on_one_new_folder_lose_nothing(log, tmp_path):
    with reviewers(tmp_path, ["ana", "ben"], 20) as processes:
        assert [process.wait(timeout=60) for process in processes] == [0, 0]
    assert set(log.latest_decisions()) == {
        f"{name}-{n}" for name in ("ana", "ben") for n in range(20)
    }


FINDER = """
import sys
from pathlib import Path
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.facts import SlideFacts
from napari_confgrade.lab.findings import Finding

log = DecisionLog(Path(sys.argv[1]))
for name in map(str, range(10_000)):
    log.record_finding(Finding(name, "f", "POINT (0 0)", 1, "tip", reviewer="ana"))
    log.change_facts(lambda facts: facts.with_slides({name: SlideFacts(mpp=1)}))
    print(name, flush=True)
"""


def test_killed_processes_lose_no_confirmed_region_or_pixel_size(log, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", FINDER, tmp_path], stdout=subprocess.PIPE
    ) as child:
        confirmed = [child.stdout.readline().strip().decode() for _ in range(10)]
        child.kill()
        confirmed += child.stdout.read().decode().split()
    assert set(confirmed) <= {each.slide for each in log.findings()} & set(log.facts().slides)
