import shutil

import pytest
from qtpy.QtCore import QCoreApplication, Qt
from typer.testing import CliRunner

from napari_confgrade.cli import app
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.worklist import RESULTS_FOLDER
from napari_confgrade.viewer.launch import arrange
from tests.viewer.conftest import PATIENCE_MS, close_dock
from tests.viewer.driving import choose, coloured


@pytest.fixture
def folder(biopsies, tmp_path):
    return shutil.copytree(biopsies, tmp_path / "slides")


@pytest.fixture
def worklist(dock):
    dock("Grade").workspace.grading.use_model("demo")
    worklist = dock("Worklist")
    worklist.workspace.worklist.set_reviewer("reader 1")
    return worklist


@pytest.fixture
def read(worklist, settle):
    def open_folder(folder):
        worklist.workspace.worklist.open([folder])
        settle(worklist)
        return worklist.workspace.worklist

    return open_folder


@pytest.fixture
def keys(worklist, press, settle):
    def one_by_one(typed):
        for key in typed:
            press(worklist, [key])
            settle(worklist)

    return one_by_one


def lines(worklist):
    """Each row as it reads on screen, by its slide."""
    rows = worklist.rows
    texts = [rows.data(rows.index(number)).split("\n") for number in range(rows.rowCount())]
    return {name: rest for name, *rest in texts}


def said(worklist):
    return worklist.decisions.message.text()


def verdicts(folder):
    latest_decisions = DecisionLog(folder / RESULTS_FOLDER).latest_decisions().values()
    return {each.slide: (each.verdict, each.grade) for each in latest_decisions if each.verdict}


def test_a_folder_is_reviewed_by_keyboard(
    viewer, worklist, read, keys, settle, folder, qtbot, tmp_path
):
    review = read(folder)
    assert worklist.session.result.grade == "benign" and "risk" in viewer.layers
    keys("a")
    assert review.current.source.name == "b" and viewer.layers[0].name == "b"
    risk, result = viewer.layers["risk"], worklist.session.result
    assert risk.visible and coloured(worklist) == result.observations.tiles
    corner = risk.translate - (risk.scale - 1) / 2
    assert corner == pytest.approx(result.maps.tiles.xy.min(axis=0)[::-1])
    assert worklist.workspace.overlays.labels.labels[0].text == "lesion 1: low-grade (model)"
    keys(["t", *"=a s1", Qt.Key.Key_Return, "4", "s", "x"])
    assert verdicts(folder) == {
        "a": ("agree", "benign"),
        "b": ("overrule", "carcinoma"),
        "c": ("second_opinion", None),
        "d": ("ungradable", None),
    }
    assert "last one" in said(worklist) and "4 of 4 decided" in worklist.counts.text()
    assert lines(worklist)["b"][1] == "overruled: carcinoma, “=a s1”"
    keys("uu")
    assert review.current.source.name == "c" and set(verdicts(folder)) == {"a", "b"}
    keys("nob")
    assert verdicts(folder)["d"] == ("other", None) and review.current.source.name == "b"
    assert len(viewer.layers) == 3
    # A key that waited while the layers were built arrives before the slide has been seen.
    review.step(1)
    while worklist.workspace.slides.opening:
        QCoreApplication.sendPostedEvents()
    worklist.workspace.decisions.give_grade("benign")
    assert "c" not in verdicts(folder) and "c was still opening" in said(worklist)
    settle(worklist)

    event = review.folder.log.history()[0]
    assert (event.reviewer, event.model, event.blind) == ("reader 1", "demo", False)
    assert event.fingerprint == review.folder.items["a"].fingerprint and event.thresholds
    assert all(worklist.rows.thumbnail(item) for item in review.rows)
    (folder / "c.tif").unlink()
    worklist.export.form["out"].set(tmp_path / "out")
    worklist.export.start.click()
    qtbot.waitUntil(lambda: "Exported" in worklist.message.text(), timeout=PATIENCE_MS)
    summary = worklist.message.text()
    assert "4 slides and 2 labels" in summary and "out of reach: c." in summary
    assert sum(path.is_file() for path in (tmp_path / "out").glob("*.html")) == 4


def test_blind_mode_hides_the_model_until_the_answer(viewer, dock, worklist, read, keys, folder):
    grade = dock("Grade")
    worklist.blind.click()
    review = read(folder)
    assert len(viewer.layers) == 1 and not grade.answer.isVisible()
    assert not grade.details.isVisible() and not grade.maps.isVisible()
    assert {text for text, _ in lines(worklist).values()} == {"hidden until you answer"}
    assert not worklist.order.isEnabled()
    keys("a")
    assert not verdicts(folder)
    keys("2")
    assert grade.answer.isVisible() and "risk" in viewer.layers
    assert lines(worklist)["a"][0].startswith("benign") and review.current.decision.blind
    keys("1")
    assert not review.folder.items["a"].decision.blind  # changed after the reveal
    assert len(viewer.layers) == 1 and not grade.answer.isVisible()


def test_the_docks_controls_reach_the_worklist(worklist, read, settle, folder, tmp_path, model):
    (tmp_path / "empty").mkdir()
    read(tmp_path / "empty")
    assert "no slides" in worklist.message.text() and "--" not in worklist.message.text()
    assert not worklist.decisions.isEnabled()
    for name in "bc":
        (folder / f"{name}.tif").unlink()
    read(folder)
    choose(worklist.order, "Most severe first")
    assert list(lines(worklist)) == ["d", "a"] and not worklist.grab().isNull()
    choose(worklist.filter, "Not graded")
    assert not lines(worklist)
    worklist.workspace.grading.use_model(model)
    worklist.sort.click()
    assert len(lines(worklist)) == 2 and "2 stale" in worklist.regrade.text()
    worklist.regrade.click()
    settle(worklist)
    assert not worklist.regrade.isVisible() and worklist.session.result


def test_a_grade_stays_seen_once_the_docks_have_closed(viewer, dock, settle, folder):
    grade = dock("Grade")
    grade.workspace.grading.use_model("demo")
    grade.workspace.slides.open(folder / "a.tif", grade=True)
    settle(grade)
    close_dock(viewer, grade)
    viewer.layers.clear()
    worklist = dock("Worklist")
    worklist.blind.click()
    worklist.workspace.worklist.open([folder])
    settle(worklist)
    worklist.workspace.decisions.give_grade("benign")
    assert not worklist.session.decision.blind and "not count as blind" in said(worklist)


def test_results_of_the_command_open_without_inference_after_a_move(
    viewer, dock, settle, folder, tmp_path, monkeypatch
):
    command = ["grade", str(folder), "--model", "demo", "--out", str(folder / "out")]
    assert CliRunner().invoke(app, command).exit_code == 0
    moved = folder.rename(tmp_path / "elsewhere")
    monkeypatch.delattr(Encoder, "__init__")
    grade = arrange(viewer, worklist=True)
    grade.workspace.worklist.open([moved / "out"])
    settle(grade)
    assert grade.answer.isVisible() and "risk" in viewer.layers
    assert grade.workspace.worklist.current is grade.workspace.worklist.rows[0]
    assert (
        all(item.graded for item in grade.workspace.worklist.rows)
        and len(grade.workspace.worklist.rows) == 4
    )
    assert all(dock(name).isVisible() for name in ("Grade", "Worklist"))


def test_a_damaged_log_is_restored_by_a_button_and_no_command_is_named(
    worklist, read, settle, folder
):
    for name in "bcd":
        (folder / f"{name}.tif").unlink()
    read(folder)
    worklist.workspace.decisions.give_grade("benign")
    log = folder / RESULTS_FOLDER / "decisions.sqlite"
    log.write_bytes(log.read_bytes()[:-3000])
    read(folder)
    assert worklist.message.text().endswith("press Restore in the Worklist.")
    worklist.restore.click()
    settle(worklist)
    assert verdicts(folder) == {"a": ("agree", "benign")} and not worklist.restore.isVisible()
