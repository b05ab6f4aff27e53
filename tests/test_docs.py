import inspect
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from PIL import Image
from typer.main import get_command

import napari_confgrade as cg
from napari_confgrade.cli import app
from napari_confgrade.training.recipes import RECIPES
from tests.api.test_papers import write_cohort_with_folds
from tests.cli.conftest import quicken_reports
from tests.cli.running import read_rows
from tests.conftest import QUICK

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def test_the_tutorial_runs(synthetic_cohort, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_confgrade.training.recipes.DEFAULT_ENCODER", str(tiny_encoder))
    shutil.copytree(synthetic_cohort, tmp_path / "slides")
    shutil.move(tmp_path / "slides" / "labels.csv", tmp_path)
    (tmp_path / "new-slides").mkdir()
    for name in "s00.tif", "s03.tif":
        shutil.copy(synthetic_cohort / name, tmp_path / "new-slides")
    monkeypatch.setitem(RECIPES, "default", QUICK)
    monkeypatch.chdir(tmp_path)

    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    code, names = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {}
    with quicken_reports(), warnings.catch_warnings(action="ignore", category=cg.ConfgradeWarning):
        exec(code, names)

    assert names["model"].validation.metrics["n"] == 24
    assert names["table"].set_index("slide").grade.to_dict() == {
        "s00": "benign",
        "s03": "carcinoma",
    }
    with Image.open("least-certain.png") as plot:
        assert len(plot.getcolors(2**24)) > 1000
    assert names["result"].provenance.slide in Path("least-certain.html").read_text("utf-8")


def test_the_page_on_papers_runs(tmp_path, monkeypatch):
    labels = write_cohort_with_folds(tmp_path / "features")
    shutil.move(labels, tmp_path)
    monkeypatch.setitem(RECIPES, "default", QUICK.model_copy(update={"epochs": 2, "seeds": 1}))
    monkeypatch.chdir(tmp_path)

    page = (ROOT / "docs" / "paper.md").read_text("utf-8")
    (code,), names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    assert len(code.splitlines()) <= 20
    with quicken_reports(), warnings.catch_warnings(action="ignore", category=cg.ConfgradeWarning):
        exec(code, names)

    accuracy = names["comparison"].differences.set_index("metric").loc["Accuracy"]
    assert (accuracy.a, accuracy.b) == ("cross-entropy", "sosr")
    assert accuracy.value_b == pytest.approx(names["sosr"].validation.metrics["accuracy"])
    for figure in "flow", "roc", "confusion", "calibration", "workload", "compared-roc-3":
        pdf = Path(f"paper/{figure}.pdf").read_bytes()
        points = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1])
        assert points / 72 * 25.4 == pytest.approx(89)
        assert len(read_rows(Path(f"paper/{figure}.csv"))) > 1
    methods = Path("paper/methods.md").read_text("utf-8")
    for fact in "48 slides of 48 patients", "SOSR", "3 folds", "given in the label table", "torch ":
        assert fact in methods
    assert "case-" not in methods


def sections(path, heading):
    """A built page's HTML, by the id of the heading that it stands under."""
    _, *parts = re.split(rf'<{heading} id="([^"]+)"', path.read_text("utf-8"))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_the_docs_build_and_their_reference_has_every_option(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    python = sections(tmp_path / "reference" / "python.html", r"h\d")
    public = {name: getattr(cg, name) for name in cg.__all__}
    public["api.grading.grade_all"] = cg.Model.grade_all
    for name, found in public.items():
        section = python[f"napari_confgrade.{name}"]
        if inspect.isroutine(found):
            for option in inspect.signature(found).parameters:
                assert re.search(rf"<code>\*?{option}</code>", section), (name, option)

    commands = sections(tmp_path / "reference" / "commands.html", "h2")
    for name, command in get_command(app).commands.items():
        for option in command.params:
            shown = option.metavar if option.param_type_name == "argument" else option.opts[0]
            assert f"<code>{shown}" in commands[name], (name, shown)
