import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import napari_confgrade as cg
from napari_confgrade.grading import grader
from napari_confgrade.progress import Notice
from tests.cli.running import GRADES, GRID, vectors_of, write_features
from tests.lab.results import made_unfamiliar, make_result
from tests.slides import files


def test_results_are_a_mapping_and_the_rows_of_the_table(stored, tmp_path, warned):
    for grade, name in enumerate(["007", "1e3", "NA"]):
        write_features(tmp_path / f"{name}.h5", vectors_of(grade, grade))
    (tmp_path / "12.h5").write_text("damaged")
    results = stored.grade_all(tmp_path, out=tmp_path / "out")
    assert results == cg.open_results(str(tmp_path / "out")) and len(warned()) == 1
    assert {name: each.grade for name, each in results.items()} == {
        "007": "benign",
        "1e3": "low-grade",
        "NA": "high-grade",
    }
    assert isinstance(results["007"], cg.Result) and results.get("12") is None
    with pytest.raises(KeyError, match="is damaged"):
        results["12"]
    text = {"dtype": {"slide": str, "fingerprint": str}, "keep_default_na": False, "na_values": ""}
    written = pd.read_csv(tmp_path / "out/results.csv", **text)
    pd.testing.assert_frame_equal(results.to_frame(), written, check_dtype=False)
    assert set(results.to_frame().slide) == {*results, *results.failed} == {*results, "12"}
    out = results.export(slides="007", reports=False)
    assert {"summary.csv", "007.tiles.csv"} <= {path.name for path in out.iterdir()}
    assert not (out / "NA.tiles.csv").exists() and "4 slides" in results._repr_html_()


def test_a_slide_has_tiles_a_plot_and_files(tmp_path):
    slide = files.write_tiff(tmp_path / "a$^$.tif", files.stain(448, 448))
    model = cg.load_model("demo")
    result = model.grade(slide, mpp=3)
    tiles = result.tiles
    assert len(tiles) == 4 and tiles.attention.sum() == pytest.approx(1)
    assert {"x", "y", "size", "grade", "p_benign", "risk_benign", "novelty"} <= set(tiles)
    assert not tiles.isna().any(axis=None) and "The file's own 1 µm/px" in result.notes[0]
    figure = result.plot()
    assert {"Slide", "Attention"} <= {ax.get_title() for ax in figure.axes}
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert len(pd.read_csv(result.export(tmp_path / "tiles.csv"))) == 4
    with pytest.raises(cg.ConfgradeError, match="Cannot export"):
        result.export(tmp_path / "a.docx")
    with pytest.raises(cg.ConfgradeError, match="try mpp="):
        model.grade(slide, mp=1)
    bag = model.embed(slide)
    assert bag.xy.tolist() == tiles[["x", "y"]].to_numpy().tolist() and bag.tile_size == 224
    assert model.grade(bag).risks == result.risks


def test_a_notice_is_warned_and_stays_with_the_result(stored, cohort, monkeypatch):
    encode = grader.Grader._bag

    def shrinking(*arguments):
        yield Notice("It shrinks the slide.", code="slide_shrunk")
        return (yield from encode(*arguments))

    monkeypatch.setattr(grader.Grader, "_bag", shrinking)
    with pytest.warns(cg.ConfgradeWarning, match="shrinks") as caught:
        assert stored.grade(cohort / "case-100.h5").notes == ["It shrinks the slide."]
    assert (caught[0].filename, caught[0].message.code) == (__file__, "slide_shrunk")
    with pytest.warns(cg.ConfgradeWarning, match="shrinks"):
        folder = stored.grade_all([cohort / "case-100.h5"]).folder
    assert cg.open_results(folder)["case-100"].notes == ["It shrinks the slide."]


def test_an_unfamiliar_result_leads_with_that_and_names_stay_text():
    result = cg.Result.of(made_unfamiliar(make_result("<img src=x>")))
    shown = result._repr_html_()
    assert shown.index("cannot judge") < shown.index(result.grade) and "<img" not in shown
    assert "cannot judge" in result.plot().get_suptitle() and "cannot judge" in repr(result)
    assert "Tile grade" not in {ax.get_title() for ax in result.plot().axes}


def test_a_bag_from_arrays_is_graded_as_its_file_is(stored, tmp_path):
    vectors = vectors_of(2, 0)
    from_file = stored.grade(write_features(tmp_path / "a.h5", vectors))
    result = stored.grade(cg.Bag(vectors, xy=GRID * 448, tile_size=448))
    assert result.grade == GRADES[2] and result.risks == pytest.approx(from_file.risks, abs=0.01)
    assert result.tiles.x.tolist() == (GRID[:, 0] * 448).tolist()
    unplaced = stored.grade(cg.Bag(vectors))
    assert unplaced.tiles.x.isna().all() and len(unplaced.plot().axes) == 1
    with pytest.raises(cg.SlideError) as refused:
        stored.grade(cg.Bag(vectors[:, :5]))
    assert refused.value.status == "mismatch"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([np.ones(8)], "vectors="),
        ([[[1, np.nan]]], "NaN"),
        (["a.svs"], "array of numbers"),
        ([np.ones((2, 8)), np.ones((2, 2))], "go together"),
        ([np.ones((2, 8)), np.ones((3, 2)), 1], "xy="),
        ([np.ones((2, 8)), np.ones((2, 2)), 0], "tile_size="),
    ],
)
def test_a_bag_refuses_what_is_no_bag(arguments, said):
    with pytest.raises(cg.ConfgradeError, match=said):
        cg.Bag(*arguments)


def test_a_pickled_model_is_still_the_public_one(stored, cohort):
    copy = pickle.loads(pickle.dumps(stored))
    assert type(copy) is cg.Model and "benign" in copy._repr_html_()
    assert pickle.loads(pickle.dumps(copy.grade(cohort / "case-100.h5"))).grade == "benign"


def test_a_notebook_gets_a_progress_bar_that_goes_away(stored, cohort, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    stored.grade_all(cohort / "case-100.h5")
    shown = capsys.readouterr().err
    assert "Grading 0/1" in shown and not shown.split("\r")[-2].strip() and "\n" not in shown


def test_common_slips_get_advice_that_leads_somewhere(tmp_path):
    model = cg.load_model(Path(__file__).parents[1] / "stored" / "1" / "model")
    assert {"grade", "grades"} <= set(dir(model)) and not {"steps", "output_of"} & set(dir(model))
    for call, advice in [
        (lambda: model.grade(tmp_path), "use grade_all"),
        (lambda: model.grade([tmp_path]), "use grade_all"),
        (lambda: model.grade("a.h5", out="o"), "try path=, mpp="),
        (lambda: model.grade_all(pd.DataFrame({"slide": ["a"]})), "A DataFrame is no valid paths="),
        (lambda: model.grade("a.h5", 0.5), "Only path can be given by position"),
        (lambda: cg.train("labels.csv", "slides"), "Only labels can be given by position"),
    ]:
        with pytest.raises(cg.ConfgradeError, match=advice):
            call()
