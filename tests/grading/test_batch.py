import csv
import os
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from napari_confgrade import ConfgradeError, load_model
from napari_confgrade.bags import inputs
from napari_confgrade.cohorts.sources import find_sources
from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.grading.batch import grade_all, write_results_table
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.models.writing import new_copy
from napari_confgrade.progress import Notice, finish, ignore
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import RESULTS_FILE, ResultStore
from tests.slides import files

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows holds on to an open file")


def write(path, seed=0, tiles=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    return files.write_tiff(path, files.stain(224, 224 * tiles, seed=seed), factors=[1])


@pytest.fixture
def slides(tmp_path):
    for seed, name in enumerate("abc"):
        write(tmp_path / "slides" / f"{name}.tif", seed)
    return tmp_path / "slides"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def grade(demo, out):
    def run(path, on_progress=ignore, model=demo, **settings):
        given = dict.fromkeys(find_sources([path])[0], Settings(**settings))
        finish(grade_all(ResultStore(out), model, given), on_progress)
        return rows(out)

    return run


def rows(out):
    with (out / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert len({row["slide"] for row in table}) == len(table)
    return {row["slide"]: row for row in table}


def statuses(table):
    return [row["status"] for row in table.values()]


def graded_at(out):
    store = ResultStore(out)
    return {name: store.provenance(name).graded_at for name in store.entries()}


def notices(steps):
    return " ".join(step.stage for step in steps if isinstance(step, Notice))


def test_an_unforeseen_error_fails_its_slide_alone(grade, slides, monkeypatch):
    def opening(path, real=inputs.open_slide):
        return 1 / 0 if path.endswith("b.tif") else real(path)

    monkeypatch.setattr(inputs, "open_slide", opening)
    assert statuses(grade(slides)) == ["ok", "failed", "ok"]


def test_the_standing_is_read_once_for_each_slide_and_before_and_after_the_run(
    grade, slides, monkeypatch
):
    reads, reopen = [], ModelFolder.reopened
    monkeypatch.setattr(ModelFolder, "reopened", lambda self: reads.append(self) or reopen(self))
    for _ in "graded", "reused":
        reads.clear()
        assert len(grade(slides)) + 2 == len(reads)


def test_ctrl_c_keeps_the_rows_so_far_and_the_next_run_goes_on(grade, slides, out, encoded):
    def interrupt(step):
        if step.done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        grade(slides, interrupt)
    assert list(rows(out)) == ["a", "b"]
    before = graded_at(out)
    assert statuses(grade(slides)) == ["ok"] * 3
    assert before.items() <= graded_at(out).items() and len(encoded) == 3


@pytest.mark.parametrize("change", ["content", "mpp", "sensitivity", "precision"])
def test_nothing_is_reused_after_a_change(grade, tmp_path, encoded, change):
    path = write(tmp_path / "a.tif")
    grade(path)
    if change == "content":
        write(path, seed=1)
    options = {"mpp": {"mpp": 0.9, "override_mpp": True}, "sensitivity": {"sensitivity": 0.8}}
    if change == "precision":
        options[change] = {"model": load_model("demo", exact=True)}
    grade(path, **options.get(change, {}))
    assert len(encoded) == 2


def test_new_thresholds_reach_every_row_with_no_new_grading(grade, slides, out):
    grade(slides)
    before, demo = graded_at(out), open_model("demo")
    policy = demo.info.policy.with_thresholds(Thresholds(confidence=1))
    with new_copy(demo, out.with_name("strict"), policy):
        pass
    strict = load_model(out.with_name("strict"))
    assert all(
        "needs 1.0" in row["reasons"] for row in grade(slides / "a.tif", model=strict).values()
    )
    assert graded_at(out) == before


def test_another_models_rows_are_neither_reused_nor_mixed_in(grade, slides, out, model):
    grade(slides)
    before, other, steps = graded_at(out), load_model(model), []
    rows = grade(slides / "a.tif", steps.append, other)
    assert [row["status"] for row in rows.values()] == ["ok", "stale", "stale"]
    assert graded_at(out)["a"] > before["a"]
    assert "marks as stale 2 slides that another model graded" in notices(steps)


def test_a_namesake_gets_its_own_row_and_a_copy_or_a_moved_slide_does_not(grade, tmp_path):
    first, second = write(tmp_path / "one" / "a.tif"), write(tmp_path / "two" / "a.tif", seed=1)
    grade(first)
    assert list(grade(second)) == list(grade(second)) == ["a", "two/a"]
    shutil.copytree(first.parent, tmp_path / "copy")
    assert list(grade(tmp_path / "copy")) == ["a", "two/a"]
    moved = (tmp_path / "copy").rename(tmp_path / "moved")
    assert grade(moved)["a"]["path"] == str(moved / "a.tif")


def test_a_slide_keeps_its_row_when_a_namesake_joins_its_folder(grade, tmp_path):
    first = write(tmp_path / "slides" / "one" / "a.tif")
    grade(tmp_path / "slides")
    write(tmp_path / "slides" / "two" / "a.tif", seed=1)
    shutil.copy(first, tmp_path / "slides")
    table = grade(tmp_path / "slides" / ".." / "slides")
    assert sorted(table) == ["a", "slides/a", "two/a"] and first.samefile(table["a"]["path"])


def test_the_row_of_an_archived_slide_is_not_given_to_a_namesake(grade, tmp_path):
    grade(write(tmp_path / "one" / "a.tif"))
    shutil.rmtree(tmp_path / "one")
    assert list(grade(write(tmp_path / "two" / "a.tif", seed=1))) == ["a", "two/a"]


def test_namesakes_do_not_share_one_feature_file(tmp_path):
    for folder in "north", "south":
        write(tmp_path / "slides" / folder / "a.tif")
    (tmp_path / "features").mkdir()
    (tmp_path / "features" / "a.h5").touch()
    sources, _ = find_sources([tmp_path / "slides"], tmp_path / "features")
    assert len(sources) == 2 and not any(Path(source.features).exists() for source in sources)


def test_a_reviewers_pixel_size_outlasts_a_run_and_a_commands_does_not(grade, tmp_path):
    path = write(tmp_path / "a.tif")
    own = grade(path)["a"]["mpp"]
    grade(path, mpp=0.9, override_mpp=True)
    assert grade(path)["a"]["mpp"] == own
    grade(path, mpp=0.9, override_mpp=True, by_reviewer=("mpp", "override_mpp"))
    assert grade(path)["a"]["mpp"] == grade(path, mpp=1.1)["a"]["mpp"] == "0.9"
    assert grade(path, mpp=1.1, override_mpp=True)["a"]["mpp"] == "1.1"
    assert grade(path)["a"]["mpp"] == own


def test_a_calibrated_copy_puts_its_name_on_moved_results(demo, tmp_path):
    store = ResultStore(tmp_path / "old" / "out")
    sources, _ = find_sources([write(tmp_path / "old" / "a.tif")])
    finish(grade_all(store, demo, {sources[0]: Settings()}))
    store = ResultStore((tmp_path / "old").rename(tmp_path / "new") / "out")
    finish(write_results_table(store, demo.info.model_copy(update={"name": "ours"})))
    assert rows(store.folder)["a"]["model"] == "ours"
    assert store.locate(store.entries()["a"]) == str(tmp_path / "new" / "a.tif")


def test_any_name_works(grade, tmp_path):
    write(tmp_path / "é 病理" / "a [1].v2.TIF")
    write(tmp_path / "é 病理" / "007.tif")
    if sys.platform == "linux":
        write(tmp_path / "é 病理" / os.fsdecode(b"caf\xe9.tif"))
    for _ in "graded", "reused":
        table = grade(tmp_path / "é 病理")
        assert list(table)[:2] == ["007", "a [1].v2"] and set(statuses(table)) == {"ok"}
        assert len(table) == len(list((tmp_path / "é 病理").iterdir()))


def test_a_cohort_leaves_no_file_open(grade, slides, tmp_path):
    (slides / "bad.tif").write_bytes(b"II*\0 and no more")
    assert statuses(grade(slides)).count("ok") == 3
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


def test_a_slide_that_goes_missing_gets_a_row_and_keeps_its_shapes(grade, slides, out):
    shapes = (Shape(name="mine", wkt="POLYGON ((0 0, 200 0, 200 200, 0 0))"),)
    grade(slides / "c.tif", shapes=shapes)
    content = (slides / "c.tif").read_bytes()
    table = grade(slides, lambda _: (slides / "c.tif").unlink(missing_ok=True))
    assert (table["c"]["status"], table["c"]["grade"], table["b"]["status"]) == (
        "missing",
        "",
        "ok",
    )
    (slides / "c.tif").write_bytes(content)
    assert grade(slides)["c"]["status"] == "ok"
    assert ResultStore(out).get("c")[0].regions[0].name == "mine"


@posix
def test_a_slide_cut_short_while_it_is_read_is_never_taken_for_whole(grade, tmp_path):
    path = write(tmp_path / "a.tif", tiles=6)
    content = path.read_bytes()

    def cut(step):
        if "finding the tissue" in step.detail:
            os.truncate(path, len(content) // 2)

    row = grade(path, cut)["a"]
    assert row["status"] == "unreadable" or (row["flag"], row["lost_tiles"] > "0") == (
        "review",
        True,
    )
    path.write_bytes(content)
    row = grade(path)["a"]
    assert (row["tiles"], row["lost_tiles"]) == ("6", "0")


def test_a_cache_that_cannot_be_written_costs_only_time(grade, slides, monkeypatch):
    monkeypatch.setenv("CONFGRADE_CACHE", str(slides / "a.tif" / "cache"))
    steps = []
    assert statuses(grade(slides, steps.append)) == ["ok"] * 3
    assert "The cache cannot be written" in notices(steps)


def test_a_damaged_cache_entry_and_a_damaged_result_are_made_again(grade, slides, out, cache):
    expected = grade(slides)
    for entry in (cache / "vectors").iterdir():
        entry.write_bytes(entry.read_bytes()[:-99])
    with closing(sqlite3.connect(out / RESULTS_FILE)) as database, database:
        database.execute("UPDATE results SET arrays = substr(arrays, 99) WHERE slide = 'a'")
        database.execute("UPDATE results SET header = '{' WHERE slide = 'b'")
    assert grade(slides) == expected


def test_a_full_disk_stops_the_run_and_loses_no_row(grade, slides, out, monkeypatch):
    expected, connect = grade(slides / "a.tif"), sqlite3.connect

    def with_no_room(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # no more pages than it has
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", with_no_room)
        with pytest.raises(ConfgradeError, match=r"disk is full.*free some space"):
            grade(slides)
    assert rows(out) == expected
    assert statuses(grade(slides)) == ["ok"] * 3


def test_two_runs_on_one_folder_lose_and_repeat_no_row(grade, slides, out):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(grade, [slides, slides / "c.tif", slides]))
    assert sorted(rows(out)) == ["a", "b", "c"] and statuses(rows(out)) == ["ok"] * 3
