import threading

import pytest
from qtpy.QtCore import QModelIndex

from napari_confgrade.api import training as api
from napari_confgrade.api.arguments import converted
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.progress import Progress
from napari_confgrade.training import job
from tests.cli.conftest import quicken_reports
from tests.viewer.conftest import PATIENCE_MS, close_dock
from tests.viewer.driving import choose, enter, wait


def fill(train, **values):
    for name, value in values.items():
        train.form[name].set(value)


@pytest.fixture
def train(dock):
    return dock("Train")


@pytest.fixture
def filled(train, qtbot, synthetic_cohort, tiny_encoder, tmp_path):
    fill(train, labels=synthetic_cohort / "labels.csv", out=tmp_path / "lab model")
    fill(train, encoder=tiny_encoder, folds=2, seeds=1, epochs=2, views=1)
    qtbot.waitUntil(train.found.isVisible, timeout=PATIENCE_MS)
    with quicken_reports():
        yield train


def test_training_can_be_cancelled_resumed_and_used(filled, qtbot, tmp_path, monkeypatch, browser):
    assert filled.found.text().startswith("24 slides of 24 patients. benign: 6")
    real, go_on, threads = job.train, threading.Event(), []

    def held(*arguments, **options):
        threads.append(threading.current_thread())
        steps = real(*arguments, **options)
        for progress in steps:
            yield progress
            if progress.stage == "Encoding" and progress.done == 2:
                go_on.wait(PATIENCE_MS / 1000)

    with monkeypatch.context() as patch:
        patch.setattr(job, "train", held)
        filled.start.click()
        qtbot.waitUntil(lambda: filled.job.bar.value() == 2, timeout=PATIENCE_MS)
    assert (
        filled.job.status.text().startswith("Encoding: 2 of 24 done")
        and " left" in filled.job.status.text()
    )
    assert not filled.form.isEnabled() and threads != [threading.main_thread()]
    filled.job.cancel.click()
    go_on.set()
    assert "Cancelled" in filled.status.text() and filled.start.isVisible()
    assert not filled.use.isVisible() and not (tmp_path / "lab model").exists()

    filled.start.click()
    wait(qtbot, filled)
    info = filled.training.trained.info
    assert (info.name, info.head.folds, info.head.seeds) == ("lab model", 2, 1)
    assert "Estimate from 24 patients" in filled.summary.text()
    assert f"{filled.training.trained.validation.metrics['accuracy']:.3f}" in filled.summary.text()
    assert filled.job.notices.text().count("figures will be rough") == 1
    filled.report.click()
    assert browser == [tmp_path / "lab model.private" / "report.html"]
    assert "No browser" in filled.status.text()
    assert filled.session.model is None
    filled.use.click()
    assert filled.session.model.path == tmp_path / "lab model"
    filled.start.click()
    wait(qtbot, filled)
    assert "already exists" in filled.job.message.text()


def test_each_mistake_gets_one_message_and_keeps_the_form(train, qtbot, synthetic_cohort, tmp_path):
    form = train.form

    def complaint():
        train.start.click()
        wait(qtbot, train)
        assert train.start.isVisible() and form.isEnabled()
        return train.job.message.text()

    assert "“Labels” is needed" in complaint()
    (tmp_path / "few.csv").write_text("slide,Dr A,Dr B\ns00,benign,benign\ns01,benign,carcinoma\n")
    fill(train, labels=tmp_path / "few.csv")
    qtbot.waitUntil(lambda: "“Grade column”" in train.job.message.text(), timeout=PATIENCE_MS)
    assert form["grade_column"].line.isVisible()
    enter(qtbot, form["grade_column"].line, "Dr B")
    qtbot.waitUntil(train.found.isVisible, timeout=PATIENCE_MS)
    assert (
        "carcinoma: 1. No training patient" in train.found.text() and not train.job.message.text()
    )
    assert "“Save in” is needed" in complaint()
    fill(train, out=tmp_path / "model")
    assert "check “Slides”" in complaint()
    fill(train, slides=synthetic_cohort)
    assert "needs at least 10" in complaint()
    for name, text, cause in [
        ("mpp", "500", "pixel size of 500"),
        ("folds", "1", "no valid “Folds”"),
        ("epochs", "many", "many is no valid “Epochs”"),
        ("seed", "-1", "no valid “Seed”"),
        ("seed", "inf", "no valid “Seed”"),
        ("slides", "~nobody here/slides", "nobody here"),
    ]:
        form[name].set(text)
        assert cause in complaint()
        form[name].set("")
    assert train.widget().minimumSizeHint().width() <= 325


def test_the_form_gives_the_job_what_the_command_would(train, tmp_path):
    paths = {name: tmp_path / name for name in ("labels", "features", "corrections", "out")}
    fill(train, **paths, seed=7, holdout="0,2")
    choose(train.form["scale"].widget.native, "isup")
    choose(train.form["recipe"].widget.native, "lubrano")
    given = paths | {"seed": 7, "holdout": 0.2, "scale": PRESETS["isup"], "recipe": "lubrano"}
    assert converted(api.train, train.form.read()).items() >= given.items()


def test_numbers_get_no_names_that_the_user_did_not_choose(train, qtbot, tmp_path):
    rows = "".join(f"s{n},p{n},{n % 4 + 1}\n" for n in range(12))
    (tmp_path / "isup.csv").write_text(f"slide,patient,grade\n{rows}")
    fill(train, labels=tmp_path / "isup.csv")
    assert "scale" not in train.form.read()
    qtbot.waitUntil(train.found.isVisible, timeout=PATIENCE_MS)
    assert train.found.text().endswith("1: 3, 2: 3, 3: 3, 4: 3")


def test_a_failure_is_reported_and_closing_stops_the_job(viewer, filled, qtbot, monkeypatch):
    stopped = threading.Event()

    def failing(*_, **__):
        yield Progress("Training")
        raise RuntimeError("out of memory")

    def endless(*_, **__):
        try:
            while not stopped.wait(0.01):
                yield Progress("Training")
        finally:
            stopped.set()

    monkeypatch.setattr(job, "train", failing)
    filled.start.click()
    wait(qtbot, filled)
    assert "out of memory" in filled.job.message.text()
    monkeypatch.setattr(job, "train", endless)
    filled.start.click()
    qtbot.waitUntil(lambda: filled.job.status.text() == "Training…", timeout=PATIENCE_MS)
    close_dock(viewer, filled)
    assert stopped.wait(PATIENCE_MS / 1000)


def test_grades_are_read_from_the_table_and_put_in_order(dock, qtbot, tmp_path):
    train = dock("Train")
    (tmp_path / "t.csv").write_text("slide,grade\na,poor\nb,well\nc,moderate\nd,Well\n")
    fill(train, labels=tmp_path / "t.csv", encoder="uni")
    qtbot.waitUntil(train.order.isVisible, timeout=PATIENCE_MS)
    assert "put them in order" in train.job.message.text()
    assert train.form["tile_mpp"].line.placeholderText().startswith("0.5")
    grades = train.order.list.model()
    assert [grades.index(row).data() for row in range(3)] == ["Well", "moderate", "poor"]
    grades.moveRow(QModelIndex(), 2, QModelIndex(), 0)  # what a drop does
    qtbot.waitUntil(train.found.isVisible, timeout=PATIENCE_MS)
    assert (
        train.found.text().endswith("poor: 1, Well: 2, moderate: 1")
        and not train.job.message.text()
    )


def test_a_late_count_of_the_table_does_not_stop_the_training(filled, qtbot, monkeypatch):
    release = threading.Event()

    def waiting(*_, **__):
        while not release.wait(0.01):
            yield Progress("Training")
        raise RuntimeError("released")

    monkeypatch.setattr(job, "train", waiting)
    filled.start.click()
    filled.order.changed.emit()  # as when the table's headings arrive
    qtbot.waitUntil(lambda: filled.job.status.text() == "Training…", timeout=PATIENCE_MS)
    qtbot.waitUntil(lambda: not filled._counting.busy, timeout=PATIENCE_MS)
    release.set()
    wait(qtbot, filled)
    assert "released" in filled.job.message.text()


def test_classes_can_be_said_to_have_no_order(train, qtbot, tmp_path):
    (tmp_path / "labels.csv").write_text("slide,grade\na,polyp\nb,hyperplasia\nc,normal\n")
    fill(train, labels=tmp_path / "labels.csv")
    qtbot.waitUntil(train.order.isVisible, timeout=PATIENCE_MS)
    train.order.unordered.click()
    qtbot.waitUntil(train.found.isVisible, timeout=PATIENCE_MS)
    scale = converted(api.train, train._settings)["scale"]
    assert (scale.ordered, set(scale.grades)) == (False, {"polyp", "hyperplasia", "normal"})
