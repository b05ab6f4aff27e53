import subprocess
import sys

import numpy as np
import pytest
from napari.settings import get_settings
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QApplication, QDialog, QRadioButton

from napari_confgrade.viewer.layers.reader import SLIDE_KEY, add_slide, get_reader
from tests.slides.files import (
    GLASS,
    glass,
    section,
    stain,
    write_picture,
    write_repeated_tiff,
    write_svs,
    write_tiff,
)
from tests.slides.test_real_slides import OUTCOMES

PLUGIN = "napari-confgrade"


def drop(viewer, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    buttons = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    for kind, place in (QDragEnterEvent, QPoint(9, 9)), (QDropEvent, QPointF(9, 9)):
        event = kind(place, Qt.DropAction.CopyAction, data, *buttons)
        QApplication.sendEvent(viewer.window._qt_viewer, event)


def choose_our_reader(dialog):
    (ours,) = (b for b in dialog.findChildren(QRadioButton) if b.text() == "ConfGrade")
    ours.click()
    return True


def centre_colour(viewer):
    picture = viewer.screenshot(flash=False)
    return picture[picture.shape[0] // 2, picture.shape[1] // 2, :3].astype(int)


@pytest.mark.filterwarnings("ignore:.*QDragEnterEvent:DeprecationWarning")  # PySide6, in drop()
@pytest.mark.parametrize("docked", [False, True])
def test_a_dropped_slide_is_a_pyramid_in_micrometres_without_its_label(
    viewer, dock, qtbot, tmp_path, monkeypatch, docked
):
    for name in "exec", "exec_":  # napari 0.10 and 0.9
        monkeypatch.setattr(QDialog, name, None if docked else choose_our_reader)
    if docked:
        qtbot.waitUntil(dock("Grade").isVisible)
    label = glass(64, 64, (1, 2, 3))
    path = write_svs(tmp_path / "é 病理 [1].v2.SVS", section(mpp=0.5), mpp=0.5, label=label)
    drop(viewer, path)
    qtbot.waitUntil(lambda: len(viewer.layers) == 1, timeout=30_000)
    (layer,) = viewer.layers
    assert (layer.name, layer.multiscale, layer.rgb) == ("é 病理 [1].v2", True, True)
    assert tuple(layer.scale) == (0.5, 0.5)
    assert [str(unit) for unit in layer.units] == ["micrometer"] * 2
    assert viewer.canvas.overlays.scale_bar.visible
    assert list(layer.metadata) == [SLIDE_KEY]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_marker_in_the_far_corner_stays_put_at_every_zoom(viewer, qtbot, tmp_path, asynchronous):
    get_settings().experimental.async_ = asynchronous
    pixels = glass(4099, 3001)
    pixels[2900:2964, 4000:4064] = 0, 0, 255
    add_slide(viewer, write_tiff(tmp_path / "a.tif", pixels, mpp=0.25))
    levels = set()
    for zoom in 0.5, 20:
        viewer.scene.camera.center, viewer.scene.camera.zoom = (2932 / 4, 4032 / 4), zoom
        qtbot.waitUntil(lambda: centre_colour(viewer).tolist() == [0, 0, 255], timeout=30_000)
        levels.add(viewer.layers[0].data_level)
    assert len(levels) == 2
    assert get_settings().experimental.async_ is asynchronous


def test_a_huge_slide_is_opened_and_panned_without_being_read(viewer, tmp_path, monkeypatch):
    from napari_confgrade.slides.slide import Slide

    read, pixels = Slide.read, []

    def counted(self, level, x, y, width, height, **options):
        pixels.append(width * height)
        return read(self, level, x, y, width, height, **options)

    monkeypatch.setattr(Slide, "read", counted)
    path = write_repeated_tiff(tmp_path / "a.tif", stain(512, 512), width=100_000, height=80_000)
    layer = add_slide(viewer, path)
    assert max(layer.data[-1].shape) <= 1500
    viewer.scene.camera.zoom = 4
    for place in 1000, 19_000:
        viewer.scene.camera.center = place, place
        assert np.abs(centre_colour(viewer) - GLASS).max() > 30
    assert layer.data_level == 0
    assert sum(pixels) < 0.005 * 100_000 * 80_000


def test_the_reader_declines_what_is_no_slide(tmp_path):
    import tifffile

    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 32, 32), np.uint16))
    assert get_reader(str(tmp_path / "stack.tif")) is None
    assert get_reader(str(tmp_path)) is None
    assert get_reader(str(write_picture(tmp_path / "a.png", glass(32, 32)))) is None
    assert get_reader(str(write_tiff(tmp_path / "slide.tif", section())))


@pytest.mark.slow
def test_viewing_a_slide_and_opening_every_dock_import_no_torch(tmp_path):
    script = f"""
import sys, napari
viewer = napari.Viewer(show=False)
viewer.open({str(write_tiff(tmp_path / "a.svs", section()))!r}, plugin={PLUGIN!r})
for name in "Grade", "Worklist", "Confidence", "Thresholds", "Train":
    dock = viewer.window.add_plugin_dock_widget({PLUGIN!r}, name)[1]
dock.workspace.grading.use_model("demo")
print(dock.session.slide.name, dock.session.model.info.name, "torch" in sys.modules)
viewer.close()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["a", "demo", "False"]), done.stderr


def test_the_sample_is_a_synthetic_slide(viewer, monkeypatch):
    from napari_confgrade.demo.cases import CASES

    monkeypatch.setitem(next(iter(CASES.values())), "size_um", (900, 600))
    (layer,) = viewer.open_sample(PLUGIN, "synthetic-biopsy")
    assert layer.name.startswith("synthetic") and layer.multiscale


def test_a_scanner_file_of_each_outcome_is_shown_and_graded_or_refused(
    viewer, dock, settle, real_data
):
    grade = dock("Grade")
    grade.workspace.grading.use_model("demo")
    for outcome, name in {outcome: name for name, outcome in reversed(OUTCOMES.items())}.items():
        viewer.layers.clear()
        grade.workspace.slides.open(real_data / "slides" / name, grade=True)
        settle(grade)
        assert (grade.session.result is not None) == (outcome == "ok"), name
        assert bool(grade.message.text()) == (outcome != "ok"), name
        assert viewer.layers or outcome == "unreadable", name
        assert "Something went wrong" not in grade.message.text()


def test_a_slides_name_is_never_markup(viewer, tmp_path):
    from qtpy.QtGui import QTextDocument

    (layer,) = viewer.open(write_tiff(tmp_path / "<u>x.svs", section()), plugin="napari-confgrade")
    shown = QTextDocument()
    shown.setHtml(layer.name)
    assert shown.toPlainText() == layer.name and "u" in layer.name
