"""The order of the tiles, the provisional grade, and the labelled tiles that look alike."""

import numpy as np
import pytest
import shapely

import napari_confgrade as cg
from napari_confgrade.bags import ordering
from napari_confgrade.bags.encoding import Encoded
from napari_confgrade.cohorts.sources import source_of
from napari_confgrade.grading import previews
from napari_confgrade.grading.grader import SlideCache
from napari_confgrade.models.heads.tiles import TileOutput
from napari_confgrade.progress import finish
from napari_confgrade.results.result import Preview, Settings
from napari_confgrade.slides.tiling import Tiles


def stages(tiles, priority):
    due = np.ones(len(tiles), bool)
    return ordering.stages(tiles, priority, due, ~due)


@pytest.mark.parametrize("width", [25, 50, 89])
def test_the_slide_is_covered_coarsely_then_the_screen_then_the_rest(width):
    tiles = Tiles(np.column_stack(np.divmod(np.arange(60 * width), width)[::-1]) * 10.0, 10.0)
    priority = ordering.Priority(lambda: (100, 500, 200, 600), lambda: np.empty(0, int))
    coarse, seen, *rest = stages(tiles, priority)
    assert sorted(np.concatenate([coarse, seen, *rest])) == list(range(len(tiles)))
    assert len(coarse) <= 0.05 * len(tiles)
    assert np.histogram2d(*tiles.xy[coarse].T, bins=4)[0].all()
    assert len(seen) > 90 and (tiles.xy[seen] >= (100, 500)).all()


def watched(risks, width):
    """Each preview of a slide whose vectors are its risks."""
    tiles = Tiles(np.column_stack(np.divmod(np.arange(len(risks)), width)[::-1]) * 10.0, 10.0)
    previewer = previews.Previewer(
        lambda bag, **_: TileOutput(bag.vectors, None), ("benign", "adenoma"), 4, maps=True
    )
    steps, order = [], []
    for stage in stages(tiles, ordering.Priority(lambda: None, previewer.suspects)):
        order += stage.tolist()
        step = Encoded("", len(order), len(risks), tiles=tiles, indices=stage, vectors=risks)
        steps.append(previewer(step))
    assert sorted(order) == list(range(len(risks)))
    return steps


def test_a_lesion_at_the_far_end_is_outlined_early_and_lone_tiles_never(monkeypatch):
    monkeypatch.setattr(previews, "_MAP_SECONDS", 0)
    risks = np.full((40, 40, 2), [0.0, 9])
    risks[:30:3, ::3] = 6, 0
    steps = watched(risks.reshape(-1, 2), 40)
    assert not any(step.outlines for step in steps) and steps[-2].grade == "benign"
    risks[32:, 32:] = 9, 0
    steps = [step for step in watched(risks.reshape(-1, 2), 40) if step.outlines]
    assert steps[0].done < 0.15 * steps[0].total
    lesion = shapely.box(319, 319, 401, 401)
    assert all(step.grade == "adenoma" and lesion.contains(step.outlines).all() for step in steps)


def test_a_provisional_grade_comes_early_and_the_order_changes_no_result(
    synthetic_cohort, monkeypatch, tmp_path
):
    model, path = cg.load_model("demo", exact=True), synthetic_cohort / "s03.tif"
    plain = model.grade(path)
    monkeypatch.setenv("CONFGRADE_CACHE", str(tmp_path))
    for module in ordering, previews:
        monkeypatch.setattr(module, "LARGE", 4)
    monkeypatch.setattr(ordering, "_FEWEST_COARSE", 3)
    job = model.steps(source_of(path), Settings(), cache=SlideCache())
    result = finish(job, (steps := []).append)
    first = next(step for step in steps if isinstance(step, Preview))
    assert first.grade in model.grades and first.done == 3 < first.total
    np.testing.assert_array_equal(result.maps.tiles.xy, plain.maps.tiles.xy)
    np.testing.assert_allclose(result.maps.risks, plain.maps.risks, atol=1e-3)


def test_similar_tiles_are_other_slides_of_that_grade_and_stay_out_of_the_model(
    model, synthetic_cohort, tmp_path
):
    own = cg.load_model(model)
    similar = own.similar_tiles(own.grade(synthetic_cohort / "s03.tif"))
    assert "s03" not in set(similar.similar_slide)
    assert similar.similar_grade.mode()[0] == "carcinoma"
    results = own.grade_all(synthetic_cohort / "s03.tif", out=tmp_path / "results")
    out = results.export(similar=True, reports=False, geojson=False, tables=False)
    assert "carcinoma" in (out / "similar-tiles.csv").read_text()
    assert not list(model.glob("*examples*"))
