import re

import numpy as np
import pytest

from napari_confgrade import load_model
from napari_confgrade.confidence.fitting import cross_fit
from napari_confgrade.models.folder import open_model


def test_the_colorectal_model_is_small_credits_its_data_and_names_no_case():
    folder = load_model("colorectal").folder
    files = {path.name: path.read_bytes() for path in folder.path.iterdir()}
    assert sum(map(len, files.values())) < 15e6
    for words in b"EBHI-Seg", b"CC BY 4.0", b"serrated", b"signet-ring", b"patolojiatlasi":
        assert words in files["README.md"]
    assert not any(re.search(rb'colon-\d{3}|"P\d{3}"', content) for content in files.values())


def test_the_colorectal_models_confidence_picks_out_its_right_answers():
    folder = load_model("colorectal").folder
    scored = cross_fit(folder.validation(), folder.info.policy.without_standing())
    surer_half = scored.measures["confidence"] > np.median(scored.measures["confidence"])
    assert scored.wrong[surer_half].mean() < scored.wrong.mean() * 0.5
    assert scored.unfamiliar.mean() <= 0.05


@pytest.mark.parametrize("name", ["colorectal", "demo"])
def test_a_built_in_model_accepts_no_toss_up_and_states_its_limit_of_detection(name):
    folder = open_model(name)
    assert folder.info.policy.thresholds.confidence >= 0.5
    assert "mm² for carcinoma" in (folder.path / "README.md").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:Downloading the encoder")  # on a new machine
def test_the_colorectal_model_on_real_whole_slides(real_data):
    """It has learned from the first two, so this guards the path and shows no accuracy."""
    model, folder = load_model("colorectal"), real_data / "whole-slides" / "slides"
    results = [model.grade(folder / f"{s}.tif") for s in ("schwann", "flat-adenoma-2", "lung")]
    answers = ["cannot judge" if result.unfamiliar else result.grade for result in results]
    assert answers == ["benign", "low-grade", "cannot judge"]
