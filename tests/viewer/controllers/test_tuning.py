import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.confidence.policy import Basis, Thresholds
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import open_run
from napari_confgrade.models.folder import open_model
from napari_confgrade.viewer.controllers.tuning import Tuning, save_thresholds, why_copied
from tests.confidence.cohorts import simulated


def write_predictions(path, count, *, header="slide,truth,p_0,p_1,p_2,p_3", logits=False):
    cohort = simulated(count)
    p = probabilities(cohort.outputs.risks)
    with path.open("w", newline="") as file:
        rows = zip(cohort.truth, np.log(p) if logits else p, strict=True)
        csv.writer(file).writerows(
            [header.split(","), *([f"s{n:02}", t, *scores] for n, (t, scores) in enumerate(rows))]
        )
    return p, cohort.truth


def test_slides_are_found_by_name_once_they_have_moved(tmp_path):
    write_predictions(tmp_path / "table.csv", 20)
    tuning = Tuning.of(open_run(tmp_path / "table.csv"), None)
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans" / "s03.svs").write_bytes(b"II*\0")
    assert tuning.locate(3, {}, tmp_path) == str(tmp_path / "scans" / "s03.svs")
    assert tuning.locate(4, {"s04": "/listed/s04.svs"}, tmp_path) == "/listed/s04.svs"
    with pytest.raises(ConfgradeError, match="s05 is not at hand"):
        tuning.locate(5, {"a/s05": "/a/s05.svs", "b/s05": "/b/s05.svs"}, tmp_path)


def test_saving_loses_nothing(own_model, tmp_path):
    model = open_model(own_model)
    tuning = Tuning.of(open_run(own_model), model).under(Thresholds(confidence=0.7))
    own_model.chmod(0o555)
    assert why_copied(model) == "is read-only"
    own_model.chmod(0o755)
    assert why_copied(model) == ""
    with pytest.raises(ConfgradeError, match="already exists"):
        save_thresholds(model, tuning, "ana", tmp_path)
    copy = save_thresholds(model, tuning, "ana", tmp_path / "copy")
    assert open_run(copy.path).slides == open_run(own_model).slides != ()
    save_thresholds(model, tuning, "ana")
    with pytest.raises(ConfgradeError, match="has changed"):
        save_thresholds(model, tuning, "ana")


def test_tuning_imports_no_torch(model):
    script = f"""
import sys
import napari_confgrade.viewer.docks.thresholds.dock as thresholds
from napari_confgrade.confidence.thresholds import Keep
from napari_confgrade.evaluation.runs import open_run
thresholds.Tuning.of(open_run({str(model)!r}), None).fitted(Keep(0.5), None)
print("torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_moving_a_line_off_a_benign_only_certificate_counts_every_grades_errors(tmp_path):
    p, truth = write_predictions(tmp_path / "table.csv", 200)
    benign_only = Basis(kind="certified", level=0.05, only_grade="0")
    run = Tuning.of(open_run(tmp_path / "table.csv"), None).run
    policy = run.info.policy.with_thresholds(Thresholds(confidence=0.5, basis=benign_only))
    tuning = Tuning.of(replace(run, info=run.info.model_copy(update={"policy": policy})), None)
    errors = tuning.under(tuning.moved(confidence=0)).summary.errors
    assert (errors.count, errors.total) == ((p.argmax(axis=1) != truth).sum(), 200)
