import pytest
import shapely

from napari_confgrade.results.regions import Shape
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
