"""Two readers sign out a case of three synthetic slides in a real viewer."""

import html
import io
import json
import re
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QTableWidgetSelectionRange

from napari_confgrade import open_results
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.worklist import RESULTS_FOLDER
from napari_confgrade.tables.writing import read_rows
from napari_confgrade.viewer.layers.drawing import DRAWING
from tests.viewer.conftest import close_dock
from tests.viewer.driving import choose, enter


class Reader:
    """One reader's session at the Grade and Worklist docks."""

    def __init__(self, request, name, folder):
        self.qtbot, self._press, self._settle, dock = map(
            request.getfixturevalue, ["qtbot", "press", "settle", "dock"]
        )
        self.worklist, self.grade = dock("Worklist"), dock("Grade")
        self.workspace, self.session = self.grade.workspace, self.grade.session
        self.workspace.grading.use_model("demo")
        self.grade.teach.automatic.setChecked(False)  # or each finding would make a new model
        self.workspace.worklist.set_reviewer(name)
        self.workspace.worklist.open([folder])
        self.press("")

    def press(self, keys):
        self._press(self.grade, keys)
        self._settle(self.grade)

    def open(self, name):
        self.workspace.worklist.show(self.workspace.worklist.folder.items[name])
        self.press("")

    def describe(self, panel, grade, name, note=""):
        choose(panel.editor.grade, grade)
        enter(self.qtbot, panel.editor.name, name)
        enter(self.qtbot, panel.editor.note, note)
        self.press("")

    def draw(self, button, left, top, right, bottom):
        button.click()
        corners = np.array([[top, left], [bottom, right]]) - 0.5
        self.workspace.viewer.layers[DRAWING].add_rectangles(corners)
        self.workspace.drawing._finish()
        self.press("")

    def labels(self):
        return [label.text for label, _, _ in self.workspace.overlays.labels.placed()]

    def quit(self):
        viewer = self.workspace.viewer
        for dock in self.grade, self.worklist:
            close_dock(viewer, dock)
        viewer.layers.clear()


@pytest.fixture
def folder(biopsies, tmp_path):
    folder = shutil.copytree(biopsies, tmp_path / "slides", ignore=shutil.ignore_patterns("a.*"))
    DecisionLog(folder / RESULTS_FOLDER).set_patients(dict.fromkeys("bcd", "P1"))
    return folder


def words(path):
    page = re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", path.read_text("utf-8"))
    return " ".join(html.unescape(page).split())


def test_two_readers_sign_out_a_case(viewer, request, qtbot, folder, tmp_path):
    ana = Reader(request, "Ana", folder)
    lesions, regions = ana.grade.lesions, ana.grade.regions
    ana.open("d")
    areas = [part.size[0] for part in lesions.parts]
    lesions.table.selectAll()
    lesions.merge.click()
    assert [part.size[0] for part in lesions.selected] == pytest.approx([sum(areas)])
    lesions.reset.click()
    assert [part.size[0] for part in lesions.parts] == areas
    lesions.table.clearSelection()
    ana.press("j")
    ana.draw(lesions.redraw, 300, 300, 1100, 900)
    ana.describe(lesions, "low-grade", "adenoma", "<crowded> glands")
    lesions.table.selectRow(1)
    lesions.remove.click()
    ana.press("fm")
    ruler = ana.workspace.microscope.ruler
    qtbot.mousePress(ruler, Qt.MouseButton.LeftButton, pos=QPoint(20, 150))
    qtbot.mouseRelease(ruler, Qt.MouseButton.LeftButton, pos=QPoint(110, 270))
    length = 150 / viewer.scene.camera.zoom / 1000
    ana.press("p2")
    ana.open("c")
    ana.draw(regions.draw, 1400, 400, 1700, 800)
    ana.describe(regions, "benign", "scar", "reactive")
    regions.table.selectRow(1)
    ana.describe(regions, "high-grade", "tip")
    ana.press("3")
    ana.open("b")
    for left in 200, 1500:
        ana.draw(regions.draw, left, 400, left + 300, 800)
    regions.table.setRangeSelected(QTableWidgetSelectionRange(0, 0, 1, 4), True)
    regions.merge.click()
    ana.press("")
    ana.press(["t", *"colitis", Qt.Key.Key_Return, "1"])
    ana.quit()

    ben = Reader(request, "Ben", folder)
    for name, key in ("d", "2"), ("b", "2"):
        ben.open(name)
        ben.press(key)
    assert ben.grade.reading.verdict.text() == "in dispute"
    assert "Ana: benign; Ben: low-grade" in ben.grade.reading.readers.text()
    choose(ben.worklist.filter, "Readers disagree")
    assert [item.source.name for item in ben.workspace.worklist.rows] == ["b"]
    with pytest.warns(UserWarning, match="readers disagree: b"):
        early = open_results(folder).export(tmp_path / "early", reports=False, geojson=False)
    assert [row["grade"] for row in read_rows(early / "labels.csv") if row["slide"] == "b"] == [""]
    ben.press("c1")
    ben.quit()

    again = Reader(request, "Ana", folder)
    again.open("d")
    assert {"adenoma: low-grade"} <= set(again.labels())
    assert again.grade.reading.verdict.text() == "low-grade"
    assert (
        again.grade.reading.verdict.font().pointSize() > again.grade.answer.grade.font().pointSize()
    )
    assert [part.readers_say for part in again.grade.lesions.parts[:2]] == ["low-grade", "deleted"]
    snapshot = again.session.signout.log.picture(again.session.signout.marks[1])
    pixels = np.asarray(Image.open(io.BytesIO(snapshot)), int)
    assert (abs(pixels - (15, 90, 165)).max(axis=2) < 20).sum() > 500  # the reader's blue labels
    again.grade.reading.save(tmp_path / "case.html")
    again.press("")
    out = open_results(folder).export(tmp_path / "out")

    report = words(out / "P1.case.html")
    assert (
        report == words(tmp_path / "case.html")
        and (out / "d.html").read_text().count("A snapshot") == 1
    )
    for phrase in [
        "Case P1: high-grade, the reader's grade of c",
        "Ana: benign; Ben: low-grade; Consensus: benign",
        "Note by Ana: colitis",
        "adenoma low-grade model: carcinoma 0.48 1.00 <crowded> glands Ana",
        "lesion 2 deleted",
        "0.12 0.50 reactive Ana",
        "region 1 + region 2",
        "low-grade , which overrules the model. By Ben",
        "M1:",
    ]:
        assert phrase in report
    findings = {row["name"]: row for row in read_rows(out / "findings.csv")}
    for slide, name, grade, note in [
        ("d", "adenoma", "low-grade", "<crowded> glands"),
        ("d", "lesion 2", "benign", ""),
        ("c", "scar", "benign", "reactive"),
        ("c", "tip", "high-grade", ""),
    ]:
        (row,) = (r for r in read_rows(out / f"{slide}.regions.csv") if r["region"] == name)
        features = json.loads((out / f"{slide}.regions.geojson").read_text())["features"]
        (feature,) = (each for each in features if each["properties"]["name"] == name)
        said, found = feature["properties"], findings[name]
        assert row["grade"] == found["grade"] == said["classification"]["name"] == grade
        assert row["note"] == found["note"] == said["metadata"].get("note", "") == note
        assert float(row["area_mm2"]) == pytest.approx(float(found["area_mm2"]), abs=1e-5)
        outline = shapely.geometry.shape(feature["geometry"])
        assert row["graded_by"] == "reader" and outline.equals(shapely.from_wkt(found["wkt"]))
    (measured,) = read_rows(out / "measurements.csv")
    assert float(measured["length_mm"]) == pytest.approx(length, abs=1e-3)
    assert "LineString" in (out / "d.regions.geojson").read_text()
    labels = {row["slide"]: row["grade"] for row in read_rows(out / "labels.csv")}
    assert labels == {"b": "benign", "c": "high-grade", "d": "low-grade"}
    pairs = [
        (r["compared_with"], r["slides"], r["same_grade"]) for r in read_rows(out / "agreement.csv")
    ]
    assert pairs == [("Ben", "2", "1"), ("the model", "3", "1"), ("the model", "2", "1")]


def test_the_microscope_pans_turns_refines_and_comes_back(viewer, request, qtbot, folder):
    ana = Reader(request, "Ana", folder)
    view, survey = ana.workspace.view, ana.workspace.overlays.survey
    ana.open("d")
    ana.press("f")
    plates = [plate for _, plate, _ in ana.workspace.overlays.labels.placed()]
    assert len(plates) == len(ana.session.parts)
    assert sum(one.intersects(other) for one in plates for other in plates) == len(plates)

    coarse = ana.session.result.maps
    ana.grade.maps.finer.click()
    ana.press("")
    finer = ana.session.maps
    assert finer.tiles.size == coarse.tiles.size / 2 and ana.session.result.maps is coarse
    quarters = finer.risks.reshape(len(coarse.risks), 4, -1)
    assert np.nanmax(np.nanstd(quarters, axis=1)) > 0.1
    assert (np.nanmean(quarters, axis=1).argmin(axis=1) == coarse.risks.argmin(axis=1)).mean() > 0.7

    ana.press("jw")
    assert any(text.startswith("lesion 1") for text in ana.labels())
    x, y = view.middle
    ana.press([Qt.Key.Key_Right])
    assert view.middle == pytest.approx([x + view.canvas.width() / 4, y], abs=1)
    ana.press(["k", Qt.Key.Key_Up])  # the slide's left is now at the top
    x += (view.canvas.width() - view.canvas.height()) / 4
    assert view.middle == pytest.approx([x, y], abs=1)
    choose(ana.grade.maps.choice, "Attention")
    qtbot.waitUntil(lambda: survey.share_seen > 0)
    seen = survey.seen
    ana.open("c")
    assert view.turns == 0 and not survey.seen.any()
    choose(ana.grade.maps.choice, "Tile grade")
    ana.open("b")  # with the map of the slide before
    ana.quit()

    again = Reader(request, "Ana", folder)
    again.open("d")
    view = again.workspace.view
    assert (view.turns, again.session.map_kind.title) == (1, "Attention")
    assert (*view.middle, viewer.scene.camera.zoom) == pytest.approx([x, y, 1], abs=1)
    assert again.workspace.overlays.survey.seen[seen].all()
    again.open("b")
    assert again.session.map_kind.title == "Tile grade"
