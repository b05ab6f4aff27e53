import json
import shutil

import pandas as pd
import pytest

import napari_confgrade as cg
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.results.store import ResultStore
from tests.adaptation.labs import SKIN, lab, twin
from tests.cli.running import GRADES, confgrade
from tests.lab.results import subject_of

LAX = {"max_error": 0.25}  # which 10 readings certify


@pytest.fixture(scope="module")
def graded(adapted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    labels = lab(folder / "slides", 500, 70)
    adapted.grade_all(folder / "slides", out=folder / "results")
    return folder / "results", labels


@pytest.fixture
def results(graded, model, tmp_path):
    ResultStore(shutil.copytree(graded[0], tmp_path / "results")).set_last_model(
        model.folder.address
    )
    return cg.open_results(tmp_path / "results")


@pytest.fixture
def labels(graded):
    return graded[1]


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


def audit_table(results, labels, **options):
    return cg.audit(results, labels=labels, blind=True, **options)


def spoiled(labels, every):
    labels = labels.copy()
    labels.loc[::every, "grade"] = [GRADES[GRADES.index(g) - 1] for g in labels.grade[::every]]
    return labels


def test_a_table_certifies_once_someone_states_that_it_was_blind(model, results, labels, tmp_path):
    folder = results.folder
    labels.to_csv(table := tmp_path / "labels.csv", index=False)
    assert "state it with --blind" in confgrade("audit", folder, "--labels", table).refusal
    nothing = json.loads(confgrade("audit", folder, "--json").out)
    assert [nothing[key] for key in ("state", "checked", "needed")] == ["collecting", 0, 56]
    slide = results[nothing["next"]].provenance.path
    assert model.grade(slide).flag == "caution"
    stated = "--blind", "--reviewer", "ana", "--out", tmp_path / "certified"
    found = json.loads(confgrade("audit", folder, "--labels", table, "--json", *stated).out)
    assert (found["state"], found["wrong"], found["needed"]) == ("certified", 0, 56)
    assert found["checked"] == sum(result.assessment.passes for result in results.values())
    copy = cg.load_model(tmp_path / "certified")
    said = f"Certificate from {found['checked']} patients read blind as ana stated, at attempt 1"
    assert copy.info.policy.thresholds.basis.describe().startswith(said)
    assert model.grade(slide).flag == copy.grade(slide).flag == "accept"
    assert "accept" in set(pd.read_csv(folder / "results.csv").flag)


def test_a_table_is_judged_whole_and_mending_it_takes_no_error_back(results, labels):
    found = audit_table(results, spoiled(labels, 100))
    assert (found.state, found.wrong, found.needed) == ("collecting", 1, 115)
    assert audit_table(results, labels).wrong == 1


def test_the_patients_of_every_ancestor_never_count(model, tmp_path):
    again = cg.adapt(model, lab(tmp_path / "second", 300, 8), features=tmp_path / "second")
    labels = lab(tmp_path / "slides", 700, 20)
    labels["patient"] = [
        f"P{number}" for number in (*range(50, 58), *range(100, 108), *range(300, 303), 999)
    ]
    results = again.save(tmp_path / "saved").grade_all(tmp_path / "slides")
    assert audit_table(results, labels).checked == 1


def test_labels_of_the_easy_slides_alone_earn_nothing(results, labels, tmp_path):
    with pytest.warns(match="was sampled and has no label"):
        found = audit_table(
            results, labels[labels.index % 2 > 0], max_error=0.1, out=tmp_path / "no"
        )
    assert found.state == "collecting" and found.checked < 15
    assert not (tmp_path / "no").exists()
    assert audit_table(results, spoiled(labels, 4)).out_of_reach


def test_labels_that_say_that_they_were_not_blind_do_not_count(results, labels):
    assert audit_table(results, labels.assign(blind="no")).checked == 0


def test_a_patient_counts_once(results, labels):
    assert audit_table(results, labels.assign(patient=labels.index % 7)).checked == 7


def test_the_slides_that_adapted_it_never_count(model, tmp_path):
    own = lab(tmp_path / "slides", 100, 20)
    results = model.grade_all(tmp_path / "slides")
    assert audit_table(results, own.assign(patient="other " + own.patient)).checked == 0


def test_sampled_slides_fill_the_count_and_an_error_lengthens_it(results):
    found = read_due(results, 3)
    assert found.describe().startswith("3 of about 10 blind readings, 0 wrong")
    read(results, found.due.name, "other")
    after = cg.audit(results, **LAX)
    assert (after.checked, after.wrong, after.needed) == (4, 1, 21)
    with pytest.raises(cg.ConfgradeError, match="has readings already"):
        cg.audit(results, benign_first=True)


def test_readings_count_for_every_target(results, labels):
    found = audit_table(results, labels, max_error=0.02)
    assert found.state == "collecting" and (found.ladder[0.05], found.ladder[0.1]) == (56, 27)
    laxer = cg.audit(results, max_error=0.1)
    assert (laxer.state, laxer.checked, laxer.attempt) == ("certified", found.checked, 1)
    with pytest.raises(cg.ConfgradeError, match="The certificate is for 10%"):
        cg.audit(results, max_error=0.05)


def test_benign_slides_are_certified_first_and_then_all(model, results, labels):
    def accepted():
        table = pd.read_csv(results.folder / "results.csv")
        return set(table.grade[table.flag == "accept"])

    benign, every = cg.audit(results, **LAX).forecasts
    assert (benign.grade, benign.readings, every.readings, every.slides) == ("benign", 13, 10, 0)
    assert benign.share == pytest.approx(0.25, abs=0.05)
    assert cg.audit(results, benign_first=True).needed == 13
    found = audit_table(results, labels[labels.grade == "benign"])
    assert (found.state, found.attempt, accepted()) == ("certified", 1, {"benign"})
    other = model.grade(results["s501"].provenance.path)
    assert other.flag == "caution" and "for benign slides only" in other.reasons[0]
    assert "Towards all grades" in found.describe()
    assert audit_table(results, labels).attempt == 1 and accepted() == set(GRADES)


def test_accepted_benign_slides_that_were_seen_do_not_stall_the_count_for_all(results):
    def read_until(done):
        while not done(found := cg.audit(results, benign_first=True, **LAX)):
            read(results, found.due.name)
        return found

    found = read_until(lambda found: found.earned)
    shown = [slide.fingerprint for slide in found.slides if slide.grade == "benign"]
    DecisionLog(results.folder).record_seen(shown, "ana")
    assert not read_until(lambda found: not found.tally.scope).standing.alarm


def test_the_readings_that_taught_a_model_leave_benign_first_open(parent, tmp_path):
    parent, labels = twin(parent, tmp_path / "own"), lab(tmp_path / "slides", 100, 12)
    results = parent.grade_all(tmp_path / "slides")
    for row in labels[:8].itertuples():
        read(results, row.slide, row.grade)
    results = cg.adapt(results).grade_all(tmp_path / "slides", out=results.folder)
    assert cg.audit(results).tally.readings
    found = cg.audit(results, benign_first=True)
    assert (found.attempt, found.tally.scope) == (1, "benign")


def test_the_forecast_counts_patients_and_not_their_slides(results, labels):
    found = audit_table(results, labels.assign(patient=labels.index % 7), max_error=0.2)
    (forecast,) = found.forecasts
    assert (found.checked, forecast.readings, forecast.slides) == (7, 6, 60)


def test_a_model_that_passes_nothing_is_told_to_learn_more(parent, graded, tmp_path):
    results = twin(parent, tmp_path / "own").grade_all(graded[0].with_name("slides") / "s500.h5")
    assert "Teaching it more is the better use" in confgrade("audit", results.folder).out


def test_an_error_cannot_be_undone_into_an_agreement(results):
    name = read_due(results, 2).due.name
    read(results, name, GRADES[GRADES.index(results[name].grade) - 1])
    DecisionLog(results.folder).undo("ana")
    read(results, name)
    assert cg.audit(results).wrong == 1


def test_the_readers_own_choice_and_grades_seen_first_do_not_count(results):
    due = cg.audit(results, **LAX).due.name
    for name in [name for name in results if name != due][:30]:
        read(results, name)
    read(results, due, blind=False)
    with pytest.warns(match="was not read blind, so no later slide counts"):
        assert cg.audit(results).checked == 0
    read(results, due, by="ben")
    assert cg.audit(results).checked >= 1


@pytest.fixture
def certified(results, labels):
    return cg.load_model(audit_table(results, labels, max_error=0.1).model.path)


def test_errors_after_the_certificate_bring_probation_back(certified, tmp_path):
    labels = lab(tmp_path / "slides", 800, 30)
    results = certified.grade_all(tmp_path / "slides")
    assert "accept" in set(results.to_frame().flag)
    assert audit_table(results, labels).state == "certified"
    for _ in range(2):
        found = audit_table(results, spoiled(labels, 2))
        assert found.state == "alarm" and "Readers disagreed" in found.describe()
    basis = cg.load_model(certified.folder.path).info.policy.thresholds.basis
    assert (basis.probation, basis.count.attempt) == (True, 2)
    for folder in results.folder, tmp_path / "results":
        assert "accept" not in set(pd.read_csv(folder / "results.csv").flag)
    assert audit_table(results, labels).checked == 0


def test_a_jump_in_unfamiliar_slides_is_an_alarm(certified, tmp_path):
    lab(tmp_path / "slides", 800, 15, look=SKIN)
    found = cg.audit(certified.grade_all(tmp_path / "slides"))
    assert found.state == "alarm" and "were unfamiliar" in found.alarm


def test_a_new_threshold_starts_a_new_count(results, labels):
    assert audit_table(results, labels).state == "certified"
    found = audit_table(results, labels, restart=True, confidence=0.6)
    assert (found.state, found.checked, found.attempt) == ("collecting", 0, 2)
