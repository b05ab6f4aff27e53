import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import percentileofscore

from napari_confgrade.confidence.outputs import Outputs
from tests.viewer.driving import choose, wait


@pytest.fixture
def confidence(dock):
    return dock("Confidence")


@pytest.fixture
def result(confidence, qtbot, model, synthetic_cohort):
    confidence.workspace.grading.use_model(model)
    confidence.workspace.slides.open(synthetic_cohort / "s05.tif", grade=True)
    wait(qtbot, confidence)
    return confidence.session.result


def test_a_slide_is_placed_among_the_validation_slides(confidence, result, model):
    temperature = result.policy.temperature
    p = softmax(-confidence.session.model.validation().outputs.risks / temperature, axis=1)
    margins, entropies = np.diff(np.sort(p)[:, -2:]).ravel(), -(p * np.log(p)).sum(axis=1)
    surer = percentileofscore(margins, result.confidence, "strict") / 100
    calmer = 1 - percentileofscore(entropies, result.measures["entropy"], "weak") / 100
    assert confidence.measures.rank("confidence") == pytest.approx(surer)
    assert confidence.measures.rank("entropy") == pytest.approx(calmer)
    assert result.grade in confidence.status.text() and f"{surer:.0%}" in confidence.status.text()
    assert "flag rests" in confidence.measures.describe("ensemble")

    runs, outputs = confidence.members, result.outputs
    for marks, risks in (runs.members, outputs.members), (runs.passes, outputs.passes):
        expected = softmax(-risks.astype(float) / temperature, axis=-1).ravel()
        assert marks.getData()[0] == pytest.approx(expected)
    assert "of 6 members" in confidence.votes.text()
    assert "of 12 MC passes" in confidence.votes.text()

    ece = json.loads((model / "metrics.json").read_text())["ece"]
    assert f"Estimate from 24 patients: ECE {ece:.3f}" in confidence.calibration.text()
    choose(confidence.grade, "calls of carcinoma")
    assert confidence.diagram.slide.value() == result.probabilities["carcinoma"]
    assert confidence.widget().minimumSizeHint().width() <= 325


def test_blind_mode_leaves_no_trace_of_the_slide(confidence, result, qtbot, synthetic_cohort):
    def picture():
        qtbot.wait(25)
        return confidence.grab().toImage()

    revealed = picture()
    confidence.workspace.worklist.set_blind(True)
    hidden = picture()
    assert hidden != revealed and "Blind mode" in confidence.status.text()
    assert "surer" not in confidence.measures.describe("confidence")
    confidence.workspace.slides.open(synthetic_cohort / "s03.tif", grade=True)
    wait(qtbot, confidence)
    assert confidence.session.result.grade != result.grade
    assert picture() == hidden


def test_what_cannot_be_measured_or_trusted_says_so(confidence, result):
    session = confidence.session
    session.result = replace(result, outputs=Outputs(result.outputs.members[:, :1, :1]))
    assert "needs several seeds" in confidence.measures.describe("ensemble")
    assert "needs MC passes" in confidence.measures.describe("mc_dropout_risk")
    assert "cannot" not in confidence.measures.describe("entropy")
    assert len(confidence.members.passes.data) == 0 and "MC" not in confidence.votes.text()
    assert not confidence.grab().isNull()

    strange = result.observations.model_copy(update={"novelty": 1e9})
    session.result = replace(result, observations=strange)
    assert confidence.status.text().startswith("This model cannot judge this slide")
    assert confidence.measures.rank("confidence") is None and not confidence.members.isVisible()
    foreign = result.provenance.model_copy(update={"model_id": "another"})
    session.result = replace(result, provenance=foreign)
    assert confidence.measures.rank("confidence") is None and not confidence.diagram.isVisible()


def test_empty_states_and_a_damaged_model(confidence, qtbot, model, tmp_path):
    assert "Choose a model" in confidence.status.text() and not confidence.measures.isVisible()
    confidence.workspace.grading.use_model(model)
    wait(qtbot, confidence)
    assert confidence.status.text().startswith("Grade a slide") and confidence.diagram.isVisible()
    assert not confidence.members.isVisible() and not confidence.diagram.slide.isVisible()
    damaged = shutil.copytree(model, tmp_path / "damaged")
    (damaged / "validation.safetensors").write_text("")
    confidence.workspace.grading.use_model(damaged)
    wait(qtbot, confidence)
    assert "damaged" in confidence.message.text() and not confidence.diagram.isVisible()
