import json

import numpy as np
import pytest
import shapely

import napari_confgrade as cg
from napari_confgrade.confidence.policy import Basis
from napari_confgrade.standing.entries import Certificate
from tests.cli.running import confgrade
from tests.viewer.controllers.conftest import Window

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::napari_confgrade.ConfgradeWarning"),
]


def show(window, grade):
    item = next(item for item in window.worklist.items if item.graded.grade == grade)
    window.worklist.show(item)
    window.settle()
    return window.session.result


def teach(window, grade):
    """Draw round the lesions, or else the slide, and stop before the successor is written."""
    slide, parts = window.session.slide, window.session.parts
    lesions = shapely.union_all([part.outline for part in parts if part.kind == "lesion"])
    window.teaching.add_outline(lesions or shapely.box(0, 0, slide.width, slide.height))
    window.teaching.grade_outline(grade)
    while window.loop.run_one():
        pass
    return window.session.result


def models_in(folder):
    return sorted(path.parent.name for path in folder.rglob("model.json"))


def test_a_lesson_changes_the_slide_and_then_the_model_and_undo_takes_it_back(graded):
    window = Window("ana").read(graded)
    session, before = window.session, show(window, "low-grade")
    draft = teach(window, "benign")
    assert (draft.grade, session.model.info.name) == ("benign", "demo")
    window.grading.set_policy(session.policy)  # the demo's, which accepts
    assert session.result.policy.thresholds.basis.probation
    window.settle()
    first = session.model.info
    assert first.adaptation.outlines == 1 and not session.concealed
    assert session.result.provenance.model_id == first.id
    assert session.result.risks == pytest.approx(draft.risks, abs=1e-3)
    assert {item.entry.model_id for item in window.worklist.items} == {first.id}
    assert (window.worklist.current, "low-grade", "benign") in window.teaching.regraded
    assert cg.adapt(session.store.folder).info.id == first.id

    window.findings.describe(session.parts[0], "", "low-grade", "")
    window.settle()
    assert session.model.info.id != first.id and models_in(graded) == ["taught-2"]
    window.teaching.undo()
    window.settle()
    assert session.model.info.id == first.id
    window.teaching.undo()
    window.settle()
    assert session.model.info.name == "demo" and not models_in(graded)
    assert np.array_equal(session.result.maps.risks, before.maps.risks)
    assert not (window.teaching.regraded or window.teaching.lessons or session.settings.shapes)


def test_a_rejected_lesion_and_a_sign_out_teach_and_lessons_can_be_listed_and_removed(graded):
    window = Window("ana").read(graded)
    session = window.session
    show(window, "low-grade")
    window.findings.delete(next(part for part in session.parts if part.kind == "lesion"))
    window.settle()
    assert session.result.grade == "benign"
    show(window, "carcinoma")
    window.answer()
    assert session.model.info.adaptation.lessons == "1 slide and 1 outline"
    results = session.store.folder
    assert list(cg.lessons(results).grade) == ["benign"]
    assert "ana's" in confgrade("lessons", results, "--remove", 1, "--reviewer", "ben").refusal
    assert "has 1 lesson" in confgrade("lessons", results, "--remove", 2).refusal
    assert cg.lessons(results, remove=1, reviewer="ana").empty
    assert cg.adapt(results).adaptation.lessons == "1 slide"


def test_an_outline_drawn_as_the_successor_arrives_still_gets_the_next_key(graded):
    window = Window("ana").read(graded)
    show(window, "low-grade")
    teach(window, "benign")
    window.loop.wait(1000)  # which starts writing it
    window.teaching.add_outline(shapely.box(0, 0, 900, 900))
    window.teaching.writing._worker.run()
    window.settle()
    assert window.session.model.info.name == "taught-1"
    assert window.teaching.ungraded == window.session.result.provenance.settings.shapes[1].wkt

    window.worklist.set_reviewer("ben")
    window.teaching.undo()
    assert [lesson.reviewer for lesson in window.teaching.lessons] == ["ana"]


def test_a_lesson_that_contradicts_the_models_examples_is_warned_of(graded):
    window = Window("ana").read(graded)
    show(window, "carcinoma")
    teach(window, "high-grade")
    assert "of its carcinoma examples, down from 96" in window.session.message
    assert "was not learned" in window.teaching.learning.notices[0].stage


def test_a_certified_model_stays_in_use_until_the_reader_switches(graded, tmp_path):
    model = cg.load_model("demo").save(tmp_path / "ours").folder
    earned = Certificate(basis=Basis(kind="certified", patients=56, level=0.05), wrong=0)
    model = model.extend(lambda standing: [standing.next_attempt(model.info.policy), earned])
    window = Window("ana", model=model).read(graded)
    window.worklist.set_blind(False)
    session, before = window.session, show(window, "low-grade")
    assert not session.concealed
    teach(window, "benign")
    window.settle()
    assert session.model.path == model.path and session.result.grade == before.grade
    window.teaching.switch()
    window.settle()
    assert session.result.grade == "benign" and session.policy.thresholds.basis.probation
    assert model.reopened().info.policy.thresholds.basis.certified


def test_drawing_makes_a_first_model_and_its_lessons_come_back_from_geojson(graded, tmp_path):
    known = Window("ana").read(graded)
    items = {item.graded.grade: item.source for item in known.worklist.items}
    window, encoder = Window("ana", model=None).read(graded), known.session.model.path / "encoder"
    window.lab.start_blank(scale="mild,severe", encoder=str(encoder))
    window.settle()
    for grade, source in {"mild": items["benign"], "severe": items["carcinoma"]}.items():
        window.open(source.path)
        teach(window, grade)
        window.settle()
        assert window.session.model.info.blank == (grade == "mild")
    taught = window.session.model.info
    assert window.session.result.grade == "severe" and not window.session.result.unfamiliar
    assert window.worklist.folder.items[items["benign"].name].graded.grade == "mild"
    out = tmp_path / "exported"
    assert confgrade("export", window.session.store.folder, "--out", out).status == 0
    for path in out.rglob("*.geojson"):
        if "tiles" not in path.name and json.loads(path.read_text())["features"]:
            path.rename(graded / f"{path.name.split('.')[0]}.geojson")
    (window.session.store.folder).rename(tmp_path / "away")
    again = cg.adapt(graded, scale="mild,severe", encoder=encoder)
    assert again.adaptation.outlines == taught.adaptation.outlines == 2
    assert again.grade(items["carcinoma"].path).grade == "severe"
