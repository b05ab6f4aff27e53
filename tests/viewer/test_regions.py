import json

import numpy as np
import pytest
import shapely
from qtpy.QtCore import QPoint, Qt

from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.support import Support
from napari_confgrade.viewer.layers.drawing import DRAWING
from tests.viewer.conftest import PATIENCE_MS
from tests.viewer.driving import coloured


@pytest.fixture
def grade(dock, settle, biopsies, monkeypatch):
    """A graded slide, which may not be encoded again."""
    grade = dock("Grade")
    grade.workspace.grading.use_model("demo")
    grade.workspace.slides.open(biopsies / "d.tif", grade=True)
    settle(grade)
    monkeypatch.delattr(Encoder, "__call__")
    return grade


@pytest.fixture
def regraded(grade, qtbot):
    def wait(shapes):
        def done():
            result = grade.session.result
            return bool(result) and len(result.provenance.settings.shapes) == shapes

        qtbot.waitUntil(lambda: done() and not grade.workspace.busy, timeout=PATIENCE_MS)
        return grade.session.result

    return wait


def cells(table, column):
    return [table.item(row, column).text() for row in range(table.rowCount())]


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def test_each_fragment_has_a_row_that_leads_to_it(viewer, grade):
    result, table = grade.session.result, grade.regions.table
    fragments = [region for region in result.regions if region.kind == "fragment"]
    assert cells(table, 0) == [region.name for region in fragments]
    assert len(grade.workspace.overlays.labels.labels) >= len(fragments) >= 1
    assert "carcinoma" in cells(table, 2)
    table.cellClicked.emit(0, 0)
    left, top, right, bottom = fragments[0].outline(result.maps.tiles).bounds
    middle = (top + bottom) / 2, (left + right) / 2
    assert viewer.scene.camera.center[-2:] == pytest.approx(middle, abs=2)


def test_a_lasso_grades_the_tiles_that_it_goes_round(viewer, grade, regraded, qtbot):
    before = grade.session.result
    tile = grade.evidence.tiles[0][0]
    grade.evidence.galleries[0].buttons[0].click()
    grade.regions.draw.click()
    assert str(viewer.layers[DRAWING].units[0]) == "micrometer"
    canvas = viewer.window._qt_viewer.canvas.native
    middle = canvas.rect().center()
    turn = np.linspace(0, 1.9 * np.pi, 30)
    points = [middle + QPoint(int(120 * np.cos(t)), int(120 * np.sin(t))) for t in turn]
    qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=points[0])
    for point in points:
        qtbot.mouseMove(canvas, point)
        qtbot.wait(12)  # napari drops moves that come faster
    qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=points[-1])
    result = regraded(1)
    assert result.regions[0].tiles.tolist() == [tile]
    support = Support(before.maps.tiles, before.maps.risks, grade.session.model.info.head.bar)
    assert result.regions[0].risks == pytest.approx(support.risks_of(np.array([tile])), abs=1e-3)
    assert result.risks == before.risks
    assert cells(grade.regions.table, 0)[0] == "region 1" and DRAWING not in viewer.layers


def test_tissue_that_is_left_out_no_longer_counts(viewer, grade, regraded):
    before = grade.session.result
    x = np.median(before.maps.tiles.xy[:, 0])
    for right, shapes in (1e4, 0), (x, 1):
        grade.regions.leave_out.click()
        viewer.layers[DRAWING].add_rectangles(np.array([[-9, -9], [1e4, right]]))
        grade.workspace.drawing._finish()
        assert ("all the tissue" in grade.message.text()) == (not shapes)
    result = regraded(1)
    kept = int((before.maps.tiles.xy[:, 0] >= x).sum())
    assert result.observations.tiles == kept == coloured(grade)
    assert result.risks != before.risks and cells(grade.regions.table, 2)[0] == "left out"
    grade.regions.table.selectRow(0)
    grade.regions.remove.click()
    assert regraded(0).risks == before.risks


def test_the_table_acts_on_the_shape_that_it_shows_during_a_regrade(grade, regraded):
    box = shapely.box(0, 0, 500, 500).wkt
    grade.workspace.grading.set_shapes(Shape(name=name, wkt=box, exclude=False) for name in "abc")
    regraded(3)
    for row in 0, 1:
        grade.regions.table.selectRow(row)
        grade.regions.remove.click()
    assert regraded(1).regions[0].name == "c"
    grade.workspace.grading.set_shapes([])
    grade.workspace.grading.cancel()
    assert [shape.name for shape in grade.session.settings.shapes] == ["c"]


def test_annotations_from_qupath_are_graded_or_left_out(grade, regraded, qtbot, tmp_path):
    tiles = grade.session.result.maps.tiles
    (x, y), size = tiles.xy[3].tolist(), tiles.size
    holed = {
        "type": "Polygon",
        "coordinates": [ring(0, 0, 5e3, 5e3), ring(x, y, x + size, y + size)],
    }
    features = [
        {"type": "Feature", "geometry": holed, "properties": {"name": "<b>=1+1"}},
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2]}, "properties": {}},
    ]
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    grade.regions.load(tmp_path / "a.geojson")
    assert regraded(1).regions[0].tiles.tolist() == [n for n in range(len(tiles)) if n != 3]
    assert cells(grade.regions.table, 0)[0] == "<b>=1+1" and "point" in grade.message.text()
    grade.regions.table.selectRow(0)
    grade.regions.switch.click()
    assert regraded(1).observations.tiles == 1

    (tmp_path / "b.geojson").write_text("{")
    grade.regions.load(tmp_path / "b.geojson")
    qtbot.waitUntil(lambda: "b.geojson" in grade.message.text(), timeout=PATIENCE_MS)
    assert len(grade.session.settings.shapes) == 1
