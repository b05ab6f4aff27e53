"""What the layers and the worklist hold on to, and what they let go."""

import shutil

import pytest

from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.worklist import RESULTS_FOLDER
from napari_confgrade.viewer import overlays
from napari_confgrade.viewer.reader import SLIDE_KEY
from tests.review.results import SHAPES, make_result
from tests.slides.files import section, write_tiff
from tests.viewer.conftest import PATIENCE_MS


@pytest.fixture
def worklist(dock, settle, biopsies, tmp_path):
    for name in "ad":
        shutil.copy(biopsies / f"{name}.tif", tmp_path)
    dock("Grade").desk.use_model("demo")
    worklist = dock("Worklist")
    worklist.review.open([tmp_path])
    settle(worklist)
    return worklist


def test_a_slide_is_closed_with_its_layer(viewer, dock, tmp_path):
    dock("Grade")
    (layer,) = viewer.open(write_tiff(tmp_path / "a.tif", section()), plugin="napari-confgrade")
    assert not layer.metadata[SLIDE_KEY].closed
    viewer.layers.remove(layer)
    assert layer.metadata[SLIDE_KEY].closed


def test_many_fragments_are_one_image_and_a_few_outlines(viewer, dock, tmp_path):
    session = dock("Grade").session
    path = write_tiff(tmp_path / "a.tif", section())
    viewer.open(path, plugin="napari-confgrade")
    cells = [(2 * x, 2 * y) for x in range(15) for y in range(15)]
    session.result = make_result(path=path, cells=cells)
    assert (viewer.layers["risk"].data[..., 3] > 0).sum() == len(session.result.regions) == 225
    assert len(viewer.layers["regions"].data) == overlays.MAX_OUTLINES


def test_grading_the_stale_again_keeps_shapes_and_a_typed_pixel_size(
    worklist, settle, tmp_path, model
):
    desk, review = worklist.desk, worklist.review
    desk.change_settings(mpp=1.2, override_mpp=True)
    desk.set_shapes(SHAPES)
    settle(worklist)
    settings = desk.session.settings
    review.show(review.worklist.items["d"])
    settle(worklist)
    desk.use_model(model)
    worklist.regrade.click()
    settle(worklist)
    kept = ResultStore(tmp_path / RESULTS_FOLDER).provenance("a")
    assert (kept.model, kept.settings) == (model.name, settings)


def test_an_export_says_what_it_could_not_do(worklist, qtbot, tmp_path):
    (tmp_path / "export" / "d.html" / "in the way").mkdir(parents=True)
    worklist.export(tmp_path / "export")
    qtbot.waitUntil(lambda: "Exported 1 slide" in worklist.message.text(), timeout=PATIENCE_MS)
    assert "d was not exported" in worklist.message.text()


def test_a_namesake_in_another_folder_gets_a_row_of_its_own(worklist, settle, biopsies, tmp_path):
    store = worklist.review.worklist.store
    before = store.entries()
    name = next(iter(before))
    (tmp_path / "later").mkdir()
    shutil.copy(biopsies / "b.tif", tmp_path / "later" / f"{name}.tif")
    worklist.review.open([tmp_path / "later"], store.folder)
    settle(worklist)
    assert set(store.entries()) == {*before, f"later/{name}"}
