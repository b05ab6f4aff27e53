import gc
import logging
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import pytest

from napari_confgrade import ConfgradeError, SlideError, load_model
from napari_confgrade.cohorts.sources import find_sources
from napari_confgrade.grading import cluster
from napari_confgrade.grading.batch import grade_all
from napari_confgrade.models.folder import open_model
from napari_confgrade.progress import Notice, finish
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import ResultStore
from tests.cli import dying
from tests.cli.running import GRADES, QUICK, confgrade, read_rows, write_cohort
from tests.slides import files

distributed = pytest.importorskip("distributed")

# confgrade grade, killed as it is about to store its sixth slide.
DOOMED_CLIENT = """
import os, signal, sys
from napari_confgrade.cli import main
from napari_confgrade.results.store import ResultStore
put = ResultStore.put
def put_or_die(store, *arguments):
    if len(store.entries()) == 5:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return put(store, *arguments)
ResultStore.put = put_or_die
main(sys.argv[1:])
"""


@contextmanager
def local_cluster(workers, *, processes=False):
    """A scheduler on the loopback interface. Workers in processes are restarted when they die."""
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=processes,
        memory_limit=0,
        scheduler_kwargs={"dashboard": False, "allowed_failures": 0 if processes else 3},
        **options,
    ) as made:
        yield made
    gc.collect()


@contextmanager
def worker_process(address, folder):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads", "1"]
    command += ["--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_cluster_trains_and_grades_as_one_machine_does(tmp_path, tiny_encoder, monkeypatch):
    lines = ["slide,patient,grade", "blank,0,benign"]
    files.write_tiff(tmp_path / "blank.tif", files.glass(128, 64))
    for number in range(12):
        files.write_tiff(tmp_path / f"{number}.tif", files.stain(128, 64, seed=number))
        lines.append(f"{number},{number},{GRADES[number % 4]}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    recipe = *QUICK, "--epochs", 2, "--views", 2, "--encoder", tiny_encoder, "--tile-px", 64

    def run(name, *options):
        monkeypatch.setenv("CONFGRADE_CACHE", str(tmp_path / name / "cache"))
        model, out = tmp_path / name / "model", tmp_path / name / "out"
        ran = confgrade("train", tmp_path / "labels.csv", "--out", model, *recipe, *options)
        assert ran.status == 1 and "blank shows no tissue" in ran.err
        assert confgrade("grade", tmp_path, "--model", model, "--out", out, *options).status == 1
        return open_model(model).info, read_rows(out / "results.csv")

    with local_cluster(2) as made:
        spread_out = run("cluster", "--scheduler", made.scheduler_address)
        assert made.scheduler.n_tasks == 2 * 13
    assert spread_out == run("alone")


def test_neither_a_killed_client_nor_a_killed_worker_loses_or_repeats_a_row(trained, tmp_path):
    cohort = write_cohort(tmp_path / "features", 24)
    command = ["grade", cohort, "--model", trained, "--out"]
    store = ResultStore(tmp_path / "out")
    with local_cluster(0) as made, worker_process(made.scheduler_address, tmp_path) as first:
        address = made.scheduler_address
        doomed = [sys.executable, "-c", DOOMED_CLIENT, *command, store.folder]
        killed = subprocess.run([*doomed, "--scheduler", address], capture_output=True, timeout=600)
        assert killed.returncode and len(store.entries()) == 5, killed.stderr
        before = store.provenance("case-1")

        def replace_the_worker(step):
            if step.done == 10 and first.poll() is None:
                os.kill(first.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
                first.wait()
                made.scale(1)

        given = dict.fromkeys(find_sources([cohort], cohort)[0], Settings())
        finish(grade_all(store, load_model(trained), given, scheduler=address), replace_the_worker)
        assert first.poll()
    assert store.provenance("case-1") == before
    assert confgrade(*command, tmp_path / "alone").status == 0
    rows, expected = (read_rows(tmp_path / name / "results.csv") for name in ("out", "alone"))
    assert len(rows) == 24
    for row, other in zip(rows, expected, strict=True):
        assert [row[name] for name in ("slide", "grade")] == [other["slide"], other["grade"]]
        assert float(row["confidence"]) == pytest.approx(float(other["confidence"]), abs=1e-5)


def test_only_the_slide_that_kills_its_workers_fails():
    with (
        local_cluster(1, processes=True) as made,
        closing(cluster.map_jobs(dying.unless, [(1,), (0,), (2,)], made.scheduler_address)) as jobs,
    ):
        assert finish(next(jobs)) == 1
        with pytest.raises(SlideError, match="workers died"):
            finish(next(jobs))
        assert finish(next(jobs)) == 2


def test_python_leaves_the_logging_of_distributed_as_it_was(trained, cohort, caplog):
    def levels():
        names = [name for name in logging.root.manager.loggerDict if name.startswith("distributed")]
        return {name: level for name in names if (level := logging.getLogger(name).level)}

    with local_cluster(1) as made:
        caplog.set_level(logging.WARNING, "distributed.client")  # a command before may have set it
        before, slide = levels(), cohort / "case-1.h5"
        results = load_model(trained).grade_all(slide, scheduler=made.scheduler_address)
        assert (len(results), made.scheduler.n_tasks, levels()) == (1, 1, before)


def noticing(text):
    yield Notice(text)
    raise SlideError(text, "no_tissue")


def test_a_workers_notices_and_refusals_arrive_and_a_lost_scheduler_ends_the_run(monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with ExitStack() as clients:
        with local_cluster(0) as made:
            spread = cluster.map_jobs(noticing, [("a",)] * 20, made.scheduler_address)
            jobs, steps = clients.enter_context(closing(spread)), []
            job = next(jobs)
            assert next(job).stage == "Waiting for a worker to join"
            made.scale(1)
            with pytest.raises(SlideError) as caught:
                finish(job, steps.append)
            assert (caught.value.status, steps[-1]) == ("no_tissue", Notice("a"))
        with pytest.raises(ConfgradeError, match=r"The cluster failed.*run again to go on"):
            finish(next(jobs))


def test_a_scheduler_that_does_not_answer(trained, cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        ran = confgrade(
            "grade", cohort, "--model", trained, "--out", tmp_path, "--scheduler", address
        )
    assert f"No dask scheduler answers at {address}" in ran.refusal
