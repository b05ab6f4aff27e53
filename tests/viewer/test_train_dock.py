import threading

import pytest
from qtpy.QtGui import QDesktopServices

from napari_confgrade.progress import Progress
from napari_confgrade.training import job
from napari_confgrade.training.recipes import RECIPES
from tests.viewer.conftest import PATIENCE_MS, close_dock
from tests.viewer.driving import choose, enter, wait


@pytest.fixture
def train(dock):
    return dock("Train")


@pytest.fixture
def filled(train, qtbot, synthetic_cohort, tiny_encoder, tmp_path):
    plan = train.plan
    plan.labels.set(synthetic_cohort / "labels.csv")
    plan.out.set(tmp_path / "lab model")
    plan.encoder.setCurrentText(str(tiny_encoder))
    for name, value in {"folds": 2, "seeds": 1, "epochs": 2}.items():
        plan.sizes[name].setText(str(value))
    wait(qtbot, train)
    return train


def test_training_can_be_cancelled_resumed_and_used(filled, qtbot, tmp_path, monkeypatch):
    assert filled.plan.found.text().startswith("24 slides of 24 patients. benign: 6")
    monkeypatch.setattr("napari_confgrade.evaluation.job.render_report", lambda *_, **__: "slow")
    real, go_on, threads = job.train, threading.Event(), []

    def held(*arguments):
        threads.append(threading.current_thread())
        steps = real(*arguments)
        for progress in steps:
            yield progress
            if progress.stage == "Encoding" and progress.done == 2:
                go_on.wait(PATIENCE_MS / 1000)

    with monkeypatch.context() as patch:
        patch.setattr(job, "train", held)
        filled.start.click()
        qtbot.waitUntil(lambda: filled.bar.value() == 2, timeout=PATIENCE_MS)
    assert (
        filled.status.text().startswith("Encoding: 2 of 24 done")
        and " left" in filled.status.text()
    )
    assert not filled.plan.isEnabled() and threads != [threading.main_thread()]
    filled.cancel.click()
    go_on.set()
    assert "Cancelled" in filled.status.text() and filled.start.isVisible()
    assert not filled.use.isVisible() and not (tmp_path / "lab model").exists()

    filled.start.click()
    wait(qtbot, filled)
    info = filled.trained.model.info
    assert (info.name, info.head.folds, info.head.seeds) == ("lab model", 2, 1)
    assert "Estimate from 24 patients" in filled.summary.text()
    assert f"{filled.trained.validation.metrics['accuracy']:.3f}" in filled.summary.text()
    assert filled.notices.text().count("figures will be rough") == 1
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(url.toLocalFile()))
    filled.report.click()
    assert opened == [str(tmp_path / "lab model" / "report.html")]
    assert "No browser" in filled.message.text()
    assert filled.session.model is None
    filled.use.click()
    assert filled.session.model.path == tmp_path / "lab model"
    filled.start.click()
    wait(qtbot, filled)
    assert "already exists" in filled.message.text()


def test_each_mistake_gets_one_message_and_keeps_the_form(train, qtbot, synthetic_cohort, tmp_path):
    plan = train.plan

    def complaint():
        train.start.click()
        wait(qtbot, train)
        assert train.start.isVisible() and plan.isEnabled()
        return train.message.text()

    assert "no labels" in complaint()
    (tmp_path / "few.csv").write_text("slide,Dr A,Dr B\ns00,benign,benign\ns01,benign,carcinoma\n")
    plan.labels.set(tmp_path / "few.csv")
    wait(qtbot, train)
    assert "“Grade column”" in train.message.text() and plan.columns["grade"].isVisible()
    enter(qtbot, plan.columns["grade"], "Dr B")
    wait(qtbot, train)
    assert plan.found.text().endswith("carcinoma: 1") and not train.message.text()
    assert "name a new folder" in complaint()
    plan.out.set(tmp_path / "model")
    assert "No file matches" in complaint()
    plan.folder.set(synthetic_cohort)
    assert "needs at least 10" in complaint()
    for field, text, cause in [
        (plan.mpp, "500", "pixel size of 500"),
        (plan.sizes["folds"], "1", "no valid “Folds”"),
        (plan.sizes["epochs"], "many", "type a number"),
        (plan.seed, "-1", "whole number"),
    ]:
        field.setText(text)
        assert cause in complaint()
        field.clear()
    assert train.widget().minimumSizeHint().width() <= 325


def test_the_form_gives_the_job_what_the_command_would(train, tmp_path):
    plan = train.plan
    plan.labels.line.setText(str(tmp_path / "labels.xlsx"))
    plan.folder.line.setText(str(tmp_path / "h5"))
    plan.out.line.setText(str(tmp_path / "model"))
    choose(plan.kind, "Features")
    choose(plan.scale.box, "isup")
    choose(plan.recipe, "lubrano")
    plan.seed.setText("7")
    plan.corrections.line.setText(str(tmp_path / "labels.csv"))
    files, _, made = plan.read()
    assert files.corrections == tmp_path / "labels.csv"
    assert (files.slides, files.features) == (
        None,
        tmp_path / "h5",
    ) and not plan.encoder.isEnabled()
    assert (made.recipe, made.seed, len(made.scale)) == (RECIPES["lubrano"], 7, 6)
    choose(plan.kind, "Images")
    assert plan.read()[0].labels == tmp_path / "h5"


def test_a_failure_is_reported_and_closing_stops_the_job(viewer, filled, qtbot, monkeypatch):
    stopped = threading.Event()

    def failing(*_):
        yield Progress("Training")
        raise RuntimeError("out of memory")

    def endless(*_):
        try:
            while not stopped.wait(0.01):
                yield Progress("Training")
        finally:
            stopped.set()

    monkeypatch.setattr(job, "train", failing)
    filled.start.click()
    wait(qtbot, filled)
    assert "out of memory" in filled.message.text()
    monkeypatch.setattr(job, "train", endless)
    filled.start.click()
    qtbot.waitUntil(lambda: filled.status.text() == "Training…", timeout=PATIENCE_MS)
    close_dock(viewer, filled)
    assert stopped.wait(PATIENCE_MS / 1000)
