"""What the layers hold on to, and what they let go."""

from napari_confgrade.confidence.policy import Basis, Thresholds
from napari_confgrade.results.maps import AMOUNT
from napari_confgrade.viewer.layers.reader import SLIDE_KEY, add_slide
from tests.lab.results import made_unfamiliar, make_result
from tests.slides.files import glass, section, write_tiff
from tests.viewer.driving import choose, coloured


def test_a_slide_is_closed_with_its_layer(viewer, dock, tmp_path):
    dock("Grade")
    layer = add_slide(viewer, write_tiff(tmp_path / "a.tif", section()))
    assert not layer.metadata[SLIDE_KEY].closed
    viewer.layers.remove(layer)
    assert layer.metadata[SLIDE_KEY].closed


def test_what_the_model_cannot_judge_says_so_in_the_dock_and_on_the_slide(
    viewer, dock, qtbot, tmp_path
):
    grade, path = dock("Grade"), write_tiff(tmp_path / "a.tif", section())
    qtbot.waitUntil(grade.isVisible)
    add_slide(viewer, path)
    answer, result = grade.answer, make_result(path=path)
    grade.session.result = made_unfamiliar(result)
    assert answer.grade.text() == "Cannot judge" and "high-grade" in answer.guess.text()
    assert "%" not in answer.sentence.text()
    assert grade.maps.choice.currentText() == "Unfamiliarity"
    assert tuple(viewer.layers["risk"].data[0, 0, :3]) == AMOUNT[-1]
    assert [label.text for label in grade.workspace.overlays.labels.labels] == [
        "lesion 1",
        "fragment 1",
        "fragment 2",
    ]

    grade.session.result = made_unfamiliar(result, tiles=[8, 9])
    assert answer.grade.text() == "high-grade" and "% likely" in answer.sentence.text()
    assert "unfamiliar region 1" in [label.text for label in grade.workspace.overlays.labels.labels]
    verdicts = [grade.regions.table.item(row, 2).text() for row in range(3)]
    assert verdicts[0] == "cannot judge" and ["guess" in v for v in verdicts[1:]] == [False, True]

    grade.session.result = result
    choose(grade.maps.choice, "Unfamiliarity")
    assert grade.maps.lacking.isVisible() and not viewer.layers["risk"].data.any(axis=(0, 1))[3]


def test_many_fragments_are_one_image_and_only_their_worst_lesions_are_outlined(
    viewer, dock, tmp_path
):
    session = (grade := dock("Grade")).session
    path = write_tiff(tmp_path / "a.tif", glass(30 * 224, 30 * 224))
    add_slide(viewer, path)
    cells = [(2 * x, 2 * y) for x in range(15) for y in range(15)]
    session.result = make_result(path=path, cells=cells)
    assert coloured(grade) == sum(r.kind == "fragment" for r in session.result.regions) == 225
    assert len(viewer.layers["regions"].data) == 40


def test_probation_is_stated_once(viewer, dock, tmp_path):
    grade, path = dock("Grade"), write_tiff(tmp_path / "a.tif", section())
    add_slide(viewer, path)
    result = make_result(path=path)
    for confidence in 0, 1:  # a slide that passes has it among its reasons too
        thresholds = Thresholds(confidence=confidence, basis=Basis(probation=True))
        grade.session.result = result.under(result.policy.with_thresholds(thresholds))
        said = grade.answer.reasons.text()
        assert said.count("on probation") == 1
