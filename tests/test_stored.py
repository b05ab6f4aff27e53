"""Files as format 1 wrote them, from synthetic data. Never make them again: add the next format."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from napari_confgrade import load_model
from napari_confgrade.evaluation.runs import open_run
from napari_confgrade.models.folder import open_model
from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.decisions import DecisionLog
from tests.cli.running import write_features

STORED = Path(__file__).parent / "stored" / "1"


def test_a_model_gives_the_risks_that_it_gave(tmp_path):
    model = load_model(STORED / "model")
    result = model.grade(write_features(tmp_path / "a.h5", np.eye(8)[[2, 2, 0]]))
    assert list(result.risks.values()) == pytest.approx([7.0658, 6.6589, -5.3758, 6.6959], abs=1e-3)
    assert len(model.folder.validation()) == 24
    assert open_model(STORED / "description").info.encoder.name == "demo-encoder"


def test_an_evaluation_opens():
    run = open_run(STORED / "evaluation")
    assert (len(run.cohort), run.slides[0]) == (24, "case-0")


def test_results_and_decisions_open(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    result, _ = ResultStore(folder).get("synthetic")
    assert (result.grade, result.flag, len(result.maps.tiles)) == ("carcinoma", "accept", 10)
    assert result.confidence == pytest.approx(0.99641, abs=1e-5)
    assert DecisionLog(folder).standings()["synthetic"].describe() == "overruled: high-grade"
