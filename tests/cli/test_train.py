import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from napari_confgrade import SlideError, load_model
from napari_confgrade.models.folder import open_model
from napari_confgrade.results.store import ResultStore
from napari_confgrade.training.mil import ensemble
from tests.cli.running import (
    GRADES,
    GRID,
    QUICK,
    confgrade,
    read_rows,
    vectors_of,
    write_cohort,
    write_features,
)
from tests.slides import files

BRIEF = "--seeds", 1, "--epochs", 12
UNLEARNED = "--seeds", 1, "--epochs", 1  # for tests that look at no grade


def train(folder, *options, out=None):
    out = out or folder / "model"
    return confgrade(
        "train", folder / "labels.csv", "--features", folder, "--out", out, *QUICK, *options
    )


def metrics(folder):
    return json.loads((folder / "metrics.json").read_bytes())


def test_a_model_names_no_slide_patient_or_path(trained, cohort, model, synthetic_cohort):
    for folder, secrets in [
        (trained, ["case-1", "person-", cohort.name, cohort.parent.name]),
        (model, ["s01.tif", '"s01"', '"P01"', ">P01<", synthetic_cohort.name, "builtin"]),
    ]:
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            assert not [s for s in secrets if s.encode() in path.read_bytes()], path
    beside = read_rows(open_model(trained).predictions_path)
    assert (beside[5]["slide"], beside[5]["patient"]) == ("case-5", "person-5")
    assert {path.name for path in trained.parent.iterdir()} == {
        "model",
        "model.private",
    }


def test_a_models_report_warns_of_leakage_and_quotes_no_id(tmp_path):
    labels = write_cohort(tmp_path, 12) / "labels.csv"
    labels.write_text(labels.read_text().replace("person-4", "PERSON-0").replace("person-5", ""))
    assert "PERSON-0" in train(tmp_path, *UNLEARNED).err
    for name in "report.html", "metrics.json":
        text = (tmp_path / "model" / name).read_text("utf-8")
        assert "leak across splits" in text and "person-" not in text.lower()


@pytest.mark.parametrize("tool", ["clam", "trident", "stamp"])
def test_each_tools_features_train_grade_and_land_on_the_slide(tmp_path, tool):
    assert train(write_cohort(tmp_path / "cohort", 24, tool=tool), *BRIEF).status == 0
    model = tmp_path / "cohort" / "model"
    write_features(tmp_path / "features" / "new.h5", vectors_of(2, 99), tool)
    slide = files.write_tiff(tmp_path / "new.tif", files.glass(64, 64), mpp=0.5)
    (tmp_path / "features" / "thumbnails").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "features" / "thumbnails" / "old.jpg")
    for out, *given in [("a", slide, "--features"), ("b",)]:
        options = "--model", model, "--out", tmp_path / out
        assert confgrade("grade", *given, tmp_path / "features", *options).status == 0
        assert [r["grade"] for r in read_rows(tmp_path / out / "results.csv")] == ["high-grade"]
    tiles = ResultStore(tmp_path / "a").get("new")[0].maps.tiles
    np.testing.assert_allclose([*tiles.xy.ravel(), tiles.size], [*GRID.ravel() * 448, 448])

    (row,) = read_rows(tmp_path / "a" / "results.csv")
    assert row["mc_dropout"] and not row["ensemble"]  # one seed a fold has no spread
    torch.save(torch.tensor(vectors_of(3, 0)), tmp_path / "bare.pt")
    if tool == "clam":
        assert load_model(model).grade(tmp_path / "bare.pt").grade == "carcinoma"


def test_corrections_change_grades_add_slides_and_keep_patients(tmp_path):
    labels = write_cohort(tmp_path, 13) / "labels.csv"
    labels.write_text("\n".join(labels.read_text().splitlines()[:-1]))
    reviewed = "slide,grade,blind\ncase-0,carcinoma,no\ncase-1,,no\ncase-12,benign,no"
    (tmp_path / "reviewed.csv").write_text(reviewed)
    ran = train(tmp_path, "--corrections", tmp_path / "reviewed.csv", *UNLEARNED)
    assert "Corrections: reviewed.csv changed 1 grade and added 1 slide" in ran.err
    assert "Corrections: Not all of reviewed.csv was read blind" in ran.err
    rows = read_rows(tmp_path / "model.private/predictions.csv")
    assert [(row["patient"], row["truth"]) for row in (*rows[:2], rows[-1])] == [
        ("person-0", "carcinoma"),
        ("person-1", "low-grade"),
        ("case-12", "benign"),
    ]


def test_features_of_another_kind_are_refused(trained, tmp_path):
    model, vectors = load_model(trained), vectors_of(0, 0)
    for other in [(vectors[:, :4],), (vectors, "stamp"), (vectors, "trident", "virchow2")]:
        with pytest.raises(SlideError, match=r"and the model takes TRIDENT features \(uni, 8 wide"):
            model.grade(write_features(tmp_path / "a.h5", *other))
    slide = files.write_tiff(tmp_path / "a.tif", files.glass(64, 64))
    assert "not slides" in confgrade("grade", slide, "--model", trained, "--out", tmp_path).refusal


def test_one_small_carcinoma_among_thousands_of_benign_tiles_is_not_accepted(trained, tmp_path):
    model, vectors = load_model(trained), vectors_of(0, 0, 3000)
    assert model.grade(write_features(tmp_path / "a.h5", vectors)).grade == "benign"
    vectors[1234] = vectors_of(3, 0, 1)
    result = model.grade(write_features(tmp_path / "b.h5", vectors))
    assert (result.grade, result.flag) != ("benign", "accept")
    assert result.runner_up == "carcinoma" and result.tiles.attention.argmax() == 1234


@pytest.mark.parametrize(
    ("grades", "options"), [("ab", ["--loss", "cross-entropy"]), ("012345", [])]
)
def test_two_grades_and_six_on_slides_of_one_tile(tmp_path, grades, options):
    (tmp_path / "scale.json").write_text(json.dumps({"grades": list(grades)}))
    write_cohort(tmp_path, 12 * len(grades), grades=grades, tiles=1)
    assert train(tmp_path, "--scale", tmp_path / "scale.json", *BRIEF, *options).status == 0
    assert metrics(tmp_path / "model")["auc"] > 0.95
    result = load_model(tmp_path / "model").grade(tmp_path / "case-1.h5")
    assert (result.grade, list(result.probabilities)) == (grades[1], list(grades))


def test_random_grades_by_patient_score_at_chance(tmp_path):
    """Each patient's slides are nearly copies, so a leak would give a perfect score."""
    rng, lines = np.random.default_rng(0), ["slide,patient,grade"]
    for patient in range(40):
        own = rng.normal(size=(1, 32))
        for slide in range(2):
            write_features(tmp_path / f"{patient}-{slide}.h5", own + rng.normal(0, 0.01, (2, 32)))
            lines.append(f"{patient}-{slide},{patient},{GRADES[patient % 4]}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    assert train(tmp_path, *BRIEF).status == 0
    assert abs(metrics(tmp_path / "model")["auc"] - 0.5) < 0.17


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    assert train(write_cohort(tmp_path, 12), "--epochs", 2, out=tmp_path / "straight").status == 0
    fitted, fit = [], ensemble.LesionFitter.fit

    def interrupted_once(*arguments):
        fitted.append(None)
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(ensemble.LesionFitter, "fit", interrupted_once)
    assert train(tmp_path, "--epochs", 2).status == 130
    assert not (tmp_path / "model").exists()
    assert train(tmp_path, "--epochs", 2).status == 0
    assert len(fitted) == 5
    assert open_model(tmp_path / "model").info.id == open_model(tmp_path / "straight").info.id


def test_a_bad_file_is_left_out_and_the_hold_out_is_of_other_patients(tmp_path):
    (write_cohort(tmp_path, 24) / "case-7.h5").write_text("damaged")
    ran = train(tmp_path, "--holdout", 0.25, *UNLEARNED)
    assert ran.status == 1 and "case-7.h5 is damaged" in ran.err and "Hold-out kappa" in ran.out
    inside, held = (
        {row["patient"] for row in read_rows(tmp_path / name)}
        for name in ("model.private/predictions.csv", "model.private/holdout/predictions.csv")
    )
    assert len(inside) + len(held) == len(inside | held) == 23 and 4 <= len(held) <= 8


@pytest.mark.parametrize(
    ("count", "grades", "options", "message"),
    [
        (8, GRADES, [], "8 patients, and training needs at least 10"),
        (12, GRADES[:1], [], "has the grade benign: add slides of another"),
        (12, GRADES, ["--recipe", "none"], "There is no recipe none"),
        (12, GRADES, ["--folds", 1], "1 is no valid --folds"),
        (12, GRADES, ["--encoder", "uni"], "Features are already encoded"),
    ],
)
def test_a_hopeless_request_is_refused_before_the_work(tmp_path, count, grades, options, message):
    ran = train(write_cohort(tmp_path, count, grades=grades), *options)
    assert message in ran.refusal and "Encoding" not in ran.err


def test_neither_a_model_is_replaced_nor_a_copy_trained_on_twice(trained, cohort, tmp_path):
    assert "already exists" in train(cohort, out=trained).refusal
    shutil.copy(write_cohort(tmp_path, 12) / "case-0.h5", tmp_path / "case-4.h5")
    ran = train(tmp_path, "--holdout", 0.1)
    assert "case-0 and case-4 are the same file" in ran.refusal and "Encoding" not in ran.err


def test_numbers_keep_their_own_names_unless_the_user_gives_others(tmp_path):
    write_cohort(tmp_path, 12, grades="1234")
    for out, options, names in ("a", [], "1234"), ("b", ["--scale", "w,x,y,z"], "wxyz"):
        assert train(tmp_path, *UNLEARNED, *options, out=tmp_path / out).status == 0
        assert open_model(tmp_path / out).info.scale.grades == tuple(names)


def test_slides_with_no_pixel_size_are_refused_before_the_encoder_is_looked_for(tmp_path):
    labels = write_cohort(tmp_path, 12) / "labels.csv"
    for number in range(12):
        Image.new("RGB", (300, 300 + number)).save(tmp_path / f"case-{number}.png")
    ran = confgrade("train", labels, "--out", tmp_path / "model", "--encoder", tmp_path / "absent")
    assert "pixel size for 12 of 12 slides" in ran.refusal and ran.err.count("--mpp") == 1
