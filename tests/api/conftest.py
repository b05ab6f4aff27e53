import shutil
import warnings
from pathlib import Path

import pytest

import napari_confgrade as cg
from tests.cli.conftest import quicken_reports
from tests.cli.running import write_cohort

STORED = Path(__file__).parents[1] / "stored" / "1"


def stored_model(folder):
    """A copy, since opening a model migrates it."""
    return shutil.copytree(STORED / "model", folder / "stored")


@pytest.fixture
def quick_reports():
    with quicken_reports():
        yield


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A model of features that are 8 wide."""
    return cg.load_model(stored_model(tmp_path_factory.mktemp("model")))


@pytest.fixture
def cohort(tmp_path):
    (tmp_path / "features").mkdir()
    return write_cohort(tmp_path / "features", 12, first=100)


@pytest.fixture
def warned():
    """Gives the codes of our warnings so far. Any other warning is still an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cg.ConfgradeWarning)
        yield lambda: [each.message.code for each in caught]
