import csv
import json
import shutil
import threading

import numpy as np
import pytest
import shapely
from qtpy.QtCore import QPoint, Qt
from typer.testing import CliRunner

import napari_confgrade
from napari_confgrade.cli import app
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.grading import previews
from napari_confgrade.models.folder import BUILT_IN
from napari_confgrade.results.maps import map_kinds
from napari_confgrade.viewer.docks.grade import inputs
from napari_confgrade.viewer.layers.reader import add_slide
from napari_confgrade.wording import chance
from tests.importing.test_import import as_wsinfer
from tests.slides.files import (
    GLASS,
    SECTION_TILES,
    glass,
    section,
    stain,
    write_mirax,
    write_svs,
    write_tiff,
)
from tests.viewer.conftest import PATIENCE_MS, close_dock
from tests.viewer.driving import choose, coloured, wait

PLUGIN = "napari-confgrade"


@pytest.fixture
def grade(dock):
    grade = dock("Grade")
    grade.inputs.model.activated.emit(grade.inputs.model.findText("demo"))
    return grade


@pytest.fixture
def run(viewer, grade, settle):
    def open_and_run(path):
        add_slide(viewer, path)
        grade.run.click()
        settle(grade)
        return grade.session.result

    return open_and_run


@pytest.fixture
def held(monkeypatch):
    """Lets the encoder do one batch, and holds it there until `held.release()`."""
    encode, permits = Encoder.__call__, threading.Semaphore(1)

    def hold(*arguments):
        assert threading.current_thread() is not threading.main_thread()
        permits.acquire(timeout=PATIENCE_MS / 1000)
        return encode(*arguments)

    monkeypatch.setattr(Encoder, "__call__", hold)
    yield permits
    permits.release(10_000)


@pytest.fixture
def midway(viewer, grade, held, qtbot, tmp_path):
    """A slide of 100 tiles, on which grading has come as far as the first batch."""
    pixels = glass(1344, 1344)
    pixels[112:-112, 112:-112] = stain(1120, 1120, mpp=2)
    add_slide(viewer, write_tiff(tmp_path / "wide.tif", pixels, mpp=2))
    grade.run.click()
    qtbot.waitUntil(lambda: "risk" in viewer.layers, timeout=PATIENCE_MS)


def drain(workspace, held, qtbot):
    """Let the worker run to its end, and deliver whatever it still has to say."""
    held.release(10_000)
    ended = workspace.grading._worker._thread.submit(lambda: None)
    qtbot.waitUntil(ended.done, timeout=PATIENCE_MS)
    qtbot.wait(10)


def type_pixel_size(grade, qtbot, text):
    grade.inputs.mpp.clear()
    qtbot.keyClicks(grade.inputs.mpp, text)
    qtbot.keyClick(grade.inputs.mpp, Qt.Key.Key_Return)


def test_the_dock_the_command_and_the_api_agree(viewer, grade, run, biopsies, tmp_path):
    shown = run(biopsies / "d.tif")
    result = napari_confgrade.load_model("demo").grade(biopsies / "d.tif")
    command = ["grade", str(biopsies / "d.tif"), "--model", "demo", "--out", str(tmp_path)]
    assert CliRunner().invoke(app, command).exit_code == 0
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert grade.answer.grade.text() == result.grade == row["grade"] == "carcinoma"
    assert result.flag == row["flag"] and result.flag in grade.answer.flag.text()
    assert grade.answer.sentence.text().startswith(
        f"{chance(result.probabilities['carcinoma'])} likely"
    )
    assert shown.confidence == pytest.approx(float(row["confidence"]), abs=1e-4)
    assert [layer.name for layer in viewer.layers] == ["d", "risk", "regions"]
    assert {str(unit) for layer in viewer.layers for unit in layer.units} == {"micrometer"}


@pytest.mark.parametrize(("write", "mpp"), [(write_svs, 0.25), (write_tiff, 2), (write_mirax, 1)])
def test_the_map_lies_exactly_on_its_tiles_and_glass_stays_clear(viewer, run, tmp_path, write, mpp):
    suffix = {write_svs: "svs", write_tiff: "tif", write_mirax: "mrxs"}[write]
    result = run(write(tmp_path / f"a.{suffix}", section(mpp=mpp), mpp=mpp))
    assert (result.maps.tiles.xy * mpp).round().tolist() == SECTION_TILES
    viewer.layers["regions"].visible = False
    camera = viewer.scene.camera
    # Around the tissue's upper left corner, and its lower right, at four screen pixels a µm.
    for corner in (224, 224), (672, 896):
        camera.center, camera.zoom = np.subtract(corner, mpp / 2), 4
        viewer.layers["risk"].visible = True
        tinted = viewer.screenshot(flash=False)
        viewer.layers["risk"].visible = False
        changed = np.argwhere((tinted != viewer.screenshot(flash=False)).any(axis=2))
        edge = changed.min(axis=0) if corner == (224, 224) else changed.max(axis=0) + 1
        assert np.abs(edge - np.divide(tinted.shape[:2], 2)).max() <= 1


def test_the_map_ends_with_the_slide_and_unscanned_areas_get_no_colour(
    viewer, grade, run, tmp_path
):
    result = run(write_tiff(tmp_path / "cut.tif", section()[:, :800]))
    assert result.maps.tiles.xy.tolist() == SECTION_TILES
    assert viewer.layers["risk"].extent.world[1, 1] < 800
    result = run(write_mirax(tmp_path / "holes.mrxs", section(), skip=[(2, 1), (0, 0)]))
    assert result.maps.tiles.xy.tolist() == [t for t in SECTION_TILES if t != [448, 224]]
    assert coloured(grade) == 5 and grade.workspace.overlays.raster.tile(560, 330) is None
    assert np.min(viewer.layers["holes"].data[0][300, 500]) >= min(GLASS)


def test_each_map_is_named_by_its_legend_and_attention_is_ranked(viewer, grade, run, biopsies):
    result = run(biopsies / "d.tif")
    pictures = set()
    for index, kind in enumerate(map_kinds(result.scale)):
        grade.maps.choice.activated.emit(index)
        assert {layer.name for layer in viewer.layers if layer.visible} == {"d", "risk", "regions"}
        assert (grade.maps.choice.currentText(), grade.maps.legend.kind) == (kind.title, kind)
        assert "%" not in "".join(kind.ticks) or kind.shows == "or_worse"
        assert coloured(grade) == result.observations.tiles
        pictures.add(viewer.layers["risk"].data.tobytes())
        assert not grade.grab().isNull()
    assert len(pictures) == len(map_kinds(result.scale))
    choose(grade.maps.choice, "Attention")
    grade.maps.smooth.click()
    attention = viewer.layers["risk"].data
    colours = np.unique(attention[attention[..., 3] > 0][:, :3], axis=0)
    assert len(colours) == len(np.unique(result.maps.attention))


def test_the_maps_fill_in_as_tiles_finish(viewer, grade, midway, held, qtbot, monkeypatch):
    monkeypatch.setattr(previews, "_MAP_SECONDS", 0)
    first = coloured(grade, "risk")
    assert 0 < first == grade.bar.value() < grade.bar.maximum() == 100
    assert "of 100 done" in grade.status.text() and grade.cancel.isVisible()
    assert "CPU" not in grade.status.text()
    held.release()
    qtbot.waitUntil(lambda: coloured(grade, "risk") > first, timeout=PATIENCE_MS)
    drain(grade.workspace, held, qtbot)
    qtbot.waitUntil(lambda: coloured(grade) == 100)
    assert grade.answer.isVisible() and not grade.cancel.isVisible()


def test_an_early_lesion_is_outlined_unless_blind_and_goes_with_the_run(
    viewer, grade, midway, held, qtbot
):
    grade.session.early_outlines = (shapely.box(0, 0, 300, 300),)
    assert viewer.layers["regions"].nshapes == 1
    grade.session.concealed = True
    assert "regions" not in viewer.layers
    grade.session.concealed = False
    grade.cancel.click()
    drain(grade.workspace, held, qtbot)
    assert "regions" not in viewer.layers and not grade.session.early_outlines


def test_the_model_is_made_ready_before_there_is_a_slide(grade, settle):
    grade.workspace.grading.prepare()
    settle(grade)
    assert grade.workspace.grading.graders._model.encoder._network is not None


@pytest.mark.parametrize("event", ["cancel", "close", "remove", "switch"])
def test_an_interrupted_run_leaves_no_result(viewer, grade, midway, held, qtbot, biopsies, event):
    workspace, session = grade.workspace, grade.session
    {
        "cancel": grade.cancel.click,
        "close": lambda: close_dock(viewer, grade),
        "remove": lambda: viewer.layers.remove("wide"),
        "switch": lambda: add_slide(viewer, biopsies / "a.tif"),
    }[event]()
    drain(workspace, held, qtbot)
    assert session.result is None and session.progress is None and not session.message
    assert "risk" not in viewer.layers


def test_two_clicks_give_one_result(viewer, grade, midway, held, qtbot):
    results = []
    grade.session.events.result.connect(results.append)
    grade.workspace.run()
    drain(grade.workspace, held, qtbot)
    assert len(results) == 1 and len(viewer.layers) == 3


def test_a_runtime_error_is_told_and_the_next_run_works(grade, run, settle, biopsies, monkeypatch):
    def fail(*_):
        raise RuntimeError("<b>device</b> lost")

    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "__call__", fail)
        assert run(biopsies / "a.tif") is None
    assert "RuntimeError: <b>device</b> lost" in grade.message.text()
    assert grade.message.textFormat() == Qt.TextFormat.PlainText
    grade.run.click()
    settle(grade)
    assert grade.answer.grade.text() == "benign" and not grade.message.text()


def test_bad_input_gets_one_sentence_and_no_grade(grade, settle, tmp_path, monkeypatch):
    grade.workspace.slides.open(write_tiff(tmp_path / "a.tif", section(), mpp=None), grade=True)
    settle(grade)
    assert "“Pixel size”" in grade.message.text() and "--" not in grade.message.text()
    assert not grade.answer.isVisible() and grade.run.isEnabled()

    damaged = shutil.copytree(BUILT_IN / "demo", tmp_path / "damaged")
    weights = damaged / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    monkeypatch.setattr(inputs, "ask_folder", lambda _, __, then: then(damaged))
    grade.inputs.model.activated.emit(grade.inputs.model.findText(inputs.OTHER_MODEL))
    grade.run.click()
    settle(grade)
    assert "model.safetensors" in grade.message.text() and ": " in grade.message.text()


def test_a_typed_pixel_size_lets_a_slide_be_graded(viewer, grade, run, settle, qtbot, tmp_path):
    assert run(write_tiff(tmp_path / "a.tif", section(mpp=0.5), mpp=None)) is None
    assert str(viewer.layers[0].units[0]) == "pixel"
    for wrong in "half", "5000":
        type_pixel_size(grade, qtbot, wrong)
        assert "µm/px" in grade.message.text() and grade.session.mpp is None
    type_pixel_size(grade, qtbot, "0,5")
    grade.run.click()
    settle(grade)
    assert (grade.session.result.maps.tiles.xy / 2).tolist() == SECTION_TILES
    assert {str(layer.units[0]) for layer in viewer.layers} == {"micrometer"}
    type_pixel_size(grade, qtbot, "1")
    assert grade.session.result is None and len(viewer.layers) == 1


def test_the_tissue_mask_is_a_layer_that_follows_its_slider(viewer, grade, qtbot, tmp_path):
    pixels = section()
    pixels[700:, :] = stain(1120, 196, colours=((238, 231, 239), (232, 226, 237)))
    add_slide(viewer, write_tiff(tmp_path / "a.tif", pixels))
    grade.inputs.tissue.click()
    areas = []
    for position in 0, 20:
        grade.inputs.sensitivity.setValue(position)
        qtbot.waitUntil(lambda: "tissue" in viewer.layers, timeout=PATIENCE_MS)
        mask = viewer.layers["tissue"]
        areas.append((mask.data[..., 3] > 0).sum() * np.prod(mask.scale))
    assert areas[0] == pytest.approx(6 * 224**2, rel=0.1) and areas[1] > 1.3 * areas[0]


def test_the_microscope_keys(viewer, grade, run, press, qtbot, tmp_path):
    label = glass(80, 60, (0, 200, 0))
    run(write_svs(tmp_path / "a.svs", section(mpp=0.5), mpp=0.5, label=label))
    for key, power, um_per_pixel in ("q", "2.0×", 5), ("w", "10×", 1), ("e", "40×", 0.25):
        press(grade, key)
        assert viewer.canvas.overlays.text.text == power
        assert viewer.scene.camera.zoom == pytest.approx(1 / um_per_pixel)
        assert viewer.layers["risk"].opacity == {"q": 0.85, "w": 0.3, "e": 0.12}[key]
    press(grade, "h")
    assert [layer.name for layer in viewer.layers if layer.visible] == ["a"]
    press(grade, "h")
    assert viewer.layers["risk"].visible
    press(grade, "l")
    qtbot.waitUntil(lambda: grade.label.isVisible(), timeout=PATIENCE_MS)
    assert grade.label.pixmap().toImage().pixelColor(5, 5).green() == 200
    assert len(viewer.layers) == 3
    grade.label.close()


def test_evidence_leads_to_its_tile_and_hovering_shows_values(viewer, grade, run, qtbot, biopsies):
    result = run(biopsies / "d.tif")
    evidence = grade.evidence
    qtbot.waitUntil(lambda: bool(evidence.galleries[1].buttons), timeout=PATIENCE_MS)
    assert result.grade in evidence.galleries[0].heading.text()
    assert result.runner_up in evidence.galleries[1].heading.text()
    evidence.galleries[0].buttons[0].click()
    x, y = result.maps.tiles.xy[evidence.tiles[0][0]] + 112
    assert viewer.scene.camera.center[-2:] == pytest.approx((y, x), abs=2)
    viewer.cursor.position = y, x
    assert "This tile looks like carcinoma" in viewer.canvas.overlays.text.text
    viewer.cursor.position = -500, -500
    assert "This tile" not in viewer.canvas.overlays.text.text


def test_the_dock_and_naparis_save_export_the_result(viewer, grade, run, qtbot, biopsies, tmp_path):
    result = run(biopsies / "c.tif")
    grade.export.save(tmp_path / "report.html")
    qtbot.waitUntil(lambda: "Saved" in grade.message.text(), timeout=PATIENCE_MS)
    assert result.grade in (tmp_path / "report.html").read_text(encoding="utf-8")
    viewer.layers["regions"].save(str(tmp_path / "regions.geojson"), plugin=PLUGIN)
    features = json.loads((tmp_path / "regions.geojson").read_text())["features"]
    assert len(features) == len(result.regions) + result.observations.tiles
    viewer.layers["risk"].save(str(tmp_path / "tiles.csv"), plugin=PLUGIN)
    assert len((tmp_path / "tiles.csv").read_text().splitlines()) == result.observations.tiles + 1


def test_a_held_key_lifts_the_maps_and_the_ruler_measures(
    viewer, grade, run, qtbot, biopsies, tmp_path
):
    run(shutil.copy(biopsies / "d.tif", tmp_path))
    window, microscope = grade.window(), grade.workspace.microscope
    window.activateWindow()
    qtbot.waitUntil(window.isActiveWindow)
    qtbot.keyPress(window, "g")
    assert not viewer.layers["risk"].visible
    qtbot.keyRelease(window, "g")
    assert viewer.layers["risk"].visible

    grade.workspace.microscope.magnify(5)
    microscope.buttons["M"].click()
    ruler, left = microscope.ruler, Qt.MouseButton.LeftButton
    qtbot.mousePress(ruler, left, pos=QPoint(20, 200))
    qtbot.mouseMove(ruler, QPoint(110, 320))
    qtbot.mouseRelease(ruler, left, pos=QPoint(110, 320))
    (length,) = grade.session.signout.measurements
    assert length.size[1] == pytest.approx(0.3, abs=1e-3)


def test_the_overview_shows_once_part_of_the_slide_is_out_of_sight(grade, run, qtbot, biopsies):
    run(biopsies / "a.tif")
    microscope = grade.workspace.microscope
    overview, seen = microscope.inset.overview, microscope.inset.seen
    qtbot.waitUntil(seen.isVisible)
    microscope.buttons["F"].click()
    assert not overview.isVisible()
    microscope.buttons["W"].click()
    qtbot.waitUntil(lambda: overview.isVisible() and not seen.text().startswith("0%"))
    microscope.buttons["K"].click()  # the slide's left is now at the top, in the overview too
    qtbot.mouseClick(overview, Qt.MouseButton.LeftButton, pos=QPoint(overview.width() // 2, 1))
    slide = grade.session.slide
    middle = grade.workspace.view.middle / (slide.width, slide.height)
    assert middle == pytest.approx([0, 0.5], abs=0.03)
    microscope.buttons["I"].click()
    assert not (overview.isVisible() or seen.isVisible())


def test_the_next_slide_takes_over_the_layers(viewer, grade, run, settle, biopsies):
    run(biopsies / "a.tif")
    layer, first = viewer.layers[0], grade.session.slide
    grade.workspace.slides.open(biopsies / "d.tif", grade=True)
    settle(grade)
    assert viewer.layers[0] is layer and layer.name == "d" and first.closed
    np.testing.assert_array_equal(
        layer.data[0][500:508, 900:908], grade.session.slide.read(0, 900, 500, 8, 8)
    )


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_classifier_is_imported_from_the_model_chooser(grade, qtbot, tmp_path):
    choose(grade.inputs.model, "Import")
    form = grade.inputs.importing.form
    form["source"].set(as_wsinfer(tmp_path / "theirs"))
    form["out"].set(tmp_path / "ours")
    grade.inputs.importing.start.click()
    wait(qtbot, grade)
    assert "“Scale”" in grade.inputs.importing.job.message.text()
    form["scale"].set("low, mid, high")
    grade.inputs.importing.start.click()
    wait(qtbot, grade)
    assert (
        grade.inputs.model.currentText() == "ours"
        and "TorchScript" in grade.inputs.importing.job.notices.text()
    )
    assert grade.widget().minimumSizeHint().width() <= 340


def test_an_own_model_shows_similar_labelled_tiles(grade, run, model, synthetic_cohort):
    grade.workspace.grading.use_model(model)
    run(synthetic_cohort / "s03.tif")
    grade.details.setCurrentWidget(grade.evidence)
    tile = grade.evidence.similar.buttons[0]
    assert tile.isVisible() and not tile.icon().isNull() and tile.text() == "carcinoma"


def test_one_key_steps_through_the_lesions_worst_first(viewer, grade, run, press, biopsies):
    result, table = run(biopsies / "d.tif"), grade.lesions.table
    assert table.rowCount() == len(result.maps.lesions) > 1
    assert [table.item(0, column).text() for column in range(3)] == ["lesion 1", "", "carcinoma"]
    assert f"{result.areas['carcinoma']:.2f} mm² carcinoma" in grade.lesions.areas.text()
    for lesion in [*result.maps.lesions, result.maps.lesions[0]]:
        press(grade, "j")
        left, top, right, bottom = lesion.outline(result.maps.tiles).bounds
        middle = (top + bottom) / 2, (left + right) / 2
        assert viewer.scene.camera.center[-2:] == pytest.approx(middle, abs=1)
