"""What becomes of a slide that was only screened: its flag, its stored result, and its outlines."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from napari_confgrade.cohorts.sources import source_of
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Thresholds
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.encoders.screen import screen_file
from napari_confgrade.grading import grader
from napari_confgrade.grading.grader import Memory
from napari_confgrade.models.folder import describe_model, open_model
from napari_confgrade.progress import finish
from napari_confgrade.records import changed
from napari_confgrade.results.maps import describe_tile, map_kinds
from napari_confgrade.results.painting import Sheet
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Settings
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
    describe_model(model.folder.path, changed(model.info, policy=policy))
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
    maps, kind, sheet = result.maps, map_kinds(result.scale)[0], Sheet.of(result.maps.tiles)
    striped, plain = (
        sheet.paint(kind, each, 1, smooth=True) for each in (maps, replace(maps, screened=None))
    )
    changes = sheet.fine.tile_at[(striped != plain).any(axis=2)]
    assert set(changes) == set(np.flatnonzero(maps.screened))
    assert "only screened" in describe_tile(maps, changes[0], result.scale, 1)


def test_an_outline_has_every_tile_encoded(screening, slide):
    memory, source = Memory(), source_of(slide)
    assert finish(screening.steps(source, Settings(), memory=memory)).maps.screened is not None
    shape = Shape(name="region 1", wkt=shapely.box(0, 0, 900, 900).wkt)
    outlined = finish(screening.steps(source, Settings(shapes=(shape,)), memory=memory))
    assert outlined.maps.screened is None


def test_an_option_has_every_tile_encoded(screening, slide):
    assert screening.grade_all(slide, every_tile=True).to_frame().screened_tiles.item() == 0


def test_no_screened_slide_is_accepted_until_it_is_graded_in_full(screening, slide, tmp_path):
    results = screening.grade_all(slide, out=tmp_path / "results")
    stored = results["benign"]
    assert results.to_frame().screened_tiles.item() == stored.maps.screened.sum() > 0
    held = stored.under(set_threshold(screening, 0))
    assert (held.flag, held.is_unfinished) == ("caution", True)
    assert "only screened" in held.reasons[0]
    row = screening.grade_all(slide, out=tmp_path / "results").to_frame().iloc[0]
    assert (row.flag, row.screened_tiles) == ("accept", 0)


def test_a_cancelled_slide_goes_on_where_it_stopped(demo, slide, encoded):
    job = demo.steps(source_of(slide), Settings())
    next(step for step in job if step.done)
    job.close()
    assert 0 < len(encoded) < len(demo.grade(slide).tiles) == len(encoded)


def test_the_viewer_encodes_an_open_slide_ahead_and_finishes_what_may_be_accepted(
    screening, slide, tmp_path, monkeypatch, encoded
):
    monkeypatch.setattr(grader, "screen_for", lambda *_: Perfect(screening))
    window = Window(blind=True, model=screening.folder.path).read(
        slide.parent, tmp_path / "results"
    )
    window.worklist.show(item := window.worklist.items[0])
    window.settle()
    assert item.entry.row["screened_tiles"] and window.session.result.maps.screened.any()
    encoded.clear()
    screening.embed(slide)
    assert not encoded
    set_threshold(screening, 0)
    later = Window(model=screening.folder.path).read(slide.parent, tmp_path / "results")
    row = later.worklist.items[0].entry.row
    assert (row["flag"], row["screened_tiles"]) == ("accept", 0)


def test_a_viewer_whose_thresholds_are_out_of_date_comes_to_rest(
    screening, slide, tmp_path, monkeypatch
):
    monkeypatch.setattr(grader, "screen_for", lambda *_: Perfect(screening))
    window = Window(model=screening.folder)  # as it was before it stopped accepting
    window.worklist.open([slide.parent], tmp_path / "results")
    assert not all(window.loop.run_one() for _ in range(100))
    assert window.worklist.items[0].flag != "accept"


def test_the_built_in_model_has_a_screen_and_other_tile_sizes_none():
    info = open_model("colorectal").info
    assert screen_file(info.encoder, info.tiling).is_file()
    assert not screen_file(info.encoder, changed(info.tiling, mpp=0.5)).exists()
