import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CONFGRADE_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def real_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CONFGRADE_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("the public test data is absent: set CONFGRADE_TEST_DATA")
    return folder
