import json
import shutil

import numpy as np
import pytest
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
from qtpy.QtGui import QMouseEvent, QWheelEvent
from qtpy.QtWidgets import QApplication, QFileDialog
from sklearn.metrics import confusion_matrix

from napari_confgrade.confidence.flags import passes
from napari_confgrade.evaluation.runs import Run, RunInfo, save_run
from napari_confgrade.exports.tables import FolderTables
from napari_confgrade.grading.grader import Grader
from napari_confgrade.lab.decisions import account_log
from napari_confgrade.lab.verdicts import Subject
from napari_confgrade.models.folder import open_model
from tests.api.test_papers import predictions
from tests.cli.conftest import quicken_reports
from tests.confidence.cohorts import simulated
from tests.viewer.controllers.test_tuning import write_predictions
from tests.viewer.driving import choose, enter, tip_at, wait

LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


@pytest.fixture
def thresholds(dock):
    return dock("Thresholds")


@pytest.fixture
def load(thresholds, qtbot):
    def open_cohort(path):
        thresholds.cohort.open(path)
        wait(qtbot, thresholds)
        return thresholds.tuning

    return open_cohort


@pytest.fixture
def aim(thresholds, qtbot):
    def set_target(kind, percent):
        choose(thresholds.targets.kind, kind)
        thresholds.targets.level.setValue(percent)
        thresholds.targets.set.click()
        wait(qtbot, thresholds)
        return thresholds.tuning.summary

    return set_target


def drag(qtbot, scatter, start, end):
    """Moves the mouse with its button held, and lets go only when asked."""
    view, places = scatter.viewport(), [scatter.pixel_of(*point) for point in (start, end)]

    def move(place, buttons):
        qtbot.wait(25)  # pyqtgraph drops moves that follow each other too closely
        ends = QPointF(place), QPointF(view.mapToGlobal(place))
        event = QMouseEvent(QEvent.Type.MouseMove, *ends, Qt.MouseButton.NoButton, buttons, PLAIN)
        QApplication.sendEvent(view, event)

    move(places[0], Qt.MouseButton.NoButton)
    qtbot.mousePress(view, LEFT, PLAIN, places[0])
    move(places[1], LEFT)
    return lambda: qtbot.mouseRelease(view, LEFT, PLAIN, places[1])


def click_a_point(qtbot, dock):
    """The loneliest slide, so that the click can mean no other."""
    measures, name = dock.tuning.scored.measures, dock.tuning.thresholds.measure
    qtbot.wait(25)
    places = [
        dock.scatter.pixel_of(*p) for p in zip(measures["confidence"], measures[name], strict=True)
    ]
    gaps = [sorted((place - other).manhattanLength() for other in places)[1] for place in places]
    index = int(np.argmax(gaps))
    qtbot.mouseClick(dock.scatter.viewport(), LEFT, PLAIN, places[index])
    wait(qtbot, dock)
    return index


def test_a_drag_updates_every_figure_before_the_mouse_is_released(
    thresholds, load, qtbot, tmp_path
):
    assert "table of predictions" in thresholds.cohort.status.text()
    assert not thresholds.scatter.isVisible()
    p, truth = write_predictions(tmp_path / "table.csv", 400)
    load(tmp_path / "table.csv")
    enter(qtbot, thresholds.hand.confidence, "0,8")
    enter(qtbot, thresholds.hand.limit, "0.3")
    qtbot.wait(25)

    drag(qtbot, thresholds.scatter, (0.3, 0.3), (0.3, 0.6))()
    release = drag(qtbot, thresholds.scatter, (0.8, 0.9), (0.4, 0.9))
    now = thresholds.tuning.thresholds
    assert (now.confidence, now.uncertainty) == pytest.approx((0.4, 0.6), abs=0.03)
    ordered, given = np.sort(p), p.argmax(axis=1)
    confident = ordered[:, -1] - ordered[:, -2] >= now.confidence
    steady = -(p * np.log(p)).sum(axis=1) <= now.uncertainty
    kept = confident & steady
    shown = {flag: label.text().split()[1] for flag, label in thresholds.counts.labels.items()}
    counts = kept.sum(), (confident ^ steady).sum(), (~confident & ~steady).sum()
    assert list(shown.values()) == [str(count) for count in counts]
    matrix = confusion_matrix(truth[kept], given[kept])
    rows = [[thresholds.matrix.item(y, x).text() for x in range(7)] for y in range(1, 5)]
    assert [[int(text.replace("·", "0")) for text in row[1:5]] for row in rows] == matrix.tolist()
    assert rows[1][5] == f"{1 - matrix[1, 1] / matrix[1].sum():.0%}"
    assert rows[2][6] == f"{matrix[:2, :2].sum() / matrix[:, :2].sum():.0%}"
    figures = thresholds.figures.text()
    assert f"({np.tril(matrix, -1).sum()}/{kept.sum()}," in figures.split("Under-graded")[1]
    assert f"({matrix[0, 0]}/{matrix[:, 0].sum()}," in figures.split("NPV")[1]
    dot = np.ravel(thresholds.trade_off.now.getData())
    assert dot == pytest.approx([kept.mean(), (given != truth)[kept].mean()])
    assert thresholds.basis.text().startswith("Estimate from 400 patients")
    release()
    last = thresholds.matrix.visualItemRect(thresholds.matrix.item(4, 6)).center()
    assert "NPV for 3 or worse" in tip_at(thresholds.matrix.viewport(), last)
    vaguest = p.max(axis=1).argmin()
    point = (thresholds.tuning.scored.measures[name][vaguest] for name in ("confidence", "entropy"))
    tip = tip_at(thresholds.scatter.viewport(), thresholds.scatter.pixel_of(*point))
    assert f"s{vaguest:02}: {truth[vaguest]}, graded {given[vaguest]}" in tip

    seen = [
        account_log().has_seen(Subject(f"s{number:02}", "", "", None), "ana")
        for number in (vaguest, vaguest + 1)
    ]
    assert seen == [True, False]

    drag(qtbot, thresholds.scatter, (0.2, now.uncertainty), (0.2, 3))()
    assert thresholds.tuning.thresholds.uncertainty is None and not thresholds.hand.limit.text()
    for wrong in "high", "7", "1e999":
        enter(qtbot, thresholds.hand.confidence, wrong)
        assert "cannot be" in thresholds.message.text()
    assert thresholds.tuning.thresholds.confidence == pytest.approx(now.confidence)


def test_targets_and_the_certificate(thresholds, load, aim, qtbot, tmp_path, browser):
    write_predictions(tmp_path / "table.csv", 1500)
    load(tmp_path / "table.csv")
    assert 0.35 <= aim("Share kept", 40).counts["accept"] / 1500 <= 0.4
    assert 0.025 < aim("Errors at most (estimate)", 4).errors.value < 0.035  # its bound is 4%
    choose(thresholds.targets.grade, "2")
    assert aim("NPV", 99).npv[2].value >= 0.99
    assert "NPV, 2 or worse" in thresholds.figures.text()

    thresholds.targets.blind.setChecked(True)
    assert aim("Errors at most (certified)", 10).errors.value < 0.1
    certificate = thresholds.basis.text()
    assert certificate.startswith("Certificate from 1,500 patients: with 90% confidence")
    hand = thresholds.hand
    qtbot.keyClick(hand.confidence, Qt.Key.Key_Return)
    turn = QWheelEvent(
        *(QPointF(5, 5), QPointF(5, 5), QPoint(), QPoint(0, 120)),
        *(Qt.MouseButton.NoButton, PLAIN, Qt.ScrollPhase.NoScrollPhase, False),
    )
    QApplication.sendEvent(hand.measure, turn)
    assert thresholds.basis.text() == certificate

    with quicken_reports():
        thresholds.tuner.write_report(tmp_path / "kept")
        wait(qtbot, thresholds)
    assert browser == [tmp_path / "kept" / "report.html"] and not thresholds.saving.save.isEnabled()
    assert account_log().has_seen(Subject("s1499", "", "", None), "ana")
    load(tmp_path / "kept")
    assert thresholds.basis.text() == certificate
    enter(qtbot, hand.confidence, "0.1")
    assert thresholds.basis.text().startswith("Estimate") and "by hand" in thresholds.basis.text()
    thresholds.saving.reset.click()
    assert thresholds.basis.text() == certificate

    write_predictions(tmp_path / "few.csv", 30)
    before = load(tmp_path / "few.csv").thresholds
    aim("Errors at most (certified)", 5)
    assert "30 patients: it takes 104 cases" in thresholds.message.text()
    assert thresholds.tuning.thresholds == before


def test_a_table_that_does_not_explain_itself_is_asked_about(thresholds, load, qtbot, tmp_path):
    p, truth = write_predictions(tmp_path / "t.csv", 60, header="id,Dr A,a,b,c,d", logits=True)
    cohort, form = thresholds.cohort, thresholds.cohort.form
    assert load(tmp_path / "t.csv") is None
    assert form.isVisible() and "“Score columns”" in cohort.message.text()
    form["scores"].set("a, b, c, d")
    choose(form["truth"].widget.native, "Dr A")
    (tmp_path / "scale.json").write_text(json.dumps({"grades": [0, 1, 2, 3]}))
    form["scale"].set(tmp_path / "scale.json")
    cohort.read.click()
    wait(qtbot, thresholds)
    assert "“Kind”" in cohort.message.text() and "--" not in cohort.message.text()
    choose(form["kind"].widget.native, "logits")
    cohort.read.click()
    wait(qtbot, thresholds)
    assert thresholds.tuning.scored.probabilities == pytest.approx(p)
    assert thresholds.tuning.run.cohort.truth.tolist() == truth.tolist()
    assert not form.isVisible() and not cohort.message.text()
    cohort.toggle.click()
    assert "no patient column" in cohort.notes.text() and form.isVisible()

    assert load(tmp_path) is None and "holds no cohort" in cohort.message.text()
    (tmp_path / "model.json").write_text("{")
    load(tmp_path)
    assert "damaged" in cohort.message.text()
    (tmp_path / "one.csv").write_text("truth,p_0,p_1\n0,0.5,0.5\n")
    assert load(tmp_path / "one.csv").summary.errors.total == 0
    assert "no such slides" in thresholds.figures.text()
    assert not thresholds.grab().isNull()


def test_the_lines_flag_the_open_slide_and_are_saved(
    thresholds, load, aim, qtbot, own_model, monkeypatch
):
    load(own_model)
    session, hand = thresholds.session, thresholds.hand
    index = click_a_point(qtbot, thresholds)
    assert session.result.provenance.slide == f"s{index:02}"
    assert "learned from it" in thresholds.message.text()
    assert thresholds.scatter.open_slide.getData()[0] == [session.result.confidence]

    monkeypatch.setattr(Grader, "steps", None)  # no grading from here on
    enter(qtbot, hand.confidence, "1")
    enter(qtbot, hand.limit, "0")
    assert session.result.flag == "review" and len(session.result.reasons) >= 2
    enter(qtbot, hand.confidence, "0")
    enter(qtbot, hand.limit, "")
    assert session.result.flag == ("caution" if session.result.observations.focus else "accept")

    aim("Share kept", 50)
    measures = thresholds.tuning.scored.measures
    passing = passes(measures, session.policy.thresholds)[1].sum()
    choose(hand.measure, "Raw risk")
    assert (measures["raw_risk"] >= session.policy.thresholds.uncertainty).sum() == passing
    aim("Errors at most (certified)", 50)
    assert "cannot certify" in thresholds.message.text()

    tuned = session.policy
    thresholds.saving.save.click()
    wait(qtbot, thresholds)
    assert open_model(own_model).info.policy == tuned == session.model.info.policy
    assert "by hand" in (own_model / "README.md").read_text()
    assert (
        "Saved" in thresholds.saving.job.notices.text() and not thresholds.saving.save.isEnabled()
    )
    assert session.result.policy == tuned


def test_the_worklist_follows(thresholds, load, qtbot, own_model, synthetic_cohort, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for name in "s02.tif", "s03.tif":
        shutil.copy(synthetic_cohort / name, folder)
    review = thresholds.workspace.worklist
    load(own_model)
    review.open([folder])
    wait(qtbot, thresholds)
    thresholds.move_to(confidence=0, uncertainty=None)
    assert "review" not in [item.flag for item in review.rows]
    thresholds.move_to(confidence=1, uncertainty=0)
    assert [item.flag for item in review.rows] == ["review"] * 2
    thresholds.saving.save.click()
    wait(qtbot, thresholds)
    assert [item.flag for item in review.rows] == ["review"] * 2

    for item in review.rows:
        subject = Subject(item.source.name, item.source.path, item.fingerprint, None)
        review.folder.log.decide(subject, "ana", "graded", grade="benign")
    FolderTables(review.folder.store, review.folder.log).write(tmp_path)
    load(tmp_path / "summary.csv")
    assert thresholds.counts.labels["review"].text().endswith("2 review")
    assert "did not grade" not in thresholds.saving.status.text()
    thresholds.move_to(confidence=0, uncertainty=None)
    assert "review" not in [item.flag for item in review.rows]
    (tmp_path / "summary.csv").write_text(
        (tmp_path / "summary.csv").read_text().replace("s02", "x")
    )
    load(tmp_path / "summary.csv")
    assert "can differ" in thresholds.cohort.message.text() and not thresholds.saving.status.text()

    write_predictions(tmp_path / "table.csv", 20)
    load(tmp_path / "table.csv")
    thresholds.tuner.pick(3)
    wait(qtbot, thresholds)
    assert review.current.source.name == "s03"


def test_a_built_in_model_is_saved_as_a_copy(thresholds, load, qtbot, tmp_path, monkeypatch):
    demo = open_model("demo")
    thresholds.workspace.grading.use_model(demo)
    wait(qtbot, thresholds)
    click_a_point(qtbot, thresholds)
    assert "names no slides" in thresholds.message.text() and not thresholds.session.source
    thresholds.move_to(confidence=0.123)
    monkeypatch.setattr(
        "qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: (str(tmp_path / "mine"), "")
    )
    thresholds.saving.save.click()
    wait(qtbot, thresholds)
    saved = thresholds.session.model
    assert saved.path == tmp_path / "mine" and saved.info.policy.thresholds.confidence == 0.123
    assert saved.info.id == demo.info.id and open_model("demo") == demo
    assert thresholds.cohort.source.currentText() == "Validation slides of mine"

    write_predictions(tmp_path / "other.csv", 50)
    load(tmp_path / "other.csv")
    thresholds.move_to(confidence=0.9)
    assert thresholds.session.policy == saved.info.policy
    assert "did not grade this cohort" in thresholds.saving.status.text()
    choose(thresholds.cohort.source, "Validation")
    wait(qtbot, thresholds)
    assert thresholds.tuning.policy == saved.info.policy


def test_an_evaluation_certifies_the_model_that_graded_it(thresholds, load, aim, qtbot, own_model):
    info, folder = open_model(own_model).info, own_model.parent / "evaluation"
    cohort = simulated(900, seeds=2, passes=2, slides_each=2, temperature=info.policy.temperature)
    about = RunInfo(title="new", scale=info.scale, policy=info.policy, model_id=info.id)
    names = [f"n{n}" for n in range(900)]
    save_run(folder, Run(about, cohort, names, names))
    load(folder)
    thresholds.workspace.grading.use_model(own_model)
    wait(qtbot, thresholds)
    assert len(thresholds.tuning.run.cohort) == 900
    thresholds.move_to(confidence=0.2)
    assert thresholds.session.policy.thresholds.basis.patients == 450
    aim("Errors at most (certified)", 25)
    assert not thresholds.tuning.thresholds.basis.certified
    thresholds.targets.blind.setChecked(True)
    aim("Errors at most (certified)", 25)
    thresholds.saving.save.click()
    wait(qtbot, thresholds)
    saved = open_model(own_model)
    assert saved.info.policy.thresholds.basis.describe().startswith("Certificate from 450 patients")
    assert thresholds.saving.save.text() == "Save as a new model…"


def test_blind_mode_names_no_point_and_marks_no_slide(thresholds, load, qtbot, model):
    load(model)
    click_a_point(qtbot, thresholds)
    assert len(thresholds.scatter.open_slide.data) == 1
    thresholds.workspace.worklist.set_blind(True)
    assert len(thresholds.scatter.open_slide.data) == 0 and not thresholds.message.text()
    source = thresholds.session.source
    click_a_point(qtbot, thresholds)
    assert thresholds.session.source is source and not thresholds.message.text()


def test_the_prostate_table_fits_the_dock_in_both_themes(viewer, thresholds, load, aim, real_data):
    load(real_data / "tables" / "prostate-predictions.csv")
    summary = aim("Errors at most (certified)", 5)
    assert summary.errors.value < 0.05 < summary.errors_by_grade[2].value
    assert thresholds.widget().minimumSizeHint().width() <= 325
    scatter = thresholds.scatter
    for theme, sign in ("light", 1), ("dark", -1):
        viewer.theme = theme
        QApplication.processEvents()
        paper = scatter.grab().toImage().pixelColor(2, scatter.height() - 3)
        assert sign * (paper.lightness() - scatter.confidence.pen.color().lightness()) > 120


def test_classes_with_no_order_are_compared_and_written_up(
    thresholds, load, qtbot, tmp_path, browser, monkeypatch
):
    for seed in 0, 1:
        predictions(seed).to_csv(tmp_path / f"{seed}.csv", index=False)
    load(tmp_path / "0.csv")
    thresholds.cohort.form["scale"].set("unordered:benign,low-grade,high-grade,carcinoma")
    thresholds.cohort.read.click()
    wait(qtbot, thresholds)
    assert "Wrong if accepted" in thresholds.figures.text()
    assert "Under-graded" not in thresholds.figures.text()

    answers = iter([tmp_path / "1.csv", tmp_path / "compared", tmp_path / "paper"])
    for dialog in "getOpenFileName", "getSaveFileName":
        monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(next(answers)), ""))
    _, paper, _, compare = thresholds.saving.menu.actions()
    compare.trigger()
    wait(qtbot, thresholds)
    with quicken_reports():
        paper.trigger()
        wait(qtbot, thresholds)
    assert browser == [tmp_path / "compared" / "comparison.html", tmp_path / "paper"]
    assert "have no order" in (tmp_path / "paper" / "methods.md").read_text("utf-8")


def test_a_statement_of_blind_reading_is_for_one_table(thresholds, load, aim, tmp_path):
    for name in "blind.csv", "other.csv":
        write_predictions(tmp_path / name, 1500)
    load(tmp_path / "blind.csv")
    thresholds.targets.blind.setChecked(True)
    load(tmp_path / "other.csv")
    aim("Errors at most (certified)", 10)
    assert not thresholds.tuning.thresholds.basis.certified
    assert "tick the box" in thresholds.message.text()
