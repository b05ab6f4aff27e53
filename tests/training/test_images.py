import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from napari_confgrade import ConfgradeError, load_model
from napari_confgrade.cli import main
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.encoders.hub import checksum
from napari_confgrade.progress import Notice, finish
from napari_confgrade.results.store import ResultStore
from napari_confgrade.training.job import train
from napari_confgrade.training.learner import Learner
from tests.training.pictures import (
    POLYP,
    cancel,
    image_plan,
    picture,
    random_encoder,
    write_pictures,
)


@pytest.fixture(scope="module", autouse=True)
def no_reports():
    """Drawing a report takes longer than all the rest. One test below asks for them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("napari_confgrade.evaluation.job.render_report", lambda *_, **__: "")
        patch.setattr("napari_confgrade.evaluation.job.evaluate_cohort", lambda *_, **__: {})
        yield patch


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"), patients=13)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("encoder") / "small", "test_resnet")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, pictures, encoder, no_reports):
    out = tmp_path_factory.mktemp("tuned") / "model"
    plan = image_plan(encoder, epochs=15, learning_rate=0.01)
    return finish(train(CohortFiles(pictures), out, plan)).model


def confgrade(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_a_fine_tuned_model_carries_its_own_backbone_and_grades_any_size(tuned, encoder, tmp_path):
    assert checksum(tuned.path / "encoder") == tuned.info.encoder.sha256 != checksum(encoder)
    Image.fromarray(picture(2, seed=99)).resize((1500, 300)).save(tmp_path / "new.jpg")
    result = load_model(tuned.path).grade(tmp_path / "new.jpg")
    assert result.grade == "II"
    assert {"aleatoric", "mc_dropout", "predictive_variance"} <= result.measures.keys()
    assert (result.provenance.pixel_size, result.maps.tiles, result.regions) == (None, None, [])


def test_validation_saw_what_grading_gives_and_no_held_out_patient(tuned):
    validation = rows(tuned.predictions_path)
    held_out = rows(tuned.private / "holdout" / "predictions.csv")
    assert {row["patient"] for row in validation}.isdisjoint(row["patient"] for row in held_out)
    outputs = load_model(tuned.path).grade(validation[0]["path"]).outputs
    assert outputs.risks[0] == pytest.approx(tuned.validation().outputs.risks[0], abs=1e-4)
    assert outputs.aleatoric[0] == pytest.approx(float(validation[0]["aleatoric"]), rel=1e-3)


def test_a_cancelled_run_goes_on_to_the_same_model(pictures, encoder, tmp_path):
    files, plan = CohortFiles(pictures), image_plan(encoder, epochs=3, holdout=0)
    straight = finish(train(files, tmp_path / "straight", plan)).model
    cancel(train(files, tmp_path / "resumed", plan), "Training", 7)
    steps = []
    resumed = finish(train(files, tmp_path / "resumed", plan), steps.append).model
    assert next(step.done for step in steps if step.stage == "Training") == 8
    assert resumed.info.id == straight.info.id
    assert not (tmp_path / "resumed.private/partial").exists()


def test_a_frozen_plain_model_from_a_table_names_an_unreadable_image(pictures, encoder, tmp_path):
    folder = shutil.copytree(pictures, tmp_path / "pictures")
    files = sorted(folder.glob("*/*/*.png"))
    lines = [f"{file.name},{file.parent.name},{file.parent.parent.name}" for file in files]
    (folder / "labels.csv").write_text("\n".join(["image,patient,class", *lines]))
    files[0].write_bytes(files[0].read_bytes()[:200])
    plan = image_plan(encoder, head="plain", frozen=True, views=2, holdout=0, learning_rate=0.02)
    steps = []
    done = finish(train(CohortFiles(folder / "labels.csv"), tmp_path / "m", plan), steps.append)
    assert done.failed == 1
    assert any(isinstance(step, Notice) and files[0].stem in step.stage for step in steps)
    assert done.model.info.encoder.sha256 == checksum(encoder)
    validation = done.model.validation()
    assert (validation.outputs.grades == validation.truth).mean() > 0.8
    assert "aleatoric" not in load_model(tmp_path / "m").grade(files[1]).measures


@pytest.mark.parametrize("architecture", ["densenet121", "resnet101"])
def test_the_papers_backbones_fine_tune_from_random_weights(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "save", lambda _: None)  # most of a gigabyte
    encoder = random_encoder(tmp_path / architecture, architecture)
    files = CohortFiles(write_pictures(tmp_path / "pictures"))
    for number, file in enumerate(sorted(files.labels.glob("*/*/*.png"))):
        if (number // 10 + number) % 5:  # one picture a patient is enough
            file.unlink()
    model = finish(train(files, tmp_path / "m", image_plan(encoder, epochs=1, holdout=0))).model
    assert model.info.encoder.width == {"densenet121": 1024, "resnet101": 2048}[architecture]
    assert model.info.encoder.sha256 != checksum(encoder)


def test_folders_that_name_no_grade_or_no_patient_are_pointed_out(tmp_path):
    Image.fromarray(picture(0)).save(tmp_path / "a.png")
    with pytest.raises(ConfgradeError, match="a folder for each grade"):
        Labelled.read(CohortFiles(tmp_path), POLYP)
    (tmp_path / "odd").mkdir()
    (tmp_path / "a.png").rename(tmp_path / "odd" / "a.png")
    with pytest.raises(ConfgradeError, match=r'"odd" .* not on the scale I, IIo'):
        Labelled.read(CohortFiles(tmp_path), POLYP)
    (tmp_path / "odd").rename(tmp_path / "Type IIIa")
    labelled = Labelled.read(CohortFiles(tmp_path), POLYP)
    assert labelled.truth.tolist() == [3]
    assert "count as a patient each" in labelled.notes[0].stage


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--frozen", "--recipe carneiro"),
        ("--recipe carneiro --loss sosr", "cross-entropy"),
        ("--recipe carneiro --features .", "drop --features"),
    ],
)
def test_settings_that_do_not_fit_the_recipe_are_refused(options, advice, tmp_path, capsys):
    assert confgrade("train", tmp_path, "--out", tmp_path / "m", *options.split()) == 2
    assert advice in capsys.readouterr().err


def test_the_commands_take_a_whole_image_model(tuned, tmp_path, capsys, no_reports):
    no_reports.undo()
    others = write_pictures(tmp_path / "others", patients=4, first=20)
    assert confgrade("info", tuned.path) == 0
    assert "whole, resized to 32 px" in capsys.readouterr().out

    assert confgrade("grade", others, "--model", tuned.path, "--out", tmp_path / "graded") == 0
    row = rows(tmp_path / "graded" / "results.csv")[0]
    stored, _ = ResultStore(tmp_path / "graded").get(row["slide"])
    assert stored.measures["aleatoric"] == pytest.approx(float(row["aleatoric"]), rel=1e-3)

    assert confgrade("evaluate", others, "--model", tuned.path, "--out", tmp_path / "report") == 0
    assert json.loads((tmp_path / "report" / "metrics.json").read_text())["accuracy"] > 0.8
    assert "Aleatoric" in (tmp_path / "report" / "report.html").read_text()

    options = "--model", tuned.path, "--out", tmp_path / "ours", "--keep", 0.5
    assert confgrade("calibrate", others, *options) == 0
    ours = load_model(tmp_path / "ours")
    assert ours.info.policy != tuned.info.policy
    assert np.allclose(ours.grade(row["path"]).outputs.risks, stored.outputs.risks)
