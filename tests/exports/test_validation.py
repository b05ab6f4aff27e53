import html
import re
import shutil

import pandas as pd
import pytest

import napari_confgrade as cg
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.models.description import DISCLAIMER
from napari_confgrade.results.store import ResultStore
from tests.adaptation.conftest import adapted, parent, unwarned  # noqa: F401
from tests.adaptation.labs import lab, twin
from tests.cli.running import GRADES, confgrade
from tests.exports.test_report import pictures
from tests.lab.results import TEXTS, subject_of


@pytest.fixture(scope="module")
def once_graded(adapted, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("graded")
    lab(folder / "slides", 100, 20)  # those that it was adapted on
    labels = lab(folder / "slides", 500, 40)
    adapted.grade_all(folder / "slides", out=folder / "results")
    return folder / "results", labels


@pytest.fixture
def graded(once_graded, adapted, tmp_path):  # noqa: F811
    """With a standing of its own, since an audit adds to that."""
    folder = shutil.copytree(once_graded[0], tmp_path / "graded")
    ResultStore(folder).set_last_model(twin(adapted, tmp_path / "twin").folder.address)
    return folder, once_graded[1]


def words(path):
    page = re.sub(r"<style>.*</style>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"</t[dh]>|<[^>]*>", _gap, page)).split())


def _gap(tag):
    return " " if tag[0].startswith("</t") else ""


def test_a_certificate_comes_with_its_attempt_conditions_and_errors_by_grade(graded, tmp_path):
    folder, labels = graded
    first = cg.audit(folder, max_error=0.25).due
    truth = GRADES[2] if first.grade == GRADES[3] else GRADES[3]
    labels = labels.assign(grade=labels.grade.where(labels.slide != first.name, truth))
    tally = cg.audit(folder, labels=labels, blind=True, report=tmp_path / "new" / "r.html").tally
    text = words(tmp_path / "new" / "r.html")
    worst = sum(tally.readings[key].grade == truth for key in tally.counted)
    for said in (
        "Certified for at most 25% errors",
        "This is attempt 1",
        "Parent parent (",
        f"{len(tally.counted)} patients were read blind, with 1 error.",
        f"{truth} {worst} 1 {int(truth == GRADES[3])} ",
        "agrees with 39 of the 40 blind readings",
        f"Discordant cases: 1 {first.name}: read as {truth}, and the model said {first.grade}",
        "graded from a feature file",
    ):
        assert said in text
    assert text.count(DISCLAIMER) == 1


def test_slides_that_it_learned_from_are_listed_and_add_no_agreement(graded, tmp_path):
    own = lab(tmp_path, 100, 20)
    cg.audit(graded[0], labels=own, blind=True, report=tmp_path / "r.html")
    text = words(tmp_path / "r.html")
    assert text.count("learned from") == 20
    assert "No certificate yet" in text and "There is no blind reading yet" in text


def test_an_alarm_leads_the_page_and_the_next_report_remembers_it(graded, tmp_path):
    cg.audit(graded[0], labels=graded[1], blind=True, max_error=0.1, out=tmp_path / "certified")
    labels = lab(tmp_path / "slides", 800, 12).assign(grade=GRADES[3])
    results = cg.load_model(tmp_path / "certified").grade_all(tmp_path / "slides")
    for expected in ("which the alarm has ended", "The attempt before ended in an alarm"):
        found = cg.audit(results, labels=labels, blind=True, report=tmp_path / "r.html")
        text = words(tmp_path / "r.html")
        spot_checks = f"{len(found.tally.spot_checks)} further slides that passed were read blind"
        assert (spot_checks in text) == (expected == "which the alarm has ended")
        assert "Alarm: no certificate holds" in text and expected in text
        assert "Discordant cases: 9" in text


@pytest.mark.parametrize("name", TEXTS)
def test_a_readers_name_stays_text(graded, tmp_path, name):
    results = cg.open_results(graded[0])
    DecisionLog(results.folder).decide(subject_of(results["s500"]), name, "other", blind=True)
    cg.audit(results, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert name.strip() in html.unescape(page)
    assert "<" not in name or name.strip() not in page


def test_every_answer_is_listed_but_no_grade_that_awaits_a_blind_reading(graded, tmp_path):
    results = cg.open_results(graded[0])
    log = DecisionLog(results.folder)
    log.decide(subject_of(results["s500"]), "ana", "ungradable")
    log.undo("ana")
    cg.audit(results, report=tmp_path / "r.html")
    row = r"s500 ana \d{4}-\d\d-\d\d \d\d:\d\d UTC not gradable, not blind, withdrawn not shown"
    assert re.search(row, words(tmp_path / "r.html"))


def test_a_discordant_slide_has_its_pictures_or_else_its_thumbnail(tmp_path):
    write_slide(path := tmp_path / "a&b.tif", severity=3.5, seed=1, size_um=(900, 700), mpp=1)
    results = cg.load_model("demo").grade_all(path, out=tmp_path / "results")
    other = GRADES[GRADES.index(results["a&b"].grade) - 1]
    labels, report = pd.DataFrame({"slide": ["a&b"], "grade": [other]}), tmp_path / "r.html"
    cg.audit(results, labels=labels, blind=True, report=report)
    page = report.read_text(encoding="utf-8")
    assert len(pictures(page)) > 1 and "a&amp;b" in page and str(tmp_path) not in page
    path.unlink()
    cg.audit(results, labels=labels, blind=True, report=report)
    assert len(pictures(report.read_text(encoding="utf-8"))) == 1


@pytest.mark.parametrize("report", ["labels.csv", "labels.csv/r.html", "out/r.html"])
def test_a_wrong_place_is_refused_before_anything_changes(graded, adapted, tmp_path, report):  # noqa: F811
    adapted.save(model := tmp_path / "model")
    (tmp_path / "labels.csv").write_text("kept")
    before = (model / "model.json").read_bytes()
    options = "--restart", "--out", tmp_path / "out", "--report", tmp_path / report
    assert "--report" in confgrade("audit", graded[0], "--model", model, *options).refusal
    assert (model / "model.json").read_bytes() == before
    assert (tmp_path / "labels.csv").read_text() == "kept"
