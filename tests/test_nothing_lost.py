"""Nothing is lost, shown as current when it is stale, or leaked. All data is synthetic."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_confgrade as cg
from napari_confgrade import files
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.verdicts import Subject
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides import fingerprint as fingerprints
from napari_confgrade.slides.fingerprint import fingerprint, is_other_file, sample_part
from tests.cli.conftest import quicken_reports
from tests.cli.running import confgrade, read_rows, vectors_of, write_cohort, write_features
from tests.slides.files import section, serve, write_ome_zarr, write_tiff
from tests.test_stored import STORED

pytestmark = pytest.mark.filterwarnings("ignore::napari_confgrade.ConfgradeWarning")


@pytest.fixture
def model(tmp_path):
    """A model of features that are 8 wide."""
    return shutil.copytree(STORED / "model", tmp_path / "model")


@pytest.fixture
def cohort(tmp_path):
    (tmp_path / "features").mkdir()
    return write_cohort(tmp_path / "features", 8, first=100)


@pytest.fixture
def out(tmp_path, model, cohort):
    assert confgrade("grade", cohort, "--model", model, "--out", tmp_path / "out").status == 0
    return tmp_path / "out"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def decide(folder, count):
    log = DecisionLog(folder)
    for number in range(count):
        subject = Subject(f"s{number}", f"/s{number}.tif", f"{number:048x}", None)
        log.decide(subject, "ana", "graded", grade="benign")
    return log


def in_process(*arguments, before=""):
    code = f"{before}\nfrom napari_confgrade.cli import main\nmain()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_one_other_pixel_is_another_slide_even_at_the_same_path_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_QUICK_BYTES", 0)
    pixels, path = section(), tmp_path / "a.tif"
    tifffile.imwrite(path, pixels)
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    later = time.time_ns() + 10**10
    monkeypatch.setattr(fingerprints.time, "time_ns", lambda: later)
    first = fingerprint(path)
    assert fingerprint(shutil.copyfile(path, tmp_path / "copy.tif")) == first
    pixels[10, 500] = 0
    tifffile.imwrite(path, pixels)
    os.utime(path, ns=times)
    assert not fingerprints.is_quick(path)
    second = fingerprint(path)
    assert sample_part(first) == sample_part(second) and is_other_file(first, second)
    assert fingerprints.is_quick(path) and not is_other_file(second, sample_part(first))


def test_a_replaced_file_is_stale_in_every_table_and_loses_its_exports(out, cohort):
    assert confgrade("export", out, "--no-reports").status == 0
    write_features(cohort / "case-100.h5", vectors_of(3, 0))
    assert "stale" in confgrade("export", out, "--no-reports").err
    results = cg.open_results(out)
    assert "case-100" not in results and "has changed" in results.failed["case-100"]
    for rows in read_rows(out / "export" / "summary.csv"), results.to_frame().to_dict("records"):
        assert [row["status"] for row in rows] == ["stale", *["ok"] * 7]
        assert not isinstance(rows[0]["grade"], str) or not rows[0]["grade"]
    assert not list((out / "export").glob("case-100.*"))
    assert list((out / "export").glob("case-101.*"))


def test_the_rows_of_a_model_that_was_replaced_in_place_are_stale(out, model, cohort):
    described = json.loads((model / "model.json").read_text())
    described["head"]["passes"] += 1
    (model / "model.json").write_text(json.dumps(described))
    assert "stale" in confgrade("grade", cohort / "case-107.h5", "--model", model, "--out", out).err
    confgrade("export", out, "--no-reports")
    for table in out / "results.csv", out / "export" / "summary.csv":
        rows = read_rows(table)
        assert [row["status"] for row in rows] == [*["stale"] * 7, "ok"]
        assert len({row["model_id"] for row in rows}) == 2 and not rows[0]["flag"]
    assert list(cg.open_results(out)) == ["case-107"]


def test_two_runs_at_once_give_what_they_would_in_turn(tmp_path, model):
    cg.load_model(model)
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        for number in range(15):
            write_features(tmp_path / name / f"s{number}.h5", vectors_of(0, 100 * seed + number))
    # Each waits for the other to be ready, or their imports would set them apart.
    together = (
        "import os, time, pathlib, napari_confgrade.grading.grader\n"
        f"ready = pathlib.Path({str(tmp_path)!r}); (ready / f'{{os.getpid()}}.ready').touch()\n"
        "while len(list(ready.glob('*.ready'))) < 2: time.sleep(0.01)"
    )
    options = "--model", model, "--out", tmp_path / "out"
    runs = [in_process("grade", tmp_path / name, *options, before=together) for name in "ab"]
    said = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], said
    assert len({row["path"] for row in read_rows(tmp_path / "out" / "results.csv")}) == 30


@pytest.mark.parametrize("store", ["decisions", "results", "standing"])
def test_a_store_that_is_cut_anywhere_is_called_damaged(out, model, store):
    decide(out, 40)
    cg.load_model(model).folder.trusted_by("ana")
    path, read = {
        "decisions": (out / "decisions.sqlite", DecisionLog(out).history),
        "results": (out / "results.sqlite", ResultStore(out).entries),
        "standing": (
            out.with_name("model.private") / "standing.sqlite",
            lambda: cg.load_model(model),
        ),
    }[store]
    whole = path.read_bytes()
    for length in {0, 1, 99, 100, *range(0, len(whole), 997), len(whole) - 4096, len(whole) - 1}:
        path.write_bytes(whole[:length])
        with pytest.raises(cg.ConfgradeError, match="is damaged"):
            read()


@pytest.mark.parametrize("length", [None, 0, -2000])
def test_a_lost_log_empties_no_export_and_is_restored(out, length):
    decide(out, 5)
    confgrade("export", out, "--no-reports")
    log, exported = out / "decisions.sqlite", contents(out / "export")
    log.unlink() if length is None else log.write_bytes(log.read_bytes()[:length])
    for command in "export", "audit":
        assert "confgrade restore" in confgrade(command, out).refusal
    assert "Restored 5 decisions" in confgrade("restore", out).out
    assert len(DecisionLog(out).latest_decisions()) == 5
    assert "nothing to restore" in confgrade("restore", out).refusal
    for path in out.glob("decisions*"):
        path.unlink()
    assert "their only copy" in confgrade("export", out).refusal
    assert contents(out / "export") == exported


@pytest.mark.parametrize(
    ("job", "name"),
    [
        ("grade", "out/results.csv"),
        ("evaluate", "out/report.html"),
        ("evaluate", "out/metrics.json"),
        ("adapt", "out.private/predictions.csv"),
        ("calibrate", "out.private/predictions.csv"),
    ],
)
def test_no_job_replaces_a_file_of_the_users(tmp_path, model, cohort, job, name):
    files.write_atomically(tmp_path / name, "slide,mine\n")
    given = [cohort] if job == "grade" else [cohort / "labels.csv", "--features", cohort]
    ran = confgrade(job, *given, "--model", model, "--out", tmp_path / "out")
    assert "would replace" in ran.refusal and (tmp_path / name).read_text() == "slide,mine\n"


@pytest.mark.parametrize("listed", [True, False])
def test_results_with_a_column_added_stay_and_untouched_ones_are_replaced(
    out, model, cohort, listed
):
    table = out / "results.csv"
    ours = table.read_bytes()
    if not listed:  # as in a folder of an older format
        (out / files.WRITTEN).unlink()
    pd.read_csv(table).assign(diagnosis="benign").to_csv(table, index=False)
    assert "results.csv" in confgrade("grade", cohort, "--model", model, "--out", out).refusal
    assert read_rows(table)[0]["diagnosis"] == "benign"
    table.write_bytes(ours)
    assert confgrade("grade", cohort, "--model", model, "--out", out).status == 0


def test_nothing_is_written_into_a_model(out, model, cohort):
    for place in model, model / "inside":
        assert "is a model" in confgrade("grade", cohort, "--model", model, "--out", place).refusal
        assert "is a model" in confgrade("export", out, "--out", place).refusal


@pytest.mark.parametrize("failing", range(4))
def test_outputs_appear_together_or_not_at_all(tmp_path, monkeypatch, failing):
    def write(text):
        with files.outputs(tmp_path, "ab") as draft:
            for name in "ab":
                (draft / name).write_text(text)

    write("old")
    moves, move = iter(range(4)), files._move
    monkeypatch.setattr(files, "_move", lambda *a: 1 / 0 if next(moves) == failing else move(*a))
    with pytest.raises(ZeroDivisionError):
        write("new")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["old", "old"]


def test_a_model_that_is_killed_as_it_appears_is_whole(tmp_path, model, cohort):
    new = tmp_path / "new"
    killed = (
        "import os, pathlib\n"
        "move = pathlib.Path.replace\n"
        f"def replace(a, b): move(a, b); os.path.exists({str(new)!r}) and os._exit(9)\n"
        "pathlib.Path.replace = replace"
    )
    given = cohort / "labels.csv", "--features", cohort, "--model", model, "--out", new
    run = in_process("adapt", *given, before=killed)
    assert (run.communicate()[0], run.returncode)[1] == 9
    folder = cg.load_model(new).folder
    assert len(read_rows(folder.predictions_path)) == 8
    assert folder.learned_from([(0, "person-100")]) == [True]


def test_no_value_of_a_table_enters_a_model(tmp_path):
    folder = tmp_path / "MARKER-folder"
    folder.mkdir()
    rows = []
    for number in range(52):
        slide, grade = f"MARKER-slide-{number}", ["mild", "severe"][number % 2]
        write_features(folder / f"{slide}.h5", vectors_of(number % 2, number))
        ids = {"patient": f"MARKER-p{number}", "hospital": f"MARKER-{number % 3}"}
        others = {"Lab ID": f"MARKER-{number}", "rater 1": grade, "MARKER-note": "MARKER-text"}
        rows.append({"slide": slide, "grade": grade, **ids, **others})
    tables = [folder / f"MARKER-{part}.csv" for part in "ab"]
    pd.DataFrame(rows[:40]).to_csv(tables[0], index=False)
    pd.DataFrame([*rows[40:], {"slide": "MARKER-lost", "grade": "mild"}]).to_csv(tables[1])
    models = [tmp_path / name for name in ("train", "calibrate", "adapt", "saved")]
    with quicken_reports(render=True):
        options = "--features", folder, "--holdout", 0.1, "--folds", 2, "--seeds", 1, "--epochs", 3
        assert confgrade("train", tables[0], "--out", models[0], *options).status == 0
        for new in models[1:3]:
            options = "--features", folder, "--model", models[0], "--out", new
            assert confgrade(new.name, tables[1], *options).status == 0
    cg.load_model(models[0]).save(models[3])
    for model in models:
        assert not [path for path, content in contents(model).items() if b"MARKER" in content]
    assert "Site 3" in (models[0] / "report.html").read_text()
    assert "MARKER-2<" in (tmp_path / "train.private" / "report.html").read_text()


def test_a_token_is_never_stored_or_shown(tmp_path, cache):
    write_ome_zarr(tmp_path / "served" / "a.zarr", section())
    out, said = tmp_path / "out", ""
    with serve(tmp_path / "served") as host:
        host = host.replace("://", "://ana:SECRET@")
        for signature in "SECRET1", "SECRET2":
            urls = [f"{host}/{name}.zarr?sig={signature}" for name in ("a", "absent")]
            ran = confgrade("grade", *urls, "--model", "demo", "--out", out)
            result = cg.open_results(out)["a"]
            subject = Subject("a", urls[0], result.provenance.fingerprint, result)
            DecisionLog(out).decide(subject, "ana", "other")
            said += ran.out + ran.err + "".join(confgrade("info", urls[1])[1:])
        said += "".join(confgrade("export", out)[1:])
    rows = read_rows(out / "export" / "summary.csv")
    assert [(row["slide"], row["slide_changed"]) for row in rows] == [("a", "no"), ("absent", "")]
    assert len({event.fingerprint for event in DecisionLog(out).history()}) == 1
    stored = contents(out) | contents(cache)
    assert "SECRET" not in said and not [p for p, content in stored.items() if b"SECRET" in content]


def test_a_token_in_an_older_folder_is_not_exported(tmp_path):
    out = shutil.copytree(STORED / "results", tmp_path / "out")
    url = "http://127.0.0.1:9/a.zarr?sig=SECRET"
    with closing(sqlite3.connect(out / "decisions.sqlite")) as log, log:
        log.executescript(f"DROP TRIGGER no_update_events; UPDATE events SET path = '{url}'")
    with closing(sqlite3.connect(out / "results.sqlite")) as results, results:
        header = "json_set(header, '$.provenance.path', ?1)"
        row = "json_set(row, '$.path', ?1)"
        results.execute(f"UPDATE results SET path = ?1, header = {header}, row = {row}", [url])
    ran = confgrade("export", out)
    assert ran.status == 0 and "SECRET" not in ran.out + ran.err
    assert not [path for path, content in contents(out / "export").items() if b"SECRET" in content]


def test_an_older_decision_still_belongs_to_its_slide(tmp_path):
    slide, out = write_tiff(tmp_path / "a.tif", section()), tmp_path / "out"
    older = Subject("a", str(slide), sample_part(fingerprint(slide)), None)
    DecisionLog(out).decide(older, "ana", "graded", grade="benign")
    confgrade("grade", slide, "--model", "demo", "--out", out)
    confgrade("export", out, "--no-reports")
    assert [row["grade"] for row in read_rows(out / "export" / "labels.csv")] == ["benign"]
    today = Subject("a copy", str(slide), fingerprint(slide), None)
    assert not DecisionLog(out).decide(today, "ana", "other", blind=True).blind


@pytest.mark.parametrize("grades", [("-", "+", "++"), ("=1+1", "@b", "NA")])
def test_our_own_predictions_read_back_whatever_the_grades_are_called(tmp_path, grades):
    truth = np.arange(30) % 3
    with quicken_reports():
        scores = 0.1 + 0.7 * np.eye(3)[np.roll(truth, 3)]
        cg.evaluate_predictions([grades[k] for k in truth], scores, scale=grades, out=tmp_path)
        for scale in grades, None:
            again = cg.evaluate(predictions=tmp_path / "predictions.csv", scale=scale)
            assert list(again.predictions.truth) == [grades[k] for k in truth]
