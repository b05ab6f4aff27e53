"""Ways in which an error could drop out of a count, or a reading enter it twice."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import napari_confgrade as cg
from napari_confgrade.evaluation.runs import run_of_model
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.lessons import answers_in_results
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import ResultStore
from napari_confgrade.viewer.controllers.tuning import Tuning, save_thresholds
from tests.adaptation.labs import SKIN, lab, twin
from tests.adaptation.test_audit import LAX, audit_table, read, read_due, spoiled
from tests.cli.running import GRADES, confgrade


@pytest.fixture
def labels(tmp_path):
    return lab(tmp_path / "slides", 500, 16)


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
    assert audit_table([results, again], labels).checked > 3


def test_a_grade_seen_in_one_folder_is_not_read_blind_in_another(model, results, tmp_path):
    read(results, name := cg.audit(results).due.name, blind=False)
    again = model.grade_all(tmp_path / "slides", out=tmp_path / "again")
    read(again, name)
    assert cg.audit([results, again]).checked == 0


def test_readings_that_a_merge_shows_were_not_blind_stop_counting(results, tmp_path):
    other = DecisionLog(shutil.copytree(results.folder, tmp_path / "other"))
    other.record_seen([result.provenance.fingerprint for result in results.values()], "ana")
    assert read_due(results, 3).checked == 3
    cg.merge(results, other.folder)
    assert cg.audit(results, **LAX).checked == 0


def test_a_laxer_target_counts_the_errors_that_are_not_yet_audited(results):
    names = []
    for _ in range(10):
        names.append(cg.audit(results).due.name)
        read(results, names[-1])
    assert cg.audit(results).checked == 10
    for name in names[:3]:
        read(results, name, GRADES[GRADES.index(results[name].grade) - 1], by="ben")
    found = cg.audit(results, **LAX)
    assert (found.state, found.wrong) == ("collecting", 3)


def test_a_slide_in_dispute_teaches_nothing_by_its_outlines(results):
    result, square = results["s502"], "POLYGON ((0 0, 9000 0, 9000 9000, 0 9000, 0 0))"
    finding = Finding("s502", result.provenance.fingerprint, square, 1, "x", GRADES[2], "", "ana")
    DecisionLog(results.folder).record_finding(finding)

    def taught():
        answers = answers_in_results(results.folder, result.scale, None, Settings())
        return [item.source.name for item in answers.slides.items]

    read(results, "s500")
    read(results, "s502", GRADES[2])
    assert "s502" in taught() and len(cg.lessons(results)) == 1
    read(results, "s502", GRADES[0], by="ben")
    assert taught() == ["s500"] and cg.lessons(results).empty


def test_a_renamed_copy_is_the_same_slide(model, results, labels, tmp_path):
    checked = audit_table(results, labels).checked
    for path in list((tmp_path / "slides").iterdir()):
        shutil.copy(path, path.with_stem(f"z{path.stem}"))
    results = model.grade_all(tmp_path / "slides", out=results.folder)
    assert audit_table(results, labels).checked == checked > 0


def test_a_table_does_not_overwrite_a_blind_error(results, labels):
    disagree(results, cg.audit(results).due.name)
    assert audit_table(results, labels).wrong == 1


def test_an_error_stays_if_the_slide_is_graded_again_to_agree(results):
    name = cg.audit(results).due.name
    other = next(each for each in results.values() if each.grade != results[name].grade)
    read(results, name, other.grade)
    later = {"graded_at": datetime.now(UTC) + timedelta(seconds=5)}
    provenance = results[name].provenance.model_copy(update=later)
    ResultStore(results.folder).put(replace(other, provenance=provenance), "with a shape")
    assert cg.audit(results).wrong == 1


def test_an_error_stays_if_the_slide_is_emptied_before_any_audit(model, results, tmp_path):
    name = disagree(results, read_due(results, 2).due.name)
    (tmp_path / "slides" / f"{name}.h5").write_bytes(b"")
    model.grade_all(tmp_path / "slides", out=results.folder)
    assert cg.audit(results).wrong == 1
    for log in results.folder.glob("decisions*"):
        log.unlink()
    assert cg.audit(results).wrong == 1


def test_readings_keep_their_order_when_the_clock_runs_backwards(results, monkeypatch):
    found, times = read_due(results, 10), (f"2030-01-01T00:00:{59 - n}+00:00" for n in range(9))
    monkeypatch.setattr("napari_confgrade.lab.decisions._now", times.__next__)
    unread = [slide for slide in found.slides if not found.was_seen(slide)]
    for slide in unread:
        read(results, slide.name)
    assert cg.audit(results).tally.spot_checks == [slide.fingerprint for slide in unread]


def test_readings_of_an_earlier_count_do_not_count_in_a_new_folder(results, labels, tmp_path):
    audit_table(results, labels, restart=True, confidence=0.6)
    again = cg.load_model(tmp_path / "model").grade_all(tmp_path / "slides")
    assert audit_table(again, labels, **LAX).checked == 0


def test_a_wrong_table_starts_no_new_count(results, labels):
    with pytest.raises(cg.ConfgradeError, match="No row of"):
        audit_table(results, labels.assign(slide="x" + labels.slide), restart=True)
    assert cg.audit(results).attempt == 1


def test_it_says_where_it_cannot_tell_patients_apart(model, results, labels):
    read_due(results, 2)
    assert "No patient is named for 2 counted slides" in confgrade("audit", results.folder).err
    shutil.rmtree(model.folder.private)
    with pytest.warns(match="cannot tell which patients it learned from"):
        audit_table(results, labels)


@pytest.fixture
def alarmed(model, results, labels, tmp_path):
    """The model as it was loaded while certified, and a copy from then."""
    audit_table(results, labels, out=tmp_path / "copy", **LAX)
    assert model.grade(tmp_path / "slides" / "s500.h5").flag == "accept"
    lab(tmp_path / "skin", 800, 15, look=SKIN)
    assert cg.audit(model.grade_all(tmp_path / "skin")).state == "alarm"
    return model


def accepts(model, tmp_path):
    return model.grade(tmp_path / "slides" / "s500.h5").flag == "accept"


def test_an_alarm_stops_a_loaded_model_and_its_copies(alarmed, tmp_path):
    copies = cg.load_model(tmp_path / "copy"), alarmed.save(tmp_path / "saved")
    assert not any(accepts(model, tmp_path) for model in (alarmed, *copies))
    assert "certified" not in (tmp_path / "saved" / "model.json").read_text()


@pytest.mark.parametrize("copy", [None, "tuned"])
def test_moving_a_threshold_keeps_the_alarm_the_attempt_and_the_slides_seen(
    alarmed, results, labels, copy, tmp_path
):
    tuning = Tuning.of(run_of_model(folder := alarmed.refresh()), folder)
    tuning = tuning.under(tuning.moved(confidence=tuning.thresholds.confidence + 0.001))
    saved = save_thresholds(folder, tuning, "ana", copy and tmp_path / copy)
    assert tuning.thresholds.basis.probation and not accepts(cg.load_model(saved.path), tmp_path)
    found = audit_table(results, labels, model=saved.path)
    assert (found.state, found.checked) == ("alarm", 0) and found.attempt >= 2


def test_calibrating_under_an_alarm_takes_new_blind_labels_and_is_watched(alarmed, tmp_path):
    labels, options = (
        lab(tmp_path / "new", 900, 48),
        {"features": tmp_path / "new", "max_error": 0.25},
    )
    own = alarmed.grade_all(tmp_path / "new").folder / "results.csv"
    for table, stated in (labels, False), (own, True):
        with pytest.raises(cg.ConfgradeError):
            cg.calibrate(alarmed, table, blind=stated, **options)
    assert not accepts(
        cg.calibrate(alarmed, labels, features=tmp_path / "new", accept=True), tmp_path
    )
    certified = cg.calibrate(alarmed, labels, blind=True, reviewer="ana", **options)
    assert "as ana stated" in certified.info.policy.thresholds.basis.describe()
    assert accepts(certified, tmp_path)
    later = lab(tmp_path / "later", 1000, 12)
    assert audit_table(certified.grade_all(tmp_path / "later"), spoiled(later, 1)).state == "alarm"
    assert not accepts(certified, tmp_path)


def test_decisions_that_were_not_blind_fit_thresholds_and_earn_nothing(model, results, tmp_path):
    for name in results:
        read(results, name, blind=False)
    options = {"features": tmp_path / "slides", "keep": 1}
    assert not accepts(cg.calibrate(model, results, **options), tmp_path)
    with pytest.warns(match="No certificate bounds"):
        assert accepts(cg.calibrate(model, results, accept=True, **options), tmp_path)


def test_a_model_from_elsewhere_is_on_probation(parent, tmp_path):
    lab(tmp_path / "slides", 500, 1, look=0)
    received = cg.load_model(shutil.copytree(parent.folder.path, tmp_path / "received"))
    assert accepts(parent, tmp_path) and accepts(parent.save(tmp_path / "saved"), tmp_path)
    result = received.grade(tmp_path / "slides" / "s500.h5")
    assert result.flag == "caution" and "on probation" in result.reasons[0]
    assert not (tmp_path / "received.private").exists()


def test_a_read_only_model_keeps_its_standing_with_the_user(model, labels, cache, tmp_path):
    shelf = tmp_path / "shelf"
    received = cg.load_model(shutil.copytree(model.folder.path, shelf / "model"))
    shelf.chmod(0o555)
    assert audit_table(received.grade_all(tmp_path / "slides"), labels, **LAX).state == "certified"
    assert accepts(received, tmp_path) and received.folder.private.is_relative_to(cache)
    shelf.chmod(0o755)
    assert accepts(received, tmp_path)


def test_unfamiliar_slides_call_for_adapting_and_not_for_more_slides(parent, labels, tmp_path):
    with pytest.warns(match="None of these slides passes"):
        cg.audit(twin(parent, tmp_path / "own").grade_all(tmp_path / "slides"))
