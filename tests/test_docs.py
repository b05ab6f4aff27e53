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
from tests.cli.conftest import quicken_reports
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
                assert f"<code>{option}</code>" in section, (name, option)

    commands = sections(tmp_path / "reference" / "commands.html", "h2")
    for name, command in get_command(app).commands.items():
        for option in command.params:
            shown = option.metavar if option.param_type_name == "argument" else option.opts[0]
            assert f"<code>{shown}" in commands[name], (name, shown)
