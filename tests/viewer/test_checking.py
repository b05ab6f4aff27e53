import json
import shutil

import pytest

from napari_confgrade.evaluation.runs import open_run
from napari_confgrade.lab.verdicts import Subject
from tests.cli.conftest import quicken_reports
from tests.viewer.driving import choose, wait


@pytest.fixture
def opened(browser):
    with quicken_reports():
        yield browser


def test_decisions_and_tables_evaluate_and_calibrate(dock, qtbot, biopsies, tmp_path, opened):
    thresholds = dock("Thresholds")
    check, worklist = thresholds.check, thresholds.workspace.worklist

    def press(button):
        button.click()
        wait(qtbot, thresholds)
        return check.job.message.text()

    assert "no model yet" in press(check.evaluate)
    thresholds.workspace.grading.use_model("demo")
    assert "open a folder in the Worklist" in press(check.calibrate)
    worklist.open([slides := shutil.copytree(biopsies, tmp_path / "slides")])
    wait(qtbot, thresholds)
    assert "has a reader's grade yet" in press(check.calibrate)

    for item, grade in zip(worklist.items, ["benign", "benign", "carcinoma"], strict=False):
        subject = Subject(item.source.name, item.source.path, item.fingerprint, None)
        worklist.folder.log.decide(subject, "ana", "graded", grade=grade)
    thresholds.cohort.open(slides)  # as Evaluate does
    wait(qtbot, thresholds)
    results, run = worklist.folder.store.folder, thresholds.tuning.run
    assert opened == [results / "evaluations" / "demo-1" / "report.html"]
    assert (run.slides, run.cohort.truth.tolist()) == (["a", "b", "c"], [0, 0, 3])
    assert "certify nothing" in run.info.uncertifiable
    choose(thresholds.targets.kind, "Errors at most (certified)")
    assert "read in blind mode" in press(check.calibrate)
    choose(thresholds.targets.kind, "Errors at most (estimate)")
    thresholds.targets.level.setValue(20)
    assert not press(check.calibrate)
    model = thresholds.session.model
    assert model.path == results / "models" / "demo-calibrated-1"
    basis = model.info.policy.thresholds.basis
    assert (basis.patients, basis.level) == (3, 0.2)
    assert open_run(model.path).slides == ["a", "b", "c"]

    choose(check.source, "A label table")
    assert "“Labels” is needed" in press(check.evaluate)
    (slides / "t.csv").write_text("slide,grade,centre\na,benign,X\nd,carcinoma,Y\n")
    check.form["labels"].set(slides / "t.csv")
    assert not press(check.evaluate)
    assert json.loads(opened[1].with_name("metrics.json").read_text())["n"] == 2
    assert thresholds.tuning.run.sites == ["X", "Y"]
    assert thresholds.widget().minimumSizeHint().width() <= 325
