import h5py
import numpy as np
import pytest
import shapely

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.results.regions import Shape
from napari_confgrade.viewer.controllers.session import Session
from tests.slides.files import glass, section, write_tiff
from tests.viewer.controllers.conftest import Window


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("gone.svs", lambda path: None, "gone.svs"),
        ("letter.svs", lambda path: path.write_text("Dear colleague"), "letter.svs"),
        ("blank.tif", lambda path: write_tiff(path, glass(1000, 800)), "tissue"),
        ("bare.tif", lambda path: write_tiff(path, section(), mpp=None), "pixel size"),
        ("far.tif", lambda path: write_tiff(path, section(), mpp=8), "coarse"),
    ],
)
def test_a_bad_slide_gets_one_sentence_and_no_grade(tmp_path, name, write, words):
    write(tmp_path / name)
    window = Window()
    assert window.open(tmp_path / name) is None and window.session.progress is None
    message = window.session.message
    assert words in message and ": " in message and ". " not in message


def test_a_shape_shows_progress_only_if_it_takes_long_and_goes_if_cancelled(biopsies):
    window = Window()
    window.open(biopsies / "d.tif")
    window.grading.set_shapes([Shape(name="a", wkt=shapely.box(0, 0, 500, 500).wkt)])
    assert window.session.progress is None
    window.loop.wait(500)
    assert window.session.progress.stage == "Grading"
    window.grading.cancel()
    assert not window.session.settings.shapes


def test_two_runs_give_one_result(biopsies):
    window, results = Window(), []
    window.slides.open(biopsies / "a.tif", grade=True)
    window.loop.run_one()
    window.session.events.result.connect(results.append)
    window.grading.run()
    window.settle()
    assert [result.grade for result in results] == ["benign"]


def test_features_chosen_for_another_model_do_not_stop_one_that_reads_slides(ungraded, tmp_path):
    window = Window()
    window.session.features = tmp_path / "features"
    window.session.features.mkdir()
    with h5py.File(window.session.features / "a.h5", "w") as file:
        file["features"], file["coords"] = np.ones((4, 8), "float32"), np.zeros((4, 2), int)
    window.read(ungraded)
    assert window.session.result and all(item.graded for item in window.worklist.items)


def test_a_listed_slide_takes_its_features_from_the_folder_chosen_last(tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "takes_features", True)
    listed = Source("a", "a.tif", str(tmp_path / "old" / "a.h5"))
    assert Session(features=tmp_path / "old").with_features(listed) == listed
    chosen = Session(features=tmp_path / "new").with_features(listed)
    assert chosen.features == str(tmp_path / "new")
