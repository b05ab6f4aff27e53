import warnings

import pytest

import napari_confgrade as cg
from tests.adaptation.labs import lab, twin


@pytest.fixture(autouse=True)
def unwarned():
    with warnings.catch_warnings(action="ignore", category=cg.ConfgradeWarning):
        yield


@pytest.fixture(scope="package")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr("napari_confgrade.evaluation.job.render_report", lambda *_, **__: "")
        patch.setattr("napari_confgrade.evaluation.job.evaluate_cohort", lambda *_, **__: _METRICS)
        labels = lab(folder, 0, 60, look=0)
        return cg.train(labels, features=folder, out=folder / "parent", folds=2, seeds=2)


@pytest.fixture(scope="package")
def adapted(parent, tmp_path_factory):
    """Take `model` for anything that may change its standing."""
    folder = tmp_path_factory.mktemp("away")
    return cg.adapt(lab(folder, 100, 20), model=parent, features=folder, out=folder / "adapted")


@pytest.fixture
def model(adapted, tmp_path):
    return twin(adapted, tmp_path / "model")


_FIGURES = dict.fromkeys(["auc", "accuracy", "kappa", "ece", "error_auroc"])
_METRICS = {"n": 0, "patients": 0, "intervals": _FIGURES, "flags": {"counts": {}}, **_FIGURES}
