from PIL import Image
from qtpy.QtCore import Qt

from napari_confgrade.viewer.docks.grade.dock import GradeDock
from napari_confgrade.viewer.widgets.dialogs import ask_new_file
from napari_confgrade.viewer.widgets.placing import LEFT, RIGHT, frames_in
from tests.slides.files import section
from tests.viewer.conftest import close_dock
from tests.viewer.driving import enter, in_view


def test_docks_opened_singly_join_the_tabs_once_each(viewer, dock, qtbot):
    grade, worklist, train = dock("Grade"), dock("Worklist"), dock("Train")
    window = grade.window()
    qtbot.waitUntil(lambda: in_view(train) and in_view(worklist) and in_view(grade.decisions))
    assert window.tabifiedDockWidgets(train.parent()) == [grade.parent()]
    assert [window.dockWidgetArea(each.parent()) for each in (worklist, grade)] == [LEFT, RIGHT]
    assert not in_view(grade) and grade.decisions is worklist.decisions

    viewer.window.add_dock_widget(GradeDock(viewer), name="Grade (ConfGrade)")  # as the menu does
    qtbot.waitUntil(lambda: in_view(grade) and len(viewer.window.dock_widgets) == 3)


def test_the_layout_comes_back_and_can_be_reset(viewer, dock, qtbot):
    start = dock("Review workspace")
    window = start.window()
    qtbot.waitUntil(lambda: len(frames_in(window)) == 7 and in_view(start.demo))
    assert in_view(frames_in(window)["Grade"].widget().decisions)
    window.addDockWidget(LEFT, frames_in(window)["Confidence"], Qt.Orientation.Vertical)
    start.workspace.preferences.save()
    for widget in list(viewer.window.dock_widgets.values()):
        close_dock(viewer, widget)

    start = dock("Review workspace")
    qtbot.waitUntil(lambda: len(frames_in(window)) == 7)
    assert window.dockWidgetArea(frames_in(window)["Confidence"]) == LEFT
    start.reset.click()
    assert window.dockWidgetArea(frames_in(window)["Confidence"]) == RIGHT


def test_each_kind_of_file_gets_its_own_pixel_size_question(dock, settle, qtbot, tmp_path):
    for name in "a.png", "b.png", "c.jpg":
        Image.fromarray(section()).save(tmp_path / name)
    worklist = dock("Worklist")
    asking = worklist.pixel_size
    worklist.workspace.grading.use_model("demo")
    worklist.worklist.open([tmp_path])
    settle(worklist)
    assert "2 .png files" in asking.question.text()
    enter(qtbot, asking.size.lineEdit(), "2")
    settle(worklist)
    assert "1 .jpg file" in asking.question.text() and not asking.size.currentText()
    assert worklist.worklist.folder.facts.pixel_sizes == {".png": 2}


def test_an_added_ending_never_overwrites_a_file_unasked(monkeypatch, tmp_path):
    (old := tmp_path / "report.html").touch()
    answers, suggested, saved = [str(tmp_path / "report"), ""], [], []

    def answer(parent, title, name):
        suggested.append(name)
        return answers.pop(0), ""

    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", answer)
    ask_new_file(None, "Save as", "a.html", saved.append, ".html")
    assert not saved and suggested == ["a.html", str(old)]
