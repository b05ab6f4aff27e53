"""Ways in which an error could drop out of a count, or a reading enter it twice."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import napari_confgrade as cg
from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.decisions import DecisionLog
from tests.adaptation.labs import SKIN, lab
from tests.adaptation.test_audit import LAX, read, read_due
from tests.cli.running import GRADES, confgrade


@pytest.fixture
def labels(tmp_path):
    return lab(tmp_path / "slides", 500, 16)


@pytest.fixture
def model(adapted, tmp_path):
    return adapted.save(tmp_path / "model")


@pytest.fixture
def results(model, labels, tmp_path):
    return model.grade_all(tmp_path / "slides", out=tmp_path / "results")


def disagree(results, name):
    read(results, name, GRADES[GRADES.index(results[name].grade) - 1])
    return name


def test_a_second_folder_of_the_same_slides_loses_no_reading(model, results, labels, tmp_path):
    name = disagree(results, read_due(results, 2).due.name)
    again = model.grade_all(tmp_path / "slides", out=tmp_path / "again")
    read(again, name)
    found = cg.audit([results, again], **LAX)
    assert (found.checked, found.wrong, len(found.slides)) == (3, 1, 16)
    assert cg.audit([results, again], labels=labels).checked > 3


def test_a_grade_seen_in_one_folder_is_not_read_blind_in_another(model, results, tmp_path):
    read(results, name := cg.audit(results).due.name, blind=False)
    again = model.grade_all(tmp_path / "slides", out=tmp_path / "again")
    read(again, name)
    assert cg.audit([results, again]).checked == 0


def test_a_renamed_copy_is_the_same_slide(model, results, labels, tmp_path):
    checked = cg.audit(results, labels=labels).checked
    for path in list((tmp_path / "slides").iterdir()):
        shutil.copy(path, path.with_stem(f"z{path.stem}"))
    results = model.grade_all(tmp_path / "slides", out=results.folder)
    assert cg.audit(results, labels=labels).checked == checked > 0


def test_a_table_does_not_overwrite_a_blind_error(results, labels):
    disagree(results, cg.audit(results).due.name)
    assert cg.audit(results, labels=labels).wrong == 1


def test_an_error_stays_if_the_slide_is_graded_again_to_agree(results):
    name = cg.audit(results).due.name
    other = next(each for each in results.values() if each.grade != results[name].grade)
    read(results, name, other.grade)
    later = {"graded_at": datetime.now(UTC) + timedelta(seconds=5)}
    provenance = results[name].provenance.model_copy(update=later)
    ResultStore(results.folder).put(replace(other, provenance=provenance), "with a shape")
    assert cg.audit(results).wrong == 1


def test_a_withdrawn_spot_check_is_due_again(results):
    found = read_due(results, 10)
    name = disagree(results, next(s.name for s in found.slides if s.passes and not s.reading))
    DecisionLog(results.folder).undo("ana")
    assert cg.audit(results, **LAX).due.name == name


def test_readings_of_an_earlier_count_do_not_count_in_a_new_folder(results, labels, tmp_path):
    cg.audit(results, labels=labels, restart=True, confidence=0.6)
    again = cg.load_model(tmp_path / "model").grade_all(tmp_path / "slides")
    assert cg.audit(again, labels=labels, **LAX).checked == 0


def test_a_wrong_table_starts_no_new_count(results, labels):
    with pytest.raises(cg.ConfgradeError, match="No row of"):
        cg.audit(results, labels=labels.assign(slide="x" + labels.slide), restart=True)
    assert cg.audit(results).count.attempt == 1


def test_it_says_where_it_cannot_tell_patients_apart(model, results, labels):
    read_due(results, 2)
    assert "No patient is named for 2 counted slides" in confgrade("audit", results.folder).err
    model.folder.predictions_path.unlink()
    with pytest.warns(match="cannot tell which patients it learned from"):
        cg.audit(results, labels=labels)


def test_an_alarm_is_told_even_if_the_model_cannot_be_changed(results, labels, tmp_path):
    cg.audit(results, labels=labels, out=tmp_path / "certified", **LAX)
    lab(tmp_path / "skin", 800, 15, look=SKIN)
    skin = cg.load_model(tmp_path / "certified").grade_all(tmp_path / "skin")
    (tmp_path / "certified").chmod(0o555)
    with pytest.warns(match="still accepts slides"):
        assert cg.audit(skin).state == "alarm"
    (tmp_path / "certified").chmod(0o755)


def test_unfamiliar_slides_call_for_adapting_and_not_for_more_slides(parent, labels, tmp_path):
    with pytest.warns(match="None of these slides passes"):
        cg.audit(parent.grade_all(tmp_path / "slides"))
