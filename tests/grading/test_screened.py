"""What becomes of a slide that was only screened: its flag, its stored result, and its outlines."""

import shutil
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import shapely

from napari_confgrade.bags.slides import encode_slide
from napari_confgrade.cohorts.sources import source_of
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Thresholds
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.encoders.screen import screen_file
from napari_confgrade.grading import grader
from napari_confgrade.grading.grader import SlideCache
from napari_confgrade.lab.cohort import open_cohort
from napari_confgrade.models.folder import open_model, write_description
from napari_confgrade.progress import finish
from napari_confgrade.records import changed
from napari_confgrade.results.maps import describe_tile, map_kinds
from napari_confgrade.results.painting import MapPainter
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.opening import open_slide
from tests.viewer.controllers.conftest import Window


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("screened") / "benign.tif"
    write_slide(path, severity=0.1, seed=11, size_um=(5000, 3000), mpp=1.0, fragments=1)
    return path


class Perfect:
    """A screen that is the encoder itself."""

    def __init__(self, model):
        self.encoder, self.tiling, self.estimate = model.encoder, model.info.tiling, np.copy


@pytest.fixture
def screening(monkeypatch, demo, tmp_path):
    """The demo model with a screen, and thresholds that accept nothing."""
    monkeypatch.setattr("napari_confgrade.bags.slides.LARGE", 20)
    model = demo.save(tmp_path / "model")
    set_threshold(model, ACCEPT_NOTHING)
    model.screen = Perfect(model)
    return model


def set_threshold(model, confidence):
    policy = model.info.policy.with_thresholds(Thresholds(confidence=confidence))
    write_description(model.folder.path, changed(model.info, policy=policy))
    return policy


def test_a_screened_slide_says_so_and_teaching_encodes_only_the_rest(screening, slide, encoded):
    result = screening.grade(slide)
    screened = result.tiles.screened
    assert 0.3 < screened.mean() < 1 and f"{screened.mean():.0%} of the tiles" in result.notes[0]
    encoded.clear()
    assert screening.grade(slide).confidence == result.confidence and not encoded
    bag = screening.embed(slide)
    assert bag.screened is None and len(encoded) == screened.sum()
    whole = screening.grade(slide)
    assert not whole.tiles.screened.any() and not whole.notes
    assert whole.confidence == pytest.approx(result.confidence, abs=1e-3)


def test_the_map_stripes_what_was_only_screened(screening, slide):
    result = screening.grade(slide)
    maps, kind, sheet = result.maps, map_kinds(result.scale)[0], MapPainter.of(result.maps.tiles)
    striped, plain = (
        sheet.paint(kind, each, 1, smooth=True) for each in (maps, replace(maps, screened=None))
    )
    changes = sheet.fine.tile_at[(striped != plain).any(axis=2)]
    assert set(changes) == set(np.flatnonzero(maps.screened))
    assert "only screened" in describe_tile(maps, changes[0], result.scale, 1)


def test_an_outline_has_every_tile_encoded(screening, slide):
    memory, source = SlideCache(), source_of(slide)
    assert finish(screening.steps(source, Settings(), cache=memory)).maps.screened is not None
    shape = Shape(name="region 1", wkt=shapely.box(0, 0, 900, 900).wkt)
    outlined = finish(screening.steps(source, Settings(shapes=(shape,)), cache=memory))
    assert outlined.maps.screened is None


def test_an_option_has_every_tile_encoded_and_that_result_stays(screening, slide, tmp_path, cache):
    def screened(**options):
        results = screening.grade_all(slide, out=tmp_path / "results", **options)
        shutil.rmtree(cache / "vectors", ignore_errors=True)
        return results.to_frame().screened_tiles.item()

    assert screened() > 0 == screened(every_tile=True) == screened()


def test_exports_say_what_was_only_screened(screening, slide, tmp_path):
    result = screening.grade(slide)
    count, folder = result.maps.screened.sum(), result.export(tmp_path / "export")
    assert pd.read_csv(folder / "benign.tiles.csv").screened.sum() == count
    assert pd.read_csv(folder / "benign.regions.csv").screened_tiles.sum() == count
    assert (folder / "benign.tiles.geojson").read_text().count('"screened":1') == count
    assert "only screened" in next(folder.glob("*.html")).read_text()


def test_a_table_of_screened_results_certifies_nothing(screening, slide, tmp_path):
    for name in "ab":
        shutil.copy(slide, tmp_path / f"{name}.tif")
    results = screening.grade_all([tmp_path / "a.tif", tmp_path / "b.tif"], out=tmp_path / "out")
    table = results.to_frame().assign(truth=["benign", "low-grade"], patient="one")
    table.to_csv(path := tmp_path / "out" / "read.csv", index=False)
    run, _ = open_cohort(path, screening.folder)
    assert "2 slides, so these figures certify nothing" in run.info.uncertifiable


def test_no_screened_slide_is_accepted_until_it_is_graded_in_full(screening, slide, tmp_path):
    results = screening.grade_all(slide, out=tmp_path / "results")
    stored = results["benign"]
    assert results.to_frame().screened_tiles.item() == stored.maps.screened.sum() > 0
    held = stored.under(set_threshold(screening, 0))
    assert held.flag == "caution" and "only screened" in held.reasons[0]
    row = screening.grade_all(slide, out=tmp_path / "results").to_frame().iloc[0]
    assert (row.flag, row.screened_tiles) == ("accept", 0)


def test_a_cancelled_slide_goes_on_where_it_stopped(demo, slide, encoded):
    job = demo.steps(source_of(slide), Settings())
    next(step for step in job if step.done)
    job.close()
    assert 0 < len(encoded) < len(demo.grade(slide).tiles) == len(encoded)


@pytest.mark.parametrize("stored", [False, True])
def test_the_viewer_shows_the_screened_answer_and_then_the_full_one(
    screening, slide, tmp_path, monkeypatch, stored
):
    if stored:
        screening.grade_all(slide, out=tmp_path / "results")
    monkeypatch.setattr(grader, "screen_for", lambda *_: Perfect(screening))
    window, shown = Window(model=screening.folder.path), []
    window.session.events.result.connect(lambda result: shown.append(result), max_args=1)
    (item,) = window.read(slide.parent, tmp_path / "results").worklist.items
    window.worklist.show(item)
    window.settle()
    assert shown[0].maps.screened.any() and window.session.result.maps.screened is None
    assert item.entry.row["screened_tiles"] == 0


def test_the_worklist_finishes_what_may_be_accepted(screening, slide, tmp_path, monkeypatch):
    monkeypatch.setattr(grader, "screen_for", lambda *_: Perfect(screening))
    screening.grade_all(slide, out=tmp_path / "results")
    set_threshold(screening, 0)
    window = Window(model=None)
    window.worklist.show = lambda _: None  # the queue's work, and not the open slide's
    window.read(slide.parent, tmp_path / "results")
    row = window.worklist.items[0].entry.row
    assert (row["flag"], row["screened_tiles"]) == ("accept", 0)


def test_a_viewer_whose_thresholds_are_out_of_date_comes_to_rest(
    screening, slide, tmp_path, monkeypatch
):
    monkeypatch.setattr(grader, "screen_for", lambda *_: Perfect(screening))
    window = Window(model=screening.folder)  # as it was before it stopped accepting
    window.worklist.show = lambda _: None
    window.worklist.open([slide.parent], tmp_path / "results")
    assert not all(window.loop.run_one() for _ in range(100))
    assert window.worklist.items[0].flag != "accept"


def test_an_augmented_view_is_the_same_after_a_cancel_and_at_any_size(
    demo, slide, cache, monkeypatch
):
    with open_slide(slide) as opened:
        job = partial(encode_slide, opened, opened.mpp, demo.info.tiling, demo.encoder, view=2)
        whole = finish(job())
        shutil.rmtree(cache / "vectors")
        monkeypatch.setattr("napari_confgrade.bags.ordering.LARGE", 20)
        with closing(job()) as cancelled:
            next(step for step in cancelled if step.done)
        np.testing.assert_array_equal(finish(job()).vectors, whole.vectors)


def test_the_built_in_model_has_a_screen_and_other_tile_sizes_none():
    info = open_model("colorectal").info
    assert screen_file(info.encoder, info.tiling).is_file()
    assert not screen_file(info.encoder, changed(info.tiling, mpp=0.5)).exists()
