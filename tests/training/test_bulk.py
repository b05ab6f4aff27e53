"""The bulk head, its choice, and what training reports about sites and labels."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm

import napari_confgrade as cg
from napari_confgrade.models.heads.bulk import spread_of
from napari_confgrade.training.mil.bulk import BulkFitter, Summaries
from tests.bags.test_features import write
from tests.cli.conftest import quicken_reports
from tests.conftest import made_once

pytestmark = pytest.mark.filterwarnings("ignore::napari_confgrade.ConfgradeWarning")
GRADES, COUNT, SWAPPED = ["mild", "middling", "severe"], 120, ["s000", "s003", "s006"]


def test_the_spread_is_the_root_of_the_covariance_with_tiles_counted_as_copied():
    rng = np.random.default_rng(0)
    places, usual, copies = rng.normal(5, 2, (9, 3)), np.eye(3), rng.integers(4, size=(1, 9))
    tiles = places.repeat(copies[0], axis=0)
    expected = sqrtm((np.cov(tiles.T) * (len(tiles) - 1) + 2 * usual) / (len(tiles) + 1))
    np.testing.assert_allclose(spread_of(places, copies, usual)[0], expected, atol=1e-9)
    np.testing.assert_allclose(spread_of(places[:1], np.ones((1, 1)), 4 * usual)[0], 2 * usual)


@pytest.mark.parametrize(("attention_noise", "blends"), [(0.1, False), (3, True)])
def test_attention_stands_alone_only_where_it_is_strong(attention_noise, blends):
    rng, truth, slides = np.random.default_rng(0), np.arange(COUNT) % 3, np.arange(COUNT)
    means, spreads = truth[:, None] + rng.normal(0, 0.8, (COUNT, 4)), np.zeros((COUNT, 1))
    summaries = Summaries(slides, means, spreads, np.zeros((4, 1)), np.eye(1))
    fitter = BulkFitter(summaries, truth, slides, None, 3)
    risks = abs(np.arange(3) - truth[:, None]) + rng.normal(0, attention_noise, (COUNT, 3))
    assert bool(fitter.blend(slides, slides // 40, risks, always=False).share) == blends


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Synthetic features whose spread tells the grade, from sites that mostly see one grade."""

    def make(folder):
        rng, truth = np.random.default_rng(0), np.arange(COUNT) % 3
        (folder / "features").mkdir()
        for number, grade in enumerate(truth):
            vectors = rng.normal(size=(120, 8))
            vectors[:, 0] = 0.8 * (grade - 1) * vectors[:, 1] + 0.6 * vectors[:, 0]
            write(folder / "features" / f"s{number:03}.h5", features=vectors.astype("f4"))
        sites = np.where(rng.random(COUNT) < 0.7, truth, rng.integers(3, size=COUNT))
        names = [f"s{number:03}" for number in range(COUNT)]
        labels = pd.DataFrame({"slide": names, "patient": names, "hospital": sites})
        labels["grade"] = np.where(labels.slide.isin(SWAPPED), "severe", np.take(GRADES, truth))
        options = {"scale": GRADES, "folds": 3, "seeds": 2, "epochs": 2}
        with quicken_reports(render=True):
            cg.train(labels, features=folder / "features", out=folder / "model", **options)

    return made_once(tmp_path_factory, "bulk", make)


def test_the_default_recipe_finds_a_grade_that_only_the_bulk_shows(folder):
    model = cg.load_model(folder / "model")
    assert model.info.head.kind == "bulk"
    assert model.validation.metrics["kappa"] > 0.8
    bag = model.embed(folder / "features" / "s002.h5")
    result, output = model.grade(bag), model.output_of(bag)
    assert result.grade == "severe"
    np.testing.assert_allclose(output.tile_risks[5], output.risks(np.array([5])), atol=1e-4)
    np.testing.assert_allclose(result.outputs.risks[0], output.risks(np.arange(120)), atol=1e-4)


def test_the_report_shows_each_site_and_warns_of_confounding(folder):
    metrics = json.loads((folder / "model" / "metrics.json").read_text())
    sites, table = (
        metrics["sites"],
        pd.read_csv(folder / "model.private/predictions.csv", dtype=str),
    )
    right = (table.truth == table.grade).groupby(table.site).mean()
    assert sorted(s["accuracy"]["value"] for s in sites["each"]) == pytest.approx(sorted(right))
    assert sites["confounded"] and sites["site_alone"]["kappa"]["value"] > 0.4
    assert set(sites["flattery"]) == {"by_patient", "by_site", "gap"}
    assert "confounded" in (folder / "model" / "report.html").read_text(encoding="utf-8")
    assert "whole sites held out" in " ".join(metrics["next_steps"])
    curve = metrics["learning_curve"]
    assert list(curve["recall"]) == GRADES and curve["slides"] == [10, 20, 40, 80]


def test_sites_that_tell_nothing_are_not_called_confounded(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_confgrade.evaluation.job.render_report", lambda *_, **__: "")
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.dirichlet([1] * 3, 200), columns=[f"p_{g}" for g in GRADES])
    table = table.assign(slide=range(200), truth=rng.choice(GRADES, 200), site=[*"ABCD"] * 50)
    table.to_csv(tmp_path / "predictions.csv", index=False)
    metrics = cg.evaluate(predictions=tmp_path / "predictions.csv", scale=GRADES).metrics
    assert not metrics["sites"]["confounded"] and len(metrics["sites"]["each"]) == 4
    assert "not shown to be better than chance" in metrics["verdict"][0]
    assert len(metrics["verdict"]) == 5 and metrics["next_steps"][0].startswith("Do not use")


def test_swapped_labels_lead_the_second_look_and_only_files_beside_the_model_name_them(folder):
    listed = pd.read_csv(folder / "model.private/second-look.csv")
    assert sorted(listed.slide[:3]) == SWAPPED
    assert list(cg.load_model(folder / "model").validation.second_look.slide) == list(listed.slide)
    assert "s003" in (folder / "model.private/report.html").read_text(encoding="utf-8")
    assert b">s003<" not in (folder / "model" / "report.html").read_bytes()
