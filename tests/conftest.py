import os
import sqlite3
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import is_hypothesis_test, settings

from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.models.folder import BUILT_IN
from napari_confgrade.progress import finish
from napari_confgrade.training.recipes import Plan, Recipe

QUICK = Recipe(folds=3, seeds=2, epochs=25, views=1, passes=12)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# A test is slow if its name starts so, or if it takes such a fixture, fuzzes or starts a process.
SLOW_TESTS = (
    "tests/adaptation/",
    "tests/api/test_jobs.py::test_evaluate",
    "tests/cli/test_cluster.py",
    "tests/cli/test_heads.py",
    "tests/cli/test_train.py",
    "tests/confidence/test_certificate.py::test_whole_policies",
    "tests/confidence/test_fitting.py::test_familiar_slides",
    "tests/confidence/test_ranges.py::test_ranges_cover",
    "tests/demo/",
    "tests/evaluation/test_report.py",
    "tests/importing/",
    "tests/encoders/test_graphs.py",
    "tests/encoders/test_loading.py",
    "tests/encoders/test_encoder.py::test_a_transformers_folder",
    "tests/models/test_folder.py::test_any_wrong_value",
    "tests/lab/test_decisions.py::test_killed_processes",
    "tests/lab/test_decisions.py::test_two_processes",
    "tests/slides/test_damage.py",
    "tests/slides/test_tissue.py::test_a_huge_slide",
    "tests/slides/test_tissue.py::test_strokes",
    "tests/tables/test_table.py::test_text_past_a_limit",
    "tests/training/",
)
SLOW_FIXTURES = {"biopsies", "guarded", "parent", "real_data", "synthetic_cohort", "trained"}


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if (
            item.nodeid.startswith(SLOW_TESTS)
            or SLOW_FIXTURES.intersection(item.fixturenames)
            or is_hypothesis_test(item.function)
            or "subprocess" in item.function.__code__.co_names
        ):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """Only a test on the public data may download an encoder."""
    if "real_data" not in request.fixturenames:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


class Unsynced(sqlite3.Connection):
    def execute(self, query, *parameters):
        query = query.replace("synchronous = EXTRA", "synchronous = OFF")
        return super().execute(query, *parameters)


@pytest.fixture(autouse=True)
def unsynced(monkeypatch):
    """Tests commit thousands of times, and none needs to survive a power cut."""
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Unsynced))


def made_once(tmp_path_factory, name, make):
    """A folder that `make` fills once for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder.with_suffix(".done")).exists():
            folder.mkdir(exist_ok=True)
            make(folder)
            done.touch()
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CONFGRADE_CACHE", str(folder))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "data"))
    monkeypatch.setenv("CONFGRADE_PREFERENCES", str(folder / "preferences.json"))
    return folder


@pytest.fixture(scope="session", autouse=True)
def preferences_of_shared_fixtures(tmp_path_factory):
    os.environ["CONFGRADE_PREFERENCES"] = str(tmp_path_factory.mktemp("own") / "preferences.json")


@pytest.fixture(scope="session")
def real_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CONFGRADE_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("the public test data is absent: set CONFGRADE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def synthetic_cohort(tmp_path_factory):
    """A folder with labels.csv and 24 small synthetic slides, six of each grade."""
    return made_once(tmp_path_factory, "synthetic-cohort", write_synthetic_cohort)


@pytest.fixture(scope="session")
def biopsies(tmp_path_factory):
    """Four small synthetic slides, from benign to carcinoma. Copy them before changing them."""

    def make(folder):
        for name, severity in zip("abcd", (0.3, 1.5, 2.5, 3.6), strict=True):
            options = {"size_um": (2400, 1100), "mpp": 1.0, "fragments": 2}
            write_slide(folder / f"{name}.tif", severity=severity, seed=11, **options)

    return made_once(tmp_path_factory, "biopsies", make)


def write_synthetic_cohort(folder):
    rows = ["slide,patient,grade"]
    for number in range(24):
        grade = number % 4
        options = {"size_um": (1100, 700), "mpp": 2.0, "fragments": 1}
        write_slide(folder / f"s{number:02}.tif", severity=grade + 0.6, seed=number, **options)
        rows.append(f"s{number:02},P{number:02},{PRESETS['dysplasia'].grades[grade]}")
    (folder / "labels.csv").write_text("\n".join(rows))


@pytest.fixture(scope="session")
def tiny_encoder():
    return BUILT_IN / "demo" / "encoder"


@pytest.fixture(scope="session")
def model(tmp_path_factory, synthetic_cohort, tiny_encoder):
    """A model trained on the synthetic cohort. Copy it before changing it."""
    from napari_confgrade.evaluation import job, report
    from napari_confgrade.training.job import train

    def make(folder):
        plan = Plan(encoder=str(tiny_encoder), recipe=QUICK)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CONFGRADE_CACHE", str(folder / "cache"))
            patch.setattr(job, "render_report", report.render_report)  # even among quick reports
            finish(train(CohortFiles(synthetic_cohort / "labels.csv"), folder / "model", plan))

    return made_once(tmp_path_factory, "synthetic-model", make) / "model"
