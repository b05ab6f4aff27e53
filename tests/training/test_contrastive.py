import pytest
import torch

from napari_confgrade.training.pretrain.job import Projector, contrastive_loss


def test_the_loss_matches_a_worked_example():
    # Cosines: a·a' 0.6, a·b 0, a·b' −1, a'·b 0.8, a'·b' −0.6, b·b' 0. At a temperature of 0.5:
    # a: ln(e^1.2 + 1 + e^−2) − 1.2 = 0.29413     a': ln(e^1.2 + e^1.6 + e^−1.2) − 1.2 = 0.94877
    # b: ln(1 + e^1.6 + 1) = 1.93918              b': ln(e^−2 + e^−1.2 + 1) = 0.36223
    pairs = torch.tensor([[[2.0, 0], [3, 4]], [[0, 5], [-1, 0]]])
    assert contrastive_loss(pairs, 0.5).item() == pytest.approx(0.88608, abs=1e-5)


@pytest.mark.parametrize("frozen", [True, False])
def test_the_warm_up_changes_nothing_in_the_encoder(frozen):
    encoder = torch.nn.BatchNorm1d(4)
    projector = Projector(encoder, 4)
    projector(torch.arange(24.0).reshape(6, 4), frozen=frozen).square().sum().backward()
    assert (encoder.weight.grad is None) == (encoder.num_batches_tracked == 0) == frozen
    dense = [layer for layer in projector.projection if isinstance(layer, torch.nn.Linear)]
    assert [layer.weight.grad is not None for layer in dense] == [True] * 3
