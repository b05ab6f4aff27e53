import shutil

from napari_confgrade.lab.preferences import own_models, read_preferences
from napari_confgrade.viewer.controllers.preferences import PreferencesController
from tests.viewer.controllers.conftest import Window


def restart():
    window = Window(model=None)
    window.preferences = PreferencesController(window.worklist)
    return window


def test_work_goes_on_where_it_stopped(graded):
    monday = restart().read(graded)
    monday.worklist.set_reviewer("reader 1")
    monday.open(graded / "c.tif")
    monday.loop.wait(3000)  # and the process dies

    tuesday = restart()
    assert (tuesday.session.reviewer, tuesday.session.model.info.name) == ("reader 1", "demo")
    assert tuesday.session.source is None
    tuesday.preferences.carry_on(*read_preferences().recent)
    tuesday.settle()
    assert tuesday.worklist.current.source.name == "c"


def test_a_blind_reading_stays_blind_after_a_restart(graded):
    monday = restart()
    monday.worklist.set_blind(True)
    monday.read(graded).answer("benign")
    monday.worklist.step(1)
    monday.settle()
    monday.preferences.save()
    tuesday = restart().read(graded)
    assert tuesday.session.concealed and tuesday.answer("benign").blind


def test_a_slide_opened_alone_is_remembered(graded):
    monday = restart()
    monday.open(graded / "b.tif")
    monday.preferences.save()
    tuesday = restart()
    tuesday.preferences.carry_on(*read_preferences().recent)
    tuesday.settle()
    assert tuesday.session.slide.name == "b"
    assert not tuesday.worklist.folder


def test_a_model_is_remembered_for_as_long_as_it_is_there(own_model):
    restart().grading.use_model(own_model)
    assert restart().session.model.path == own_model and own_models() == [own_model]
    shutil.rmtree(own_model)
    window = restart()
    assert window.session.model is None and not window.session.message and not own_models()
