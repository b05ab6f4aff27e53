"""An answer is blind only if its reviewer was never shown the grade, in any window."""

import shutil

import pytest

from napari_confgrade.exports.job import export_all
from napari_confgrade.lab.decisions import DECISIONS_FILE, account_log
from napari_confgrade.lab.verdicts import name_key
from napari_confgrade.lab.worklist import RESULTS_FOLDER
from napari_confgrade.progress import finish
from tests.viewer.controllers.conftest import Window


def reads_blind(folder, reviewer, slide="a.tif"):
    """Whether an answer in a new window, with Blind ticked, counts as blind."""
    window = Window(reviewer, blind=True).read(folder)
    window.open(folder / slide)
    blind = window.answer("benign").blind
    assert ("does not count as blind" in window.said[-1]) != blind
    return blind


@pytest.fixture
def change_computer(monkeypatch, tmp_path):
    return lambda: monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another computer"))


def test_a_reveal_shows_one_slide_to_one_reviewer(graded):
    assert reads_blind(graded, "ana") and reads_blind(graded, "ana", "b.tif")
    assert reads_blind(graded, "ben")


def test_a_row_is_seen_for_good_and_on_any_computer(graded, change_computer):
    Window("ana").read(graded)
    change_computer()
    assert not any(reads_blind(graded, "Ana", f"{name}.tif") for name in "ad")
    assert reads_blind(graded, "ben")


def test_a_slide_opened_alone_is_seen_under_any_name_and_in_any_folder(graded, tmp_path):
    Window().open(shutil.copy(graded / "a.tif", tmp_path / "renamed.tif"))
    assert not reads_blind(graded, "ana") and reads_blind(graded, "ana", "b.tif")


def test_a_slide_opened_alone_is_noted_beside_it(graded, change_computer):
    Window("ana").open(graded / "a.tif")
    change_computer()
    assert not reads_blind(graded, "ana")


def test_a_part_of_the_map_is_enough(graded):
    maps = Window(blind=True).open(graded / "a.tif").maps
    assert reads_blind(graded, "ana")
    window = Window("ben", model=None)
    window.open(graded / "a.tif")
    window.session.preview = maps
    assert not reads_blind(graded, "ben")


def test_a_name_entered_later_has_seen_what_the_window_showed(graded):
    Window().read(graded).worklist.set_reviewer("ana")
    assert not reads_blind(graded, "ana") and reads_blind(graded, "ben")


def test_unticking_blind_for_a_moment_shows_every_row(graded):
    window = Window("ana", blind=True).read(graded)
    window.worklist.set_blind(False)
    window.worklist.set_blind(True)
    assert not window.answer("benign").blind and not reads_blind(graded, "ana", "d.tif")


def test_an_export_is_seen_by_whoever_made_it(graded, tmp_path):
    only_the_summary = {"reports": False, "geojson": False, "tables": False}
    finish(export_all(graded / RESULTS_FOLDER, tmp_path, **only_the_summary))
    assert not reads_blind(graded, None) and reads_blind(graded, "ben")


def test_a_slide_known_only_by_name_counts_too(graded):
    Window("ana").unblinding.record_seen([name_key("scans/A.svs")])
    assert not reads_blind(graded, "ana") and reads_blind(graded, "ana", "b.tif")


def test_a_damaged_record_of_seen_slides_rules_nothing_out(graded):
    account_log().folder.mkdir(parents=True)
    (account_log().folder / DECISIONS_FILE).write_text("no database" * 100)
    window = Window("ana", blind=True).read(graded)
    assert not window.answer("benign").blind and "is damaged" in " ".join(window.said)
