"""Other people's classifiers and tables of tile scores, as models."""

import json

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from PIL import Image
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace

import napari_confgrade as cg
from napari_confgrade.cohorts.sources import source_of
from napari_confgrade.grading.grader import SlideCache
from napari_confgrade.models.heads.tiles import TileHead
from napari_confgrade.progress import finish
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Settings
from napari_confgrade.results.rows import result_row
from tests.cli.conftest import quicken_reports
from tests.cli.running import confgrade, read_rows

pytestmark = pytest.mark.filterwarnings(
    "ignore::napari_confgrade.ConfgradeWarning",
    # The tests make their inputs with TorchScript and the exporter that is built on it.
    "ignore:.*(torch.jit|TorchScript|feature will be removed):DeprecationWarning",
    "ignore:.*(torch.jit|TorchScript):FutureWarning",
)
SIDE, SCALE = 64, ["low", "mid", "high"]
CLASSES = ["high", "low", "mid"]
COLOURS = {"high": (200, 90, 150), "low": (150, 130, 190), "mid": (130, 70, 200)}
FEEDING = {"classes": CLASSES, "mpp": 1, "tile_size": SIDE, "mean": [0] * 3, "std": [1] * 3}
LAYOUT = np.array([["low"] * 4, ["low", "mid", "mid", "mid"], ["low", "mid", "low", "high"]])


class ByColour(nn.Module):
    """Scores a tile by how near its mean colour is to each class's."""

    def __init__(self):
        super().__init__()
        self.colours = nn.Parameter(torch.tensor([COLOURS[name] for name in CLASSES]) / 255)
        self.drop = nn.Dropout(0.9)

    def forward(self, images):
        return 2 - 40 * self.drop(images.mean((2, 3))[:, None] - self.colours).square().sum(2)


def paint(path, layout=LAYOUT, seed=0):
    """Speckled tiles, with a tile of glass all round."""
    colours = np.array([[COLOURS[name] for name in row] for row in layout])
    pixels = colours.repeat(SIDE, 0).repeat(SIDE, 1)
    pixels = pixels + np.random.default_rng(seed).integers(-45, 45, (*pixels.shape[:2], 1))
    pixels = np.pad(pixels, [(SIDE, SIDE), (SIDE, SIDE), (0, 0)], constant_values=245)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return path


@pytest.fixture
def slide(tmp_path):
    (tmp_path / "slides").mkdir()
    return paint(tmp_path / "slides" / "a.png")


def as_onnx(path, network, shape=(1, 3, SIDE, SIDE)):
    torch.onnx.export(network.eval(), (torch.zeros(shape),), path, dynamo=False)
    return path


def as_wsinfer(folder, **changes):
    folder.mkdir()
    script(ByColour()).save(folder / "torchscript_model.pt")
    config = {"class_names": CLASSES, "num_classes": 3, "patch_size_pixels": SIDE}
    transform = [{"name": "Resize", "arguments": {"size": 32}}, {"name": "ToTensor"}]
    config |= {"spacing_um_px": 1.0, "transform": transform} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def imported(form, folder):
    if form == "wsinfer":
        return cg.import_model(as_wsinfer(folder / "theirs"), scale=SCALE)
    if form == "older wsinfer":
        transform = {"resize_size": SIDE, "mean": [0] * 3, "std": [1] * 3}
        return cg.import_model(as_wsinfer(folder / "theirs", transform=transform), scale=SCALE)
    source = ByColour()
    if form == "torchscript":
        trace(source.eval(), torch.zeros(1, 3, 8, 8)).save(source := folder / "own.pt")
    elif form == "onnx":
        source = as_onnx(folder / "own.onnx", source)
    elif form == "probabilities":
        source = as_onnx(folder / "own.onnx", nn.Sequential(source, nn.Softmax(1)))
    return cg.import_model(source, scale=SCALE, **FEEDING)


@pytest.mark.parametrize(
    "form", ["module", "torchscript", "onnx", "probabilities", "wsinfer", "older wsinfer"]
)
def test_each_form_gives_the_networks_own_probabilities_on_the_right_tiles(form, slide, tmp_path):
    model = imported(form, tmp_path)
    result, pixels = model.grade(slide, mpp=1), np.asarray(Image.open(slide))
    tiles = result.tiles
    corners = tiles[["x", "y"]].to_numpy(int)
    own = torch.tensor(np.array([pixels[y : y + SIDE, x : x + SIDE] for x, y in corners]))
    expected = ByColour().eval()(own.permute(0, 3, 1, 2) / 255).softmax(1).detach()
    np.testing.assert_allclose(tiles[[f"p_{name}" for name in CLASSES]], expected, atol=1e-3)
    assert list(tiles.grade) == [LAYOUT[y // SIDE - 1, x // SIDE - 1] for x, y in corners]
    assert result.grade == "mid"  # one stray tile of high decides nothing
    assert result.flag != "accept" and result.policy.thresholds.basis.probation
    assert tiles.novelty.isna().all() and "ensemble" not in result.assessment.measures
    suffixes = {path.suffix for path in model.folder.path.rglob("*.*")}
    assert suffixes <= {".json", ".md", ".onnx", ".safetensors"}


@pytest.mark.parametrize(("tiles", "strays"), [(6, 1), (100, 6), (10_000, 60)])
def test_a_few_stray_tiles_cannot_decide_and_one_more_can(tiles, strays):
    head = TileHead(np.array([1, 0]))
    for count, grade in (strays, 0), (strays + 1, 1):
        vectors = np.log([[0.9, 0.1]] * count + [[0.2, 0.8]] * (tiles - count))
        risks = head.run(vectors).risks(np.arange(tiles))
        np.testing.assert_allclose(np.exp(-risks), [0.1, 0.9] if grade else [0.8, 0.2], rtol=1e-5)


def test_tiles_of_a_class_that_is_no_grade_are_left_out(slide, tmp_path):
    with pytest.warns(cg.ConfgradeWarning, match="mid.* left out"):
        model = cg.import_model(ByColour(), scale=["low", "high"], **FEEDING)
    result = model.grade(slide, mpp=1)
    assert (result.grade, result.observations.tiles) == ("low", 8)
    assert "Outlines" not in result_row(result)["message"]
    corner = Shape(name="a", wkt=shapely.box(SIDE, SIDE, 2 * SIDE, 2 * SIDE).wkt, exclude=True)
    outlined = finish(model.steps(source_of(slide), Settings(mpp=1, shapes=[corner])))
    assert "Outlines leave out 1 of the tiles" in result_row(outlined)["message"]
    with pytest.raises(cg.SlideError, match="only classes that are no grade"):
        model.grade(paint(tmp_path / "b.png", np.full((3, 4), "mid")), mpp=1)


def test_a_refused_exclusion_leaves_no_trace_in_the_viewers_memory(slide):
    model, memory = cg.import_model(ByColour(), scale=["low", "high"], **FEEDING), SlideCache()
    everything = shapely.box(0, 0, 6 * SIDE, 5 * SIDE)
    all_but_mid = everything - shapely.box(2 * SIDE, 2 * SIDE, 5 * SIDE, 3 * SIDE)

    def grade(area, **options):
        settings = Settings(mpp=1, shapes=[Shape(name="a", wkt=area.wkt, **options)])
        return finish(model.steps(source_of(slide), settings, cache=memory))

    before = grade(everything).shape_risks
    with pytest.raises(cg.SlideError, match="only classes that are no grade"):
        grade(all_but_mid, exclude=True)
    np.testing.assert_array_equal(grade(everything).shape_risks, before)


def test_what_is_wrong_is_said_at_import(tmp_path):
    def refusal(source, *options):
        ran = confgrade("import", source, "--out", tmp_path / "model", *options)
        assert not (tmp_path / "model").exists()
        return ran.refusal

    graph, usual = as_onnx(tmp_path / "a.onnx", ByColour()), ("--scale", "low,mid,high", "--mpp", 1)
    assert "only tiles of 64 px" in refusal(graph, *usual, "--tile-size", 224)
    assert "3 outputs" in refusal(graph, "--scale", "a,b", "--mpp", 1)
    assert "--mpp" in refusal(graph, "--scale", "low,mid,high")
    script(nn.Sequential(nn.Flatten(), nn.Linear(48, 3))).save(tmp_path / "fixed.pt")
    assert "--tile-size" in refusal(tmp_path / "fixed.pt", *usual)
    answers = as_onnx(tmp_path / "b.onnx", nn.Sequential(ByColour(), nn.Sigmoid()))
    assert "do not sum to 1" in refusal(answers, *usual)
    torch.save(ByColour().state_dict(), tmp_path / "weights.pt")
    (tmp_path / "text.onnx").write_text("no model")
    (tmp_path / "empty.onnx").touch()
    for name in "weights.pt", "text.onnx", "empty.onnx":
        assert "no ONNX or TorchScript model" in refusal(tmp_path / name, *usual)
    theirs = as_wsinfer(tmp_path / "theirs")
    assert "mildest first" in refusal(theirs)
    assert 'No class is named "hihg"' in refusal(theirs, "--scale", "low,hihg")
    unknown = as_wsinfer(tmp_path / "unknown", transform=[{"name": "Macenko"}])
    assert "Macenko" in refusal(unknown, *usual)


def scores(corner=("minx", "miny"), prefix="prob_"):
    rows = [
        {corner[0]: SIDE * (x + 1), corner[1]: SIDE * (y + 1)}
        | {prefix + each: 0.8 if each == name else 0.1 for each in CLASSES}
        for (y, x), name in np.ndenumerate(LAYOUT)
    ]
    return pd.DataFrame(rows)


def centred():
    table = scores(("Centroid X", "Centroid Y"))
    table.iloc[:, :2] += SIDE // 2
    return table


def logits():
    table = scores(prefix="logit_")
    return table.assign(**{name: np.log(table[name]) + 3 for name in table.columns[2:]})


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (scores().assign(width=SIDE, height=SIDE), {"index": False}),
        (scores(("X", "Y"), ""), {"sep": ";", "decimal": ","}),
        (centred().iloc[:, ::-1], {"index": False}),
        (logits(), {"index": False}),
    ],
)
def test_tile_scores_open_on_their_slides(slide, tmp_path, table, options):
    (folder := tmp_path / "scores").mkdir()
    table.to_csv(folder / "a.csv", **options)
    (folder / "labels.csv").write_text("slide,grade\na,mid\n")
    model, out = tmp_path / "model", tmp_path / "results"
    assert confgrade("import", folder, "--out", model, "--scale", "low,mid,high").status == 0
    ran = confgrade("grade", slide.parent, "--features", folder, "--model", model, "--out", out)
    assert (ran.status, read_rows(out / "results.csv")[0]["grade"]) == (0, "mid")
    tiles = cg.open_results(out)["a"].tiles
    assert list(tiles.grade) == list(LAYOUT.ravel())
    assert tiles[["x", "y"]].to_numpy().tolist() == scores().iloc[:, :2].to_numpy().tolist()
    np.testing.assert_allclose(tiles.p_high.max(), 0.8, atol=1e-4)
    assert confgrade("export", out).status == 0


def test_scores_that_are_no_probabilities_or_of_other_classes_are_refused(slide, tmp_path):
    scores(("x", "y"), "").assign(area=5).to_csv(tmp_path / "odd.csv", index=False)
    with pytest.raises(cg.ConfgradeError, match="no probabilities that sum to 1"):
        cg.import_model(tmp_path / "odd.csv", scale=SCALE)
    (tmp_path / "odd.csv").write_text('x,y,prob_low,prob_high\n"1,344",0,0.5,0.5\n')
    with pytest.raises(cg.ConfgradeError, match="separator for thousands"):
        cg.import_model(tmp_path / "odd.csv", scale=SCALE)
    scores().to_csv(tmp_path / "a.csv", index=False)
    scores().rename(columns={"prob_mid": "prob_fat"}).to_csv(tmp_path / "b.csv", index=False)
    model = cg.import_model(tmp_path / "a.csv", scale=SCALE)
    with pytest.raises(cg.SlideError, match="fat"):
        model.grade(slide, features=tmp_path / "b.csv")


@quicken_reports()
def test_an_imported_model_is_evaluated_adapted_calibrated_and_audited(tmp_path):
    """This lab calls the middle colour high, which adapting must learn."""
    (slides := tmp_path / "slides").mkdir()
    for n in range(36):
        paint(slides / f"s{n}.png", np.full((3, 4), SCALE[n % 3]), seed=n)
    grades = ["low", "high", "mid"] * 12
    labels = pd.DataFrame({"slide": [f"s{n}" for n in range(36)], "grade": grades, "mpp": 1})
    model = cg.import_model(ByColour(), scale=SCALE, **FEEDING)
    assert model.validation is None
    assert cg.evaluate(model, labels[24:], slides=slides).metrics["accuracy"] == pytest.approx(
        1 / 3
    )
    adapted = cg.adapt(model, labels[:24], slides=slides)
    assert cg.evaluate(adapted, labels[24:], slides=slides).metrics["accuracy"] == 1
    calibrated = cg.calibrate(model, labels, slides=slides, keep=0.5)
    assert calibrated.info.policy.temperature > 1
    model.grade_all(slides, out=tmp_path / "results", mpp=1)
    state = confgrade("audit", tmp_path / "results", "--json").out
    assert json.loads(state)["state"] == "collecting"


@quicken_reports()
def test_classes_with_no_order_are_pooled_by_their_mean(slide, tmp_path):
    model = cg.import_model(ByColour(), scale="unordered:high,mid", **FEEDING)
    result = model.grade(slide, mpp=1)
    assert (result.grade, len(result.lesions)) == ("mid", 0)
    assert result.tiles.p_mid.count() == 5  # the tiles of "low" are left out
    assert result.probabilities["mid"] == pytest.approx(result.tiles.p_mid.mean(), abs=1e-5)
    assert "highest mean probability" in confgrade("info", model.folder.path).out

    for n in range(12):
        paint(slide.with_name(f"s{n}.png"), np.full((2, 2), ["high", "mid"][n % 2]), seed=n)
    labels = pd.DataFrame({"slide": [f"s{n}" for n in range(12)], "grade": ["mid", "high"] * 6})
    adapted = cg.adapt(model, labels[:8], slides=slide.parent, mpp=1)
    assert cg.evaluate(adapted, labels[8:], slides=slide.parent, mpp=1).metrics["accuracy"] == 1


class Wrapped(ByColour):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def forward(self, images):
        return self.wrap(super().forward(images))


@pytest.mark.parametrize(
    ("wrap", "batch"),
    [
        (lambda z: (z.argmax(1), z.softmax(1)), 1),
        (lambda z: z, 4),
        (lambda z: {"logits": z}, None),
        (lambda z: (z.squeeze(), z.sum()), None),
    ],
)
def test_scores_are_found_among_a_networks_outputs(slide, tmp_path, wrap, batch):
    source = Wrapped(wrap)
    source = as_onnx(tmp_path / "a.onnx", source, (batch, 3, SIDE, SIDE)) if batch else source
    tiles, plain = (
        cg.import_model(each, scale=SCALE, **FEEDING).grade(slide, mpp=1).tiles
        for each in (source, ByColour())
    )
    np.testing.assert_allclose(tiles.p_mid, plain.p_mid, atol=1e-3)


def test_options_that_contradict_the_network_are_refused(tmp_path):
    with pytest.raises(cg.ModelError, match="network's order"):
        cg.import_model(as_wsinfer(tmp_path / "theirs"), scale=SCALE, classes=SCALE)
    with pytest.raises(cg.ModelError, match="no logits"):
        cg.import_model(Wrapped(lambda z: z.softmax(1)), scale=SCALE, outputs="logits", **FEEDING)


def graded_table(path, *, step=256, side=6, **columns):
    y, x = step * np.indices((side, side)).reshape(2, -1)
    pd.DataFrame({"x": x, "y": y} | columns).to_csv(path, index=False)
    return cg.import_model(path, scale="benign,tumour").grade(path)


@pytest.mark.parametrize(
    "columns",
    [
        {"benign_prob": 0.8, "tumour_prob": 0.2},
        {"probability": 0.2},
        {"benign": 0.8, "tumour": 0.2, "pred": "benign"},
        {"prob_benign": 0.6, "prob_tumour": 0.15, "prob_tumour (necrotic)": 0.25},
    ],
)
def test_other_headings_of_tile_scores(tmp_path, columns):
    result = graded_table(tmp_path / "a.csv", **columns)
    assert result.probabilities["tumour"] == pytest.approx(0.2, abs=1e-4)


def test_tile_scores_of_doubtful_meaning_are_refused(tmp_path):
    for columns in (
        {"score_tumour": 5.5},
        {"score_benign": -1, "score_tumour": 2},
        {"prob_benign": 80, "prob_tumour": 20},
        {"probability": 0.9, "pred": "benign"},
    ):
        with pytest.raises(cg.ConfgradeError, match="prob_"):
            graded_table(tmp_path / "a.csv", **columns)
    with pytest.raises(cg.ConfgradeError, match="count tiles"):
        graded_table(tmp_path / "a.csv", step=1, prob_tumour=0.2)


def test_scattered_tiles_decide_nothing_and_a_solid_patch_is_a_lesion(tmp_path):
    tumour = np.full((50, 50), 0.01)
    tumour[::3, ::3] = 0.9
    assert graded_table(tmp_path / "a.csv", side=50, prob_tumour=tumour.ravel()).grade == "benign"
    tumour[21:23, 24:26] = 0.9
    result = graded_table(tmp_path / "b.csv", side=50, prob_tumour=tumour.ravel())
    assert (result.grade, list(result.lesions.grade)) == ("tumour", ["tumour"])


class Roughness(nn.Module):
    """One logit, which every resizing changes."""

    def forward(self, images):
        return 20 * (images[..., 1:] - images[..., :-1]).abs().mean((1, 2, 3))[:, None] - 1


def test_a_wsinfer_models_tiles_are_resized_once_and_one_output_is_a_logit(slide, tmp_path):
    resize = [{"name": "Resize", "arguments": {"size": 56}}, {"name": "ToTensor"}]
    config = {"class_names": ["tumour"], "num_classes": 1, "transform": resize}
    folder = as_wsinfer(tmp_path / "w", patch_size_pixels=SIDE // 2, spacing_um_px=2.0, **config)
    script(Roughness()).save(folder / "torchscript_model.pt")
    tiles = cg.import_model(folder, scale="benign,tumour").grade(slide, mpp=1).tiles
    x, y = int(tiles.x[0]), int(tiles.y[0])
    patch = Image.open(slide).crop((x, y, x + SIDE, y + SIDE)).resize((56, 56), Image.BILINEAR)
    logit = Roughness()(torch.tensor(np.array(patch)).permute(2, 0, 1)[None] / 255)
    assert tiles.p_tumour[0] == pytest.approx(logit.sigmoid().item(), abs=0.005)


def test_wsinfers_bare_names_are_looked_up_in_its_registry(tmp_path, monkeypatch):
    name, folder = "breast-tumor-resnet34.tcga-brca", as_wsinfer(tmp_path / "w")
    listed = {"models": {name: {"hf_repo_id": "lab/own", "hf_revision": "main"}}}
    (tmp_path / "registry.json").write_text(json.dumps(listed))
    hub = {"lab/own": folder}
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *_, **__: tmp_path / "registry.json"
    )
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: hub[name])
    assert cg.import_model(name, scale=SCALE, out=tmp_path / "m").grades == tuple(SCALE)
    assert not huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY  # the user's setting is back


def test_a_class_may_spell_its_grade_with_other_punctuation(tmp_path):
    folder = as_wsinfer(tmp_path / "w", class_names=["High_Grade", "low_grade", "fat"])
    model = cg.import_model(folder, scale=["low-grade", "high-grade"], out=tmp_path / "m")
    result = model.grade(paint(tmp_path / "a.png", np.full((3, 3), "high")), mpp=1)
    assert result.grade == "high-grade"
