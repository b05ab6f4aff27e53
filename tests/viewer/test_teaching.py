import json
import shutil

import numpy as np
import shapely
from qtpy.QtCore import Qt

from napari_confgrade.viewer.layers.drawing import DRAWING
from tests.viewer.conftest import PATIENCE_MS
from tests.viewer.driving import wait


def test_keys_teach_a_slide_that_was_opened_alone(viewer, dock, qtbot, biopsies, tmp_path):
    grade = dock("Grade")
    workspace, session = grade.workspace, grade.session
    workspace.grading.use_model("demo")
    workspace.slides.open(shutil.copy(biopsies / "b.tif", tmp_path), grade=True)
    wait(qtbot, grade)
    assert session.result.grade == "low-grade"

    def press(key):
        qtbot.keyClick(grade.window(), key)
        wait(qtbot, grade)

    def uses(name):
        qtbot.waitUntil(lambda: session.result.provenance.model == name, timeout=PATIENCE_MS)
        wait(qtbot, grade)

    grade.window().activateWindow()
    qtbot.waitUntil(grade.window().isActiveWindow)
    left, top, right, bottom = session.parts[0].outline.bounds
    press(Qt.Key.Key_D)
    layer, line = viewer.layers[DRAWING], np.linspace([top, left], [bottom, right], 5)
    layer.add_paths([np.array([layer.world_to_data(point) for point in line * session.mpp])])
    qtbot.waitUntil(lambda: bool(workspace.teaching.ungraded))
    press(Qt.Key.Key_1)
    uses("taught-1")
    assert session.decision is None and grade.teach.table.item(0, 2).text() == "benign"
    assert session.result.risks["benign"] < session.result.risks["low-grade"]
    press(Qt.Key.Key_Z)
    uses("demo")
    assert session.result.grade == "low-grade" and not grade.teach.table.rowCount()

    grade.teach.automatic.setChecked(False)
    for key in Qt.Key.Key_J, Qt.Key.Key_Y:
        press(key)
    box = shapely.box(left, top, right, bottom).__geo_interface__
    feature = {"geometry": box, "properties": {"classification": {"name": "High Grade"}}}
    (tmp_path / "qupath.geojson").write_text(json.dumps([feature]))
    grade.regions.load(tmp_path / "qupath.geojson")
    wait(qtbot, grade)
    assert [lesson.grade for lesson in workspace.teaching.lessons] == ["high-grade", "low-grade"]
    assert session.model.info.name == "demo"
