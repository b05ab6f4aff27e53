import shutil
import time
from dataclasses import replace

import pytest
from qtpy.QtCore import QCoreApplication, Qt
from typer.testing import CliRunner

from napari_confgrade.cli import app
from napari_confgrade.confidence.policy import ACCEPT_NOTHING
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.errors import SlideError
from napari_confgrade.progress import Progress
from napari_confgrade.review.decisions import DecisionLog
from napari_confgrade.review.worklist import RESULTS_FOLDER
from napari_confgrade.viewer.launch import arrange
from tests.slides.files import glass, write_tiff
from tests.viewer.conftest import PATIENCE_MS, close_dock


@pytest.fixture
def folder(biopsies, tmp_path):
    return shutil.copytree(biopsies, tmp_path / "slides")


@pytest.fixture
def worklist(dock):
    dock("Grade").desk.use_model("demo")
    worklist = dock("Worklist")
    worklist.review.set_reviewer("reader 1")
    return worklist


@pytest.fixture
def read(worklist, settle):
    def open_folder(folder):
        worklist.review.open([folder])
        settle(worklist)
        return worklist.review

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


def verdicts(folder):
    standings = DecisionLog(folder / RESULTS_FOLDER).standings().values()
    return {each.slide: (each.verdict, each.grade) for each in standings if each.verdict}


def choose(box, text):
    box.setCurrentText(text)
    box.activated.emit(box.currentIndex())


def test_a_folder_is_reviewed_by_keyboard(
    viewer, worklist, read, keys, settle, folder, qtbot, tmp_path
):
    review = read(folder)
    assert worklist.session.result.grade == "benign" and "risk" in viewer.layers
    keys("a")
    assert review.current.source.name == "b" and viewer.layers[0].name == "b"
    risk, result = viewer.layers["risk"], worklist.session.result
    assert risk.visible and (risk.data[..., 3] > 0).sum() == result.observations.tiles
    assert risk.translate == pytest.approx(result.maps.tiles.xy.min(axis=0)[::-1] + 111.5)
    assert viewer.layers["regions"].text.values[0] == "1: low-grade"
    keys(["t", *"=a s1", Qt.Key.Key_Return, "4", "s", "x"])
    assert verdicts(folder) == {
        "a": ("agree", "benign"),
        "b": ("overrule", "carcinoma"),
        "c": ("second_opinion", None),
        "d": ("ungradable", None),
    }
    assert "last one" in worklist.message.text() and "4 of 4 decided" in worklist.counts.text()
    assert lines(worklist)["b"][1] == "overruled: carcinoma, “=a s1”"
    keys("uu")
    assert review.current.source.name == "c" and set(verdicts(folder)) == {"a", "b"}
    keys("nob")
    assert verdicts(folder)["d"] == ("other", None) and review.current.source.name == "b"
    assert len(viewer.layers) == 4
    # A key that waited while the layers were built arrives before the slide has been seen.
    review.step(1)
    while worklist.desk.opening:
        QCoreApplication.sendPostedEvents()
    review.give_grade("benign")
    assert "c" not in verdicts(folder) and "c was still opening" in worklist.message.text()
    settle(worklist)

    event = review.worklist.log.history()[0]
    assert (event.reviewer, event.model, event.blind) == ("reader 1", "demo", False)
    assert event.fingerprint == review.worklist.items["a"].fingerprint and event.thresholds
    (folder / "c.tif").unlink()
    worklist.export(tmp_path / "out")
    qtbot.waitUntil(lambda: "Exported" in worklist.message.text(), timeout=PATIENCE_MS)
    said = worklist.message.text()
    assert "4 slides and 2 labels" in said and "out of reach: c." in said
    assert len(list((tmp_path / "out").rglob("*.html"))) == 4


def test_rows_move_only_when_asked_and_patients_stay_together(worklist, read, settle, folder):
    write_tiff(folder / "blank.tif", glass(900, 700))
    review = read(folder)
    assert list(lines(worklist)) == ["a", "b", "blank", "c", "d"]
    assert (
        lines(worklist)["blank"][0].startswith("not graded")
        and "tissue" in lines(worklist)["blank"][0]
    )
    assert (folder / RESULTS_FOLDER / "results.csv").is_file()
    worklist.sort.click()
    ranks = [
        (item.flag == "accept", item.flag != "review", item.row["confidence"])
        for item in review.rows[:4]
    ]
    assert ranks == sorted(ranks) and review.rows[4].source.name == "blank"
    choose(worklist.order, "Most severe first")
    assert next(iter(lines(worklist))) == "d"
    choose(worklist.filter, "Not graded")
    assert list(lines(worklist)) == ["blank"]
    choose(worklist.filter, "All")
    (folder / "patients.csv").write_text("slide,patient\na,007\nd,007\nb,8\n")
    review.read_patients(folder / "patients.csv")
    settle(worklist)
    assert list(lines(worklist))[:2] == ["d  (007)", "a  (007)"]
    assert not worklist.grab().isNull()


def test_blind_mode_hides_the_model_until_the_answer(viewer, dock, worklist, read, keys, folder):
    grade = dock("Grade")
    worklist.blind.click()
    review = read(folder)
    assert len(viewer.layers) == 1 and not grade.answer.isVisible()
    assert not grade.details.isVisible() and not grade.maps.isVisible()
    assert {said for said, _ in lines(worklist).values()} == {"hidden until you answer"}
    assert not worklist.order.isEnabled()
    keys("a")
    assert not verdicts(folder)
    keys("2")
    assert grade.answer.isVisible() and "risk" in viewer.layers
    assert lines(worklist)["a"][0].startswith("benign") and review.current.standing.blind
    keys("1")
    assert not review.worklist.items["a"].standing.blind  # changed after the reveal
    assert len(viewer.layers) == 1 and not grade.answer.isVisible()


def test_a_second_blind_reader_reads_every_slide_and_sees_none_of_the_first(
    worklist, read, keys, folder
):
    read(folder)
    keys(["t", "x", Qt.Key.Key_Return, "s", "a"])
    worklist.blind.click()
    worklist.review.set_reviewer("reader 2")
    review = read(folder)
    assert "0 of 4 decided" in worklist.counts.text() and review.current.source.name == "a"
    assert not worklist.decisions.note.text()
    choose(worklist.filter, "Second opinion")
    assert not review.rows
    keys("1")
    assert "1 of 4 decided" in worklist.counts.text() and not worklist.session.concealed
    worklist.blind.click()
    assert "2 of 4 decided" in worklist.counts.text()
    assert (review.current.standing.reviewer, review.current.standing.note_by) == (
        "reader 2",
        "reader 1",
    )


def test_only_a_listed_slide_on_screen_takes_a_grade(
    worklist, read, keys, settle, folder, biopsies
):
    review = read(folder)
    review.open_slide(biopsies / "b.tif")
    settle(worklist)
    keys("2")
    assert "not in the worklist" in worklist.message.text()
    (folder / "d.tif").unlink()
    review.open_slide(folder / "c.tif")
    settle(worklist)
    keys("32")
    assert "d cannot be shown" in worklist.message.text() and list(verdicts(folder)) == ["c"]


def test_a_model_chosen_later_grades_the_open_slide(dock, settle, folder):
    worklist = dock("Worklist")
    worklist.review.open([folder])
    settle(worklist)
    worklist.desk.use_model("demo")
    settle(worklist)
    assert worklist.session.result.grade == "benign"
    assert all(item.row for item in worklist.review.rows)


def test_saved_thresholds_reach_the_rows_before_the_queue_ends(
    worklist, read, folder, qtbot, monkeypatch
):
    review, model = read(folder), worklist.session.model
    strict = model.info.policy.thresholds.moved(confidence=ACCEPT_NOTHING)
    info = model.info.model_copy(update={"policy": model.info.policy.with_thresholds(strict)})

    def endless(*_):
        while True:
            time.sleep(0.01)
            yield Progress("Grading")

    monkeypatch.setattr(worklist.desk.graders, "grade_aside", endless)
    review.background.regrade(review.rows[-1:])
    worklist.desk.use_model(replace(model, info=info))
    qtbot.waitUntil(lambda: "accept" not in {i.flag for i in review.rows}, timeout=PATIENCE_MS)


def test_a_typed_pixel_size_outlasts_a_failed_run(worklist, read, settle, folder):
    review, desk = read(folder), worklist.desk
    desk.change_settings(mpp=1.2, override_mpp=True)
    desk.run()
    settle(worklist)
    error = SlideError("The drive is offline.", "missing")
    review.worklist.store.put_failure("a", str(folder / "a.tif"), desk.session.model.info, error)
    read(folder).open_slide(folder / "a.tif")
    settle(worklist)
    assert worklist.session.result.provenance.pixel_size.mpp == 1.2


def test_results_of_the_command_open_without_inference_after_a_move(
    viewer, dock, settle, folder, tmp_path, monkeypatch
):
    command = ["grade", str(folder), "--model", "demo", "--out", str(folder / "out")]
    assert CliRunner().invoke(app, command).exit_code == 0
    moved = folder.rename(tmp_path / "elsewhere")
    monkeypatch.delattr(Encoder, "__init__")
    grade = arrange(viewer, worklist=True)
    grade.review.open([moved / "out"])
    settle(grade)
    assert grade.answer.isVisible() and "risk" in viewer.layers
    assert grade.review.current is grade.review.rows[0]
    assert all(item.row for item in grade.review.rows) and len(grade.review.rows) == 4
    assert all(dock(name).isVisible() for name in ("Grade", "Worklist"))


def test_a_changed_file_or_model_makes_results_stale_and_keeps_decisions(
    worklist, read, keys, settle, folder, model
):
    read(folder)
    keys("aa")
    decided = verdicts(folder)
    shutil.copy(folder / "d.tif", folder / "a.tif")
    review = read(folder)
    assert lines(worklist)["a"] == [
        "stale: the file changed",
        "agreed: benign (on an earlier file)",
    ]
    worklist.desk.use_model(model)
    assert lines(worklist)["b"][0] == "stale: another model" and worklist.session.result is None
    assert "4 stale" in worklist.regrade.text()
    worklist.regrade.click()
    settle(worklist)
    assert all(item.row for item in review.rows) and not worklist.regrade.isVisible()
    assert verdicts(folder) == decided


def test_a_read_only_folder_keeps_its_decisions_elsewhere(worklist, read, keys, folder, cache):
    folder.chmod(0o555)
    review = read(folder)
    keys("a")
    assert sorted(path.name for path in folder.iterdir()) == ["a.tif", "b.tif", "c.tif", "d.tif"]
    assert review.worklist.store.folder.is_relative_to(cache)
    assert read(folder).worklist.items["a"].decided
    folder.chmod(0o755)


def test_a_folder_that_was_locked_after_its_review_still_shows_it(read, keys, folder):
    read(folder)
    keys("a")
    for mode in 0o555, 0o755:
        for locked in folder, folder / RESULTS_FOLDER:
            locked.chmod(mode)
        assert read(folder).worklist.items["a"].decided


def test_two_viewers_on_one_folder_lose_no_decision(
    worklist, read, settle, folder, make_napari_viewer, qtbot
):
    first = read(folder)
    viewer = make_napari_viewer()
    other = viewer.window.add_plugin_dock_widget("napari-confgrade", "Worklist")[1]
    other.review.set_reviewer("reader 2")
    other.review.open([folder])
    settle(other)
    other.review.show(other.review.worklist.items["d"])
    settle(other)
    first.agree()
    other.review.decide("second_opinion")
    first.undo()
    settle(worklist)
    first.give_grade("low-grade")
    assert verdicts(folder) == {"a": ("overrule", "low-grade"), "d": ("second_opinion", None)}
    assert lines(worklist)["d"][1] == "second opinion"
    close_dock(viewer, other)


def test_a_moved_threshold_flags_the_rows_again(worklist, read, folder):
    review, session = read(folder), worklist.session
    strict = session.policy.thresholds.moved(confidence=ACCEPT_NOTHING)
    assert "accept" in {item.flag for item in review.rows}
    worklist.desk.set_policy(session.policy.model_copy(update={"thresholds": strict}))
    assert "accept" not in {item.flag for item in review.rows}
    assert session.result.flag == review.current.flag


def test_a_folder_without_slides_says_so(worklist, read, tmp_path):
    assert read(tmp_path).worklist is None
    assert "slide" in worklist.message.text() and not worklist.decisions.isEnabled()
