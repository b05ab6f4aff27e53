import inspect
import json
import pickle
import subprocess
import sys

import pandas as pd
import pytest
import typer

import napari_confgrade as cg
from napari_confgrade.cli import app
from tests.api.conftest import STORED, stored_model
from tests.cli.running import GRADES, confgrade, write_cohort
from tests.slides import files

pytestmark = pytest.mark.usefixtures("quick_reports")


@pytest.mark.slow
def test_a_dataframe_becomes_a_model_with_its_figures(tmp_path, warned, capsys):
    labels = pd.read_csv(write_cohort(tmp_path, 24) / "labels.csv").set_index("slide")
    labels["patient"] = [f"{number:03}" for number in range(24)]
    options = {"folds": 2, "seeds": 1, "epochs": 2, "holdout": 0.2, "scale": list(GRADES)}
    model = cg.train(labels, features=tmp_path, **options)
    assert isinstance(model, cg.Model) and "thin_cohort" in warned()
    assert capsys.readouterr() == ("", "")
    saved = model.save(tmp_path / "kept")
    assert saved.info.name == "kept" and saved.info.id == model.info.id
    assert saved.validation.metrics == json.loads((tmp_path / "kept/metrics.json").read_text())
    tested = [*saved.validation.predictions.patient, *saved.holdout.predictions.patient]
    assert sorted(tested) == list(labels.patient)
    with pytest.raises(cg.ConfgradeError, match="already exists"):
        model.save(tmp_path / "kept")


def test_evaluate_gives_what_the_command_writes(stored, cohort, tmp_path):
    on = "--features", cohort, "--model", stored_model(tmp_path), "--out", tmp_path / "out"
    assert confgrade("evaluate", cohort / "labels.csv", *on).status == 0
    steps = []
    labels = pd.read_csv(cohort / "labels.csv")
    found = cg.evaluate(stored, labels, features=str(cohort), on_progress=steps.append)
    assert found.metrics == json.loads((tmp_path / "out/metrics.json").read_text())
    pd.testing.assert_frame_equal(found.predictions, pd.read_csv(tmp_path / "out/predictions.csv"))
    assert "Grading" in {step.stage for step in steps} and "Kappa" in found._repr_html_()
    with pytest.raises(cg.ConfgradeError, match="choose another out="):
        cg.evaluate(stored, labels, features=cohort, out=cohort / "labels.csv" / "out")


def test_calibrate_takes_the_commands_shape_too(cohort, tmp_path, warned):
    model = stored_model(tmp_path)
    model = cg.calibrate(cohort / "labels.csv", model=model, features=cohort, keep=0.5)
    assert model.calibration.counts["accept"] <= 6 and model.validation is None
    assert model.grade(cohort / "case-101.h5").grade == "low-grade"


def test_pretrain_leaves_torchs_generator_alone(tmp_path, tiny_encoder):
    import torch

    slide = files.write_tiff(tmp_path / "a.tif", files.stain(224, 224))
    options = {"encoder": tiny_encoder, "tile_px": 32, "warm_up": 0, "epochs": 1, "batch": 8}
    before = torch.get_rng_state()
    out = cg.pretrain(slide, out=tmp_path / "encoder", **options)
    assert (out / "pretraining.json").is_file() and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ({"epoch": 3}, "unknown_setting", "no option epoch: try epochs="),
        ({"folds": "many"}, "bad_setting", "many is no valid folds="),
        ({"folds": 2.5}, "bad_setting", "no valid folds="),
        ({"mpp": True}, "bad_setting", "no valid mpp="),
        ({"mpp": 500}, "bad_setting", "mpp="),
        ({"scale": {"a", "b"}}, "bad_setting", "no valid scale="),
        ({"slides": 3}, "bad_setting", "no valid slides="),
        ({"on_progress": True}, "bad_setting", "no valid on_progress="),
        ({"labels": [1, 2]}, "bad_setting", "a path or a pandas DataFrame"),
        ({"labels": None}, "missing_setting", "labels= is needed"),
        ({"labels": pd.DataFrame({"a": [1]})}, "missing_setting", "add slides= or features="),
        ({"labels": pd.DataFrame({"a": [1]}), "slides": "."}, "no_column", "slide_column="),
        ({"features": ".", "encoder": "uni"}, "conflicting_settings", "drop encoder="),
    ],
)
def test_a_wrong_option_is_named_as_a_keyword(options, code, said):
    with pytest.raises(cg.ConfgradeError, match=said) as refused:
        cg.train(**{"labels": "labels.csv"} | options)
    copy = pickle.loads(pickle.dumps(refused.value))
    assert copy.code == code and "--" not in str(copy)


def test_a_dataframes_rows_are_named_by_position(stored, cohort):
    labels = pd.read_csv(cohort / "labels.csv")
    labels.loc[3, "grade"] = "bening"
    with pytest.raises(cg.ConfgradeError, match='"bening" in row 3 '):
        cg.evaluate(stored, labels, features=cohort)
    labels.loc[3, "grade"] = None
    with pytest.warns(cg.ConfgradeWarning, match="Left out row 3 ") as caught:
        assert cg.evaluate(stored, labels, features=cohort).metrics["n"] == 11
    assert (caught[0].filename, caught[0].message.code) == (__file__, "rows_left_out")


@pytest.mark.parametrize("name", ["train", "evaluate", "calibrate", "pretrain", "grade"])
def test_each_function_takes_and_describes_its_commands_options(name):
    function = cg.Model.grade_all if name == "grade" else getattr(cg, name)
    options = typer.main.get_command(app).commands[name].params
    assert {*inspect.signature(function).parameters} == {"on_progress", *(o.name for o in options)}
    described = " ".join(function.__doc__.split())
    assert all(f"{option.name}: {option.help}" in described for option in options)
    assert set(cg.__all__) <= set(dir(cg)) and all(hasattr(cg, each) for each in cg.__all__)


@pytest.mark.parametrize(
    "option", [{"folds": 1}, {"epochs": 0}, {"holdout": 1.5}, {"tile_px": 1}, {"tile_mpp": -1}]
)
def test_a_value_out_of_bounds_is_refused_by_its_keyword(option):
    with pytest.raises(cg.ConfgradeError) as refused:
        cg.train("labels.csv", **option)
    assert refused.value.setting == next(iter(option))


SCRIPT = """
import logging, os, sys, warnings
import napari_confgrade as cg
assert not {"numpy", "pydantic", "torch"} & set(sys.modules)
results = cg.open_results(sys.argv[1])
result = next(iter(results.values()))
results.to_frame(), result.tiles, result.plot(), result.export(sys.argv[2])
assert not {"torch", "qtpy", "napari", "matplotlib.pyplot"} & set(sys.modules)

# What other libraries do as they are imported is their own.
import matplotlib, PIL.Image, sklearn.metrics, timm, torch
def state():
    return (
        list(warnings.filters), dict(os.environ), dict(dict.items(matplotlib.rcParams)),
        torch.get_num_threads(), torch.is_grad_enabled(), PIL.Image.MAX_IMAGE_PIXELS,
        logging.root.level, list(logging.root.handlers), os.getcwd(), sys.stderr,
    )
before = state()
cg.load_model("demo").grade(sys.argv[3]).plot()
with warnings.catch_warnings(action="ignore"):
    cg.evaluate_predictions([0, 1, 0, 1], [[0.9, 0.1], [0.2, 0.8], [0.4, 0.6], [0.3, 0.7]])
assert before == state(), [(a, b) for a, b in zip(before, state()) if a != b]
"""


@pytest.mark.slow
def test_results_need_no_torch_and_no_call_changes_the_process_or_prints(tmp_path):
    slide = files.write_tiff(tmp_path / "a.tif", files.stain(224, 224))
    command = [sys.executable, "-c", SCRIPT, STORED / "results", tmp_path / "out", slide]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
