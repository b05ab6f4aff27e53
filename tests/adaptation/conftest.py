import warnings

import pytest

import napari_confgrade as cg
from tests.adaptation.labs import lab, twin
from tests.conftest import made_once


@pytest.fixture(autouse=True)
def unwarned():
    with warnings.catch_warnings(action="ignore", category=cg.ConfgradeWarning):
        yield


@pytest.fixture(scope="package")
def parent(tmp_path_factory):
    return own_copy(tmp_path_factory, "parent")


@pytest.fixture(scope="package")
def adapted(tmp_path_factory):
    """Take `model` for anything that may change its standing."""
    return own_copy(tmp_path_factory, "adapted")


def own_copy(tmp_path_factory, name):
    """The models are trained once, but each worker may add to the standing of its own."""
    shared = made_once(tmp_path_factory, "two-labs", write_models)
    return twin(cg.load_model(shared / name), tmp_path_factory.mktemp("models") / name)


def write_models(folder):
    ignoring = warnings.catch_warnings(action="ignore", category=cg.ConfgradeWarning)
    with pytest.MonkeyPatch.context() as patch, ignoring:
        patch.setattr("napari_confgrade.evaluation.job.render_report", lambda *_, **__: "")
        patch.setattr("napari_confgrade.evaluation.job.evaluate_cohort", lambda *_, **__: _METRICS)
        home, away = folder / "home", folder / "away"
        options = {"features": home, "folds": 2, "seeds": 2, "epochs": 20}
        trained = cg.train(lab(home, 0, 60, look=0), out=folder / "parent", **options)
        cg.adapt(lab(away, 100, 20), model=trained, features=away, out=folder / "adapted")


@pytest.fixture
def model(adapted, tmp_path):
    return twin(adapted, tmp_path / "model")


_FIGURES = dict.fromkeys(["auc", "accuracy", "kappa", "ece", "error_auroc"])
_METRICS = {"n": 0, "patients": 0, "intervals": _FIGURES, "flags": {"counts": {}}, **_FIGURES}
