from contextlib import contextmanager
from functools import partial

import pytest

from napari_confgrade.evaluation import job
from napari_confgrade.training.recipes import RECIPES
from tests.cli.running import QUICK, confgrade, write_cohort


@contextmanager
def quicken_reports(render=False):
    """The report, its resamples and the MC passes take longest, and have tests of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RECIPES, "default", RECIPES["default"].model_copy(update={"passes": 4}))
        if not render:
            patch.setattr(job, "render_report", lambda *_, title, notes: "\n".join([title, *notes]))
        patch.setattr(job, "evaluate_cohort", partial(job.evaluate_cohort, bootstraps=10))
        yield


@pytest.fixture(scope="package", autouse=True)
def quick_reports():
    with quicken_reports():
        yield


@pytest.fixture(scope="package")
def cohort(tmp_path_factory):
    """A folder of synthetic TRIDENT features, with labels.csv."""
    return write_cohort(tmp_path_factory.mktemp("features"))


@pytest.fixture(scope="package")
def trained(tmp_path_factory, cohort, quick_reports):
    """A model trained on `cohort`."""
    out = tmp_path_factory.mktemp("trained") / "model"
    options = "--features", cohort, "--out", out, *QUICK, "--epochs", 15
    ran = confgrade("train", cohort / "labels.csv", *options)
    assert ran.status == 0, ran.err
    return out
