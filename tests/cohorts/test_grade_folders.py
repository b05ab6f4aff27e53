from PIL import Image

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labels import read_grade_folders
from napari_confgrade.confidence.scale import DEFAULT_SCALE


def test_a_patients_folders_are_one_however_they_are_spelled(tmp_path):
    for number, folder in enumerate(["benign/P01", "carcinoma/p01", "carcinoma/P2"]):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(tmp_path / folder / f"{number}.png")
    labels, _ = read_grade_folders(tmp_path, DEFAULT_SCALE, Columns())
    assert [case.patient for case in labels.cases] == ["P01", "P01", "P2"]
