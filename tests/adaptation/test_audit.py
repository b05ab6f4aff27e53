import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import napari_confgrade as cg
from napari_confgrade.adaptation.draws import draw
from napari_confgrade.adaptation.readings import GradedSlide, Reading
from napari_confgrade.confidence.sequential import certified_after
from napari_confgrade.review.decisions import DecisionLog
from tests.adaptation.labs import SKIN, lab
from tests.cli.running import GRADES, confgrade
from tests.review.results import subject_of

LAX = {"max_error": 0.25}  # which 10 readings certify


@pytest.fixture(scope="module")
def graded(adapted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    labels = lab(folder / "slides", 500, 90)
    adapted.grade_all(folder / "slides", out=folder / "results")
    return folder / "results", labels


@pytest.fixture
def results(graded, tmp_path):
    return cg.open_results(shutil.copytree(graded[0], tmp_path / "results"))


def read(results, name, grade=None, *, by="ana", blind=True):
    verdict = "other" if grade == "other" else "overrule"
    grade = None if grade == "other" else grade or results[name].grade
    DecisionLog(results.folder).decide(
        subject_of(results[name]), by, verdict, grade=grade, blind=blind
    )


def read_due(results, count):
    for _ in range(count):
        read(results, cg.audit(results, **LAX).due.name)
    return cg.audit(results, **LAX)


def spoiled(labels, every):
    labels = labels.copy()
    labels.loc[::every, "grade"] = [GRADES[GRADES.index(g) - 1] for g in labels.grade[::every]]
    return labels


def test_a_table_read_blind_certifies_and_the_copy_accepts(graded, tmp_path):
    folder, labels = graded
    labels.to_csv(table := tmp_path / "labels.csv", index=False)
    nothing = json.loads(confgrade("audit", folder, "--json").out)
    assert [nothing[key] for key in ("state", "checked", "wrong", "needed")] == [
        "collecting",
        0,
        0,
        56,
    ]
    ran = confgrade("audit", folder, "--labels", table, "--json", "--out", tmp_path / "certified")
    found = json.loads(ran.out)
    assert (found["state"], found["wrong"], found["needed"]) == ("certified", 0, 56)
    assert found["checked"] == sum(r.assessment.passes for r in cg.open_results(folder).values())
    model = cg.load_model(tmp_path / "certified")
    basis = model.info.policy.thresholds.basis.describe()
    assert basis.startswith(
        f"Certificate from {found['checked']} patients read blind, at attempt 1"
    )
    slide = cg.open_results(folder)[nothing["next"]]
    assert (slide.flag, model.grade(slide.provenance.path).flag) == ("caution", "accept")


def test_a_table_is_judged_whole_so_that_no_lucky_order_certifies(graded):
    folder, labels = graded
    passing = [name for name, result in cg.open_results(folder).items() if result.assessment.passes]
    for name in passing[:6]:
        one_wrong = labels.copy()
        row = one_wrong.slide == name
        one_wrong.loc[row, "grade"] = GRADES[GRADES.index(labels.grade[row].item()) - 1]
        found = cg.audit(folder, labels=one_wrong)
        assert (found.state, found.wrong, found.needed) == ("collecting", 1, 115)


def test_the_patients_of_an_earlier_round_never_count(adapted, tmp_path):
    again = cg.adapt(adapted, lab(tmp_path / "second", 300, 8), features=tmp_path / "second")
    labels = lab(tmp_path / "slides", 700, 20)
    results = again.save(tmp_path / "saved").grade_all(tmp_path / "slides")
    assert cg.audit(results, labels=labels).checked > 0
    earlier = labels.assign(patient=[f"p{number}" for number in range(100, 120)])
    assert cg.audit(results, labels=earlier).checked == 0


def test_labels_of_the_easy_slides_alone_earn_nothing(graded, tmp_path):
    folder, labels = graded
    easy = labels[labels.index % 2 > 0]
    with pytest.warns(match="was drawn and has no label"):
        found = cg.audit(folder, labels=easy, max_error=0.1, out=tmp_path / "no")
    assert found.state == "collecting" and found.checked < 15
    assert not (tmp_path / "no").exists()
    assert cg.audit(folder, labels=spoiled(labels, 4), max_error=0.1).out_of_reach


def test_labels_that_were_not_blind_or_share_a_patient_do_not_add_up(graded):
    folder, labels = graded
    assert cg.audit(folder, labels=labels.assign(blind="no")).checked == 0
    assert cg.audit(folder, labels=labels.assign(patient=labels.index % 7)).checked == 7


def test_the_slides_that_adapted_it_and_their_patients_never_count(adapted, tmp_path):
    own, more = lab(tmp_path / "slides", 100, 20), lab(tmp_path / "slides", 700, 20)
    results = adapted.grade_all(tmp_path / "slides")
    labels = pd.concat([own, more.assign(patient=own.patient)])
    assert cg.audit(results, labels=labels).checked == 0
    assert cg.audit(results, labels=more.assign(patient=own.patient)).checked == 0


def test_drawn_slides_fill_the_count_and_an_error_lengthens_it(results):
    found = read_due(results, 3)
    assert found.describe().startswith("3 of about 10 blind readings, 0 wrong")
    read(results, found.due.name, "other")
    after = cg.audit(results, **LAX)
    assert (after.checked, after.wrong, after.needed) == (4, 1, found.needed_after_an_error)


def test_an_error_cannot_be_undone_into_an_agreement(results):
    name = read_due(results, 2).due.name
    read(results, name, GRADES[GRADES.index(results[name].grade) - 1])
    DecisionLog(results.folder).undo("ana")
    waiting = cg.audit(results, **LAX)
    assert (waiting.checked, waiting.due.name) == (2, name)
    read(results, name)
    assert cg.audit(results, **LAX).wrong == 1


def test_the_readers_own_choice_and_grades_seen_first_do_not_count(results):
    due = cg.audit(results, **LAX).due.name
    for name in [name for name in results if name != due][:30]:
        read(results, name)
    read(results, due, blind=False)
    with pytest.warns(match="was not read blind, so the count waits"):
        assert cg.audit(results, **LAX).checked == 0
    read(results, due, by="ben")
    assert cg.audit(results, **LAX).checked >= 1


@pytest.fixture
def certified(graded, tmp_path):
    cg.audit(graded[0], labels=graded[1], max_error=0.1, out=tmp_path / "certified")
    return cg.load_model(tmp_path / "certified")


def test_errors_after_the_certificate_bring_probation_back(certified, tmp_path):
    labels = lab(tmp_path / "slides", 800, 30)
    results = certified.grade_all(tmp_path / "slides")
    assert "accept" in set(results.to_frame().flag)
    assert cg.audit(results, labels=labels).state == "certified"
    for _ in range(2):
        found = cg.audit(results, labels=spoiled(labels, 2))
        assert found.state == "alarm" and "Readers disagreed" in found.describe()
    basis = cg.load_model(certified.folder.path).info.policy.thresholds.basis
    assert (basis.probation, basis.count.attempt) == (True, 2)
    assert "accept" not in set(pd.read_csv(results.folder / "results.csv").flag)
    assert cg.audit(results, labels=labels).checked == 0


def test_a_jump_in_unfamiliar_slides_is_an_alarm(certified, tmp_path):
    lab(tmp_path / "slides", 800, 15, look=SKIN)
    found = cg.audit(certified.grade_all(tmp_path / "slides"))
    assert found.state == "alarm" and "were unfamiliar" in found.alarm


def test_a_new_threshold_starts_a_new_count(graded, adapted, results, tmp_path):
    model = adapted.save(tmp_path / "own")
    assert cg.audit(results, labels=graded[1], model=model).state == "certified"
    found = cg.audit(results, labels=graded[1], model=model, restart=True, confidence=0.9)
    assert (found.state, found.checked, found.count.attempt) == ("collecting", 0, 2)


def simulated(seed, wrong, order=None):
    """Slides that are read a minute apart, in the given order."""
    start = datetime(2026, 1, 1, tzinfo=UTC)
    turns = {
        slide: turn for turn, slide in enumerate(range(len(wrong)) if order is None else order)
    }
    return [
        GradedSlide(
            *(Path(), str(n), "", f"{seed}-{n}", str(n), "a", True, False, start),
            Reading("b" if bad else "a", "", start + timedelta(minutes=turns[n]))
            if n in turns
            else None,
        )
        for n, bad in enumerate(wrong)
    ]


def test_reading_the_easy_slides_first_earns_no_more_certificates():
    earned = []
    for seed in range(200):
        wrong = np.random.default_rng(seed).random(150) < 0.12
        counted, _ = draw(simulated(seed, wrong, np.argsort(wrong, kind="stable")), "model")
        earned.append(certified_after([s.reading.grade == "b" for s in counted], 0.1) is not None)
    assert np.mean(earned) <= 0.1


def test_slides_that_join_later_move_no_earlier_draw():
    slides = simulated(0, [False] * 30)
    later = [
        GradedSlide(Path(), f"n{n}", "", f"n{n}", f"n{n}", "a", True, False, datetime.now(UTC))
        for n in range(30)
    ]
    assert draw(slides + later, "model")[0] == draw(slides, "model")[0]
