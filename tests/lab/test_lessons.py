import pytest
from PIL import Image

from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.lessons import answers_in_files, answers_in_results
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import ResultStore
from tests.lab.results import HOLED, SCALE, SHAPES, make_result, subject_of


def picture(path, shade=0):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", (64, 64), (200, shade, 150)).save(path)
    return path


def test_an_outline_in_a_grades_folder_loses_no_slides_grade(tmp_path):
    for shade, name in enumerate(["low_grade/a", "low_grade/b", "high_grade/c", "high_grade/d"]):
        picture(tmp_path / f"{name}.png", shade)
    (tmp_path / "low_grade/a.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    assert sorted(answers_in_files(CohortFiles(tmp_path), SCALE).slides.truth) == [1, 1, 2, 2]


@pytest.mark.parametrize("decided", [True, False])
@pytest.mark.parametrize(
    ("by_reviewer", "given", "mpp"),
    [
        (("mpp",), Settings(), 0.9),
        (("mpp",), Settings(mpp=0.5), 0.9),
        (("mpp",), Settings(mpp=0.5, override_mpp=True), 0.5),
        ((), Settings(), 0.9),
        ((), Settings(mpp=0.5), 0.5),
    ],
)
def test_a_pixel_size_for_all_keeps_a_readers_settings(tmp_path, decided, by_reviewer, given, mpp):
    settings = Settings(mpp=0.9, sensitivity=0.8, shapes=SHAPES, by_reviewer=by_reviewer)
    result = make_result(path=picture(tmp_path / "case.png"), shapes=SHAPES, settings=settings)
    ResultStore(tmp_path).put(result, "key")
    log, subject = DecisionLog(tmp_path), subject_of(result)
    log.record_finding(Finding("case", subject.fingerprint, HOLED.wkt, 1, "x", "benign", "", "ana"))
    if decided:
        log.decide(subject, "ana", "agree")
    (item,) = answers_in_results(tmp_path, SCALE, None, given).slides.items
    assert (item.settings.mpp, item.settings.sensitivity) == (mpp, 0.8)
    assert item.settings.shapes == SHAPES
