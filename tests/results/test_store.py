import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from napari_confgrade import ConfgradeError, load_model
from napari_confgrade.results.rows import result_row
from napari_confgrade.results.store import RESULTS_FILE, ResultStore
from tests.slides import files


def test_a_result_comes_back_whole_and_finds_a_slide_that_moved_with_it(tmp_path):
    (tmp_path / "old").mkdir()
    result = load_model("demo").grade(files.write_tiff(tmp_path / "old" / "a.tif", files.section()))
    ResultStore(tmp_path / "old" / "out").put(result, "key")
    shutil.move(tmp_path / "old", tmp_path / "new")
    store = ResultStore(tmp_path / "new" / "out")
    stored, key = store.get("a")
    assert (result_row(stored), stored.thumbnail, key) == (
        result_row(result),
        result.thumbnail,
        "key",
    )
    np.testing.assert_array_equal(stored.maps.risks, result.maps.risks)
    np.testing.assert_array_equal(stored.maps.tiles.xy, result.maps.tiles.xy)
    assert store.locate(store.entries()["a"]) == str(tmp_path / "new" / "a.tif")


def test_newer_and_damaged_results_are_refused_and_left_alone(tmp_path):
    path = tmp_path / RESULTS_FILE
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 4")
    for content, message in (path.read_bytes(), r"format 4.*upgrade"), (b"?" * 999, "is damaged"):
        path.write_bytes(content)
        with pytest.raises(ConfgradeError, match=message):
            ResultStore(tmp_path).set_last_model(load_model("demo").folder.address)
        assert path.read_bytes() == content
