import math

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.special import expit, softmax
from scipy.stats import norm

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.image import BayesianHead, ConcreteLinear, aleatoric_loss
from napari_confgrade.models.heads.protocol import HeadShape


def seeded():
    return torch.Generator().manual_seed(0)


def layer_of_ones(inputs, rate):
    layer = ConcreteLinear(inputs, 1).requires_grad_(False)
    layer.weight.fill_(1)
    layer.bias.zero_()
    layer.rate_logit.fill_(math.log(rate / (1 - rate)))
    return layer


def test_concrete_dropout_drops_at_its_rate_and_keeps_the_mean():
    units = layer_of_ones(1, 0.3).sample(torch.ones(20_000, 1), seeded())
    assert (units < 0.5 / 0.7).float().mean() == pytest.approx(0.3, abs=0.01)
    assert units.mean() == pytest.approx(1, abs=0.02)


def test_the_regulariser_is_gals():
    # 0.01² × 6 / 0.75, plus 6 × (0.25 ln 0.25 + 0.75 ln 0.75)
    assert layer_of_ones(6, 0.25).divergence().item() == pytest.approx(0.0008 - 3.374011, abs=1e-5)


def test_the_aleatoric_loss_matches_the_integral_that_it_samples():
    risks, truth = torch.tensor([[0.0, 3.0]]).expand(4000, 2), torch.zeros(4000, dtype=torch.long)
    variances = torch.tensor([[1.0, 8.0]]).expand(4000, 2)
    p = quad(lambda gap: expit(gap) * norm.pdf(gap, 3, 3), -30, 30)[0]
    noisy, sharp = (aleatoric_loss(risks, v, truth, seeded()) for v in (variances, 0 * variances))
    assert noisy.item() == pytest.approx(-math.log(p), abs=0.005)
    assert sharp.item() == pytest.approx(-math.log(expit(3)), abs=1e-5)


def test_bayesian_probabilities_are_the_mean_over_the_passes():
    vectors = np.random.default_rng(0).normal(0, 20, (5, 8))
    outputs = BayesianHead(8, 3).randomise(seeded()).outputs(vectors, 10)
    assert outputs.passes.shape == (5, 1, 10, 3)
    assert outputs.passes.std(axis=2).min() > 0
    expected = softmax(-outputs.passes[:, 0], axis=-1).mean(axis=1)
    assert probabilities(outputs.risks) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["plain", "bayesian"])
def test_a_stored_head_gives_an_image_alone_what_it_gave_it_in_a_batch(kind):
    vectors = np.random.default_rng(0).normal(size=(5, 8))
    head = HEADS[kind].load_class()(8, 3).randomise(seeded())
    alone = head.load(head.to_arrays(), HeadShape(8, 3, 1, 0)).outputs(vectors[3:4], 10)
    assert alone.risks[0] == pytest.approx(head.outputs(vectors, 10).risks[3], abs=1e-5)
    with pytest.raises(RuntimeError, match="size mismatch"):
        head.load(head.to_arrays(), HeadShape(9, 3, 1, 0))
