"""Given splits, leakage, comparisons and a paper's files, on synthetic features."""

import json
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import napari_confgrade as cg
from napari_confgrade.api.reporting import reporting
from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.confidence.scale import load_scale
from napari_confgrade.progress import Notice
from tests.cli.conftest import quicken_reports
from tests.cli.running import GRADES, confgrade, read_rows, vectors_of, write_cohort, write_features

pytestmark = pytest.mark.usefixtures("quick_reports", "warned")
FAST = {"seeds": 1, "epochs": 8}


def write_cohort_with_folds(folder, count=48):
    folder.mkdir()
    labels = write_cohort(folder, count) / "labels.csv"
    table = pd.read_csv(labels)
    table.assign(fold=[f"k{row // 4 % 3}" for row in table.index]).to_csv(labels, index=False)
    return labels


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """A table with folds, a test set and three useless rows; its features; and a model of it."""
    labels = write_cohort_with_folds(tmp_path_factory.mktemp("given") / "features", 63)
    table = pd.read_csv(labels)
    table["split"] = ["test" if 48 <= row < 60 else "Train" for row in table.index]
    table.loc[60, "grade"] = None
    (labels.parent / "case-61.h5").unlink()
    (labels.parent / "case-62.h5").write_bytes(b"damaged")
    options = {"features": labels.parent, "fold_column": "fold", "split_column": "split"}
    with quicken_reports(), warnings.catch_warnings(action="ignore"):
        return table, labels.parent, cg.train(table, **options, **FAST)


def test_given_folds_and_the_test_set_are_kept_to(given):
    table, _, model = given
    predictions = model.validation.predictions
    assert predictions.fold.tolist() == table.fold[:48].tolist()
    assert len(set(zip(model.folder.validation().folds, predictions.fold, strict=True))) == 3
    tested = model.holdout.predictions
    assert (tested.slide.tolist(), set(tested.fold)) == (table.slide[48:60].tolist(), {"test"})


@pytest.mark.parametrize(
    ("cell", "options", "said"),
    [
        (
            (4, "patient", "Person-0"),
            {"fold_column": "fold"},
            'both sides.*"person-0" in rows 0, 4',
        ),
        ((50, "patient", "person-0"), {"split_column": "split"}, "both sides.*rows 0, 50"),
        ((3, "fold", None), {"fold_column": "fold"}, "no fold.*row 3"),
        ((3, "split", "tset"), {"split_column": "split"}, 'neither train nor test.*"tset"'),
        (None, {"fold_column": "split"}, "split_column="),
        (None, {"fold_column": "patient"}, "61 folds"),
        (None, {"fold_column": "fold", "folds": 3}, "drop folds="),
    ],
)
def test_a_bad_split_is_refused(given, cell, options, said):
    table = given[0].copy()
    if cell:
        table.loc[cell[0], cell[1]] = cell[2]
    with pytest.raises(cg.ConfgradeError, match=said):
        cg.train(table, features=given[1], **options)


def read_with_clams_split(given, path, **sides):
    """The cohort under a split file as CLAM writes it. `path` chooses between its two forms."""
    table = pd.concat({side: pd.Series(names) for side, names in sides.items()}, axis=1)
    if path.stem.endswith("bool"):
        slides = [name for names in sides.values() for name in names]
        table = pd.DataFrame({side: np.isin(slides, sides[side]) for side in sides}, slides)
    table.to_csv(path, index=path.stem != "no_index")
    files = CohortFiles(given[1] / "labels.csv", None, given[1], Columns(splits=path))
    return Labelled.read(files, load_scale("dysplasia"))


@pytest.mark.parametrize("name", ["splits_0.csv", "splits_0_bool.csv", "no_index.csv"])
def test_clams_split_files_give_the_test_set(given, tmp_path, name):
    slides = given[0].slide.tolist()
    sides = {"train": slides[:40], "val": slides[40:45], "test": [*slides[50:60], "gone"]}
    labelled = read_with_clams_split(given, tmp_path / name, **sides)
    folds = {item.case.slide: item.case.fold for item in labelled.items}
    assert folds == dict.fromkeys(slides[:45], "") | dict.fromkeys(slides[50:60], "test")
    assert ("rows with no place in the split", 7, True) in labelled.flow
    assert any('1 slide with no label or no file: "gone"' in str(n) for n in labelled.notes)


@pytest.mark.parametrize(
    ("sides", "said"),
    [
        ({"train": ["case-1", "case-2"], "test": ["case-2.svs"]}, "two sides"),
        ({"train": [30, 28], "test": [4, 3]}, "names no slide"),  # splits_0_descriptor.csv
        ({"train": ["case-1"], "val": ["case-2"]}, "no columns train and test"),
        ({"train": ["case-1"], "test": ["gone"]}, "test in no row"),
    ],
)
def test_a_bad_split_file_is_refused(given, tmp_path, sides, said):
    with pytest.raises(cg.ConfgradeError, match=said):
        read_with_clams_split(given, tmp_path / "splits_0.csv", **sides)


def test_training_keeps_to_clams_split(given, tmp_path):
    table, splits = given[0][:24], tmp_path / "splits_0.csv"
    pd.DataFrame({"train": table.slide[:20], "test": table.slide[20:]}).to_csv(splits)
    model = cg.train(table, features=given[1], splits=splits, folds=2, seeds=1, epochs=1)
    assert model.holdout.predictions.slide.tolist() == table.slide[20:].tolist()


def test_a_split_file_finds_numbered_slides_and_keeps_patients_together(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("slide,patient,grade\n1,a,LG\n2,a,HG\n3,b,HG")
    (splits := tmp_path / "splits_0.csv").write_text(",train,val,test\n0,1,,3.0\n1,2,,")
    read = partial(read_labels, labels, load_scale("dysplasia"), Columns(splits=splits))
    assert [case.fold for case in read().cases] == ["", "", "test"]
    splits.write_text(",train,val,test\n0,1,,2.0\n1,3,,")
    with pytest.raises(cg.ConfgradeError, match=r'both sides.*"a"'):
        read()


def test_a_paper_accounts_for_every_row_of_the_table(given, tmp_path):
    assert confgrade("paper", given[2].folder.path, "--out", tmp_path).status == 0
    assert [(row["what"], row["number"]) for row in read_rows(tmp_path / "flow.csv")] == [
        ("rows in the table", "63"),
        ("rows with no file", "1"),
        ("rows with no grade", "1"),
        ("labelled slides", "61"),
        ("slides used to develop the model", "49"),
        ("slides analysed", "12"),
    ]
    methods = (tmp_path / "methods.md").read_text("utf-8")
    for fact in (
        "Left out: slides that could not be read (n = 1)",
        "48 slides of 48",
        "A test set, given",
    ):
        assert fact in methods
    assert "those of the final model on that test set" in methods


def test_evaluating_leaves_out_training_patients_by_their_ids_too(given, tmp_path, warned):
    table, _, model = given
    new = pd.read_csv(write_cohort(tmp_path, 12, first=100) / "labels.csv")
    new.loc[:2, "patient"] = table.patient[:3].str.upper()
    write_features(tmp_path / "case-103.h5", vectors_of(3, 3))  # a training slide, renamed
    found = cg.evaluate(model, new, features=tmp_path)
    assert found.predictions.slide.tolist() == new.slide[4:].tolist()
    assert found.notes[0].startswith("Left out 4 slides of 4 patients that the model was trained")
    assert warned() == ["training_patients_left_out"]
    assert found.metrics["study"]["flow"][-1][1:] == [4, True]
    assert cg.calibrate(model, new, features=tmp_path).folder.validation().patient_count == 8


def test_out_of_fold_predictions_are_compared_with_a_models_own(given):
    """The Thresholds dock shows a model's validation, even if it has a test set."""
    model = given[2]
    assert repr(cg.compare(model.validation, model.folder.path)).startswith("48 slides")
    assert repr(cg.compare(model, model.folder.private / "holdout/report.html")).startswith("12 ")


def predictions(seed, count=40):
    truth = np.arange(count) % 4
    p = np.random.default_rng(seed).dirichlet(np.ones(4), count) + 0.3 * np.eye(4)[truth]
    table = pd.DataFrame(p / 1.3, columns=[f"p_{grade}" for grade in GRADES])
    slides = [f"s{row}" for row in range(count)]
    return table.assign(slide=slides, truth=np.array(GRADES)[truth], patient=np.arange(count) // 2)


def test_a_comparison_pairs_slides_by_name_and_keeps_patients_together(tmp_path):
    a, b = predictions(0), predictions(1)
    expected = cg.compare(a, b).differences.drop(columns=["a", "b"])
    a.drop(columns="patient").to_csv(tmp_path / "a.csv", index=False)
    b.assign(slide=b.slide + ".svs")[::-1].to_csv(tmp_path / "b.csv", index=False)
    out, names = tmp_path / "out", "<i>a,=b|c"
    ran = confgrade(
        "compare", tmp_path / "a.csv", tmp_path / "b.csv", "--out", out, "--names", names
    )
    assert "40 slides of 20 patients" in ran.out
    written = pd.read_csv(out / "comparison.csv").set_index("metric").difference
    assert written["Accuracy"] == pytest.approx(expected.set_index("metric").difference["Accuracy"])
    for name in "comparison.html", "comparison.md":
        assert "<i>" not in (out / name).read_text("utf-8")
    assert {row["curve"] for row in read_rows(out / "compared-workload.csv")} == {"<i>a", "'=b|c"}


def test_a_paper_takes_a_tables_options_and_leaves_no_earlier_figure(tmp_path):
    logits = predictions(0).rename(columns={"truth": "panel"})
    logits.iloc[:, :4] = np.log(logits.iloc[:, :4])
    (tmp_path / "notes.csv").write_text("mine")
    for table, figures in (logits[:8], "svg"), (logits, "pdf"):
        cg.paper(table, out=tmp_path, figures=figures, truth="panel", kind="logits")
    assert not list(tmp_path.glob("*.svg")) and (tmp_path / "notes.csv").exists()
    assert sum(int(row["slides"]) for row in read_rows(tmp_path / "confusion.csv")) == 40


def test_a_comparison_says_what_it_cannot_pair(warned):
    a = predictions(0)
    assert "only the 38 slides" in cg.compare(a, a[2:], error_rate=0.3).notes[0]
    assert "different_slides" in warned()
    for other, code in [
        (a.assign(slide=a.slide + "x"), "different_slides"),
        (a.assign(truth=a.truth[::-1].to_numpy()), "different_truth"),
        (pd.concat([a, a[:1]], ignore_index=True), "duplicate_slides"),
    ]:
        with pytest.raises(cg.ConfgradeError) as refused:
            cg.compare(a, other)
        assert refused.value.code == code
    with pytest.raises(cg.ConfgradeError, match="two or more"):
        cg.compare(a)


def test_classes_with_no_order(given, tmp_path):
    table, features, _ = given
    scale = "unordered:" + ",".join(GRADES)
    assert load_scale(scale).costs[0] == (0, 1, 1, 1)
    assert "ordered" not in load_scale("dysplasia").model_dump()
    with pytest.raises(cg.ConfgradeError, match="needs grades in order"):
        cg.train(table[:48], features=features, scale=scale, head="lesion")
    model = cg.train(table[:48], features=features, scale=scale, folds=2, **FAST)
    assert not cg.load_model(model.folder.path).info.scale.ordered
    metrics, rows = model.validation.metrics, model.validation.predictions
    assert (model.info.head.kind, model.info.training["mixing"]) == ("attention", 0)
    assert [each["finding"] for each in metrics["clinical"]] == list(GRADES)
    assert (metrics["or_worse"], metrics["flags"]["under_graded"]) == ([], None)
    held = [
        truth in grades.split(" | ")
        for truth, grades in zip(rows.truth, rows.range_set, strict=True)
    ]
    assert np.mean(held) == metrics["ranges"]["coverage"]["value"]
    with pytest.raises(cg.ConfgradeError, match="no order"):
        cg.calibrate(model, table[48:60], features=features, npv=0.9)
    results = model.grade_all(features / "case-3.h5", out=tmp_path / "results")
    result = model.grade(features / "case-3.h5")
    assert (result.grade, result.areas, len(result.lesions)) == ("carcinoma", {}, 0)
    assert results.to_frame().range_set.tolist() == [" | ".join(result.range)]
    cg.paper(model, out=tmp_path)
    text = "".join((tmp_path / name).read_text("utf-8") for name in ("methods.md", "results.md"))
    assert "or worse" not in text + json.dumps(metrics)


def write_pictures(root, folders, each):
    rng = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            pixels = rng.integers(255, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / folder / f"{number}.jpg")


def test_subtype_folders_are_not_taken_for_patients_and_the_pixel_size_is_asked_once(
    tmp_path, warned
):
    root = tmp_path / "pictures"
    write_pictures(root, ["NE/Luteal", "NE/Follicular", "EA"], 10)
    with pytest.raises(cg.ConfgradeError, match=r'"NE/Follicular", "NE/Luteal".*subfolders='):
        cg.train(root, scale="NE,EA")
    with pytest.raises(cg.ConfgradeError, match=r"pixel size for 30 of 30 slides.*mpp="):
        cg.train(root, scale="NE,EA", subfolders="subtypes")
    assert warned() == ["no_patients"]
    files = CohortFiles(root, columns=Columns(subfolders="patients"))
    assert len(set(Labelled.read(files, load_scale("NE,EA")).patients)) == 12


def test_slides_that_fail_alike_get_one_notice(given, tmp_path):
    write_cohort(tmp_path, 12, first=100)
    for number in range(100, 105):
        (tmp_path / f"case-{number}.h5").write_bytes(b"damaged")
    steps = []
    cg.evaluate(given[2], tmp_path / "labels.csv", features=tmp_path, on_progress=steps.append)
    (notice,) = [str(step) for step in steps if isinstance(step, Notice)]
    assert notice.endswith("holds for 4 more: case-101, case-102, case-103, case-104.")


def test_any_notice_that_repeats_is_counted():
    steps = []
    with reporting(steps.append) as report:
        for number in range(240):
            report(Notice(f"Slide {number} does not state its pixel size: give it.", code="no_mpp"))
    assert len(steps) == 3
    assert str(steps[-1]).endswith("The same holds for 237 more.")


@pytest.mark.parametrize(("head", "stops_early"), [("attention", True), ("lesion", False)])
def test_the_methods_claim_early_stopping_only_where_it_happens(given, tmp_path, head, stops_early):
    options = {"recipe": "lubrano", "head": head, "folds": 2, "seeds": 1, "epochs": 1}
    cg.paper(cg.train(given[0][:24], features=given[1], **options), out=tmp_path)
    assert ("stopping after" in (tmp_path / "methods.md").read_text("utf-8")) == stops_early
