"""Every scene of a file is graded, and the outlines beside it hold wherever it is graded."""

import json

import numpy as np
import pytest
import shapely

import napari_confgrade as cg
from napari_confgrade.slides.opening import open_slide
from tests.cli.running import confgrade, read_rows
from tests.slides import files
from tests.slides.steps import whole
from tests.slides.test_layouts import SCENES, among_focal_planes
from tests.viewer.controllers.conftest import Window

pytestmark = pytest.mark.filterwarnings("ignore::napari_confgrade.ConfgradeWarning")


@pytest.fixture(scope="module")
def pictures(biopsies):
    """A benign biopsy and a carcinoma, both synthetic, at 1 µm/px."""
    with open_slide(biopsies / "a.tif") as benign, open_slide(biopsies / "d.tif") as carcinoma:
        return whole(benign), whole(carcinoma)


def outline(slide, **classes):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.box(*box)),
            "properties": {"classification": {"name": name}},
        }
        for name, box in classes.items()
    ]
    slide.with_suffix(".geojson").write_text(json.dumps(features))


@pytest.fixture
def with_control(pictures, tmp_path):
    """Benign tissue at the left, and a carcinoma at the right; and the box of each."""
    (height, width, _), left = pictures[0].shape, 224 * 12
    pixels = files.glass(left + width, height)
    pixels[:, :width], pixels[:, left:] = pictures
    (tmp_path / "slides").mkdir()
    slide = files.write_tiff(tmp_path / "slides" / "a.tif", pixels)
    return slide, (0, 0, width, height), (left, 0, left + width, height)


@pytest.mark.parametrize("name", SCENES)
def test_the_worst_scene_gives_the_grade_and_is_named(demo, pictures, tmp_path, name):
    slide = SCENES[name](tmp_path / name, *pictures)
    (row,) = demo.grade_all(slide).to_frame().itertuples()
    assert row.grade == "carcinoma" and row.scene in ("right", "scene 2")


def test_the_result_says_which_focal_plane_was_graded(demo, pictures, tmp_path):
    result = demo.grade(among_focal_planes(tmp_path / "a", pictures[0]))
    assert result.provenance.plane == "focal plane 2 of 3"


def test_an_exclusion_holds_in_the_batch_in_python_and_in_the_dock(demo, with_control, tmp_path):
    slide, _, control = with_control
    command = "grade", slide, "--model", "demo", "--out", tmp_path / "out"

    def grades():
        assert confgrade(*command).status == 0
        (row,) = read_rows(tmp_path / "out" / "results.csv")
        return {row["grade"], demo.grade(slide).grade, Window().open(slide).grade}

    assert grades() == {"carcinoma"}
    outline(slide, **{"Ignore*": control})
    assert grades() == {"benign"}
    assert np.max(demo.embed(slide).xy[:, 0]) < control[0]


def test_each_outlined_region_gets_a_row(with_control, tmp_path):
    slide, left, right = with_control
    outline(slide, first=left, second=right)
    confgrade("grade", slide, "--model", "demo", "--outlines", "--out", tmp_path / "out")
    rows = read_rows(tmp_path / "out" / "results.csv")
    expected = [("", "carcinoma"), ("first", "benign"), ("second", "carcinoma")]
    assert [(row["region"], row["grade"]) for row in rows] == expected


def test_damaged_outlines_stop_their_slide_since_they_may_leave_tissue_out(demo, with_control):
    with_control[0].with_suffix(".geojson").write_text("[{")
    with pytest.raises(cg.SlideError, match="is no GeoJSON"):
        demo.grade(with_control[0])
