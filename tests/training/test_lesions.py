"""The default recipe on synthetic features, in which a lesion is a small part of its slide."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy.special import logit

import napari_confgrade as cg
from napari_confgrade.bags.bag import Bag
from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.progress import finish
from napari_confgrade.results.outlines import read_shapes
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.training.bag_store import UNKNOWN, BagStore
from napari_confgrade.training.gathering import graded_areas, tile_labels
from napari_confgrade.training.job import train
from napari_confgrade.training.mil.detection import Mapped, fit_bar
from napari_confgrade.training.mil.ensemble import Trainer
from napari_confgrade.training.mil.lesions import sample_suspects
from napari_confgrade.training.recipes import Plan, Recipe
from tests.bags.test_features import write
from tests.cli.conftest import quicken_reports
from tests.cli.running import GRADES, QUICK, confgrade, read_rows
from tests.training.pictures import cancel

SCALE = PRESETS["dysplasia"]
pytestmark = pytest.mark.filterwarnings("ignore::napari_confgrade.ConfgradeWarning")


def grid(side):
    return 224.0 * np.argwhere(np.ones((side, side)))[:, ::-1]


def vectors_of(grades, seed):
    return np.random.default_rng(seed).normal(0, 0.15, (grades.size, 8)) + np.eye(8)[grades.ravel()]


def with_lesion(grade, side=12, size=3):
    grades = np.zeros((side, side), int)
    grades[2 : 2 + size, 5 : 5 + size] = grade
    return grades


def save(path, grades, seed):
    about = {"/": {"tile_size_um": 224.0, "extractor": "uni"}}
    return write(path, about, feats=vectors_of(grades, seed), coords=grid(len(grades)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("lesions"), ["slide,patient,grade"]
    for number in range(64):
        save(folder / f"s{number}.h5", with_lesion(number % 4), number)
        lines.append(f"s{number},p{number},{GRADES[number % 4]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    with quicken_reports():
        options = "--features", folder, "--out", folder / "model", *QUICK
        assert confgrade("train", folder / "labels.csv", *options).status == 0
    return cg.load_model(folder / "model")


@pytest.mark.parametrize("grade", [1, 2, 3])
def test_slide_labels_alone_teach_it_to_outline_and_measure_a_lesion(model, grade, tmp_path):
    result = model.grade(save(tmp_path / "a.h5", with_lesion(grade, side=20), 100))
    (lesion,) = result.lesions.itertuples()
    assert (result.grade, lesion.grade) == (GRADES[grade],) * 2
    assert lesion.geometry.bounds == pytest.approx((1120, 448, 1792, 1120), abs=0.1)
    assert (lesion.area_mm2, lesion.length_mm) == pytest.approx((0.4516, 0.950), abs=1e-3)
    expected = dict.fromkeys(GRADES, 0) | {"benign": 19.6188, GRADES[grade]: 0.4516}
    assert result.areas == pytest.approx(expected, abs=1e-3)


def test_benign_tissue_that_is_added_moves_neither_grade_nor_confidence(model, tmp_path):
    results = [model.grade(save(tmp_path / f"{n}.h5", with_lesion(0, n), n)) for n in (12, 22, 100)]
    assert {(result.grade, len(result.lesions)) for result in results} == {("benign", 0)}
    assert np.ptp([result.confidence for result in results]) < 0.05
    assert "mm² for carcinoma" in results[1].reasons[-1]


def test_a_lone_tile_gives_no_grade_and_no_accept(model, tmp_path):
    result = model.grade(save(tmp_path / "a.h5", with_lesion(3, 20, size=1), 100))
    assert (result.grade, result.runner_up) == ("benign", "carcinoma") and result.flag != "accept"


def test_the_stated_limit_of_detection_holds_on_new_slides(model, tmp_path):
    for grade, tiles in enumerate(model.info.policy.detection.smallest, 1):
        assert 4 <= tiles <= 9
        grades = with_lesion(grade, size=int(tiles**0.5))
        assert model.grade(save(tmp_path / f"{grade}.h5", grades, 101)).grade == GRADES[grade]


def test_lesions_and_areas_are_stored_and_exported(model, tmp_path):
    save(tmp_path / "slides" / "a.h5", with_lesion(3), 100)
    model.grade_all(tmp_path / "slides", out=tmp_path / "results")
    (row,) = read_rows(tmp_path / "results" / "results.csv")
    assert (row["lesions"], float(row["mm2_carcinoma"])) == ("1", pytest.approx(0.4516, abs=1e-3))
    out = cg.open_results(tmp_path / "results")["a"].export(tmp_path / "export")
    lesion = read_rows(out / "a.regions.csv")[0]
    assert [lesion[name] for name in ("kind", "grade", "length_mm")] == [
        "lesion",
        "carcinoma",
        "0.95",
    ]
    feature = json.loads((out / "a.regions.geojson").read_text())["features"][0]
    assert feature["properties"]["classification"]["name"] == "carcinoma"
    assert shapely.geometry.shape(feature["geometry"]).area == pytest.approx(9 * 224**2)
    assert "(0.45 mm²)" in (out / "a.html").read_text("utf-8")
    assert not graded_areas(read_shapes(out / "a.regions.geojson"), SCALE), "a model drew these"


def test_a_bag_without_positions_gets_the_grade_that_enough_tiles_show(model):
    results = [model.grade(cg.Bag(vectors_of(with_lesion(3, size=n), 0))) for n in (1, 4)]
    assert [result.grade for result in results] == ["benign", "carcinoma"]
    assert results[1].lesions.empty and not results[1].areas and "ensemble" in results[1].measures


def fit(tmp_path, slides, truth, **settings):
    store = BagStore(io.BytesIO())
    for views, labels in slides:
        store.add(views, labels)
    recipe = Recipe(folds=2, seeds=1, passes=0, **settings)
    patients = np.arange(len(truth)).astype(str)
    trainer = Trainer(store, np.array(truth), patients, patients, SCALE, recipe, 0, tmp_path)
    return finish(trainer.fit())


def test_outlines_teach_a_grade_that_is_no_slides_worst(tmp_path):
    slides = []
    for number in range(24):
        grades = with_lesion(number % 2 * 3, side=8)
        grades[6:] = number % 2
        bag = Bag(vectors_of(grades, number), Tiles(grid(8), 224.0))
        slides.append(([bag], [np.where(grades, grades, UNKNOWN).ravel()]))
    truth = [number % 2 * 3 for number in range(24)]
    slides.append(([Bag(vectors_of(np.zeros(1, int), 0), Tiles(grid(1), 224.0))], None))
    head = fit(tmp_path, slides, [*truth, 1], epochs=10).head
    risks = head.run(np.eye(8, dtype="f4")[[0, 1, 3]]).tile_risks
    assert risks.argmin(axis=1).tolist() == [0, 1, 3]


@pytest.mark.parametrize("narrowed", [0, 1])
def test_the_search_narrows_from_all_of_a_bags_tiles_to_its_most_suspicious(narrowed):
    """Three bags: of one tile, of four with a sure label, and of 100 with six that stand out."""
    leads = np.r_[-30, 0, 9, -9, 1, np.full(94, -20), logit([0.1, 0.1, 0.1, 0.1, 0.2, 0.4])]
    sizes, rng = np.array([1, 4, 100]), np.random.default_rng(0)
    sure = np.repeat([False, True, False], sizes)
    samples = [sample_suspects(leads, sure, sizes, narrowed, rng) for _ in range(500)]
    expected = np.r_[8, [2] * 4, [0.64] * 100]
    if narrowed:
        expected = np.r_[8, 8 / 3, 8 / 3, 0, 8 / 3, [0] * 94, [0.8] * 4, 1.6, 3.2]
    assert np.bincount(np.ravel(samples)) / 500 == pytest.approx(expected, rel=0.2)


def test_features_without_positions_are_pooled_by_attention(tmp_path):
    slides = [([Bag(vectors_of(np.full(4, n % 4), n), None)], None) for n in range(16)]
    assert fit(tmp_path, slides, np.arange(16) % 4, epochs=1).info.kind == "attention"
    with pytest.raises(cg.ConfgradeError, match="positions"):
        fit(tmp_path, slides, np.arange(16) % 4, choose=False)


def test_members_of_whole_slides_are_not_resumed_within_outlines(
    synthetic_cohort, tiny_encoder, tmp_path
):
    slides = shutil.copytree(synthetic_cohort, tmp_path / "slides")
    labels = slides / "labels.csv"
    labels.write_text("\n".join(labels.read_text().splitlines()[:11]))
    outline = {"geometry": shapely.geometry.mapping(shapely.box(230, 120, 330, 220))}
    (slides / "s03.geojson").write_text(json.dumps([outline]))
    whole = Plan(encoder=str(tiny_encoder), recipe=Recipe(folds=2, seeds=1, epochs=1, views=1))
    cancel(train(CohortFiles(labels), tmp_path / "m", whole), "Training", 1)
    for plan, finished in (whole, 1), (replace(whole, outlines=True), 0):
        assert cancel(train(CohortFiles(labels), tmp_path / "m", plan), "Training", 0) == finished


def test_a_tile_has_the_worst_outlined_grade_that_it_shows_enough_of(tmp_path):
    boxes = {"Low Grade": (0, 0, 700, 224), "CARCINOMA": (336, 0, 476, 224), "fold": (0, 0, 99, 99)}
    features = [
        {
            "geometry": shapely.geometry.mapping(shapely.box(*box)),
            "properties": {"name": "one", "classification": {"name": name}},
        }
        for name, box in boxes.items()
    ]
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    areas = graded_areas(read_shapes(tmp_path / "a.geojson"), SCALE)
    assert tile_labels(Tiles(grid(5)[:5], 224.0), areas).tolist() == [1, 3, *[UNKNOWN] * 3]


@pytest.mark.parametrize(("patients", "bar"), [(10, 2.0), (30, 3.25)])
def test_the_bar_is_fitted_where_there_are_enough_large_slides(patients, bar):
    """Every benign slide has a patch that leads by 3.1, and every lesion leads by 5."""
    slides = []
    for number in range(patients):
        lead = np.where(with_lesion(1, side=25).ravel(), 5.0 if number % 2 else 3.1, -9)
        lead[3 * 25 + 6] += 0.1
        risks = np.column_stack([0 * lead, -lead, 0 * lead + 9, 0 * lead + 9])
        unknown = np.full(len(lead), UNKNOWN)
        slides.append(Mapped(Tiles(grid(25), 224.0), risks, unknown, number % 2, str(number)))
    assert fit_bar(slides, SCALE) == bar
