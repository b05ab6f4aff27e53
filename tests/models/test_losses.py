import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.models.losses import LOSSES_AT_MOST, cross_entropy, sosr

RISKS = torch.tensor([[0.2, -1, 0.5, 2]])
COSTS = torch.tensor(PRESETS["dysplasia"].costs)


def test_the_worked_example():
    assert sosr(RISKS, torch.tensor([1]), COSTS).item() == pytest.approx(1.79681, abs=1e-5)


def test_sosr_reads_the_row_of_the_truth_and_pushes_only_its_risk_down():
    risks = torch.zeros(1, 2, requires_grad=True)
    loss = sosr(risks, torch.tensor([1]), torch.tensor([[0.0, 1], [5, 0]]))
    loss.backward()
    assert loss.item() == pytest.approx(np.log(1 + np.exp(5)) + np.log(2))
    assert risks.grad.sign().tolist() == [[-1, 1]]


def test_cross_entropy_takes_risks_for_negated_logits():
    odds = np.exp(-RISKS.double().numpy())
    expected = log_loss([2], odds / odds.sum(), labels=range(4))
    assert cross_entropy(RISKS, torch.tensor([2]), COSTS).item() == pytest.approx(expected)


def test_losses_for_a_grade_that_is_only_bounded():
    risks, truth, costs = RISKS, torch.tensor([1]), COSTS
    # log(1 + e^(0.3 − 0.5)) + log(1 + e^(0.7 − 2)), and −log of the first two probabilities
    assert LOSSES_AT_MOST["sosr"](risks, truth, costs).item() == pytest.approx(0.83915, abs=1e-5)
    bounded = LOSSES_AT_MOST["cross-entropy"](risks, truth, costs).item()
    assert bounded == pytest.approx(0.19033, abs=1e-4)
