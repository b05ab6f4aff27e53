from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from napari_confgrade import load_model
from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.progress import finish
from napari_confgrade.training.job import train
from tests.training.pictures import image_plan, picture, random_encoder, write_pictures


@pytest.fixture(scope="module")
def image_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    encoder = random_encoder(folder / "encoder", "test_resnet")
    plan = image_plan(encoder, frozen=True, holdout=0, learning_rate=0.02)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("napari_confgrade.evaluation.job.render_report", lambda *_, **__: "")
        patch.setattr("napari_confgrade.evaluation.job.evaluate_cohort", lambda *_, **__: {})
        files = CohortFiles(write_pictures(folder / "pictures"))
        return finish(train(files, folder / "model", plan)).model


@pytest.fixture
def grade(dock, image_model):
    grade = dock("Grade")
    grade.workspace.grading.use_model(image_model)
    return grade


@pytest.fixture
def run(grade, settle):
    def press_run():
        grade.run.click()
        settle(grade)
        return grade.session.result

    return press_run


def test_any_image_layer_grades_as_its_file_would(qtbot, viewer, grade, run, image_model, tmp_path):
    pixels = picture(3, seed=50)
    Image.fromarray(pixels).save(tmp_path / "polyp.png")
    expected = load_model(image_model.path).grade(tmp_path / "polyp.png")
    layer = viewer.add_image(pixels, name="polyp/1", scale=(3, 3))
    result = run()
    assert (result.provenance.slide, result.grade) == ("polyp/1", "IIIa")
    assert result.measures == pytest.approx(expected.measures)
    assert list(viewer.layers) == [layer] and tuple(layer.scale) == (3, 3)
    assert grade.answer.isVisible()
    absent = grade.maps, grade.evidence, grade.regions, grade.inputs.mpp
    assert not any(part.isVisible() for part in absent)

    pixels[:] = picture(1)[0, 0]
    assert run().grade == "IIo"
    viewer.add_image(picture(0) / 255, contrast_limits=(0, 1))
    assert run().grade == "I"
    viewer.add_image(np.random.default_rng(0).integers(4096, size=(50, 60), dtype=np.uint16))
    assert run() is not None

    copy = Path(grade.session.slide.source)
    viewer.layers.clear()
    qtbot.waitUntil(lambda: grade.session.source is None)
    assert grade.session.result is None and not copy.exists()


def test_the_plane_on_screen_is_graded_and_slides_still_open(
    qtbot, viewer, grade, run, biopsies, settle
):
    frames = np.stack([np.array(Image.fromarray(picture(g)).resize((64, 64))) for g in (0, 2)])
    stack = viewer.add_image([frames, frames[:, ::2, ::2]], multiscale=True, rgb=True)
    viewer.dims.set_current_step(0, 0)
    assert run().grade == "I"
    viewer.dims.set_current_step(0, 1)
    qtbot.waitUntil(lambda: grade.session.result is None)
    assert run().grade == "II"

    grade.workspace.slides.open(biopsies / "a.tif")
    settle(grade)
    assert run().provenance.slide == "a" and stack in viewer.layers
    viewer.layers.selection.active = stack
    assert run().grade == "II" and not viewer.layers["a"].visible
    grade.workspace.grading.use_model("demo")
    assert run() is None and "Open a slide" in grade.session.message
