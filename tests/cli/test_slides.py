import json
import shutil
import subprocess
import sys

import pytest

from napari_confgrade import load_model
from napari_confgrade.grading import batch
from napari_confgrade.models.description import MODEL_FORMAT
from napari_confgrade.models.folder import BUILT_IN
from tests.cli.running import GRADES, confgrade, read_rows
from tests.slides import files
from tests.slides.test_real_slides import OUTCOMES

TILE = files.stain(224, 224)


@pytest.fixture
def slide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return files.write_tiff(tmp_path / "good.tif", TILE)


def test_help_loads_nothing_heavy():
    script = (
        "import atexit, sys; from napari_confgrade.cli import main; "
        "atexit.register(lambda: print({'numpy', 'pandas', 'torch'} & set(sys.modules))); "
        "main(['--help'])"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert b"Usage: confgrade" in out and out.strip().endswith(b"set()")


def test_info_describes_a_slide_and_a_model(slide):
    about = json.loads(confgrade("info", slide, "--json").out)
    assert (about["width"], about["mpp"], about["tiles"], about["status"]) == (224, 1, 1, "ok")
    assert ", ".join(GRADES) in confgrade("info", "demo").out
    assert json.loads(confgrade("info", "demo", "--json").out)["format"] == MODEL_FORMAT


def test_the_table_agrees_with_the_python_call(slide, tmp_path):
    ran = confgrade("grade", slide.name, "--model", "demo", "--out", "out")
    (row,) = read_rows(tmp_path / "out" / "results.csv")
    result = load_model("demo").grade(slide)
    assert (ran.status, row["slide"], row["path"], row["status"]) == (0, "good", str(slide), "ok")
    words = [row[name] for name in ("grade", "runner_up", "flag", "range_low", "range_high")]
    assert words == [result.grade, result.runner_up, result.flag, *result.range]
    assert float(row["confidence"]) == result.confidence
    assert {grade: float(row[f"p_{grade}"]) for grade in GRADES} == result.probabilities
    assert {grade: float(row[f"risk_{grade}"]) for grade in GRADES} == result.risks
    assert result.grade in ran.out and "Grading" not in ran.out


def test_each_bad_slide_gets_a_row_and_one_sentence(slide, tmp_path):
    (tmp_path / "text.svs").write_text("no slide")
    files.write_tiff(tmp_path / "blank.tif", files.glass(448, 448))
    files.write_tiff(tmp_path / "unscaled.tif", TILE, mpp=None)
    (tmp_path / "scan.vsi").write_text("another kind of file")
    ran = confgrade("grade", ".", "gone.svs", "--model", "demo", "--out", "out")
    rows = {row["slide"]: row for row in read_rows(tmp_path / "out" / "results.csv")}
    assert (ran.status, rows.pop("good")["status"]) == (1, "ok")
    assert {name: row["status"] for name, row in rows.items()} == {
        "blank": "no_tissue",
        "gone": "missing",
        "text": "unreadable",
        "unscaled": "no_mpp",
    }
    for name, row in rows.items():
        assert row["message"] in ran.err.splitlines() and name in row["message"]
        assert not row["grade"] and not row["flag"]
    assert "scan.vsi" in ran.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("info gone.svs", "There is no slide at gone.svs"),
        ("info damaged", "is damaged"),
        ("info .", "is a folder, not one slide"),
        ("grade gone.svs --model demo --out out", "There is no slide or folder at gone.svs"),
        ("grade damaged/encoder --model demo --out out", "There are no slides in"),
        ("grade good.tif --model gone --out out", "There is no model gone"),
        ("grade good.tif --model damaged --out out", "is damaged"),
        ("grade good.tif --model demo --out good.tif/out", "Cannot write"),
        ("grade good.tif --model demo --out out --mpp 500", "500 µm/px cannot be right"),
        ("grade good.tif --model demo --out out --override-mpp", "add --mpp"),
        ("grade good.tif --model demo --out out --sensitivity 2", "no valid --sensitivity"),
        ("grade good.tif --model demo --out out --device tpu", "There is no device tpu"),
        ("view --out out", "--out needs the slides"),
        (f"info {'a' * 300}", "name too long"),
        ("grade a.h5 good.tif --model demo --out out", "cannot read another tool's features"),
    ],
)
def test_a_wrong_request_gets_one_sentence_and_writes_nothing(slide, tmp_path, command, message):
    shutil.copytree(BUILT_IN / "demo", "damaged")
    (tmp_path / "damaged" / "model.safetensors").write_bytes(b"")
    files.write_dicom(tmp_path, TILE, factors=[1])
    ran = confgrade(*command.split())
    assert message in ran.refusal and ran.err == f"{ran.refusal}\n"
    assert not (tmp_path / "out").exists()


def test_ctrl_c_says_how_to_go_on(slide, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(batch, "with_unique_names", interrupt)
    ran = confgrade("grade", slide, "--model", "demo", "--out", "out")
    assert ran.status == 130 and "run the same command again" in ran.err


def test_each_scanner_file_is_graded_or_refused_as_info_foretells(real_data, tmp_path):
    ran = confgrade("grade", real_data / "slides", "--model", "demo", "--out", tmp_path)
    rows = {row["path"]: row for row in read_rows(tmp_path / "results.csv")}
    assert (ran.status, len(rows)) == (1, len(OUTCOMES))
    for name, outcome in OUTCOMES.items():
        path = (real_data / "slides" / name).absolute()
        row, info = rows[str(path)], confgrade("info", path, "--json")
        about = json.loads(info.out) if info.out else {"status": "unreadable"}
        assert row["status"] == about["status"] == outcome, name
        assert row["tiles"] == str(about.get("tiles", "")) and row["flag"] in ("", "review"), name
