import os
from pathlib import Path

import pytest
from hypothesis import settings

from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.models.folder import BUILT_IN
from napari_confgrade.progress import finish
from napari_confgrade.training.recipes import Plan, Recipe

QUICK = Recipe(folds=3, seeds=2, epochs=25, views=1, passes=12)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CONFGRADE_CACHE", str(folder))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "data"))
    return folder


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
    folder = tmp_path_factory.mktemp("cohort")
    rows = ["slide,patient,grade"]
    for number in range(24):
        grade = number % 4
        options = {"size_um": (1100, 700), "mpp": 2.0, "fragments": 1}
        write_slide(folder / f"s{number:02}.tif", severity=grade + 0.6, seed=number, **options)
        rows.append(f"s{number:02},P{number:02},{PRESETS['dysplasia'].grades[grade]}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="session")
def tiny_encoder():
    return BUILT_IN / "demo" / "encoder"


@pytest.fixture(scope="session")
def model(tmp_path_factory, synthetic_cohort, tiny_encoder):
    """A model trained on the synthetic cohort. Copy it before changing it."""
    from napari_confgrade.training.job import train

    folder = tmp_path_factory.mktemp("trained")
    plan = Plan(encoder=str(tiny_encoder), recipe=QUICK)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONFGRADE_CACHE", str(folder / "cache"))
        finish(train(CohortFiles(synthetic_cohort / "labels.csv"), folder / "model", plan))
    return folder / "model"
