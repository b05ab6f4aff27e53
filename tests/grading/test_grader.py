from contextlib import closing

import numpy as np
import pytest

from napari_confgrade import SlideError, load_model
from napari_confgrade.cohorts.sources import source_of
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.grading.grader import SlideCache
from napari_confgrade.progress import finish
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Preview, Settings
from napari_confgrade.results.support import Support
from tests.slides import files
from tests.slides.test_slide import _swapped_profile as swapped_profile

SECTION = files.section()


def gap(first, second):
    return abs(first.assessment.probabilities - second.assessment.probabilities).max()


def test_three_lines_grade_a_slide(tmp_path):
    write_slide(tmp_path / "a.tif", severity=3.7, seed=1, size_um=(1100, 700), mpp=1, fragments=1)
    model = load_model("demo")
    result = model.grade(tmp_path / "a.tif")
    second, first = sorted(result.probabilities.values())[-2:]
    assert result.grade == min(result.risks, key=result.risks.get) == "carcinoma"
    assert result.confidence == pytest.approx(first - second)
    assert result.flag in ("accept", "caution", "review") and result.reasons
    assert result.maps.attention.sum() == pytest.approx(1)
    assert gap(result, load_model("demo", exact=True).grade(tmp_path / "a.tif")) < 0.02


@pytest.mark.parametrize("stated", [None, 1000, 25400 / 72, 0.005])
def test_a_missing_or_absurd_pixel_size_is_asked_for(demo, tmp_path, stated):
    path = files.write_tiff(tmp_path / "a.tif", SECTION[224:448, 224:448], mpp=stated)
    with pytest.raises(SlideError, match="mpp=") as caught:
        demo.grade(path)
    assert caught.value.status == "no_mpp"
    result = demo.grade(path, mpp=1)
    assert (result.provenance.pixel_size.source, result.observations.tiles) == ("user", 1)


def test_a_plausible_pixel_size_yields_only_to_an_override(demo, tmp_path):
    path = files.write_tiff(tmp_path / "a.tif", SECTION)
    assert demo.grade(path, mpp=0.5).maps.tiles.size == pytest.approx(224)
    assert demo.grade(path, mpp=0.5, override_mpp=True).maps.tiles.size == 448


def test_one_tissue_gets_one_grid_and_grade_at_any_resolution(demo, tmp_path):
    fine = files.section(mpp=0.5)
    first = demo.grade(files.write_tiff(tmp_path / "a.tif", fine, mpp=0.5))
    second = demo.grade(files.write_tiff(tmp_path / "b.tif", files.shrink(fine, 2)))
    np.testing.assert_allclose(first.maps.tiles.xy / 2, files.SECTION_TILES)
    np.testing.assert_allclose(second.maps.tiles.xy, files.SECTION_TILES)
    assert gap(first, second) < 1e-3
    with pytest.raises(SlideError, match="too coarse"):
        demo.grade(files.write_tiff(tmp_path / "c.tif", files.shrink(fine, 8), mpp=4))


def test_strokes_on_the_glass_change_no_risk_and_are_reported(demo, tmp_path):
    marked = SECTION.copy()
    marked[40:130, 60:1060], marked[750:840, 60:1060] = (30, 140, 70), (30, 50, 170)
    marked[180:700, 970:1060] = 25, 25, 30
    result = demo.grade(files.write_tiff(tmp_path / "a.tif", marked))
    assert result.risks == demo.grade(files.write_tiff(tmp_path / "b.tif", SECTION)).risks
    assert result.observations.excluded_mm2 > 0.15


def test_a_colour_profile_counts_only_if_the_model_says_so(demo, tmp_path, encoded):
    tile = SECTION[224:448, 224:448]
    path = files.write_tiff(tmp_path / "a.tif", tile, iccprofile=swapped_profile())
    demo.grade(path)
    managed = load_model("demo")
    tiling = managed.info.tiling.model_copy(update={"icc": True})
    managed.info = managed.info.model_copy(update={"tiling": tiling})
    managed.embed(path)
    as_scanned, converted = encoded
    np.testing.assert_array_equal(as_scanned, tile)
    assert abs(converted.astype(int) - tile[..., ::-1]).mean() < 1


def test_a_lost_tile_forces_review_and_is_tried_again(demo, tmp_path, encoded):
    path = files.damage_tile(files.write_tiff(tmp_path / "a.tif", SECTION), 800, 600)
    result = demo.grade(path)
    assert (result.observations.tiles, result.observations.lost, result.flag) == (5, 1, "review")
    assert any("could not be read" in reason for reason in result.reasons)
    demo.grade(path)
    assert len(encoded) == 10


def test_progress_names_the_device_the_rate_and_the_time_left(demo, tmp_path):
    steps = []
    demo.grade(files.write_tiff(tmp_path / "a.tif", SECTION), on_progress=steps.append)
    last = [step for step in steps if step.total][-1]
    assert (last.done, last.total) == (6, 6)
    assert all(word in last.detail for word in ("CPU", "tiles/s", "left"))


def test_the_viewers_path_previews_the_same_maps_and_grades_shapes_from_memory(
    demo, tmp_path, encoded
):
    source = source_of(files.write_tiff(tmp_path / "a.tif", SECTION))
    memory, steps = SlideCache(), []
    whole = finish(demo.steps(source, Settings(), cache=memory), steps.append)
    assert whole.risks == demo.grade(source.path).risks
    early = next(step.maps.risks for step in steps if isinstance(step, Preview))
    np.testing.assert_allclose(early[0], whole.maps.risks[0], atol=1e-4)

    corner = "POLYGON ((230 230, 440 230, 440 440, 230 440, 230 230))"
    drawn, without = (
        finish(demo.steps(source, Settings(shapes=[shape]), cache=memory))
        for shape in (Shape(name="a", wkt=corner), Shape(name="a", wkt=corner, exclude=True))
    )
    alone = Support(whole.maps.tiles, whole.maps.risks).risks_of(np.array([0]))
    np.testing.assert_allclose(drawn.regions[0].risks, alone, atol=1e-4)
    assert (without.observations.tiles, len(encoded)) == (5, 6)
    assert np.isnan(without.maps.attention[0])


def test_a_cancelled_slide_does_not_take_away_the_notices_of_the_last(demo, tmp_path, monkeypatch):
    first, second = (source_of(files.write_tiff(tmp_path / f"{n}.tif", SECTION)) for n in "ab")
    monkeypatch.setenv("CONFGRADE_CACHE", str(tmp_path / "a.tif" / "cache"))
    memory = SlideCache()
    notices = finish(demo.steps(first, Settings(), cache=memory)).provenance.notices
    with closing(demo.steps(second, Settings(), cache=memory)) as job:
        next(step for step in job if step.stage == "Finding the tissue")
    again = finish(demo.steps(first, Settings(), cache=memory))
    assert notices and again.provenance.notices == notices


def test_one_real_slide_gets_one_grade_in_all_its_formats(demo, real_data):
    original = demo.grade(real_data / "slides" / "CMU-1-Small-Region.svs")
    for name, tolerance in {
        "CMU-1-dicom": 0.05,
        "CMU-1-Small-Region.ome.zarr": 1e-4,
        "CMU-1-Small-Region.jpeg.tiff": 0.15,
        "CMU-1-Small-Region.webp.tiff": 0.15,
    }.items():
        result = demo.grade(real_data / "slides" / name, mpp=0.499)
        assert (result.grade, result.flag) == (original.grade, "review"), name
        assert gap(result, original) <= tolerance, name
