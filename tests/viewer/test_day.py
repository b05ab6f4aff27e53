"""A pathologist's day in a real viewer, with the mouse and the keys alone.

Set CONFGRADE_SCREENSHOTS to a folder to keep a picture of each step, and CONFGRADE_SCREEN to, say,
"1920x1080 light".
"""

import os
from pathlib import Path

import pytest
import tifffile
from PIL import Image
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import (
    QAbstractButton,
    QApplication,
    QFileDialog,
    QLineEdit,
    QScrollArea,
    QTabBar,
)

from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.worklist import RESULTS_FOLDER
from napari_confgrade.viewer.widgets.placing import frames_in
from tests.viewer.conftest import PATIENCE_MS, close_dock
from tests.viewer.driving import in_view

LEFT = Qt.MouseButton.LeftButton


class User:
    """Finds things by the words on them, and can reach only what is on screen."""

    def __init__(self, viewer, qtbot, monkeypatch):
        self.viewer, self.qtbot, self.monkeypatch = viewer, qtbot, monkeypatch
        self.screen = os.environ.get("CONFGRADE_SCREEN", "1366x768 dark")
        self.size, viewer.theme = self.screen.split()
        self.steps = 0

    def start(self):
        start = self.viewer.window.add_plugin_dock_widget("napari-confgrade", "Review workspace")[1]
        self.window, self.workspace = start.window(), start.workspace
        self.qtbot.waitUntil(lambda: len(frames_in(self.window)) == 7)
        self.window.resize(*map(int, self.size.split("x")))
        for frame in frames_in(self.window).values():  # or what is typed would be decisions
            for field in frame.findChildren(QLineEdit):
                taker = field.focusProxy() or field
                assert taker.focusPolicy() & Qt.FocusPolicy.ClickFocus, taker.toolTip()
        self.wait()

    def quit(self):
        self.workspace.preferences.save()
        for widget in list(self.viewer.window.dock_widgets.values()):
            close_dock(self.viewer, widget)
        self.viewer.layers.clear()

    def dock(self, name):
        return frames_in(self.window)[name].widget()

    def wait(self):
        self.qtbot.wait(20)
        self.qtbot.waitUntil(lambda: not self.workspace.busy, timeout=PATIENCE_MS)

    def reach(self, widget):
        for area in self.window.findChildren(QScrollArea):
            if area.isAncestorOf(widget):
                area.ensureWidgetVisible(widget)
        assert in_view(widget)
        return widget

    def click(self, words, answer=None):
        """`answer` is what the user picks in the file dialog that follows."""
        for dialog in "getOpenFileName", "getSaveFileName":
            self.monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(answer), ""))
        self.monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(answer))
        fronts = [frame for frame in self.window.findChildren(QScrollArea) if in_view(frame)]
        buttons = [b for front in fronts for b in front.findChildren(QAbstractButton)]
        found = next(b for b in buttons if b.isVisible() and b.text().startswith(words))
        self.qtbot.mouseClick(self.reach(found), LEFT)
        self.wait()

    def tab(self, title):
        for bar in filter(in_view, self.window.findChildren(QTabBar)):
            for index in range(bar.count()):
                if bar.tabText(index) == title:
                    self.qtbot.mouseClick(bar, LEFT, pos=bar.tabRect(index).center())
                    return self.wait()
        raise AssertionError(f"no tab {title}")

    def type(self, field, text):
        self.window.activateWindow()
        self.qtbot.waitUntil(self.window.isActiveWindow)
        self.qtbot.mouseClick(self.reach(field), LEFT)
        assert field.hasFocus()
        self.qtbot.keyClick(field, "a", Qt.KeyboardModifier.ControlModifier)
        self.qtbot.keyClicks(field, text)
        self.qtbot.keyClick(field, Qt.Key.Key_Return)
        self.wait()

    def pick(self, box, text):
        self.qtbot.mouseClick(self.reach(box), LEFT)
        place = box.view().visualRect(box.model().index(box.findText(text), 0)).center()
        self.qtbot.mouseMove(box.view().viewport(), place)  # or Qt ignores so early a click
        self.qtbot.mouseClick(box.view().viewport(), LEFT, pos=place)
        self.wait()
        assert box.currentText() == text

    def press(self, key):
        self.window.activateWindow()
        self.qtbot.waitUntil(self.window.isActiveWindow)
        self.qtbot.keyClick(QApplication.focusWidget() or self.window, key)
        self.wait()

    def lasso(self):
        canvas = self.workspace.view.canvas
        corners = [(-90, -70), (0, -80), (90, -70), (90, 70), (0, 80), (-90, 70), (-90, -40)]
        first, *others = (canvas.rect().center() + QPoint(*corner) for corner in corners)
        self.qtbot.mousePress(canvas, LEFT, pos=first)
        for place in others:
            self.qtbot.mouseMove(canvas, place)
            self.qtbot.wait(30)
        self.qtbot.mouseRelease(canvas, LEFT, pos=others[-1])
        self.qtbot.waitUntil(lambda: bool(self.workspace.session.settings.shapes))
        self.wait()

    def look(self, name):
        """Nothing is too wide for its dock, and the decision's buttons are in view."""
        self.steps += 1
        if folder := os.environ.get("CONFGRADE_SCREENSHOTS"):
            self.qtbot.wait(400)
            self.window.grab().save(str(Path(folder) / f"{self.screen} {self.steps} {name}.png"))
        for title, frame in frames_in(self.window).items():
            if in_view(dock := frame.widget()):
                assert dock.widget().minimumSizeHint().width() <= dock.viewport().width(), title
        assert in_view(self.dock("Grade").decisions.agree)
        assert self.window.width() == int(self.size.partition("x")[0])


def photograph(folder):
    """Twelve synthetic biopsies as a camera saves them, with no pixel size: four, turned over."""
    scan = folder / "scan.tif"
    for grade in range(4):
        write_slide(scan, severity=grade + 0.6, seed=grade, size_um=(1500, 900), mpp=1, fragments=1)
        pixels = tifffile.imread(scan)
        for turn, turned in enumerate([pixels, pixels[::-1], pixels[:, ::-1]]):
            Image.fromarray(turned).save(folder / f"b{4 * turn + grade:02}.jpg", quality=92)
    scan.unlink()


@pytest.mark.slow
def test_a_whole_day(viewer, qtbot, monkeypatch, tmp_path):
    (folder := tmp_path / "Monday").mkdir()
    photograph(folder)
    monkeypatch.setattr("napari_confgrade.viewer.controllers.decisions._GLANCE_MS", 0)
    table = tmp_path / "cases.csv"
    table.write_text("slide;patient\n" + "".join(f"b{n:02};P{n // 2}\n" for n in range(12)))
    user = User(viewer, qtbot, monkeypatch)

    user.start()
    user.look("start")
    user.pick(user.dock("Grade").inputs.model, "demo")
    user.click("Open a folder", folder)
    worklist = user.dock("Worklist")
    user.look("asked for the pixel size")
    assert "12 .jpg files" in worklist.pixel_size.question.text()
    user.type(worklist.pixel_size.size.lineEdit(), "10x")
    assert [item.entry.row["mpp"] for item in user.workspace.worklist.items] == [1] * 12
    user.type(worklist.reviewer, "Ana")
    user.click("Table…", table)
    user.look("graded")

    for key in "AAAAAAAA11":
        user.press("2" if user.workspace.session.result.unfamiliar else key)
    assert worklist.counts.text() == "10 of 12 decided"
    user.look("decided")
    user.tab("Thresholds")
    user.click("Calibrate")
    user.look("calibrated")
    assert user.workspace.session.model.info.name == "demo-calibrated-1", user.dock(
        "Thresholds"
    ).check.job.message.text()

    user.tab("Grade")
    user.tab("Regions")
    user.click("Draw")
    user.lasso()
    editor = user.dock("Grade").regions.editor
    user.pick(editor.grade, "high-grade")
    user.type(editor.name, "crowded glands")
    user.type(editor.note, "ask for levels")
    assert user.workspace.session.parts[0].readers_say == "high-grade"
    qtbot.waitUntil(
        lambda: user.workspace.session.model.info.name == "taught-1", timeout=PATIENCE_MS
    )
    user.wait()
    user.look("region")
    user.press("W")
    stopped_at, zoom = user.workspace.session.source.name, viewer.scene.camera.zoom
    user.look("10x")
    user.quit()

    user.start()
    user.look("restarted")
    user.click("Monday")
    session = user.workspace.session
    assert (session.reviewer, session.model.info.name) == ("Ana", "taught-1")
    assert (session.source.name, viewer.scene.camera.zoom) == (stopped_at, pytest.approx(zoom))
    assert [shape.name for shape in session.settings.shapes] == ["crowded glands"]
    user.click("Case report…", tmp_path / "before.html")
    assert "Not final" in (tmp_path / "before.html").read_text(encoding="utf-8")
    for key in "AA":
        user.press(key)
    user.click("Agreed on")
    assert {item.verdict for item in user.workspace.worklist.rows} == {"overrule"}
    user.look("discordant")
    user.click("Agreed on")

    user.type(user.dock("Worklist").search, stopped_at)
    rows = user.dock("Worklist").list
    qtbot.mouseClick(rows.viewport(), LEFT, pos=rows.visualRect(rows.model().index(0)).center())
    user.wait()
    user.click("Case report…", tmp_path / "case.html")
    user.look("case report")
    report = (tmp_path / "case.html").read_text(encoding="utf-8")
    for words in (
        "Every slide is decided (2 slides)",
        "(deciding)",
        "crowded glands",
        "ask for levels",
    ):
        assert words in report
    assert report.count("<article>") == 2
    log = DecisionLog(folder / RESULTS_FOLDER)
    assert {each.reviewer for each in log.latest_decisions().values()} == {"Ana"}
    assert [(each.slide, each.grade) for each in log.findings()] == [(stopped_at, "high-grade")]
    for name in "Confidence", "Train", "My lab":
        user.tab(name)
        user.look(name)
