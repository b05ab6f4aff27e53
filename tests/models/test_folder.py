import hashlib
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from napari_confgrade import ConfgradeError, ModelError, load_model
from napari_confgrade.models.folder import BUILT_IN, built_in_models, open_model
from tests.slides import files


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(BUILT_IN / "demo", tmp_path / "model")


def describe(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.mark.parametrize("name", built_in_models())
def test_each_built_in_model_opens_with_its_validation(name):
    model = load_model(name)
    assert len(model.folder.validation()) > 10
    assert "not a medical device" in (model.folder.path / "README.md").read_text("utf-8")


def test_a_newer_format_is_refused_whatever_else_it_holds(folder):
    describe(folder, format=99, head="something new")
    with pytest.raises(ModelError, match=r"has format 99.*upgrade napari-confgrade"):
        open_model(folder)


@pytest.mark.parametrize(
    "name",
    ["model.json", "model.safetensors", "encoder/config.json", "encoder/model.safetensors"],
)
@pytest.mark.parametrize("damage", ["gone", "empty", "half"])
def test_a_damaged_file_gets_one_sentence(folder, tmp_path, name, damage):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage != "gone":
        (folder / name).write_bytes(content[: len(content) // 2 * (damage == "half")])
    slide = files.write_tiff(tmp_path / "a.tif", files.stain(224, 224))
    with pytest.raises(ModelError, match=r"\A[^\n]+: [^\n]+\.\Z"):
        load_model(folder).grade(slide)


@pytest.mark.parametrize("missing", ["everything", "head.", "head.output.bias", "familiarity."])
def test_weights_that_match_their_checksum_but_not_the_model_are_refused(folder, missing):
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    content = safetensors.numpy.save({k: v for k, v in arrays.items() if missing not in k})
    content = b"no tensors" if missing == "everything" else content
    (folder / "model.safetensors").write_bytes(content)
    describe(folder, weights_sha256=hashlib.sha256(content).hexdigest())
    with pytest.raises(ModelError, match="is damaged"):
        load_model(folder)


def mutations(value, rng):
    """Copies of a JSON value, each with one part made wrong."""
    wrong = [None, "", "../x", -1, 0, 3, 1e308, 10**30, float("nan"), [], {}, [[]], True]
    yield wrong[rng.integers(len(wrong))]
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: other} for other in mutations(part, rng))
    elif isinstance(value, list) and value:
        yield value[1:]
        yield from ([other, *value[1:]] for other in mutations(value[0], rng))


def test_any_wrong_value_in_the_description_is_refused_or_harmless(folder, tmp_path):
    slide = files.write_tiff(tmp_path / "a.tif", files.stain(224, 224))
    description, refused = json.loads((folder / "model.json").read_bytes()), 0
    for mutated in mutations(description, np.random.default_rng(0)):
        (folder / "model.json").write_text(json.dumps(mutated))
        try:
            result = load_model(folder).grade(slide)
        except ConfgradeError:
            refused += 1
        else:
            assert sum(result.probabilities.values()) == pytest.approx(1), mutated
    assert refused > 30


def test_a_damaged_validation_cohort_is_refused_or_harmless(folder):
    path, rng = folder / "validation.safetensors", np.random.default_rng(0)
    whole, model, refused = path.read_bytes(), open_model(folder), 0
    for place in rng.integers(8 + int.from_bytes(whole[:8], "little"), size=150):
        path.write_bytes(whole[:place] + bytes([rng.choice(list(b'019,"FI'))]) + whole[place + 1 :])
        try:
            assert len(model.validation()) > 10
        except ConfgradeError:
            refused += 1
    assert refused > 100
