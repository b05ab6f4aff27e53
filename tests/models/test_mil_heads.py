import numpy as np
import pytest
import torch
from scipy.special import softmax

from napari_confgrade.errors import SlideError
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.attention import AttentionHead

VECTORS = np.random.default_rng(0).normal(0, 3, (1200, 8)).astype(np.float32)
ALL = np.arange(len(VECTORS))


@pytest.fixture
def head():
    made = AttentionHead(8, 3, members=4, dropout=0.25).randomise(torch.Generator().manual_seed(0))
    made.requires_grad_(False).score.weight.mul_(30)  # attention that is far from even
    return made


def by_hand(head, vectors, member):
    def layer(name, rows):
        part = getattr(head, name)
        return rows @ part.weight[member].numpy() + part.bias[member].numpy()

    hidden = np.tanh(layer("reduce", vectors.astype(float)))
    weights = softmax(layer("score", np.tanh(layer("attend", hidden))), axis=0)
    units = layer("second", layer("first", weights.T @ hidden).clip(0)).clip(0)
    return layer("output", units)[0]


@pytest.mark.parametrize("tiles", [ALL, ALL[5:900:7], ALL[700:701]], ids=["all", "some", "one"])
def test_any_part_of_a_bag_gets_the_published_heads_risks(head, tiles):
    output = head.run(VECTORS)
    expected = np.array([by_hand(head, VECTORS[tiles], member) for member in range(4)])
    outputs = output.outputs(tiles, folds=2)
    np.testing.assert_allclose(outputs.members, expected.reshape(1, 2, 2, 3), atol=1e-6)
    np.testing.assert_allclose(output.risks(tiles), expected.mean(axis=0), atol=1e-6)


def test_a_tiles_risks_are_those_of_a_bag_of_one(head):
    output = head.run(VECTORS)
    np.testing.assert_allclose(output.tile_risks[700], output.risks(ALL[700:701]), atol=1e-6)


def test_a_bag_in_parts_gives_what_it_gives_whole(head):
    hidden = head.embed(torch.tensor(VECTORS))
    torch.testing.assert_close(head.forward_in_parts(hidden.split(500, dim=1), None), head(hidden))


def test_dropout_passes_are_shared_among_members_vary_and_repeat(head):
    first, again = (head.run(VECTORS[:9], 50).outputs(ALL[:9], folds=2) for _ in "12")
    assert first.passes.shape == (1, 4, 13, 3)
    assert first.passes.std(axis=2).min() > 0
    np.testing.assert_array_equal(first.passes, again.passes)


def test_risks_that_are_not_finite_fail_the_slide(head):
    with pytest.raises(SlideError, match="not finite"):
        head.run(np.full((2, 8), np.nan, np.float32))


def test_context_spreads_a_share_of_the_attention_evenly():
    head = (
        AttentionHead(8, 3, dropout=0)
        .randomise(torch.Generator().manual_seed(0))
        .requires_grad_(False)
    )
    head.context.fill_(0.3)
    weights = head.weights(torch.tensor([[[1.0, 9.0]]]).log())
    np.testing.assert_allclose(weights.ravel(), [0.7 * 0.1 + 0.15, 0.7 * 0.9 + 0.15], atol=1e-6)
    head.score.weight.mul_(30)
    hidden = head.embed(torch.tensor(VECTORS))
    torch.testing.assert_close(head.forward_in_parts(hidden.split(500, dim=1), None), head(hidden))
    np.testing.assert_allclose(head.run(VECTORS).risks(ALL), head(hidden)[0, 0], atol=1e-6)


def made(kind):
    head = HEADS[kind].load_class()(8, 3, dropout=0).randomise(torch.Generator().manual_seed(0))
    return head.requires_grad_(False)


def test_gated_attention_is_ilses():
    head = made("gated")
    hidden = head.embed(torch.tensor(VECTORS[:20]))[0].numpy()
    v, u, w = (getattr(head, name).weight[0].numpy() for name in ("attend", "gate", "score"))
    expected = (np.tanh(hidden @ v) / (1 + np.exp(-hidden @ u))) @ w
    np.testing.assert_allclose(head.run(VECTORS[:20]).scores[0], expected[:, 0], atol=1e-6)


def test_mean_pooling_classifies_the_mean_tile():
    head = made("mean")
    expected = head.classify(head.embed(torch.tensor(VECTORS)).mean(dim=1, keepdim=True))
    np.testing.assert_allclose(head.run(VECTORS).risks(ALL), expected[0, 0], atol=1e-6)
