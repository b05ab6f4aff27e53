"""The lesion head in numpy gives what the same head gives in torch."""

import numpy as np
import pytest
import torch

from napari_confgrade.models.heads.frozen import FrozenLesionHead
from napari_confgrade.models.heads.lesion import LesionHead
from napari_confgrade.models.heads.protocol import HeadShape

SHAPE = HeadShape(width=8, grades=3, members=2, dropout=0.5)
ARRAYS = LesionHead(8, 3, members=2, dropout=0.5).randomise(torch.Generator()).to_arrays()


def test_risks_and_dropout_passes_are_torchs():
    vectors = np.random.default_rng(0).normal(size=(600, 8)).astype(np.float32)
    head, noise = LesionHead.load(ARRAYS, SHAPE), torch.Generator().manual_seed(0)
    output = FrozenLesionHead.load(ARRAYS, SHAPE).run(vectors, passes=6)
    np.testing.assert_allclose(output.tile_risks, head(torch.tensor(vectors)).mean(0), atol=1e-6)
    passes = [head(torch.tensor(vectors[:5]), each) for each in (None, noise, noise, noise)]
    np.testing.assert_allclose(output._sample(np.arange(5)), torch.stack(passes), atol=1e-6)


def test_weights_of_another_shape_are_refused():
    with pytest.raises(RuntimeError):
        FrozenLesionHead.load(ARRAYS, SHAPE._replace(grades=4))
